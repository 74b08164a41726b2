//! The descriptions of a scan that travel from its path to its plan, and from there to the executor.

use opencl_ext_core::plan::{Aggregation, Fold, Order};
use serde::{Deserialize, Serialize};

use crate::pg::planner::rel::IndexInfo;
use crate::plan::Plan;
use crate::types::Type;

/// The aggregation that a fused scan runs. Its expressions travel beside it: the keys, and then an
/// argument and a filter for each fold.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fusion {
    pub keys: usize,
    /// How many of the keys come from GROUP BY. The rest are arguments of aggregates, as for DISTINCT.
    pub group_keys: usize,
    pub folds: Vec<Fold>,
    pub estimated_groups: u64,
}

/// The order in which a scan's first rows are wanted. Its expressions travel beside it: the keys, and
/// then the limit and any offset.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TopN {
    /// For each key, whether it descends and whether NULLs come first.
    pub directions: Vec<(bool, bool)>,
    pub all_ties: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Probe {
    pub alias: String,
    /// Whether this is an anti-join, which wants the rows that have no match.
    pub anti: bool,
    pub columns: usize,
}

/// The small tables that a scan probes. Its expressions travel beside it: for each the scan's key and the
/// table's columns, and then the other conditions of the join.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Joins {
    pub sides: Vec<Probe>,
    pub conditions: usize,
}

/// Where the device's columns come from.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Origin {
    Index(u32),
    /// These attributes are read from the heap for each query.
    Heap(Vec<i16>),
}

/// The description of the scan that its path carries.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Choice {
    pub origin: Origin,
    /// The attributes that the fallback gives; `None` where there is no fallback.
    pub fallback: Option<Vec<i16>>,
    pub joins: Option<Joins>,
    pub fusion: Option<Fusion>,
    pub top_n: Option<TopN>,
    /// Whether the scan reads a build side from the index and passes the values straight to the star join
    /// above. It then returns only the rows that it could not pass on.
    pub feeds: bool,
    /// Whether the scan adds bounds to the [`super::tally`] instead of returning rows. It then returns only the rows
    /// that it could not count.
    pub estimates: bool,
}

impl Choice {
    pub fn from(origin: Origin) -> Self {
        Self {
            origin,
            fallback: None,
            joins: None,
            fusion: None,
            top_n: None,
            feeds: false,
            estimates: false,
        }
    }

    pub fn of(index: IndexInfo) -> Self {
        Self::from(Origin::Index(index.oid().to_u32()))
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

/// The description of the scan that its plan carries.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Spec {
    pub choice: Choice,
    pub plan: Plan,
    pub aggregation: Option<Aggregation>,
    pub order: Option<Order>,
    /// The positions and types of the index's columns that the scan passes to a star join.
    pub fed: Option<(Vec<usize>, Vec<Type>)>,
    /// For each condition, in the order in which they must be checked.
    pub placements: Vec<Placement>,
    /// Whether counts would reveal rows that row security hides.
    pub secured: bool,
}

/// The plan's lists of expressions.
pub const DEVICE_CONDITIONS: usize = 0;
pub const OPERANDS: usize = 1;
pub const LIMITS: usize = 2;
