//! State that a plan node shares with the scans below it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use opencl_ext_core::Error::TooLarge;

use crate::device::IndexColumns;
use crate::error::Result;
use crate::exec::aggregate::{Groups, Input, Origin, Partial};
use crate::exec::regroup::Regrouper;
use crate::index::OpenIndex;
use crate::pg::storage::slot::Slot;
use crate::settings;

pub type Shared<T> = Rc<RefCell<T>>;

/// What an aggregate has been given by the scans below it.
pub struct Collector {
    pub groups: Groups,
    /// If there is one, it takes the place of `groups`.
    pub regrouper: Option<Box<Regrouper>>,
    pub inputs: Vec<Input>,
    /// The indexes that the scans have read.
    pub scanned: Vec<Rc<OpenIndex>>,
    /// The aggregate's [`super::fallback::Fallback::penalty`], and the columns that all its scans read.
    pub penalty: Duration,
    pub columns: Vec<IndexColumns>,
    /// Why the device path was given up.
    pub abandoned: Option<String>,
    /// Whether counts would reveal rows that row security hides.
    pub secured: bool,
}

impl Collector {
    pub fn new(groups: Groups) -> Self {
        Self {
            groups,
            regrouper: None,
            inputs: Vec::new(),
            scanned: Vec::new(),
            penalty: Duration::ZERO,
            columns: Vec::new(),
            abandoned: None,
            secured: false,
        }
    }

    pub fn clear(&mut self) {
        self.groups.clear();
        self.regrouper.iter_mut().for_each(|regrouper| regrouper.clear());
        (self.inputs, self.scanned, self.abandoned) = Default::default();
    }

    /// Adds a row that the device has not aggregated.
    ///
    /// # Safety
    /// The row has the keys and the arguments.
    pub unsafe fn add_row(&mut self, row: Slot) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match &mut self.regrouper {
                Some(regrouper) => regrouper.add_row(row),
                None => self.groups.combiner.add_row(|position| row.get(position)),
            }
        }
    }

    /// Completes the groups, once the query has released the device.
    pub fn close(&mut self) -> Result<()> {
        self.regrouper.as_mut().map_or_else(|| self.groups.combiner.close(), |regrouper| regrouper.close())
    }

    pub fn rewind(&mut self) {
        self.regrouper.as_mut().map_or_else(|| self.groups.rewind(), |regrouper| regrouper.rewind())
    }

    /// # Safety
    /// As for [`Groups::next`].
    pub unsafe fn next(&mut self, row: Slot) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe {
            self.regrouper.as_mut().map_or_else(|| self.groups.next(row), |regrouper| Ok(regrouper.next(row)))
        }
    }

    pub fn add(&mut self, partial: Partial, origin: &Origin) -> Result<()> {
        partial.records.iter().try_for_each(|(layout, records)| self.groups.add(layout, records))?;
        self.inputs.extend(partial.into_inputs(origin));
        let fits =
            self.inputs.iter().map(|input| input.part.memory()).sum::<usize>() <= settings::backend_memory();
        if fits { Ok(()) } else { Err(TooLarge("the grouping keys' distinct values exceed work_mem").into()) }
    }
}
