//! The rows that the device reports. A *selection* is a sparse bitmap: a list of its words that are not zero.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// A word of a selection bitmap: sixteen adjacent rows, of which the device reports at least one. A row that is both selected and
/// undecided is yet to be refined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct SelectionWord {
    /// The first row, divided by [`SelectionWord::ROWS`].
    pub number: u16,
    /// The program's place in its request.
    pub program: u16,
    pub selected: u16,
    pub undecided: u16,
}

impl SelectionWord {
    pub const ROWS: u32 = 16;

    pub fn of_row(row: u32, undecided: bool) -> Self {
        let (number, bit) = ((row / Self::ROWS) as u16, 1 << (row % Self::ROWS));
        let (selected, undecided) = if undecided { (0, bit) } else { (bit, 0) };
        Self { number, program: 0, selected, undecided }
    }

    /// The selection of these rows.
    pub fn all(rows: &crate::bitmap::Bitmap) -> Vec<Self> {
        let words = bytemuck::cast_slice::<_, u16>(rows.words()).iter().zip(0..=u16::MAX);
        words
            .filter(|(bits, _)| **bits != 0)
            .map(|(&selected, number)| Self { number, program: 0, selected, undecided: 0 })
            .collect()
    }

    /// Removes the rows that are to be refined from a sorted selection, and gives them as runs.
    pub fn take_unrefined(selection: &mut Vec<Self>) -> Vec<Range<u32>> {
        Self::take_runs(selection, |word| word.selected & word.undecided)
    }

    /// Removes from a sorted selection the rows whose bits `chosen` returns, and gives them as runs.
    pub fn take_runs(selection: &mut Vec<Self>, chosen: impl Fn(&Self) -> u16) -> Vec<Range<u32>> {
        let mut runs: Vec<Range<u32>> = Vec::new();
        selection.retain_mut(|word| {
            let taken = chosen(word);
            for row in crate::bitmap::ones(taken.into()).map(|bit| u32::from(word.number) * Self::ROWS + bit)
            {
                match runs.last_mut() {
                    Some(last) if last.end == row => last.end += 1,
                    _ => runs.push(row..row + 1),
                }
            }
            (word.selected, word.undecided) = (word.selected & !taken, word.undecided & !taken);
            word.selected | word.undecided != 0
        });
        runs
    }

    /// A sorted selection among rows that were gathered from `runs`, as one of the rows that they came from.
    pub fn scattered(selection: &[Self], runs: &[Range<u32>]) -> Vec<Self> {
        let (mut scattered, mut run, mut passed) = (Vec::<Self>::new(), 0, 0);
        for (gathered, undecided) in selection.iter().flat_map(|word| word.rows()) {
            while gathered - passed >= runs[run].len() as u32 {
                (run, passed) = (run + 1, passed + runs[run].len() as u32);
            }
            let row = runs[run].start + (gathered - passed);
            scattered.push(Self::of_row(row, undecided));
        }
        Self::coalesce(&mut scattered);
        scattered
    }

    /// Sorts a selection, and merges the words of the same number.
    pub fn coalesce(selection: &mut Vec<Self>) {
        selection.sort_by_key(|word| word.number);
        selection.dedup_by(|next, kept| {
            if next.number == kept.number {
                (kept.selected, kept.undecided) =
                    (kept.selected | next.selected, kept.undecided | next.undecided);
            }
            next.number == kept.number
        });
    }

    /// Each reported row, and whether it is undecided.
    pub fn rows(self) -> impl Iterator<Item = (u32, bool)> {
        crate::bitmap::ones((self.selected | self.undecided).into())
            .map(move |bit| (u32::from(self.number) * Self::ROWS + bit, self.undecided >> bit & 1 != 0))
    }
}
