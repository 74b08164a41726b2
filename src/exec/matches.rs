//! The rows that the device has reported, by heap page.

use std::collections::VecDeque;
use std::rc::Rc;

use opencl_ext_core::format::tids::{Tid, TidMap};
use opencl_ext_core::program::Hit;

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
    tids: Rc<TidMap>,
    hits: VecDeque<Hit>,
    hint: usize,
}

impl Matches {
    pub fn new(tids: Rc<TidMap>, hits: Vec<Hit>) -> Self {
        Self { tids, hits: hits.into(), hint: 0 }
    }

    /// How many rows are left.
    pub fn len(&self) -> u64 {
        self.hits.iter().map(|hit| u64::from((hit.selected | hit.undecided).count_ones())).sum()
    }

    /// The first row that is left.
    pub fn peek(&mut self) -> Option<Tid> {
        let (row, _) = self.hits.front()?.rows().next()?;
        Some(self.tids.locate(row, &mut self.hint))
    }

    /// Fills `candidates` with those of the next heap page, and gives its number.
    pub fn next_page(&mut self, candidates: &mut Vec<Candidate>) -> Option<u32> {
        candidates.clear();
        let mut block = None;
        while let Some(hit) = self.hits.front_mut() {
            for (row, undecided) in hit.rows() {
                let tid = self.tids.locate(row, &mut self.hint);
                if *block.get_or_insert(tid.block) != tid.block {
                    let left = u16::MAX << (row % Hit::ROWS);
                    (hit.selected, hit.undecided) = (hit.selected & left, hit.undecided & left);
                    return block;
                }
                candidates.push(Candidate { row, offset: tid.offset, undecided });
            }
            self.hits.pop_front();
        }
        block
    }
}
