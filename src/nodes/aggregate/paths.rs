//! Offers the aggregate to the planner.

use pgrx::pg_sys::NodeTag;

use super::{Aggregate, Spec};
use crate::eval::accumulator::{self, Call};
use crate::exec::combine::Shape;
use crate::exec::top_groups::Ranking;
use crate::index;
use crate::nodes::cost;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::indexes::indexes_of;
use crate::nodes::scan::paths::fused;
use crate::nodes::scan::spec::Fusion;
use crate::nodes::scan::star::paths::Star;
use crate::pg::check_for_interrupts;
use crate::pg::executor::custom::{self, Offer};
use crate::pg::fmgr::function::defaults;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::join::Join;
use crate::pg::planner::limit::{Limit, Sorting};
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::plan::key::Key;
use crate::plan::operators::type_of;

/// No more fit in the device's table of groups.
const MAX_GROUPS: f64 = 16e6;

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
    let join = Join::new(grouping.input);
    let indexed = |&rel: &Rel| indexes_of(rel).next().is_some();
    let Some(table) = join.map_or_else(|| Some(grouping.input).filter(indexed), Star::fact_of) else {
        return;
    };
    let offered = take_apart(grouping, table).and_then(|parts| {
        let star = join.map(|join| Star::new(join, table, &parts.inputs)).transpose()?;
        path(grouping, (table, star.as_ref()), &parts)
    });
    match offered {
        Ok(path) => grouping.output.add_paths(path),
        Err(reason) => declined::record_all(table, Use::Aggregate, &reason),
    }
}

/// `rel` is the table that has the index.
fn take_apart(grouping: &Grouping, rel: Rel) -> Result<Parts, Reason> {
    if grouping.has_grouping_sets() {
        return Err(Reason::GroupingSets);
    }
    if !rel.least_outer().is_empty() {
        return Err(Reason::Lateral);
    }
    if !rel.has_plain_leaves() {
        return Err(Reason::Relation(rel, "has a branch that is a subquery"));
    }
    let ungroupable = |node| Reason::Expression(rel, node, "has a type that the device cannot group by");
    let mut columns = Vec::new();
    for (node, equality) in grouping.keys() {
        if node.returns_set() {
            return Err(Reason::Expression(rel, node, "returns a set"));
        }
        columns.push(
            Some(node).filter(|_| equality == defaults(node.type_oid()).equality).ok_or(ungroupable(node))?,
        );
    }
    let mut aggregates = Vec::new();
    for node in grouping.output.outputs().into_iter().chain(grouping.having()) {
        add_inputs((grouping, rel), node, &mut columns, &mut aggregates)?;
    }
    let keys =
        columns.iter().map(|&node| Key::of(node).ok_or(ungroupable(node))).collect::<Result<Vec<_>, _>>()?;
    columns.extend(aggregates);

    let (mut inputs, mut fused_keys) = (columns[..keys.len()].to_vec(), columns[..keys.len()].to_vec());
    let (mut calls, mut fused_calls) = (Vec::new(), Vec::new());
    for &node in &columns[keys.len()..] {
        let Kind::Aggregate(aggregate) = node.kind() else { unreachable!("only aggregates have been added") };
        let argument = aggregate.arguments.first().copied().unwrap_or_else(|| Node::boolean(true));
        let call = Call::new(aggregate.function, type_of(argument), node.type_oid(), aggregate.collation)
            .filter(|_| aggregate.plain);
        let mut call =
            call.ok_or(Reason::Expression(rel, node, "is not an aggregate that the device computes"))?;
        if aggregate.distinct && !matches!(call.kind, accumulator::Kind::Min | accumulator::Kind::Max) {
            call.distinct = Some(Key::of(argument).ok_or(ungroupable(argument))?);
        }
        if call.distinct.is_some() || (call.input.is_opaque() && call.kind != accumulator::Kind::Count) {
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

/// Adds what `node` must be computed from. A column that depends on the keys is one more key, which
/// parts no group.
fn add_inputs(
    (grouping, rel): (&Grouping, Rel),
    node: Node,
    keys: &mut Vec<Node>,
    aggregates: &mut Vec<Node>,
) -> Result<(), Reason> {
    check_for_interrupts();
    match node.tag() {
        _ if keys.contains(&node) || aggregates.contains(&node) => {}
        NodeTag::T_Aggref => aggregates.push(node),
        NodeTag::T_Var if grouping.depends_on(node, keys) => keys.push(node),
        NodeTag::T_Var | NodeTag::T_PlaceHolderVar | NodeTag::T_GroupingFunc => {
            return Err(Reason::Expression(rel, node, "is neither a grouping column nor an aggregate"));
        }
        _ => node
            .children()
            .into_iter()
            .try_for_each(|child| add_inputs((grouping, rel), child, keys, aggregates))?,
    }
    Ok(())
}

/// The scans of the table's leaves, fused where they can be, and how many rows or groups they give.
fn scans((table, star): (Rel, Option<&Star>), parts: &Parts, groups: f64) -> Option<(Vec<Path>, f64)> {
    let fusion = Fusion {
        keys: parts.fused_keys,
        group_keys: parts.shape.keys.len(),
        folds: parts.shape.calls.iter().map(Call::fold).collect(),
        estimated_groups: groups as u64,
    };
    let (mut paths, mut fused_leaves, mut merged_rows) = (Vec::new(), 0, 0.0);
    let joining = star.map_or_else(Vec::new, Star::expressions);
    for (leaf, expressions) in table.leaves(&[&parts.inputs[..], &parts.fused, &joining].concat()) {
        let (inputs, rest) = expressions.split_at(parts.inputs.len());
        let (fused_expressions, joining) = rest.split_at(parts.fused.len());
        let probing = star.map(|star| star.probing(joining));
        let scans = leaf.indexes(index::estimator()).filter(|_| leaf.is_heap()).filter_map(|index| {
            let scan = fused(leaf, index, (&fusion, fused_expressions), probing.as_ref());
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
        let path = scan.unwrap_or_else(|| leaf.best_path());
        paths.push(if star.is_some() { path } else { leaf.projected(path, inputs) });
    }
    (fused_leaves > 0).then_some((paths, merged_rows))
}

/// The aggregate that the groups are first sorted by, and the limit on them, if the query has both.
fn ranking(grouping: &Grouping, parts: &Parts) -> Option<(Ranking, Vec<Node>)> {
    let limit = Limit::of(grouping.input)?;
    let Sorting { node, descending, nulls_first } = *limit.keys.first()?;
    let place = parts.columns[parts.shape.keys.len()..].iter().position(|&column| column == node)?;
    Some((Ranking { place, descending, nulls_first }, limit.amounts))
}

/// The keys that the query is sorted by, if it is sorted by nothing else.
fn sorted_by(grouping: &Grouping, parts: &Parts) -> Option<Vec<Ranking>> {
    let ((sortings, all), keys) = (Sorting::of(grouping.input), &parts.columns[..parts.shape.keys.len()]);
    let ranking = |Sorting { node, descending, nulls_first }| {
        Some(Ranking { place: keys.iter().position(|&key| key == node)?, descending, nulls_first })
    };
    (all && !sortings.is_empty()).then(|| sortings.into_iter().map(ranking).collect())?
}

/// `None` where each index has recorded a reason of its own.
fn path(
    grouping: &Grouping,
    (table, star): (Rel, Option<&Star>),
    parts: &Parts,
) -> Result<Option<Path>, Reason> {
    let (input, (operator_cost, tuple_cost)) = (grouping.input, cost::units());
    let keys = &parts.fused[..parts.fused_keys];
    let groups = if keys.is_empty() { 1.0 } else { input.groups_among(input.rows(), keys) };
    // The planner takes an expression to have as many values as its column.
    if groups > MAX_GROUPS && keys.iter().all(|key| key.tag() == NodeTag::T_Var) {
        return Err(Reason::TooManyGroups);
    }
    let Some((own, (paths, merged_rows))) = grouping.own_path().zip(scans((table, star), parts, groups))
    else {
        return Ok(None);
    };
    let child = match star {
        Some(star) => input.projected(star.path(&paths, None), &parts.inputs),
        None => input.appended(&paths, &parts.inputs),
    };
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
    let (ranking, amounts) = ranking(grouping, parts).unzip();
    let amounts = amounts.unwrap_or_default();
    let sorted_by = sorted_by(grouping, parts).unwrap_or_default();
    let sorted = !sorted_by.is_empty();
    let equalities = grouping.keys().into_iter().map(|(_, equality)| equality.to_u32()).collect();
    let spec = Spec { shape: parts.shape.clone(), ranking, amounts: amounts.len(), sorted_by, equalities };
    let Some(fallback) = own.copy() else { return Ok(None) };
    let offer = Offer {
        outer: None,
        rows: own.rows(),
        startup_cost: startup_cost.min(total_cost),
        total_cost,
        children: vec![child, if sorted { grouping.sorted(fallback) } else { fallback }],
        notes: [&[Node::packed(&spec)], &parts.columns[..], &amounts, &having].concat(),
    };
    let path = custom::path::<Aggregate>(grouping.output, offer).drawing_on(child);
    sorted.then(|| grouping.declare_sorted(path));
    Ok(Some(path))
}
