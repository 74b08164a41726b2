//! VACUUM, and the validation of CREATE INDEX CONCURRENTLY, which comes the same way.

use opencl_ext_core::format::merge::Effort;
use opencl_ext_core::format::tids::Tid;
use pgrx::{pg_guard, pg_sys};

use super::Index;
use super::maintain::Layout;
use crate::pg::compat::vacuum_delay_point;
use crate::pg::heap::pointer_to;
use crate::pg::memory::copy_value;
use crate::pg::relation::Relation;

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

fn describe(layout: &Layout, statistics: &mut pg_sys::IndexBulkDeleteResult) {
    statistics.num_index_tuples = layout.entries.iter().map(|entry| f64::from(entry.live())).sum();
    statistics.num_pages = layout.blocks;
    statistics.pages_free = (layout.free.len() + layout.meta.spare.len()) as u32;
    statistics.pages_deleted = statistics.pages_free;
}

#[pg_guard]
pub unsafe extern "C-unwind" fn bulk_delete(
    info: *mut pg_sys::IndexVacuumInfo,
    statistics: *mut pg_sys::IndexBulkDeleteResult,
    callback: pg_sys::IndexBulkDeleteCallback,
    state: *mut std::ffi::c_void,
) -> *mut pg_sys::IndexBulkDeleteResult {
    // SAFETY: PostgreSQL holds the index open for the call.
    let (index, statistics) = unsafe { (Index::new(Relation::new((*info).index)), or_new(statistics)) };
    let callback = callback.expect("a bulk delete has its callback");
    let is_dead = |tids: &[Tid], delete: &mut dyn FnMut(usize)| {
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
            (0..tids.len()).filter(|&place| dead[place]).for_each(|place| delete(first + place));
        }
    };
    let (removed, layout) = index
        .or_raise(index.maintain(|own| own.delete(is_dead).and_then(|removed| Ok((removed, own.layout()?)))));
    statistics.tuples_removed += removed as f64;
    describe(&layout, statistics);
    statistics
}

#[pg_guard]
pub unsafe extern "C-unwind" fn cleanup(
    info: *mut pg_sys::IndexVacuumInfo,
    statistics: *mut pg_sys::IndexBulkDeleteResult,
) -> *mut pg_sys::IndexBulkDeleteResult {
    // SAFETY: `info` is alive for the call.
    if unsafe { (*info).analyze_only } {
        return statistics;
    }
    // SAFETY: PostgreSQL holds the index open for the call.
    let (index, statistics) = unsafe { (Index::new(Relation::new((*info).index)), or_new(statistics)) };
    index.or_raise(index.maintain(|own| own.seal().and_then(|()| own.merge(Effort::Vacuum))));
    if Relation::with(index.relation().indexed_table(), pg_sys::NoLock, Relation::allows_truncation) {
        index.or_raise(index.shrink());
    }
    describe(&index.or_raise(index.maintain(|own| own.layout())), statistics);
    statistics
}
