//! Plans a regrouping, in which the device pre-aggregates the rows and PostgreSQL merges the partial groups. See
//! [`crate::exec::regroup`] for the terms.
//!
//! The [`query`] is read first. [`rewrite`] then chooses the pushed-down [`columns`] and what the device computes for
//! the [`calls`], by asking for its [`capabilities`]. Last, the calls are shared out among [`pre_aggregations`], which
//! gives the cost.

mod calls;
mod capabilities;
mod columns;
mod pre_aggregations;
mod query;
mod rewrite;

use pgrx::pg_sys::NodeTag;

use self::capabilities::Capabilities;
use self::columns::Columns;
use self::pre_aggregations::Planner;
use self::query::Query;
use self::rewrite::Rewritten;
use super::cost;
use super::declined::Reason;
use super::parts::{Parts, PlannedRegrouping};
use super::scan::fused::undecided_conditions;
use crate::exec::aggregate::Shape;
use crate::exec::regroup::{Regrouping, max_partial_groups};
use crate::pg::nodes::node::Node;
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::rel::Rel;
use crate::plan::operators::type_of;
use crate::plan::translate::MAX_DEPTH;
use crate::settings;

/// Each part of an expression is translated on trial, so planning takes a time that grows faster than their number.
const MAX_NODES: usize = 2000;
/// A final group takes at least this much memory for each column.
const COLUMN_BYTES: f64 = 24.0;

/// Whether PostgreSQL can evaluate these expressions once for many rows, away from the plan.
fn can_be_deferred(nodes: &[Node]) -> bool {
    let mut count = 0;
    let mut is_bound = |part: Node| {
        count += 1;
        count > MAX_NODES
            || part.is_subplan()
            || matches!(part.tag(), NodeTag::T_PlaceHolderVar | NodeTag::T_CurrentOfExpr)
    };
    !nodes.iter().any(|node| {
        node.is_deeper_than(MAX_DEPTH)
            || node.contains(&mut is_bound)
            || node.is_volatile()
            || node.returns_set()
    })
}

/// The conditions of a lone table that the device cannot decide, in the order in which they must be checked. A tree of joins
/// checks its conditions itself.
fn residual_conditions(rel: Rel, capabilities: &Capabilities) -> Option<Vec<Node>> {
    let Some(indexed) = capabilities.tables.first().filter(|_| !rel.is_join()) else {
        return Some(Vec::new());
    };
    let undecided = undecided_conditions(indexed.leaf, indexed.index)?;
    let all = rel.restrictions().into_iter().map(|clause| clause.node());
    Some(all.filter(|&node| undecided.contains(&indexed.leaf.inherited(node))).collect())
}

/// `None` where a regrouping would not help, so that the reason for declining the query itself stands.
pub fn parts(grouping: &Grouping) -> Result<Option<Parts>, Reason> {
    let rel = grouping.input;
    let is_deep =
        || grouping.outputs().into_iter().chain(grouping.having()).any(|node| node.is_deeper_than(MAX_DEPTH));
    if !settings::ENABLED.get() || rel.may_recheck() || is_deep() {
        return Ok(None);
    }
    let query = Query::of(grouping)?;
    let inputs = query.inputs();
    if !can_be_deferred(&inputs) {
        return Ok(None);
    }
    let capabilities = Capabilities::new(rel, &inputs);
    let Some(mut conditions) = residual_conditions(rel, &capabilities) else { return Ok(None) };
    // A tree of joins can take a subquery.
    conditions.retain(|condition| !condition.contains(&mut Node::is_subplan));
    if !can_be_deferred(&conditions) {
        return Ok(None);
    }
    let mut deferred = if conditions.is_empty() { Vec::new() } else { rel.restrictions() };
    deferred.retain(|clause| conditions.contains(&clause.node()));
    let rows = if deferred.is_empty() {
        rel.rows()
    } else {
        (rel.rows() / rel.selectivity(&deferred)).min(table_rows(rel))
    };
    plan(rel, query, inputs, conditions, Columns::new(rel, rows, capabilities))
}

/// The rows of a join, or those of a table before its conditions.
fn table_rows(rel: Rel) -> f64 {
    let tuples = || rel.leaves(&[]).iter().map(|(leaf, _)| leaf.tuples()).sum();
    rel.rows().max(if rel.is_join() { 0.0 } else { tuples() })
}

fn plan(
    rel: Rel,
    query: Query,
    inputs: Vec<Node>,
    conditions: Vec<Node>,
    mut columns: Columns,
) -> Result<Option<Parts>, Reason> {
    let rewritten = Rewritten::new(rel, &query, &inputs, &conditions, &mut columns)?;
    if rewritten.is_plain(&query) {
        return Ok(None);
    }
    let planner = Planner {
        columns: &columns,
        keys: &rewritten.keys,
        sets: &query.sets,
        checked: rewritten.conditions.iter().flat_map(|split| split.columns.clone()).collect(),
        is_direct: rewritten.is_direct,
        rows: columns.rows,
        filtering: if rel.is_join() { 0.0 } else { table_rows(rel) * rel.restrictions().len() as f64 },
        calls: &query.calls,
    };
    let pre_aggregations = planner.all(&rewritten.call_groups)?;
    let groups = planner.final_groups();
    let partial_groups: f64 = pre_aggregations.iter().map(|each| planner.partial_groups(each)).sum();
    if partial_groups > max_partial_groups(table_rows(rel) as u64) as f64 {
        return Err(Reason::TooManyValues);
    }
    if rewritten.is_direct
        && groups * query.results.len() as f64 * COLUMN_BYTES > settings::backend_memory() as f64
    {
        return Err(Reason::TooManyGroups);
    }

    let nodes = rewritten.nodes(&query, &columns);
    let evaluation = rel.evaluation_cost(&nodes).per_tuple;
    // The scan's own cost has one launch.
    let cost = pre_aggregations.iter().map(|each| planner.cost(each, evaluation)).sum::<f64>()
        - cost::launch(0.0, 0.0);
    let partial_keys: Vec<_> =
        columns.all.iter().filter(|column| column.is_key).map(|column| column.node).collect();
    let (mut outline, of_calls) = calls::outline(partial_keys.len(), &rewritten.aggregates, conditions.len());
    outline.estimated_groups = groups as u64;
    let spec = Regrouping {
        keys: query.keys.iter().map(|&(key, _)| key).collect(),
        sets: query.sets.clone(),
        calls: query.calls.iter().map(|&(call, _)| call).collect(),
        groupings: query.groupings,
        columns: columns
            .all
            .iter()
            .map(|column| type_of(column.node).expect("the device computes it"))
            .collect(),
        conditions: conditions.len(),
        pre_aggregations,
    };
    Ok(Some(Parts {
        shape: Shape { keys: spec.keys.clone(), calls: Vec::new() },
        columns: query.results,
        inputs,
        outline,
        expressions: [partial_keys, of_calls, conditions].concat(),
        regrouping: Some(PlannedRegrouping { spec, nodes, cost }),
    }))
}
