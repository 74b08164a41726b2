//! The work on one segment.

use std::ops::Range;

use opencl_ext_core::bind::Program;
use opencl_ext_core::bitmap::Bitmap;

use crate::error::Result;
use crate::index::segment::Source;

/// The unit of work on the device: a program, and the segment that it runs on.
pub struct Morsel<'a> {
    pub source: Source<'a>,
    pub program: &'a Program,
    /// Rows to leave out, besides the deleted ones.
    pub excluded: Option<&'a Bitmap>,
}

impl Morsel<'_> {
    pub(super) fn rows(&self) -> u32 {
        self.source.segment.header.rows
    }

    /// The rows that are neither deleted nor excluded.
    pub(super) fn included(&self) -> Result<Vec<Range<u32>>> {
        let deleted =
            self.source.segment.mask().map(|mask| Bitmap::from_bytes(&self.source.read(mask)?, self.rows()));
        let mut left_out = deleted.transpose()?.unwrap_or_else(|| Bitmap::new(self.rows()));
        self.excluded.inspect(|excluded| left_out.include(excluded));
        Ok(left_out.gaps(self.rows()))
    }
}
