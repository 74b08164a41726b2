//! The descriptions of a scan that travel from its path to its plan, and from there to the executor.

use opencl_ext_core::plan::FirstRows;
use serde::{Deserialize, Serialize};

use crate::device::IndexColumns;
use crate::pg::planner::rel::IndexInfo;
use crate::plan::Plan;
use crate::plan::aggregation::Outline;

/// The order in which a scan's first rows are wanted. Its expressions travel beside it: the keys, and
/// then the limit and any offset.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopN {
    /// For each key, whether it descends and whether NULLs come first.
    pub directions: Vec<(bool, bool)>,
    pub all_ties: bool,
    pub has_sorted_fallback: bool,
}

/// Where the device's columns come from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Origin {
    Index(u32),
    /// These attributes are read from the heap for each query.
    Heap(Vec<i16>),
}

/// The operator that a path puts above its filters. Its expressions travel last.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Sink {
    Rows,
    TopN(TopN),
    /// The outline has the keys of the groups, and one aggregate of what their rows are sorted by.
    FirstRows(Outline, FirstRows),
    /// The groups go to the `OpenCLAggregate` above.
    Aggregate(Outline),
    /// Bounds on the number of rows go to the [`super::tally`].
    CountBounds,
}

/// What a path carries. The tree is made only with the plan, because the planner may yet rewrite the conditions.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PathSpec {
    pub origin: Origin,
    /// The attributes that the fallback gives; `None` where there is no fallback.
    pub fallback: Option<Vec<i16>>,
    pub sink: Sink,
}

impl PathSpec {
    pub fn new(origin: Origin, sink: Sink) -> Self {
        Self { origin, fallback: None, sink }
    }
}

impl Origin {
    pub fn of(index: IndexInfo) -> Self {
        Self::Index(index.oid().to_u32())
    }
}

/// Who evaluates one of the conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Placement {
    Device,
    /// The device rules out some rows, and PostgreSQL decides the rest.
    Both,
    Postgres,
}

/// What a plan carries. Whatever its sink is, the scan returns the rows that the device could not decide.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    pub origin: Origin,
    pub plan: Plan,
    /// As in [`PathSpec`].
    pub fallback: Option<Vec<i16>>,
    /// Whether the fallback's rows are in the order of the limit, so that its first ones suffice.
    pub has_sorted_fallback: bool,
    /// The attribute of each projected column.
    pub attributes: Option<Vec<i16>>,
    /// For each condition, in the order in which they must be checked.
    pub placements: Vec<Placement>,
    /// Whether counts would reveal rows that row security hides.
    pub secured: bool,
}

impl Spec {
    /// The columns of its index that the device reads.
    pub fn columns(&self) -> Vec<IndexColumns> {
        match self.origin {
            Origin::Index(index) => vec![IndexColumns::of(index, &self.plan.tree)],
            Origin::Heap(_) => Vec::new(),
        }
    }
}

/// The plan's lists of expressions.
pub const DEVICE_CONDITIONS: usize = 0;
pub const OPERANDS: usize = 1;
pub const LIMITS: usize = 2;
