//! The rows that an aggregation reads, whether they come from an index's segments or from a join.

use opencl_ext_core::bind::{Part, Program, Tables};
use opencl_ext_core::protocol::Sink;

use crate::device::{Device, Outcome};
use crate::error::Result;

/// Some segments, or an intermediate result, to which a part has been bound.
pub trait AggregateSource {
    fn part(&self) -> &Part;

    /// Adds the visible rows to the sink, with a program for each segment.
    fn run(
        &self,
        device: &mut Device,
        code: (&[Program], &Tables),
        sink: &Sink,
        resident_bytes: u64,
    ) -> Result<Outcome>;

    /// Completes its figures for EXPLAIN, once the table that it has helped to fill is known to have so many groups.
    fn analyze(&self, _device: &mut Device, _groups: u64) -> Result<()> {
        Ok(())
    }
}
