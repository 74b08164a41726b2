//! A *morsel* is the unit of work on the device: one segment, with the program that runs on it.

use std::ops::Range;

use opencl_ext_core::bind::Program;
use opencl_ext_core::bitmap::Bitmap;

use crate::error::Result;
use crate::index::segment::Source;

/// The unit of work on the device: a program, and the segment that it runs on.
pub struct Morsel<'a> {
    pub source: Source<'a>,
    pub program: &'a Program,
    /// Rows to leave out, besides the deleted and the hidden ones.
    pub excluded: Option<&'a Bitmap>,
}

impl Morsel<'_> {
    pub(super) fn rows(&self) -> u32 {
        self.source.segment.header.rows
    }

    /// The rows that are neither deleted, hidden nor excluded.
    pub(super) fn included(&self) -> Result<Vec<Range<u32>>> {
        let deleted =
            self.source.segment.mask().map(|mask| Bitmap::from_bytes(&self.source.read(mask)?, self.rows()));
        let mut left_out = self.source.segment.hidden.bitmap(self.rows());
        deleted.transpose()?.iter().chain(self.excluded).for_each(|rows| left_out.include(rows));
        Ok(left_out.gaps(self.rows()))
    }
}
