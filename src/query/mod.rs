//! The one way from SQL to the device, which functions, scans and aggregates share.
//!
//! [`translate`] turns expressions into a [`Plan`]; at run time the [`oracle`] resolves its constants,
//! and [`select`] or [`aggregate`] binds it to segments and has [`run`] send it to the worker.

pub mod aggregate;
pub mod combine;
mod cuts;
mod expression;
mod first;
pub mod functions;
pub mod keys;
mod launch;
pub mod leaders;
pub mod loader;
pub mod lookups;
pub mod operands;
pub mod operators;
pub mod oracle;
mod probe;
mod ranks;
mod reach;
mod read;
pub mod residence;
pub mod run;
mod scalars;
pub mod select;
pub mod side;
pub mod translate;
mod visibility;

use std::time::Duration;

use opencl_ext_core::plan::Condition;
use serde::{Deserialize, Serialize};

/// What the device is asked. It holds no pointer, so it survives copies of a plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub condition: Condition,
    pub tests: Vec<probe::Test>,
    pub operands: Vec<operands::Operand>,
    pub lookups: Vec<expression::Expression>,
    /// The keys of the order, if only the first rows are wanted.
    pub sorted_by: Vec<keys::Key>,
}

/// What EXPLAIN ANALYZE shows.
#[derive(Debug, Clone, Default)]
pub struct Counters {
    pub device: Option<String>,
    pub segments_scanned: u64,
    pub segments_skipped: u64,
    pub candidates: u64,
    pub rows_read: u64,
    pub rechecked: u64,
    pub heap_fetches: u64,
    /// The fetches that found a visible row.
    pub rows_fetched: u64,
    pub bytes_uploaded: u64,
    pub bytes_streamed: u64,
    /// Of segments that the device held in part: the fewest bits, and what became of their rows.
    pub bits_resident: Option<u8>,
    pub rows_decided: u64,
    pub rows_undecided: u64,
    pub rows_refined: u64,
    pub kernel_time: Duration,
    pub retries: u64,
}
