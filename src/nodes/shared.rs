//! State that a plan node shares with the scans below it.

use std::cell::RefCell;
use std::rc::Rc;

use opencl_ext_core::Error::TooLarge;

use crate::error::Result;
use crate::exec::aggregate::{Groups, Input, Origin, Partial};
use crate::settings;

pub type Shared<T> = Rc<RefCell<T>>;

/// What an aggregate has been given by the scans below it.
pub struct Collector {
    pub groups: Groups,
    pub inputs: Vec<Input>,
    /// Why the device path was given up.
    pub abandoned: Option<String>,
    /// Whether counts would reveal rows that row security hides.
    pub secured: bool,
}

impl Collector {
    pub fn new(groups: Groups) -> Self {
        Self { groups, inputs: Vec::new(), abandoned: None, secured: false }
    }

    pub fn clear(&mut self) {
        self.groups.clear();
        (self.inputs, self.abandoned) = Default::default();
    }

    pub fn add(&mut self, partial: Partial, origin: &Origin) -> Result<()> {
        partial.records.iter().try_for_each(|(layout, records)| self.groups.add(layout, records))?;
        self.inputs.extend(partial.into_inputs(origin));
        let fits =
            self.inputs.iter().map(|input| input.part.memory()).sum::<usize>() <= settings::backend_memory();
        if fits { Ok(()) } else { Err(TooLarge("the grouping keys' distinct values exceed work_mem").into()) }
    }
}
