//! The description of a regrouping. Its expressions travel beside it; see [`Regrouping::nodes`].

use opencl_ext_core::bind::View;
use serde::{Deserialize, Serialize};

use crate::eval::aggregates::Call;
use crate::exec::aggregate::Shape;
use crate::plan::key::Key;
use crate::settings;
use crate::types::Type;

/// Beyond so many partial groups, and a quarter of the rows, PostgreSQL's own plan is quicker.
const MANY_GROUPS: u64 = 100_000;

pub fn max_partial_groups(rows: u64) -> u64 {
    MANY_GROUPS.max(rows / 4)
}

/// The most partial groups that one pre-aggregation may give. If there are far more than were `estimated`, the planner
/// has not weighed them against a parallel plan, so they must not outnumber the rows of one of that plan's workers.
pub fn max_groups_in_pre_aggregation(rows: u64, estimated: u64) -> u64 {
    let workers = if settings::allows_sequential_scans() { settings::parallel_workers().max(1) } else { 1 };
    (rows / workers).max(estimated.saturating_mul(4)).clamp(MANY_GROUPS, max_partial_groups(rows))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Kind {
    /// The device counts, sums, and finds extremes.
    Totals,
    /// The device counts the rows that have each value of the arguments.
    Values,
    /// Like `Values`, but only the most frequent values matter.
    Modes,
    /// The device computes the final results of DISTINCT calls.
    Distinct(Shape),
    /// The device selects the values near some percentiles. They become the pushed-down column at this position.
    Quantiles(usize),
    /// The device sums the distances from the mean.
    Moments,
}

impl Kind {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Totals => "totals",
            Self::Values => "values",
            Self::Modes => "modes",
            Self::Distinct(_) => "distinct values",
            Self::Quantiles(_) => "percentiles",
            Self::Moments => "moments",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PartialGrouping {
    pub view: View,
    /// The pushed-down column that each key of the view is.
    pub columns: Vec<usize>,
}

/// One aggregation on the device, which serves some calls in some grouping sets.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PreAggregation {
    pub kind: Kind,
    pub grouping: PartialGrouping,
    /// This is set if the device needs the final groups, but only PostgreSQL can compute them. A first pass then finds
    /// these partial groups, and PostgreSQL assigns each to its final group. The number of a row's final group becomes
    /// the first key, before those of the view.
    pub classes: Option<PartialGrouping>,
    pub sets: Vec<usize>,
    /// Each call, and where its aggregates start among the view's.
    pub calls: Vec<(usize, usize)>,
}

/// A row of the result has the keys, the calls, and then the results of `grouping()`. A row of input has the keys, and then
/// two arguments for each call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Regrouping {
    pub keys: Vec<Key>,
    /// The keys of each grouping set.
    pub sets: Vec<Vec<usize>>,
    pub calls: Vec<Call>,
    /// The keys that each call of `grouping()` asks about.
    pub groupings: Vec<Vec<usize>>,
    /// The types of the pushed-down columns.
    pub columns: Vec<Type>,
    pub conditions: usize,
    pub pre_aggregations: Vec<PreAggregation>,
}

impl Regrouping {
    /// How many expressions there are: a Var for each pushed-down column, the conditions, the keys, two arguments for each call, and
    /// a parameter for each. Where the device has aggregated a call's arguments, the second is NULL if its filter fails.
    pub fn nodes(&self) -> [usize; 5] {
        [self.columns.len(), self.conditions, self.keys.len(), 2 * self.calls.len(), self.calls.len()]
    }
}
