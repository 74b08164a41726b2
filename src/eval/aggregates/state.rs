//! The interface that every aggregate function of a regrouping implements.

use opencl_ext_core::bind::{CentredSums, Group};

use crate::error::Result;
use crate::pg::Nullable;

/// What the device has made of some rows for one call.
#[derive(Clone, Copy)]
pub enum Partial<'a> {
    /// The aggregates of a record, from the one with this number on.
    Record(Group<'a>, usize),
    Centred(&'a CentredSums),
    /// The result for a whole group.
    Finished(Nullable),
}

/// The states of one call. What it does not keep, it allocates in the current context.
pub trait Aggregator {
    /// Gives each of so many groups a state.
    fn resize(&mut self, groups: usize);

    /// Adds so many rows with these arguments.
    ///
    /// # Safety
    /// The arguments are those that [`super::Call::of`] has given with the call.
    unsafe fn add(&mut self, group: usize, arguments: [Nullable; 2], rows: u64) -> Result<()>;

    /// # Safety
    /// The partial result is of the kind that the call takes.
    unsafe fn merge(&mut self, _group: usize, _partial: Partial) -> Result<()> {
        unreachable!("the function takes only values")
    }

    /// Gives the result of a group, once.
    ///
    /// # Safety
    /// `parameter` is the value of the call's parameter, if it has one.
    unsafe fn finish(&mut self, group: usize, parameter: Nullable) -> Result<Nullable>;

    /// The memory that the states take, apart from their Datums.
    fn bytes(&self) -> usize;
}
