//! The plan nodes, and the planner's hooks that offer them.

mod aggregate;
mod cost;
mod declined;
mod fallback;
mod limit;
mod scan;

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{pg_guard, pg_sys};

pub use scan::{plan_explicitly, tally};

use crate::pg::custom;
use crate::pg::grouping::Grouping;
use crate::pg::join::{self, Join};
use crate::pg::planner::{IndexInfo, Rel};

thread_local! {
    static NEXT_PATHS: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
    static NEXT_SEARCH: Cell<pg_sys::join_search_hook_type> = const { Cell::new(None) };
    static NEXT_UPPER_PATHS: Cell<pg_sys::create_upper_paths_hook_type> = const { Cell::new(None) };
    static NEXT_START: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
}

/// The opencl indexes of a relation, or of its members.
fn indexes_of(rel: Rel) -> impl Iterator<Item = IndexInfo> {
    rel.leaves(&[]).into_iter().flat_map(|(leaf, _)| leaf.indexes(crate::index::estimator()))
}

pub fn init() {
    custom::register::<scan::Scan>();
    custom::register::<aggregate::Aggregate>();
    // SAFETY: a backend has one thread.
    unsafe {
        NEXT_PATHS.set(std::ptr::replace(&raw mut pg_sys::set_rel_pathlist_hook, Some(add_paths)));
        NEXT_SEARCH.set(std::ptr::replace(&raw mut pg_sys::join_search_hook, Some(search_joins)));
        NEXT_UPPER_PATHS
            .set(std::ptr::replace(&raw mut pg_sys::create_upper_paths_hook, Some(add_upper_paths)));
        NEXT_START.set(std::ptr::replace(&raw mut pg_sys::ExecutorStart_hook, Some(start_executor)));
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn add_paths(
    root: *mut pg_sys::PlannerInfo,
    raw: *mut pg_sys::RelOptInfo,
    number: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    if let Some(next) = NEXT_PATHS.get() {
        // SAFETY: it gets the hook's own arguments.
        unsafe { pg_guard_ffi_boundary(|| next(root, raw, number, entry)) };
    }
    scan::offer(Rel { root, raw });
}

/// The star join is offered after the search, when PostgreSQL's best plan is known and can be the fallback.
#[pg_guard]
unsafe extern "C-unwind" fn search_joins(
    root: *mut pg_sys::PlannerInfo,
    levels: c_int,
    rels: *mut pg_sys::List,
) -> *mut pg_sys::RelOptInfo {
    // SAFETY: each gets the hook's own arguments.
    let raw = unsafe {
        match NEXT_SEARCH.get() {
            Some(next) => pg_guard_ffi_boundary(|| next(root, levels, rels)),
            None => join::own_search(root, levels, rels),
        }
    };
    Join::new(Rel { root, raw }).inspect(|&join| scan::star::offer(join));
    raw
}

#[pg_guard]
unsafe extern "C-unwind" fn add_upper_paths(
    root: *mut pg_sys::PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut pg_sys::RelOptInfo,
    output: *mut pg_sys::RelOptInfo,
    extra: *mut c_void,
) {
    if let Some(next) = NEXT_UPPER_PATHS.get() {
        // SAFETY: it gets the hook's own arguments.
        unsafe { pg_guard_ffi_boundary(|| next(root, stage, input, output, extra)) };
    }
    if stage == pg_sys::UpperRelationKind::UPPERREL_GROUP_AGG
        // SAFETY: these are the arguments of that stage.
        && let Some(grouping) = unsafe { Grouping::new(root, input, output, extra.cast()) }
    {
        aggregate::offer(&grouping);
    }
}

/// Only now is it known which offers were taken. A planner hook would miss the query that loads the library.
#[pg_guard]
unsafe extern "C-unwind" fn start_executor(query: *mut pg_sys::QueryDesc, flags: c_int) {
    declined::announce();
    // SAFETY: it gets the hook's own arguments.
    unsafe {
        match NEXT_START.get() {
            Some(next) => pg_guard_ffi_boundary(|| next(query, flags)),
            None => pg_sys::standard_ExecutorStart(query, flags),
        }
    }
}
