//! Thin wrappers around PostgreSQL's own structures, and its macros ported by hand.
//!
//! Imports run one way: `executor` and `database_worker` → `planner` → `storage` → `fmgr` → `nodes` → the files in this folder.
//!
//! A wrapper is made from a raw pointer by an `unsafe` constructor, whose caller vouches that the
//! structure outlives it. What this code opens itself, a relation or a page, is a guard that the other
//! wrappers borrow. Wrappers of what PostgreSQL lends to a callback, such as planner nodes, have no
//! lifetime, and must not be kept beyond the planning or the query.
//!
//! A Datum carries neither its type nor the lifetime of what it points to. So a function is `unsafe` if it
//! reads or stores one, or if it frees memory that one may point into.
//!
//! No `Drop` here calls PostgreSQL while an error unwinds: the transaction's abort releases pins, locks
//! and memory.

pub mod background;
pub mod catch;
pub mod collation;
pub mod compat;
pub mod database_worker;
pub mod entry;
mod error_stacks;
pub mod executor;
pub mod fmgr;
pub mod library;
pub mod memory;
pub mod nodes;
pub mod out_of_memory;
pub mod parallel;
pub mod planner;
pub mod report;
mod reserve;
pub mod shared_memory;
pub mod storage;
pub mod text;
pub mod zone;

/// A value that may be NULL.
pub type Nullable = Option<pgrx::pg_sys::Datum>;

/// Lets a cancel or a termination take effect.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// Returns the start time of the client's current statement, which serves to identify the statement.
pub fn statement() -> pgrx::pg_sys::TimestampTz {
    // SAFETY: no precondition.
    unsafe { pgrx::pg_sys::GetCurrentStatementStartTimestamp() }
}

/// Raises PostgreSQL's error if the stack is nearly used up.
pub fn check_stack_depth() {
    // SAFETY: no precondition.
    unsafe { pgrx::pg_sys::check_stack_depth() }
}
