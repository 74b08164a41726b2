//! `Custom Scan (OpenCLScan)`: the rows of one table that pass its conditions.
//!
//! Under an `OpenCLAggregate` it is *fused*: the device aggregates the rows, the groups go straight
//! to the parent, and the scan returns only the rows that PostgreSQL must aggregate itself.

mod execute;
mod paths;
mod planning;
mod stream;
pub mod tally;

use opencl_ext_core::plan::Aggregation;
use serde::{Deserialize, Serialize};

pub use execute::Scan;
pub use paths::{fused, offer, plan_explicitly};
pub use planning::Fusion;

use crate::query::Plan;

/// Where the device's columns come from.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Origin {
    Index(u32),
    /// These attributes are read from the heap for each query.
    Heap(Vec<i16>),
}

/// What a path says of the scan.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Choice {
    origin: Origin,
    /// The attributes that the fallback gives; `None` where there is no fallback.
    fallback: Option<Vec<i16>>,
    fusion: Option<Fusion>,
    /// Whether it only adds bounds to the [`tally`], for all rows but those that it returns.
    estimates: bool,
}

/// Who evaluates one of the conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Placement {
    Device,
    /// The device rules out some rows, and PostgreSQL decides the rest.
    Both,
    Postgres,
}

/// What a plan says of the scan.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Spec {
    choice: Choice,
    plan: Plan,
    aggregation: Option<Aggregation>,
    /// For each condition, in the order in which they must be checked.
    placements: Vec<Placement>,
    /// Whether counts would reveal rows that row security hides.
    secured: bool,
}

/// The plan's lists of expressions.
const DEVICE_CONDITIONS: usize = 0;
const OPERANDS: usize = 1;
