//! The rows that the device reports.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

/// Sixteen adjacent rows, of which the device reports at least one. A row that is both selected and
/// undecided is yet to be refined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Hit {
    /// The first row, divided by [`Hit::ROWS`].
    pub word: u16,
    /// The program's place in its request.
    pub program: u16,
    pub selected: u16,
    pub undecided: u16,
}

impl Hit {
    pub const ROWS: u32 = 16;

    pub fn of_row(row: u32, undecided: bool) -> Self {
        let (word, bit) = ((row / Self::ROWS) as u16, 1 << (row % Self::ROWS));
        let (selected, undecided) = if undecided { (0, bit) } else { (bit, 0) };
        Self { word, program: 0, selected, undecided }
    }

    /// Hits that select these rows.
    pub fn all(rows: &crate::bitmap::Bitmap) -> Vec<Self> {
        let words = bytemuck::cast_slice::<_, u16>(rows.words()).iter().zip(0..=u16::MAX);
        words
            .filter(|(bits, _)| **bits != 0)
            .map(|(&selected, word)| Self { word, program: 0, selected, undecided: 0 })
            .collect()
    }

    /// Removes the rows that are to be refined from sorted hits, and gives them as runs.
    pub fn take_unrefined(hits: &mut Vec<Self>) -> Vec<Range<u32>> {
        Self::take_runs(hits, |hit| hit.selected & hit.undecided)
    }

    /// The same for the rows whose bits `chosen` gives.
    pub fn take_runs(hits: &mut Vec<Self>, chosen: impl Fn(&Self) -> u16) -> Vec<Range<u32>> {
        let mut runs: Vec<Range<u32>> = Vec::new();
        hits.retain_mut(|hit| {
            let taken = chosen(hit);
            for row in crate::bitmap::ones(taken.into()).map(|bit| u32::from(hit.word) * Self::ROWS + bit) {
                match runs.last_mut() {
                    Some(last) if last.end == row => last.end += 1,
                    _ => runs.push(row..row + 1),
                }
            }
            (hit.selected, hit.undecided) = (hit.selected & !taken, hit.undecided & !taken);
            hit.selected | hit.undecided != 0
        });
        runs
    }

    /// Sorted hits among rows that were gathered from `runs`, as hits of the rows that they came from.
    pub fn scattered(hits: &[Self], runs: &[Range<u32>]) -> Vec<Self> {
        let (mut scattered, mut run, mut passed) = (Vec::<Self>::new(), 0, 0);
        for (gathered, undecided) in hits.iter().flat_map(|hit| hit.rows()) {
            while gathered - passed >= runs[run].len() as u32 {
                (run, passed) = (run + 1, passed + runs[run].len() as u32);
            }
            let row = runs[run].start + (gathered - passed);
            scattered.push(Self::of_row(row, undecided));
        }
        Self::coalesce(&mut scattered);
        scattered
    }

    /// Sorts hits, and makes one of those of the same word.
    pub fn coalesce(hits: &mut Vec<Self>) {
        hits.sort_by_key(|hit| hit.word);
        hits.dedup_by(|next, kept| {
            if next.word == kept.word {
                (kept.selected, kept.undecided) =
                    (kept.selected | next.selected, kept.undecided | next.undecided);
            }
            next.word == kept.word
        });
    }

    /// Each reported row, and whether it is undecided.
    pub fn rows(self) -> impl Iterator<Item = (u32, bool)> {
        crate::bitmap::ones((self.selected | self.undecided).into())
            .map(move |bit| (u32::from(self.word) * Self::ROWS + bit, self.undecided >> bit & 1 != 0))
    }
}
