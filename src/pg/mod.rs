//! Thin wrappers around PostgreSQL's own structures, and its macros ported by hand.
//!
//! A wrapper is made from a raw pointer by an `unsafe` constructor, whose caller vouches that the
//! structure outlives it; its methods are then safe. No `Drop` here calls PostgreSQL while an error
//! unwinds: the transaction's abort releases pins, locks and memory.

pub mod array;
pub mod background;
pub mod call;
pub mod callees;
pub mod catch;
pub mod compat;
pub mod custom;
pub mod entry;
mod error_stacks;
mod estimates;
pub mod eval;
pub mod explain;
pub mod function;
pub mod grouping;
pub mod heap;
pub mod join;
pub mod limit;
pub mod list;
mod members;
pub mod memory;
pub mod node;
pub mod out_of_memory;
mod own_paths;
pub mod page;
pub mod path;
pub mod planner;
pub mod privileges;
pub mod relation;
pub mod report;
mod reserve;
pub mod select;
pub mod template;
pub mod text;
pub mod truncation;
pub mod visibility_map;
pub mod zone;

/// A value that may be NULL.
pub type Nullable = Option<pgrx::pg_sys::Datum>;

/// Lets a cancel or a termination take effect.
#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

/// When the client's current statement began, which tells one statement from another.
pub fn statement() -> pgrx::pg_sys::TimestampTz {
    // SAFETY: no precondition.
    unsafe { pgrx::pg_sys::GetCurrentStatementStartTimestamp() }
}

/// Raises PostgreSQL's error if the stack is nearly used up.
pub fn check_stack_depth() {
    // SAFETY: no precondition.
    unsafe { pgrx::pg_sys::check_stack_depth() }
}
