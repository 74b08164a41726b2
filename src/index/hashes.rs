//! Values that an index keeps only as hash buckets, and whether a rebuild would keep more of them whole.

use opencl_ext_core::format::column::Meaning;

use super::relation::Index;
use super::view::View;
use crate::error::Result;

impl View {
    pub fn has_hashes(&self, column: usize) -> bool {
        self.segments().any(|segment| {
            let column = segment.stored_column(column);
            column.has_keys(segment.header.rows)
                && matches!(column.meaning, Meaning::Dictionary { entries, .. } if column.max >= entries.into())
        })
    }

    /// Format 1 hashes strings of more than 240 bytes, and those that do not fit a small dictionary. REINDEX
    /// writes the current format, which hashes only very long ones.
    pub fn gains_by_reindex(&self, column: usize) -> bool {
        self.meta.version == 1 && self.has_hashes(column)
    }
}

impl Index<'_> {
    /// Whether any column gains by REINDEX.
    pub fn gains_by_reindex(&self) -> Result<bool> {
        let any =
            |view: &View, _| Ok(Some((0..self.types.len()).any(|column| view.gains_by_reindex(column))));
        Ok(self.store.meta()?.version == 1 && self.read(any)?)
    }
}
