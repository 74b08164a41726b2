//! Rewrites a query's keys, conditions and calls so that they read the pushed-down columns.

use super::calls::{CallGroup, Calls, Computed};
use super::columns::{Columns, Split};
use super::query::Query;
use crate::eval::aggregates::Function;
use crate::exec::regroup::Kind;
use crate::nodes::declined::Reason;
use crate::nodes::safety::may_run_query;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::Rel;
use crate::plan::key::Key;

pub struct Rewritten {
    pub keys: Vec<(Key, Split)>,
    /// The conditions that PostgreSQL checks for each partial group.
    pub conditions: Vec<Split>,
    /// Whether each key is a pushed-down column, and there are no such conditions.
    pub is_direct: bool,
    /// The aggregates that the device computes.
    pub aggregates: Vec<Computed>,
    pub call_groups: Vec<CallGroup>,
    /// Two arguments for each call.
    pub arguments: Vec<Node>,
}

impl Rewritten {
    /// Adds to `columns` what the device must compute. `inputs` are those of [`Query::inputs`].
    pub fn new(
        rel: Rel,
        query: &Query,
        inputs: &[Node],
        conditions: &[Node],
        columns: &mut Columns,
    ) -> Result<Self, Reason> {
        let (mut keys, mut is_direct) = (Vec::new(), conditions.is_empty());
        for &(key, node) in &query.keys {
            let whole = columns.whole(node);
            is_direct &= whole.is_some();
            keys.push((key, whole.map_or_else(|| columns.split(node), Ok)?));
        }
        let conditions = conditions
            .iter()
            .map(|&condition| columns.split(condition))
            .collect::<Result<Vec<Split>, _>>()?;
        let mut calls = Calls {
            columns,
            has_groups: !(keys.iter().map(|(_, split)| split).chain(&conditions))
                .any(|split| may_run_query(split.node)),
            aggregates: Vec::new(),
            call_groups: Vec::new(),
            arguments: Vec::new(),
        };
        for &(call, arguments) in &query.calls {
            let pairs =
                || rel.groups_among(rel.rows(), &[&inputs[..keys.len()], &arguments.values[..1]].concat());
            calls.add(call, arguments, if call.is_distinct { pairs() as u64 } else { 1 })?;
        }

        let Calls { aggregates, call_groups, arguments, .. } = calls;
        Ok(Self { keys, conditions, is_direct, aggregates, call_groups, arguments })
    }

    /// Whether the query is an ordinary aggregation, to which a regrouping would add nothing.
    pub fn is_plain(&self, query: &Query) -> bool {
        let is_plain = |group: &CallGroup| group.columns.is_empty() && !matches!(group.kind, Kind::Values);
        self.is_direct
            && query.groupings.is_empty()
            && self.call_groups.iter().all(is_plain)
            && query.calls.iter().all(|(call, _)| matches!(call.function, Function::Plain(_)))
            && !query.has_sets
    }

    /// The expressions that PostgreSQL evaluates, in the order of [`crate::exec::regroup::Regrouping::nodes`].
    pub fn nodes(&self, query: &Query, columns: &Columns) -> Vec<Node> {
        let variables =
            columns.all.iter().enumerate().map(|(position, column)| column.node.column_like(position));
        let splits =
            self.conditions.iter().chain(self.keys.iter().map(|(_, split)| split)).map(|split| split.node);
        let parameters = query
            .calls
            .iter()
            .map(|(_, arguments)| arguments.parameter.unwrap_or_else(|| Node::boolean(true)));
        variables.chain(splits).chain(self.arguments.iter().copied()).chain(parameters).collect()
    }
}
