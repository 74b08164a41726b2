//! Plans a regrouping; see [`crate::exec::regroup`].

mod calls;
mod capabilities;
mod columns;
mod pre_aggregations;

use pgrx::pg_sys::NodeTag;

use self::calls::{CallGroup, Calls};
use self::capabilities::Capabilities;
use self::columns::{Columns, Split};
use self::pre_aggregations::Planner;
use super::cost;
use super::declined::Reason;
use super::parts::{Parts, PlannedRegrouping, keys_and_calls, ungroupable, unknown_aggregate};
use super::safety::may_run_query;
use super::scan::paths::undecided_conditions;
use crate::eval::aggregates::{Arguments, Call, Function};
use crate::exec::aggregate::Shape;
use crate::exec::regroup::{Kind as PreAggregationKind, Regrouping, max_partial_groups};
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::rel::Rel;
use crate::plan::key::Key;
use crate::plan::operators::type_of;
use crate::plan::purity::is_catchable;
use crate::plan::translate::MAX_DEPTH;
use crate::settings;

/// Each part of an expression is translated on trial, so planning takes a time that grows faster than their number.
const MAX_NODES: usize = 2000;
/// Each pre-aggregation is at least one pass over the rows.
const MAX_PRE_AGGREGATIONS: usize = 256;
/// A final group takes at least this much memory for each column.
const COLUMN_BYTES: f64 = 24.0;

/// The aggregation as the query has it. Its expressions are those of the rows before they are grouped.
struct Query {
    /// The columns of the result.
    results: Vec<Node>,
    keys: Vec<(Key, Node)>,
    sets: Vec<Vec<usize>>,
    calls: Vec<(Call, Arguments)>,
    groupings: Vec<Vec<usize>>,
    has_sets: bool,
}

/// The expression without the placeholders and the marks that grouping sets put in it.
fn ungrouped(rel: Rel, node: Node) -> Node {
    let held = |part| rel.held_by(part).filter(|_| !rel.is_join());
    node.rewritten(&mut |part| held(part).map(|held| ungrouped(rel, held))).plain()
}

impl Query {
    fn of(grouping: &Grouping) -> Result<Self, Reason> {
        let (rel, mut sets) = (grouping.input, grouping.sets());
        let (mut results, others) = keys_and_calls(grouping, rel)?;
        // The planner could not tell such a key from the same expression elsewhere, which no set makes NULL.
        let is_ambiguous =
            |(position, key): (usize, &Node)| key.variables().is_empty() || results[..position].contains(key);
        if grouping.has_grouping_sets() && results.iter().enumerate().any(is_ambiguous) {
            return Err(Reason::Join("a grouping set has a constant, or two keys that are the same"));
        }
        let dependent = grouping.keys().len()..results.len();
        sets.iter_mut().for_each(|set| set.extend(dependent.clone()));
        let key = |&node: &Node| Ok((Key::of(node).ok_or(ungroupable(rel, node))?, ungrouped(rel, node)));
        let keys = results.iter().map(key).collect::<Result<_, _>>()?;
        let (aggregates, groupings): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|node| node.tag() == NodeTag::T_Aggref);
        let call = |&node: &Node| {
            let Kind::Aggregate(aggregate) = ungrouped(rel, node).kind() else {
                unreachable!("it is an aggregate")
            };
            let is_risky = |part: Node| {
                !is_catchable(part)
                    || part.executor_parameter().is_some_and(|number| rel.level().sets(number))
            };
            let is_fixed = |parameter: Node| {
                Rel::is_constant_in(None, parameter) && !parameter.contains(&mut { is_risky })
            };
            let call = Call::of(&aggregate, node.type_oid())
                .filter(|(_, arguments)| arguments.parameter.is_none_or(is_fixed));
            call.ok_or(unknown_aggregate(rel, node))
        };
        let calls = aggregates.iter().map(call).collect::<Result<_, _>>()?;
        results.extend(aggregates.iter().chain(&groupings));
        let groupings = groupings.into_iter().filter_map(|node| grouping.grouping_arguments(node)).collect();
        Ok(Self { results, keys, sets, calls, groupings, has_sets: grouping.has_grouping_sets() })
    }

    /// What a row of input has.
    fn inputs(&self) -> Vec<Node> {
        let arguments =
            |(_, arguments): &(Call, Arguments)| arguments.values.map(|value| arguments.filtered(value));
        self.keys.iter().map(|&(_, node)| node).chain(self.calls.iter().flat_map(arguments)).collect()
    }
}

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
    let (mut keys, mut is_direct) = (Vec::new(), conditions.is_empty());
    for &(key, node) in &query.keys {
        let whole = columns.whole(node);
        is_direct &= whole.is_some();
        keys.push((key, whole.map_or_else(|| columns.split(node), Ok)?));
    }
    let checked =
        conditions.iter().map(|&condition| columns.split(condition)).collect::<Result<Vec<Split>, _>>()?;
    let mut calls = Calls {
        columns: &mut columns,
        has_groups: !(keys.iter().map(|(_, split)| split).chain(&checked))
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
    let Calls { aggregates, mut call_groups, arguments, .. } = calls;
    let is_plain = |call_group: &CallGroup| {
        call_group.columns.is_empty() && !matches!(call_group.kind, PreAggregationKind::Values)
    };
    if is_direct
        && query.groupings.is_empty()
        && call_groups.iter().all(is_plain)
        && query.calls.iter().all(|(call, _)| matches!(call.function, Function::Plain(_)))
        && !query.has_sets
    {
        return Ok(None);
    }
    if call_groups.is_empty() {
        call_groups.push(CallGroup {
            kind: PreAggregationKind::Totals,
            columns: Vec::new(),
            aggregates: Vec::new(),
            calls: Vec::new(),
        });
    }
    let of_conditions = checked.iter().flat_map(|split| split.columns.clone()).collect();
    let planner = Planner {
        columns: &columns,
        keys: &keys,
        sets: &query.sets,
        checked: of_conditions,
        is_direct,
        rows: columns.rows,
        filtering: if rel.is_join() { 0.0 } else { table_rows(rel) * rel.restrictions().len() as f64 },
        calls: &query.calls,
    };
    let pre_aggregations: Vec<_> = call_groups
        .iter()
        .flat_map(|call_group| planner.of(call_group))
        .take(MAX_PRE_AGGREGATIONS + 1)
        .collect();
    if pre_aggregations.len() > MAX_PRE_AGGREGATIONS {
        return Err(Reason::TooLarge(format!(
            "its grouping sets need more than {MAX_PRE_AGGREGATIONS} passes"
        )));
    }
    let of_set = |set: &Vec<usize>| {
        columns.estimate(&set.iter().flat_map(|&key| keys[key].1.columns.clone()).collect::<Vec<_>>())
    };
    let groups: f64 = query.sets.iter().map(of_set).sum();
    let partial_groups: f64 =
        pre_aggregations.iter().map(|pre_aggregation| planner.partial_groups(pre_aggregation)).sum();
    if partial_groups > max_partial_groups(table_rows(rel) as u64) as f64 {
        return Err(Reason::TooManyValues);
    }
    if is_direct && groups * query.results.len() as f64 * COLUMN_BYTES > settings::backend_memory() as f64 {
        return Err(Reason::TooManyGroups);
    }

    let variables =
        columns.all.iter().enumerate().map(|(position, column)| column.node.column_like(position));
    let splits = checked.iter().chain(keys.iter().map(|(_, split)| split)).map(|split| split.node);
    let parameters =
        query.calls.iter().map(|(_, arguments)| arguments.parameter.unwrap_or_else(|| Node::boolean(true)));
    let nodes: Vec<_> = variables.chain(splits).chain(arguments).chain(parameters).collect();
    let evaluation = rel.evaluation_cost(&nodes).per_tuple;
    // The scan's own cost has one launch.
    let cost =
        pre_aggregations.iter().map(|pre_aggregation| planner.cost(pre_aggregation, evaluation)).sum::<f64>()
            - cost::launch(0.0, 0.0);
    let partial_keys: Vec<_> =
        columns.all.iter().filter(|column| column.is_key).map(|column| column.node).collect();
    let (mut outline, of_calls) = calls::outline(partial_keys.len(), &aggregates, conditions.len());
    outline.estimated_groups = groups as u64;
    let spec = Regrouping {
        keys: keys.iter().map(|&(key, _)| key).collect(),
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
