//! The callbacks of VACUUM. CREATE INDEX CONCURRENTLY also validates an index through them.

use opencl_ext_core::Error;
use opencl_ext_core::format::merge::Effort;
use opencl_ext_core::format::tids::Tid;
use pgrx::pg_sys;

use super::relation::Index;
use crate::pg::compat::vacuum_delay_point;
use crate::pg::entry::enter;
use crate::pg::memory::copy_value;
use crate::pg::report::notice;
use crate::pg::storage::heap::pointer_to;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::truncation::vacuum_may_truncate;

/// Rows between two checks for a cancel, and for a cost-based delay.
const ROWS_PER_CHECK: usize = 4096;

/// # Safety
/// `statistics` is NULL, or what an earlier call gave.
unsafe fn or_new<'a>(
    statistics: *mut pg_sys::IndexBulkDeleteResult,
) -> &'a mut pg_sys::IndexBulkDeleteResult {
    // SAFETY: the caller's promise.
    unsafe { &mut *if statistics.is_null() { copy_value(Default::default()) } else { statistics } }
}

fn describe(index: &Index, statistics: &mut pg_sys::IndexBulkDeleteResult) {
    let layout = index.or_raise(index.maintain(|maintainer| maintainer.layout()));
    statistics.num_index_tuples = layout.entries.iter().map(|entry| f64::from(entry.live())).sum();
    statistics.num_pages = layout.blocks;
    statistics.pages_free = (layout.free.len() + layout.meta.spare.len()) as u32;
    statistics.pages_deleted = statistics.pages_free;
}

/// # Safety
/// `info` is what PostgreSQL has given the running call, for which it holds the index open.
unsafe fn index_of<'a>(info: *mut pg_sys::IndexVacuumInfo) -> Index<'a> {
    // SAFETY: the caller's promise.
    let mut index = Index::new(unsafe { Relation::new((*info).index) });
    index.store.survives_full_disk = true;
    index
}

pub unsafe extern "C-unwind" fn bulk_delete(
    info: *mut pg_sys::IndexVacuumInfo,
    statistics: *mut pg_sys::IndexBulkDeleteResult,
    callback: pg_sys::IndexBulkDeleteCallback,
    state: *mut std::ffi::c_void,
) -> *mut pg_sys::IndexBulkDeleteResult {
    let mut is_dead = |tids: &[Tid], delete: &mut dyn FnMut(usize)| {
        let callback = callback.expect("a bulk delete has its callback");
        for (tids, first) in tids.chunks(ROWS_PER_CHECK).zip((0..).step_by(ROWS_PER_CHECK)) {
            let mut dead = [false; ROWS_PER_CHECK];
            vacuum_delay_point();
            // SAFETY: the callback gets its own state. Nothing inside the boundary has a destructor.
            unsafe {
                pg_sys::ffi::pg_guard_ffi_boundary(|| {
                    tids.iter()
                        .zip(&mut dead)
                        .for_each(|(&tid, dead)| *dead = callback(&mut pointer_to(tid), state));
                });
            }
            (0..tids.len()).filter(|&index| dead[index]).for_each(|index| delete(first + index));
        }
    };
    // SAFETY: PostgreSQL calls this, with these arguments.
    unsafe {
        enter(|| {
            let (index, statistics) = (index_of(info), or_new(statistics));
            statistics.tuples_removed +=
                index.or_raise(index.maintain(|maintainer| maintainer.delete(&mut is_dead))) as f64;
            describe(&index, statistics);
            statistics
        })
    }
}

pub unsafe extern "C-unwind" fn cleanup(
    info: *mut pg_sys::IndexVacuumInfo,
    statistics: *mut pg_sys::IndexBulkDeleteResult,
) -> *mut pg_sys::IndexBulkDeleteResult {
    // SAFETY: PostgreSQL calls this, with these arguments.
    unsafe {
        if (*info).analyze_only {
            return statistics;
        }
        enter(|| {
            let (index, statistics) = (index_of(info), or_new(statistics));
            tidy(&index);
            describe(&index, statistics);
            statistics
        })
    }
}

/// Each step is left out if the disk has no room for it, so that VACUUM gets to truncate the table.
fn tidy(index: &Index) {
    let unless_full = |step: &str, outcome| match outcome {
        Err(Error::NoSpace(complaint)) => {
            notice(format!("could not {step} index \"{}\": {complaint}", index.relation().name())).log()
        }
        outcome => index.or_raise(outcome),
    };
    unless_full(
        "seal",
        index.maintain(|maintainer| maintainer.with_all_room(|maintainer| maintainer.seal())),
    );
    unless_full(
        "merge",
        index.maintain(|maintainer| maintainer.with_all_room(|maintainer| maintainer.merge(Effort::Vacuum))),
    );
    unless_full("reserve pages in", index.maintain(|maintainer| maintainer.replenish()));
    if Relation::with(index.relation().indexed_table(), pg_sys::NoLock, vacuum_may_truncate) {
        unless_full("truncate", index.shrink());
    }
}
