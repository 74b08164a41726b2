//! Scans a table, or a range of its blocks, into segments.

use opencl_ext_core::Id;
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::directory::Entry;
use opencl_ext_core::format::page::PAYLOAD;
use pgrx::pg_sys;
use serde::{Deserialize, Serialize};

use crate::index::relation::Index;
use crate::pg::memory::Memory;
use crate::pg::storage::heap::{self, Rows};
use crate::pg::storage::page::add_run;
use crate::pg::storage::relation::Relation;

/// What a scan has written. The metapage does not lead to it yet.
#[derive(Default, Serialize, Deserialize)]
pub struct Written {
    /// The segments, in the order of their heap blocks.
    pub entries: Vec<Entry>,
    /// The live rows, including those that a partial index leaves out.
    pub heap_rows: f64,
    /// Whether an old snapshot may see a version of a row whose values the index lacks.
    pub has_broken_hot_chain: bool,
}

impl Written {
    /// Adds what has been written of the blocks that follow.
    pub fn append(&mut self, next: Self) {
        self.entries.extend(next.entries);
        self.heap_rows += next.heap_rows;
        self.has_broken_hot_chain |= next.has_broken_hot_chain;
    }
}

/// Writes `rows` as segments, within about `memory` bytes. Whenever the scan reaches another block, it calls
/// `progress` with that block and the number of rows since the last call. The last call has no block.
///
/// # Safety
/// `info` describes `index`, which is on `table`.
pub unsafe fn write(
    (table, index, info): (Relation, &Index, *mut pg_sys::IndexInfo),
    rows: Rows,
    memory: usize,
    progress: &mut dyn FnMut(Option<u32>, u64),
) -> Written {
    let (mut builder, mut unpacker) =
        (Builder::new(&index.classes, memory), index.unpacker(opencl_ext_core::format::VERSION));
    let (mut entries, scratch) = (Vec::new(), Memory::child());
    let (mut block, mut unreported) = (None, 0);
    let mut add = |row: heap::Entry| {
        if block != Some(row.tid.block) {
            block = Some(row.tid.block);
            progress(block, std::mem::take(&mut unreported));
        }
        unreported += 1;
        // SAFETY: the scan has just computed the row.
        index.or_raise(scratch.within(|| builder.push(row.tid, unsafe { unpacker.values(&row) })));
        // SAFETY: the context holds only this row's detoasted values, which are no longer needed.
        unsafe { scratch.reset() };
        if builder.is_full() {
            entries.extend(write_segment(index, &mut builder));
        }
    };
    // SAFETY: the caller's promise.
    let heap_rows = unsafe { heap::scan_for_index(table, index.relation(), info, rows, &mut add) };
    entries.extend(write_segment(index, &mut builder));
    progress(None, unreported);
    // SAFETY: the caller's promise.
    Written { entries, heap_rows, has_broken_hot_chain: unsafe { (*info).ii_BrokenHotChain } }
}

/// Writes the builder's rows, if it has any, to adjacent pages. Builders that took one page at a time would
/// interleave their segments, and the directory would need an extent for each page.
fn write_segment(index: &Index, builder: &mut Builder) -> Option<Entry> {
    let image = builder.finish()?;
    let mut pages = add_run(index.relation(), image.bytes.len().div_ceil(PAYLOAD) as u32).collect();
    let blob = index.or_raise(index.store.write(Id::random(), &image.bytes, &mut pages));
    Some(Entry { blob, header: image.header_span, rows: image.header.rows, deleted: 0, mask: None })
}
