//! A build by parallel workers and their leader.
//!
//! Each participant scans one contiguous range of the table's blocks, and writes its own segments to the index.
//! So only its last segment is short, and all that is left for the leader is to list them in order.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use opencl_ext_core::format::builder::Builder;
use pgrx::pg_sys::{self, Oid};

use super::progress;
use super::segments::{self, Written};
use crate::index::relation::Index;
use crate::pg::compat;
use crate::pg::entry::enter;
use crate::pg::parallel::{self, Participant, Workers};
use crate::pg::storage::heap::Rows;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::snapshot::Snapshot;
use crate::settings;

/// Workers share the memory, and so make segments smaller. None is added that would make them smaller than this.
const MIN_SEGMENT_ROWS: u32 = 1 << 15;

struct Shared {
    table: Oid,
    index: Oid,
    is_concurrent: bool,
    /// The length of the table. Blocks that are added during a concurrent build hold no row that it sees.
    blocks: u32,
    blocks_done: AtomicU32,
    rows_done: AtomicU64,
}

impl Shared {
    fn range_of(&self, Participant { number, count }: Participant) -> Range<u32> {
        let start = |number: usize| (u64::from(self.blocks) * number as u64 / count as u64) as u32;
        start(number)..start(number + 1)
    }

    fn report_progress(&self) {
        progress::blocks(self.blocks_done.load(Relaxed), self.blocks);
        progress::rows(self.rows_done.load(Relaxed));
    }
}

/// Writes the table's segments. Returns `None`, and has done nothing, if the build gets no worker.
///
/// # Safety
/// `info` is what PostgreSQL has passed for building `index`, which is on `table`.
pub unsafe fn write(table: Relation, index: &Index, info: *mut pg_sys::IndexInfo) -> Option<Written> {
    let shared = Shared {
        table: table.oid(),
        index: index.relation().oid(),
        // SAFETY: the caller's promise.
        is_concurrent: unsafe { (*info).ii_Concurrent },
        blocks: table.blocks(),
        blocks_done: AtomicU32::new(0),
        rows_done: AtomicU64::new(0),
    };
    // Each participant needs a block.
    let most = shared.blocks.checked_sub(1)? as usize;
    // SAFETY: the caller's promise.
    let planned = unsafe { compat::index_build_workers(shared.table, shared.index, info) }.min(most);
    let wanted = (1..=planned).rev().find(|workers| {
        Builder::new(&index.classes, settings::maintenance_memory() / (workers + 1)).row_limit()
            >= MIN_SEGMENT_ROWS
    })?;
    // SAFETY: the struct holds no pointer, and is the one that the function below expects.
    let workers = unsafe { Workers::launch(c"opencl_build_worker", wanted, shared) }?;
    // SAFETY: the caller's promise.
    let mut written = unsafe { write_range(workers.shared(), workers.leader(), (table, index, info)) };
    workers.finish(Shared::report_progress).into_iter().for_each(|next| written.append(next));
    Some(written)
}

/// # Safety
/// `info` describes `index`, which is on `table`, and those are the relations that `shared` names.
unsafe fn write_range(
    shared: &Shared,
    participant: Participant,
    (table, index, info): (Relation, &Index, *mut pg_sys::IndexInfo),
) -> Written {
    let range = shared.range_of(participant);
    let (mut reached, end) = (range.start, range.end);
    let mut count = |block: Option<u32>, rows| {
        let block = block.unwrap_or(end);
        shared.blocks_done.fetch_add(block - std::mem::replace(&mut reached, block), Relaxed);
        shared.rows_done.fetch_add(rows, Relaxed);
        if participant.number == 0 {
            shared.report_progress();
        }
    };
    // A concurrent build takes the active snapshot after its wait for writers, and the workers inherit it.
    let rows =
        if shared.is_concurrent { Rows::Visible(Snapshot::active(), range) } else { Rows::Blocks(range) };
    let memory = settings::maintenance_memory() / participant.count;
    // SAFETY: the caller's promise.
    unsafe { segments::write((table, index, info), rows, memory, &mut count) }
}

/// The main function of a worker.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn opencl_build_worker(
    segment: *mut pg_sys::dsm_segment,
    contents: *mut pg_sys::shm_toc,
) {
    let task = |shared: &Shared, participant| {
        // The leader holds these locks already, so its workers never wait for them.
        let (table_lock, index_lock) = match shared.is_concurrent {
            true => (pg_sys::ShareUpdateExclusiveLock, pg_sys::RowExclusiveLock),
            false => (pg_sys::ShareLock, pg_sys::AccessExclusiveLock),
        };
        Relation::with(shared.table, table_lock, |table| {
            // SAFETY: the description is made from the index.
            Relation::with(shared.index, index_lock, |index| unsafe {
                write_range(
                    shared,
                    participant,
                    (table, &Index::new(index), pg_sys::BuildIndexInfo(index.raw())),
                )
            })
        })
    };
    // SAFETY: PostgreSQL calls this for `write`, which has launched it with a `Shared`.
    unsafe { enter(|| parallel::work(segment, contents, task)) }
}
