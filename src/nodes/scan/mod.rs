//! `Custom Scan (OpenCLScan)`: the rows of one table that pass its conditions.
//!
//! Under an `OpenCLAggregate` it is *fused*: it hands its segments to the parent, which aggregates them on
//! the device, and returns only the rows that PostgreSQL must aggregate itself.

mod cold;
mod conditions;
mod explain;
pub mod explicit;
pub mod fused;
pub mod paths;
mod planning;
mod request;
pub mod spec;
mod stream;
mod table;
pub mod tally;

pub use table::Scan;
