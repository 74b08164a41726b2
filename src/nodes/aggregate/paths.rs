//! Offers the aggregate to the planner.

use pgrx::pg_sys::NodeTag;

use super::nested::{self, Nested};
use super::parts::Parts;
use super::spec::{Notes, Spec};
use super::{Aggregate, above};
use crate::exec::aggregate::Ranking;
use crate::nodes::cost;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::indexes::indexes_of;
use crate::nodes::scan::paths::fused;
use crate::nodes::scan::star::paths::Star;
use crate::pg::executor::custom::{self, Offer};
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::join::Join;
use crate::pg::planner::limit::Sorting;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::pg::planner::subquery::Subquery;
use crate::{index, settings};

/// A group that the backend merges takes at least this much memory for each column.
const MERGED_COLUMN_BYTES: f64 = 16.0;

pub fn offer(grouping: &Grouping) {
    let join = Join::new(grouping.input);
    let indexed = |&rel: &Rel| indexes_of(rel).next().is_some();
    let path = match join.map_or_else(|| Some(grouping.input).filter(indexed), Star::fact_of) {
        None => nested_path(grouping),
        Some(table) => scanning_path(grouping, table, join).unwrap_or_else(|reason| {
            declined::record_all(table, Use::Aggregate, &reason);
            None
        }),
    };
    path.into_iter().for_each(|path| grouping.add_path(path));
}

/// `table` is the one that has the index. `None` where each index has recorded a reason of its own.
fn scanning_path(grouping: &Grouping, table: Rel, join: Option<Join>) -> Result<Option<Path>, Reason> {
    if !table.least_outer().is_empty() {
        return Err(Reason::Lateral);
    }
    if !table.has_plain_leaves() {
        return Err(Reason::Relation(table, "has a branch that is a subquery"));
    }
    let (parts, input) = (Parts::of(grouping, table)?, grouping.input);
    let star = join.map(|join| Star::new(join, table, &parts.inputs)).transpose()?;
    let records = parts
        .outline
        .calls
        .iter()
        .filter_map(|&(_, pairs)| pairs)
        .fold(parts.outline.estimated_groups, u64::max);
    let merged = if parts.outline.completes { 0.0 } else { records as f64 };
    // The planner takes an expression to have as many values as its column.
    let is_known =
        parts.expressions.iter().all(|node| matches!(node.tag(), NodeTag::T_Var | NodeTag::T_Const));
    let groups = if parts.shape.calls.iter().any(|call| call.distinct.is_some()) {
        merged
    } else {
        merged.min(parts.outline.estimated_groups as f64)
    };
    if is_known
        && groups * parts.columns.len() as f64 * MERGED_COLUMN_BYTES > settings::backend_memory() as f64
    {
        return Err(Reason::TooManyGroups);
    }
    let Some((fallback, (paths, unfused_rows))) =
        grouping.own_path().zip(scans((table, star.as_ref()), &parts))
    else {
        return Ok(None);
    };
    let child = match star {
        Some(star) => input.projected(star.path(&paths, None), &parts.inputs),
        None => input.appended(&paths, &parts.inputs),
    };
    let merging = if paths.len() > 1 {
        (unfused_rows + merged) * parts.columns.len() as f64 * cost::units().0
    } else {
        0.0
    };
    Ok(path(grouping, &parts, fallback, (Some(child), child.cost() + merging), None)
        .map(|path| path.drawing_on(child)))
}

/// The scans of the table's leaves, fused where they can be, and how many rows the others give.
fn scans((table, star): (Rel, Option<&Star>), parts: &Parts) -> Option<(Vec<Path>, f64)> {
    let (mut paths, mut fused_leaves, mut unfused_rows) = (Vec::new(), 0, 0.0);
    let joining = star.map_or_else(Vec::new, Star::expressions);
    for (leaf, expressions) in table.leaves(&[&parts.inputs[..], &parts.expressions, &joining].concat()) {
        let (inputs, rest) = expressions.split_at(parts.inputs.len());
        let (aggregated, joining) = rest.split_at(parts.expressions.len());
        let probing = star.map(|star| star.probing(joining));
        let scans = leaf.indexes(index::estimator()).filter(|_| leaf.is_heap()).filter_map(|index| {
            let scan = fused(leaf, index, (&parts.outline, aggregated), probing.as_ref());
            declined::record(index, Use::Aggregate, Some(scan.as_ref().err().unwrap_or(&Reason::Dearer)));
            scan.ok()
        });
        let scan = Path::cheapest(scans);
        fused_leaves += usize::from(scan.is_some());
        unfused_rows += if scan.is_some() { 0.0 } else { leaf.rows() };
        let path = scan.unwrap_or_else(|| leaf.best_path());
        paths.push(if star.is_some() { path } else { leaf.projected(path, inputs) });
    }
    (fused_leaves > 0).then_some((paths, unfused_rows))
}

fn nested_path(grouping: &Grouping) -> Option<Path> {
    let fallback = grouping.own_path()?;
    let subquery = Subquery::below(fallback, grouping.input)?;
    let (source, parts) = (nested::source(&subquery)?, Parts::of(grouping, grouping.input).ok()?);
    let nested = nested::plan(grouping.input, &parts, (&subquery, &source))?;
    path(grouping, &parts, fallback, (None, subquery.path.startup_cost()), Some(nested))
        .map(|path| path.drawing_on(subquery.path))
}

/// The keys that the query is sorted by, if it is sorted by nothing else.
fn sorted_by(grouping: &Grouping, parts: &Parts) -> Option<Vec<Ranking>> {
    let (sortings, all) = Sorting::of(grouping.input);
    let ranking = |Sorting { node, descending, nulls_first }| {
        Some(Ranking { position: parts.keys().iter().position(|&key| key == node)?, descending, nulls_first })
    };
    (all && !sortings.is_empty()).then(|| sortings.into_iter().map(ranking).collect())?
}

/// `fallback` is PostgreSQL's best path, and `input_cost` that of the groups before they are finished.
fn path(
    grouping: &Grouping,
    parts: &Parts,
    fallback: Path,
    (child, input_cost): (Option<Path>, f64),
    nested: Option<Nested>,
) -> Option<Path> {
    let having = grouping.having();
    let finishing = grouping.input.evaluation_cost(&[grouping.outputs(), having.clone()].concat());
    let startup_cost = input_cost + finishing.startup;
    let mut total_cost =
        startup_cost + parts.outline.estimated_groups as f64 * (cost::units().1 + finishing.per_tuple);
    // The planner calls costs within 1% equal, and then prefers a sorted path. A near tie is usually
    // with an aggregate over this index's own scan, which is never the quicker.
    if total_cost < fallback.cost() * 1.02 {
        total_cost = total_cost.min(fallback.cost() * 0.98);
    }
    let above = above::plan(parts, &having, grouping.limit());
    let sorted_by = sorted_by(grouping, parts).unwrap_or_default();
    let (rows, fallback, sorted) = (fallback.rows(), fallback.copy()?, !sorted_by.is_empty());
    let fallback = match &nested {
        _ if !sorted => fallback,
        None => grouping.own_sorted_path(fallback),
        Some(_) => grouping.sorted(fallback),
    };
    let equalities = grouping.keys().into_iter().map(|(_, equality)| equality.to_u32()).collect();
    let (nested, operands, inputs) = nested
        .map_or_else(Default::default, |Nested { plan, operands, inputs }| (Some(plan), operands, inputs));
    let notes = Notes {
        spec: Spec {
            shape: parts.shape.clone(),
            above: above.plan,
            checked: above.checked,
            nested,
            sorted_by,
            equalities,
        },
        columns: parts.columns.clone(),
        having,
        expressions: [above.amounts, above.operands, operands],
        inputs,
    };
    let offer = Offer {
        outer: None,
        rows,
        startup_cost: startup_cost.min(total_cost),
        total_cost,
        children: child.into_iter().chain([fallback]).collect(),
        notes: notes.packed(),
    };
    let path = custom::path::<Aggregate>(grouping.output, offer);
    sorted.then(|| grouping.declare_sorted(path));
    Some(path)
}
