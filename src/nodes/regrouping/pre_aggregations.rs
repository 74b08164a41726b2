//! Turns each group of calls into one pre-aggregation, or into one for each grouping set, and estimates their cost.

use opencl_ext_core::bind::View;

use super::calls::CallGroup;
use super::columns::{Columns, Split};
use crate::eval::aggregates::{Arguments, Call};
use crate::exec::regroup::{Kind, PartialGrouping, PreAggregation};
use crate::nodes::cost;
use crate::nodes::declined::Reason;
use crate::plan::key::Key;

/// Each pre-aggregation is at least one pass over the rows.
const MAX_PRE_AGGREGATIONS: usize = 256;
/// Rolling up so many partial groups in the backend costs less than a pass for each grouping set.
const FEW_GROUPS: f64 = 2048.0;
/// About how many samples a percentile has in each group, and how many passes it takes.
const SAMPLES: f64 = 8.0;
const SELECTION_PASSES: f64 = 3.0;

pub struct Planner<'a> {
    pub columns: &'a Columns,
    pub keys: &'a [(Key, Split)],
    pub sets: &'a [Vec<usize>],
    /// The pushed-down columns of the conditions.
    pub checked: Vec<usize>,
    /// Whether each key is a pushed-down column, and there are no such conditions.
    pub is_direct: bool,
    pub rows: f64,
    /// The operations with which each pass finds those rows.
    pub filtering: f64,
    pub calls: &'a [(Call, Arguments)],
}

impl Planner<'_> {
    /// The pre-aggregations of all call groups. A query without calls still needs one, which finds its groups.
    pub fn all(&self, call_groups: &[CallGroup]) -> Result<Vec<PreAggregation>, Reason> {
        let no_calls = [CallGroup {
            kind: Kind::Totals,
            columns: Vec::new(),
            aggregates: Vec::new(),
            calls: Vec::new(),
        }];
        let call_groups = if call_groups.is_empty() { &no_calls } else { call_groups };
        let all: Vec<_> =
            call_groups.iter().flat_map(|group| self.of(group)).take(MAX_PRE_AGGREGATIONS + 1).collect();
        if all.len() > MAX_PRE_AGGREGATIONS {
            return Err(Reason::TooLarge(format!(
                "its grouping sets need more than {MAX_PRE_AGGREGATIONS} passes"
            )));
        }
        Ok(all)
    }

    /// About how many final groups all grouping sets have together.
    pub fn final_groups(&self) -> f64 {
        let of_set = |set: &Vec<usize>| {
            self.columns
                .estimate(&set.iter().flat_map(|&key| self.keys[key].1.columns.clone()).collect::<Vec<_>>())
        };
        self.sets.iter().map(of_set).sum()
    }

    fn of(&self, call_group: &CallGroup) -> Vec<PreAggregation> {
        let shared = self.pre_aggregation(call_group, (0..self.sets.len()).collect());
        if self.sets.len() == 1
            || (is_additive(&call_group.kind) && shared.grouping.view.estimated_groups as f64 <= FEW_GROUPS)
        {
            return vec![shared];
        }
        (0..self.sets.len()).map(|set| self.pre_aggregation(call_group, vec![set])).collect()
    }

    fn pre_aggregation(&self, call_group: &CallGroup, sets: Vec<usize>) -> PreAggregation {
        let keys: Vec<_> = sets.iter().flat_map(|&set| &self.sets[set]).map(|&key| &self.keys[key]).collect();
        let of_keys: Vec<_> =
            keys.iter().flat_map(|(_, split)| &split.columns).chain(&self.checked).copied().collect();
        let (mut kind, calls) = (call_group.kind.clone(), call_group.calls.clone());
        if is_additive(&kind) {
            let mut grouping = self.exact([of_keys, call_group.columns.clone()].concat());
            grouping.view.aggregates.clone_from(&call_group.aggregates);
            return PreAggregation { kind, grouping, classes: None, sets, calls };
        }
        let is_direct =
            self.is_direct && (matches!(kind, Kind::Distinct(_)) || keys.iter().all(|(key, _)| key.distinct));
        let all = [&of_keys[..], &call_group.columns].concat();
        let (estimated_groups, mut completes) = (self.columns.estimate(&all) as u64, true);
        if let Kind::Distinct(shape) = &mut kind {
            shape.keys =
                if is_direct { keys.iter().map(|&&(key, _)| key).collect() } else { vec![Key::integer()] };
            completes = shape.completes_on_device();
        }
        let (columns, classes) =
            if is_direct { (all, None) } else { (call_group.columns.clone(), Some(self.exact(of_keys))) };
        let (keys, aggregates) = (self.numbers(columns.iter()), call_group.aggregates.clone());
        let view = View { keys, by_representation: Vec::new(), aggregates, estimated_groups, completes };
        PreAggregation { kind, grouping: PartialGrouping { view, columns }, classes, sets, calls }
    }

    /// Groups by some columns, and tells representations apart where an expression could.
    fn exact(&self, mut columns: Vec<usize>) -> PartialGrouping {
        columns.sort_unstable();
        columns.dedup();
        let view = View {
            keys: self.numbers(columns.iter()),
            by_representation: self
                .numbers(columns.iter().filter(|&&column| self.columns.all[column].keeps_representation)),
            estimated_groups: self.columns.estimate(&columns) as u64,
            ..View::default()
        };
        PartialGrouping { view, columns }
    }

    fn numbers<'a>(&self, columns: impl Iterator<Item = &'a usize>) -> Vec<usize> {
        columns.map(|&column| self.columns.key_number(column)).collect()
    }

    /// About how many partial groups a pre-aggregation gives the backend to merge.
    pub fn partial_groups(&self, pre_aggregation: &PreAggregation) -> f64 {
        let PartialGrouping { view, columns } = &pre_aggregation.grouping;
        let classes =
            pre_aggregation.classes.as_ref().map_or(0.0, |classes| classes.view.estimated_groups as f64);
        let records = match pre_aggregation.kind {
            Kind::Quantiles(_) => {
                let fractions = pre_aggregation.calls.iter().map(|&(call, _)| self.calls[call].1.fractions());
                view.estimated_groups as f64 * SAMPLES * fractions.sum::<usize>() as f64
            }
            Kind::Modes => 2.0 * self.columns.estimate(&columns[..columns.len() - 1]).max(classes),
            _ => view.estimated_groups as f64,
        };
        classes + records.min(self.rows)
    }

    /// `evaluation` is what PostgreSQL's expressions cost for one partial group.
    pub fn cost(&self, pre_aggregation: &PreAggregation, evaluation: f64) -> f64 {
        let PartialGrouping { view, columns } = &pre_aggregation.grouping;
        let (passes, records) = match pre_aggregation.kind {
            Kind::Quantiles(_) => (SELECTION_PASSES, 0.0),
            Kind::Moments => (2.0, 0.0),
            Kind::Modes => (1.0, view.estimated_groups as f64),
            _ => (1.0, 0.0),
        };
        let launch = cost::launch(self.rows, (view.keys.len() + view.aggregates.len()) as f64)
            + cost::kernel(self.filtering)
            + cost::aggregation(self.rows, view.estimated_groups as f64);
        let merging = cost::loading(
            pre_aggregation.sets.len() as f64,
            2 * (columns.len() + pre_aggregation.calls.len()),
        );
        (passes + f64::from(pre_aggregation.classes.is_some())) * launch
            + cost::loading(records, 0)
            + self.partial_groups(pre_aggregation) * (evaluation + merging)
    }
}

/// Whether the partial groups of such a pre-aggregation can be merged in any way.
fn is_additive(kind: &Kind) -> bool {
    matches!(kind, Kind::Totals | Kind::Values | Kind::Moments)
}
