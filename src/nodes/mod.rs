//! The plan nodes, and the planner's hooks that offer them.

mod advice;
mod aggregate;
mod baseline;
mod cost;
pub mod declined;
mod estimates;
mod fallback;
mod indexes;
mod join;
mod limit;
mod offers;
mod operators;
mod outcome;
mod parts;
mod regrouping;
mod safety;
mod scan;
mod shared;
mod visibility;

use std::cell::Cell;
use std::ffi::{c_int, c_void};

use pgrx::pg_sys;

pub use scan::explicit::plan_explicitly;
pub use scan::tally;

use crate::pg::entry::enter;
use crate::pg::executor::custom;
use crate::pg::executor::statement::Statement;
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::join::Split;
use crate::pg::planner::rel::Rel;
use crate::pg::planner::search::{Search, standard_search};

thread_local! {
    static NEXT_PATHS: Cell<pg_sys::set_rel_pathlist_hook_type> = const { Cell::new(None) };
    static NEXT_JOIN_PATHS: Cell<pg_sys::set_join_pathlist_hook_type> = const { Cell::new(None) };
    static NEXT_SEARCH: Cell<pg_sys::join_search_hook_type> = const { Cell::new(None) };
    static NEXT_UPPER_PATHS: Cell<pg_sys::create_upper_paths_hook_type> = const { Cell::new(None) };
    static NEXT_END: Cell<pg_sys::ExecutorEnd_hook_type> = const { Cell::new(None) };
    static NEXT_START: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
}

pub fn init() {
    custom::register::<scan::Scan>();
    custom::register::<join::Join>();
    custom::register::<aggregate::Aggregate>();
    // SAFETY: a backend has one thread.
    unsafe {
        NEXT_PATHS.set(std::ptr::replace(&raw mut pg_sys::set_rel_pathlist_hook, Some(add_paths)));
        NEXT_JOIN_PATHS.set(std::ptr::replace(&raw mut pg_sys::set_join_pathlist_hook, Some(consider_join)));
        NEXT_SEARCH.set(std::ptr::replace(&raw mut pg_sys::join_search_hook, Some(search_joins)));
        NEXT_UPPER_PATHS
            .set(std::ptr::replace(&raw mut pg_sys::create_upper_paths_hook, Some(add_upper_paths)));
        NEXT_START.set(std::ptr::replace(&raw mut pg_sys::ExecutorStart_hook, Some(start_executor)));
        NEXT_END.set(std::ptr::replace(&raw mut pg_sys::ExecutorEnd_hook, Some(end_executor)));
    }
}

// Each hook calls the one before it outside `enter`, while it owns nothing, so that an error of a query
// that has nothing to do with this extension is not caught on its way.

unsafe extern "C-unwind" fn add_paths(
    root: *mut pg_sys::PlannerInfo,
    raw: *mut pg_sys::RelOptInfo,
    number: pg_sys::Index,
    entry: *mut pg_sys::RangeTblEntry,
) {
    // SAFETY: the planner calls this, and the next hook gets the same arguments.
    unsafe {
        if let Some(next) = NEXT_PATHS.get() {
            next(root, raw, number, entry);
        }
        enter(|| offers::after_table(Rel::new(root, raw)));
    }
}

unsafe extern "C-unwind" fn consider_join(
    root: *mut pg_sys::PlannerInfo,
    joined: *mut pg_sys::RelOptInfo,
    outer: *mut pg_sys::RelOptInfo,
    inner: *mut pg_sys::RelOptInfo,
    join_type: pg_sys::JoinType::Type,
    extra: *mut pg_sys::JoinPathExtraData,
) {
    // SAFETY: the planner calls this, and the next hook and the split get the same arguments.
    unsafe {
        if let Some(next) = NEXT_JOIN_PATHS.get() {
            next(root, joined, outer, inner, join_type, extra);
        }
        enter(|| Split::new(root, [joined, outer, inner], join_type, extra).map(join::order::consider));
    }
}

/// A join is offered after the search, when PostgreSQL's best plan is known and can be the fallback.
unsafe extern "C-unwind" fn search_joins(
    root: *mut pg_sys::PlannerInfo,
    levels: c_int,
    rels: *mut pg_sys::List,
) -> *mut pg_sys::RelOptInfo {
    // SAFETY: the planner calls this, and the search gets the same arguments.
    unsafe {
        let searcher = NEXT_SEARCH.get().unwrap_or(standard_search);
        let result = Rel::new(root, searcher(root, levels, rels));
        enter(|| offers::after_search(Search::new(searcher, rels, result)).raw())
    }
}

unsafe extern "C-unwind" fn add_upper_paths(
    root: *mut pg_sys::PlannerInfo,
    stage: pg_sys::UpperRelationKind::Type,
    input: *mut pg_sys::RelOptInfo,
    output: *mut pg_sys::RelOptInfo,
    extra: *mut c_void,
) {
    // SAFETY: the planner calls this, and the next hook and the grouping get the same arguments.
    unsafe {
        if let Some(next) = NEXT_UPPER_PATHS.get() {
            next(root, stage, input, output, extra);
        }
        enter(|| match stage {
            pg_sys::UpperRelationKind::UPPERREL_SETOP => {
                join::paths::offer_set_operation(Rel::new(root, output))
            }
            pg_sys::UpperRelationKind::UPPERREL_FINAL => {
                Some(Rel::new(root, output)).filter(|last| last.level().is_top()).map(declined::conclude)
            }
            _ => Grouping::new(root, stage, (input, output), extra).as_ref().map(aggregate::paths::offer),
        });
    }
}

/// Only now is it known which offers were taken. A planner hook would miss the query that loads the library.
unsafe extern "C-unwind" fn start_executor(query: *mut pg_sys::QueryDesc, flags: c_int) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorStart(query: *mut pg_sys::QueryDesc, flags: c_int);
    }
    // SAFETY: the executor calls this, and the next hook gets the same arguments.
    unsafe {
        if let Some(mark) = Statement::new(query).mark() {
            enter(|| declined::announce(mark));
        }
        NEXT_START.get().unwrap_or(standard_ExecutorStart)(query, flags)
    }
}

unsafe extern "C-unwind" fn end_executor(query: *mut pg_sys::QueryDesc) {
    unsafe extern "C-unwind" {
        fn standard_ExecutorEnd(query: *mut pg_sys::QueryDesc);
    }
    // SAFETY: the executor calls this, and the next hook gets the same argument.
    unsafe {
        let statement = Statement::new(query);
        if let Some(mark) = statement.mark().filter(|_| statement.is_run()) {
            enter(|| outcome::follow_up(statement, mark));
        }
        NEXT_END.get().unwrap_or(standard_ExecutorEnd)(query)
    }
}
