//! The rows that the device has reported, by heap page.

use std::collections::VecDeque;
use std::rc::Rc;

use opencl_ext_core::Result;
use opencl_ext_core::format::tids::{Tid, TidMap};
use opencl_ext_core::program::SelectionWord;

use crate::index::segment::{Segment, Source};

/// A row that the device has reported.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub row: u32,
    pub offset: u16,
    /// Whether PostgreSQL has yet to decide it.
    pub undecided: bool,
}

/// The reported rows of one segment, which are handed out page by page.
pub struct Matches {
    pub segment: Rc<Segment>,
    tids: Rc<TidMap>,
    selection: VecDeque<SelectionWord>,
    hint: usize,
}

impl Matches {
    pub fn new(source: Source, selection: Vec<SelectionWord>) -> Result<Self> {
        Ok(Self {
            segment: source.segment.clone(),
            tids: source.tids()?,
            selection: selection.into(),
            hint: 0,
        })
    }

    /// The rows that are left, in order.
    pub fn rows(&self) -> impl Iterator<Item = u32> {
        self.selection.iter().flat_map(|word| word.rows()).map(|(row, _)| row)
    }

    /// How many rows are left.
    pub fn len(&self) -> u64 {
        self.selection.iter().map(|word| u64::from((word.selected | word.undecided).count_ones())).sum()
    }

    /// The first row that is left.
    pub fn peek(&mut self) -> Option<Tid> {
        let (row, _) = self.selection.front()?.rows().next()?;
        Some(self.tids.locate(row, &mut self.hint))
    }

    /// Fills `candidates` with those of the next heap page, and gives its number.
    pub fn next_page(&mut self, candidates: &mut Vec<Candidate>) -> Option<u32> {
        candidates.clear();
        let mut block = None;
        while let Some(word) = self.selection.front_mut() {
            for (row, undecided) in word.rows() {
                let tid = self.tids.locate(row, &mut self.hint);
                if *block.get_or_insert(tid.block) != tid.block {
                    let left = u16::MAX << (row % SelectionWord::ROWS);
                    (word.selected, word.undecided) = (word.selected & left, word.undecided & left);
                    return block;
                }
                candidates.push(Candidate { row, offset: tid.offset, undecided });
            }
            self.selection.pop_front();
        }
        block
    }
}
