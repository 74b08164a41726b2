//! The result of an aggregation: the backend's groups, and the records of those that the device has completed.
//!
//! All records are fetched before the first row goes out, so that an open cursor holds nothing on the device.

use std::rc::Rc;

use opencl_ext_core::bind::Layout;

use super::combine::{Combiner, Shape};
use super::sort::{Ranking, sort_records};
use super::spool::Spool;
use crate::error::Result;
use crate::pg::storage::slot::Slot;

pub struct Groups {
    pub combiner: Combiner,
    layout: Option<Rc<Layout>>,
    spool: Spool,
    /// The next of the combiner's groups, and the first word of the next record.
    next_group: usize,
    next_word: usize,
}

impl Groups {
    /// It allocates in the current context, which must outlive it.
    pub fn new(shape: &Shape) -> Self {
        Self {
            combiner: Combiner::new(shape),
            layout: None,
            spool: Spool::new(),
            next_group: 0,
            next_word: 0,
        }
    }

    pub fn clear(&mut self) {
        self.combiner.clear();
        self.spool.clear();
        (self.layout, self.next_group, self.next_word) = Default::default();
    }

    /// Adds some decoded records. Complete ones must all have one layout, and be no group of the backend's.
    pub fn add(&mut self, layout: &Rc<Layout>, records: &[u64]) -> Result<()> {
        if !layout.complete {
            return self.combiner.add_records(layout, records);
        }
        if !records.is_empty() {
            self.layout = Some(layout.clone());
            self.spool.push(records);
        }
        Ok(())
    }

    /// Goes back to the first group, which it can unless it has spilled.
    pub fn rewind(&mut self) {
        assert!(!self.has_spilled());
        (self.next_group, self.next_word) = (0, 0);
    }

    pub fn has_spilled(&self) -> bool {
        self.spool.has_spilled()
    }

    /// Sorts the groups by some of their keys and aggregates, if they are all records in memory. It allocates in the current
    /// context.
    pub fn sort(&mut self, shape: &Shape, by: &[Ranking]) -> Result<bool> {
        let in_memory = self.combiner.len() == 0 && !self.spool.has_spilled();
        if let Some(layout) = self.layout.as_ref().filter(|_| in_memory) {
            let Some(sorted) = sort_records(layout, &self.spool.words, shape, by)? else { return Ok(false) };
            self.spool.words = sorted;
        }
        Ok(in_memory)
    }

    /// Puts the next group in `row`, in the current context. False after the last.
    ///
    /// # Safety
    /// As for [`Combiner::finish`].
    pub unsafe fn next(&mut self, row: Slot) -> Result<bool> {
        // Without GROUP BY there is one row, even of nothing.
        let least = usize::from(self.combiner.width() == 0 && self.layout.is_none());
        if self.next_group < self.combiner.len().max(least) {
            // SAFETY: the caller's promise.
            unsafe { self.combiner.finish(self.next_group, row) };
            self.next_group += 1;
            return Ok(true);
        }
        let Some(layout) = &self.layout else { return Ok(false) };
        if self.next_word == self.spool.words.len() {
            if !self.spool.refill() {
                return Ok(false);
            }
            self.next_word = 0;
        }
        let group = layout.group(&self.spool.words[self.next_word..]);
        self.next_word += group.record.len();
        // SAFETY: the caller's promise.
        unsafe { self.combiner.finish_record(group, row) }.map(|()| true)
    }
}
