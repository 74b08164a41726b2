//! The planner's relations, paths and clauses.

mod constraints;
mod estimates;
pub mod grouping;
pub mod join;
pub mod level;
pub mod limit;
pub mod mark;
mod members;
mod native_paths;
pub mod path;
pub mod ranking;
pub mod rel;
pub mod scans;
pub mod search;
pub mod set_operation;
pub mod state;
pub mod subquery;
