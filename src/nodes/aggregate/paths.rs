//! Offers the aggregate to the planner.

use pgrx::pg_sys::NodeTag;

use super::Aggregate;
use crate::index;
use crate::nodes::cost;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::scan::{Fusion, fused};
use crate::pg::custom::{self, Offer};
use crate::pg::function::{defaults, is_deterministic};
use crate::pg::grouping::Grouping;
use crate::pg::node::{Kind, Node};
use crate::pg::path::Path;
use crate::pg::planner::Rel;
use crate::query::combine::{Key, Shape};
use crate::query::functions::{self, Call};
use crate::query::operators::type_of;
use crate::types::Type;

/// A query's aggregation, taken apart.
struct Parts {
    shape: Shape,
    /// The keys, and then the aggregates.
    columns: Vec<Node>,
    /// What the child gives: the keys, and then each aggregate's argument where its filter passes.
    inputs: Vec<Node>,
    /// What a fused scan computes; see [`Fusion`].
    fused: Vec<Node>,
    fused_keys: usize,
}

pub fn offer(grouping: &Grouping) {
    let input = grouping.input;
    let indexes: Vec<_> =
        input.leaves(&[]).into_iter().flat_map(|(leaf, _)| leaf.indexes(index::estimator())).collect();
    if indexes.is_empty() {
        return;
    }
    match take_apart(grouping) {
        Ok(parts) => grouping.output.add_paths(path(grouping, &parts)),
        Err(reason) => {
            indexes.iter().for_each(|index| declined::record(index.oid(), Use::Aggregate, Some(&reason)))
        }
    }
}

fn take_apart(grouping: &Grouping) -> Result<Parts, Reason> {
    let rel = grouping.input;
    if grouping.has_grouping_sets() {
        return Err(Reason::GroupingSets);
    }
    if !rel.least_outer().is_empty() {
        return Err(Reason::Lateral);
    }
    let (mut keys, mut columns) = (Vec::new(), Vec::new());
    for (node, equality) in grouping.keys() {
        let own = type_of(node).filter(|_| equality == defaults(node.type_oid()).equality);
        let own = own.ok_or(Reason::Expression(rel, node, "has a type that the device cannot group by"))?;
        let distinct = own != Type::Interval
            && (own != Type::Bpchar || node.type_modifier() >= 0)
            && is_deterministic(node.collation());
        keys.push(Key {
            own,
            type_oid: node.type_oid().to_u32(),
            collation: node.collation().to_u32(),
            distinct,
        });
        columns.push(node);
    }
    for node in grouping.output.outputs().into_iter().chain(grouping.having()) {
        add_aggregates(rel, node, &mut columns)?;
    }

    let (mut inputs, mut fused_keys) = (columns[..keys.len()].to_vec(), columns[..keys.len()].to_vec());
    let (mut calls, mut fused_calls) = (Vec::new(), Vec::new());
    for &node in &columns[keys.len()..] {
        let Kind::Aggregate(aggregate) = node.kind() else { unreachable!("only aggregates have been added") };
        let argument = aggregate.arguments.first().copied().unwrap_or_else(|| Node::boolean(true));
        let call = Call::new(aggregate.function, type_of(argument), node.type_oid(), aggregate.collation)
            .filter(|_| aggregate.plain);
        let mut call =
            call.ok_or(Reason::Expression(rel, node, "is not an aggregate that the device computes"))?;
        if call.input.is_opaque() && call.kind != functions::Kind::Count {
            call.key = Some(fused_keys.iter().position(|&key| key == argument).unwrap_or_else(|| {
                fused_keys.push(argument);
                fused_keys.len() - 1
            }));
        }
        calls.push(call);
        inputs.push(aggregate.filter.map_or(argument, |filter| argument.only_when(filter)));
        fused_calls.extend([argument, aggregate.filter.unwrap_or_else(|| Node::boolean(true))]);
    }
    Ok(Parts {
        shape: Shape { keys, calls },
        columns,
        inputs,
        fused_keys: fused_keys.len(),
        fused: [fused_keys, fused_calls].concat(),
    })
}

/// Adds the aggregates in `node` to `columns`, from which all of it must be computable.
fn add_aggregates(rel: Rel, node: Node, columns: &mut Vec<Node>) -> Result<(), Reason> {
    match node.tag() {
        _ if columns.contains(&node) => {}
        NodeTag::T_Aggref => columns.push(node),
        NodeTag::T_Var | NodeTag::T_PlaceHolderVar | NodeTag::T_GroupingFunc => {
            return Err(Reason::Expression(rel, node, "is neither a grouping column nor an aggregate"));
        }
        _ => node.children().into_iter().try_for_each(|child| add_aggregates(rel, child, columns))?,
    }
    Ok(())
}

fn path(grouping: &Grouping, parts: &Parts) -> Option<Path> {
    let (input, (operator_cost, tuple_cost)) = (grouping.input, cost::units());
    let own = grouping.own_path()?;
    let count = |keys: &[Node]| if keys.is_empty() { 1.0 } else { grouping.estimate_groups(keys) };
    let groups = count(&parts.fused[..parts.fused_keys]);
    let fusion = Fusion {
        keys: parts.fused_keys,
        folds: parts.shape.calls.iter().map(Call::fold).collect(),
        estimated_groups: groups as u64,
    };

    let (mut paths, mut fused_leaves, mut merged_rows) = (Vec::new(), 0, 0.0);
    for (leaf, expressions) in input.leaves(&[&parts.inputs[..], &parts.fused].concat()) {
        let (inputs, fused_expressions) = expressions.split_at(parts.inputs.len());
        let scans = leaf.indexes(index::estimator()).filter(|_| leaf.is_heap()).filter_map(|index| {
            let scan = fused(leaf, index, &fusion, fused_expressions);
            declined::record(
                index.oid(),
                Use::Aggregate,
                Some(scan.as_ref().err().unwrap_or(&Reason::Dearer)),
            );
            scan.ok()
        });
        let scan = Path::cheapest(scans);
        fused_leaves += usize::from(scan.is_some());
        merged_rows += if scan.is_some() { groups.min(leaf.rows()) } else { leaf.rows() };
        paths.push(leaf.projected(scan.unwrap_or_else(|| leaf.best_path()), inputs));
    }
    if fused_leaves == 0 {
        return None;
    }
    let child = input.appended(&paths, &parts.inputs);
    let having = grouping.having();
    let finishing = input.evaluation_cost(&[grouping.output.outputs(), having.clone()].concat());
    let merging =
        if paths.len() > 1 { merged_rows * parts.columns.len() as f64 * operator_cost } else { 0.0 };
    let startup_cost = child.cost() + merging + finishing.startup;
    let mut total_cost = startup_cost + groups * (tuple_cost + finishing.per_tuple);
    // The planner calls costs within 1% equal, and then prefers a sorted path. A near tie is usually
    // with an aggregate over this index's own scan, which is never the quicker.
    if total_cost < own.cost() * 1.02 {
        total_cost = total_cost.min(own.cost() * 0.98);
    }
    let offer = Offer {
        outer: None,
        rows: own.rows(),
        startup_cost: startup_cost.min(total_cost),
        total_cost,
        children: vec![child, own.copy()?],
        notes: [&[Node::packed(&parts.shape)], &parts.columns[..], &having].concat(),
    };
    Some(custom::path::<Aggregate>(grouping.output, offer).drawing_on(child))
}
