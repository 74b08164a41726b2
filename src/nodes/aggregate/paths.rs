//! Offers the aggregate to the planner.

use pgrx::pg_sys::NodeTag;

use super::nested::{self, Nested};
use super::spec::{NESTED_OPERANDS, Notes, Spec};
use super::{Aggregate, above};
use crate::eval::accumulator::{Call, Kind};
use crate::exec::aggregate::Ranking;
use crate::nodes::baseline::Baseline;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::indexes::{indexes_of, may_read_an_index};
use crate::nodes::join::{self, grouped::Grouped};
use crate::nodes::parts::Parts;
use crate::nodes::scan::fused;
use crate::nodes::{cost, regrouping};
use crate::pg::executor::custom::{self, Offer};
use crate::pg::nodes::node::Node;
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::limit::Sorting;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::pg::planner::subquery::Subquery;
use crate::{index, settings};

/// A group that the backend merges takes at least this much memory for each column.
const MERGED_COLUMN_BYTES: f64 = 16.0;
/// The device must aggregate at least this share of a table's pages, or the node would only take the credit.
const LEAST_FUSED_SHARE: f64 = 0.1;

/// What the node groups.
enum Input {
    Scans(Path),
    Nested(Box<Nested>),
    Joined(Box<Grouped>),
}

pub fn offer(grouping: &Grouping) {
    let rel = grouping.input;
    let has_subquery = || {
        join::paths::has_subquery(rel)
            || grouping.outputs().iter().any(|output| output.contains(&mut Node::is_subplan))
    };
    let is_quick =
        |native| declined::record_if_quick(native, rel.base_relations().flat_map(indexes_of), Use::Aggregate);
    if grouping.native_path().is_some_and(is_quick) {
        return;
    }
    let is_scanned = !rel.is_join() && indexes_of(rel).next().is_some();
    let path = match is_scanned {
        true => scanning_path(grouping, rel),
        false => nested_path(grouping),
    };
    let is_tree = || rel.is_join() || !rel.is_table() || has_subquery();
    let path = path.or_else(|| {
        (is_tree() && !rel.is_empty() && may_read_an_index(rel)).then(|| joining_path(grouping))?
    });
    if let Some(path) = path {
        let wins = grouping.native_path().is_some_and(|native| path.is_cheaper_than(native));
        wins.then(|| declined::record_served(rel.level()));
        grouping.add_path(path);
    }
}

/// Whether the device can group the rows of a level's only table, whose own planning has yet to end.
pub fn is_possible(table: Rel) -> bool {
    let level = table.level();
    if !(level.is_grouped() || level.is_distinct()) || !level.may_group() || is_scannable(table).is_err() {
        return false;
    }
    let grouping = Grouping::of_level(table, !level.is_grouped(), &level.targets());
    let serves = |parts: Parts| merged_groups(&parts).is_ok() && fused_scans(table, &parts).is_some();
    Parts::of(&grouping, table).is_ok_and(serves)
        || regrouping::parts(&grouping).ok().flatten().is_some_and(serves)
}

fn is_scannable(table: Rel) -> Result<(), Reason> {
    table.least_outer().is_empty().then_some(()).ok_or(Reason::Lateral)?;
    table.has_plain_leaves().then_some(()).ok_or(Reason::Relation(table, "has a branch that is a subquery"))
}

fn joining_path(grouping: &Grouping) -> Option<Path> {
    let (rel, fallback) = (grouping.input, grouping.native_path()?);
    // A lookup of a few rows is not worth the planning. A subquery's cost is added later, and may be taken over.
    let is_cheap = rel.is_join() && fallback.beats(cost::least_join(rel.base_relations().count()));
    let (grouped, merged) = join::paths::explained(rel, Use::Aggregate, is_cheap, || {
        let grouped = join::grouped::plan(grouping)?;
        merged_groups(&grouped.parts).map(|merged| (grouped, merged))
    })?;
    let (parts, children) = (grouped.parts.clone(), grouped.tree.children.clone());
    let cost = grouped.tree.cost + cost::loading(merged, parts.columns.len());
    Some(
        children.into_iter().fold(
            path(grouping, &parts, fallback, Input::Joined(Box::new(grouped)), cost)?,
            Path::drawing_on,
        ),
    )
}

/// How many of the device's records the backend must merge, unless their groups would exceed its memory.
fn merged_groups(parts: &Parts) -> Result<f64, Reason> {
    if parts.regrouping.is_some() {
        return Ok(0.0);
    }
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
    Ok(merged)
}

/// Each of the table's indexes gets a reason, in case it goes unused.
fn scanning_path(grouping: &Grouping, table: Rel) -> Option<Path> {
    let decline = |reason: Reason| declined::record_all(table, Use::Aggregate, &reason);
    is_scannable(table).map_err(decline).ok()?;
    let offered = |parts: Result<Parts, Reason>| fused_path(grouping, table, &parts?);
    let offered = |parts| offered(parts).map_err(decline).ok().flatten();
    offered(Parts::of(grouping, table)).or_else(|| offered(regrouping::parts(grouping).transpose()?))
}

/// `None` where each index has recorded a reason of its own.
fn fused_path(grouping: &Grouping, table: Rel, parts: &Parts) -> Result<Option<Path>, Reason> {
    let merged = merged_groups(parts)?;
    let Some((fallback, (paths, unfused_rows))) = grouping.native_path().zip(scans(table, parts)) else {
        return Ok(None);
    };
    let child = table.appended(&paths, &parts.inputs);
    let merging = if paths.len() > 1 {
        (unfused_rows + merged) * parts.columns.len() as f64 * cost::units().0
    } else {
        0.0
    };
    Ok(path(grouping, parts, fallback, Input::Scans(child), child.cost() + merging)
        .map(|path| path.drawing_on(child)))
}

/// A leaf of the table, its scan if that can aggregate, and what its rows must give otherwise.
type Leaf = (Rel, Option<Path>, Vec<Node>);

/// `None` if the device would aggregate next to nothing.
fn fused_scans(table: Rel, parts: &Parts) -> Option<Vec<Leaf>> {
    let fuse = |(leaf, mut inputs): (Rel, Vec<Node>)| {
        let aggregated = inputs.split_off(parts.inputs.len());
        let scans = leaf.indexes(index::estimator()).filter(|_| leaf.is_heap()).filter_map(|index| {
            let scan = fused::path(leaf, index, (&parts.outline, &aggregated));
            declined::record(index, Use::Aggregate, scan.as_ref().err().unwrap_or(&Reason::Dearer));
            scan.ok()
        });
        (leaf, Path::cheapest(scans), inputs)
    };
    let leaves: Vec<Leaf> =
        table.leaves(&[&parts.inputs[..], &parts.expressions].concat()).into_iter().map(fuse).collect();
    let (fused, others): (Vec<_>, Vec<_>) = leaves.iter().partition(|(_, scan, _)| scan.is_some());
    // The planner takes a table that has never been vacuumed to have some pages, even if it is empty.
    let pages = |leaves: &[&Leaf]| -> f64 {
        let of_leaf = |leaf: Rel| {
            if leaf.is_heap() { leaf.with_table(|relation| relation.blocks()).into() } else { leaf.pages() }
        };
        leaves.iter().map(|&&(leaf, ..)| of_leaf(leaf)).sum()
    };
    if !others.is_empty() && pages(&fused) < (pages(&fused) + pages(&others)) * LEAST_FUSED_SHARE {
        fused.iter().for_each(|&&(leaf, ..)| declined::record_all(leaf, Use::Aggregate, &Reason::FewRows));
        return None;
    }
    (!fused.is_empty()).then_some(leaves)
}

/// The scans of the table's leaves, fused where they can be, and how many rows the others give.
fn scans(table: Rel, parts: &Parts) -> Option<(Vec<Path>, f64)> {
    let leaves = fused_scans(table, parts)?;
    let unfused_rows =
        leaves.iter().filter(|(_, scan, _)| scan.is_none()).map(|(leaf, ..)| leaf.rows()).sum();
    let path = |(leaf, scan, inputs): Leaf| leaf.projected(scan.unwrap_or_else(|| leaf.best_path()), &inputs);
    Some((leaves.into_iter().map(path).collect(), unfused_rows))
}

fn nested_path(grouping: &Grouping) -> Option<Path> {
    let fallback = grouping.native_path()?;
    let subquery = Subquery::below(fallback, grouping.input)?;
    let (source, parts) = (nested::source(&subquery)?, Parts::of(grouping, grouping.input).ok()?);
    let nested = nested::plan(grouping.input, &parts, (&subquery, &source))?;
    path(grouping, &parts, fallback, Input::Nested(Box::new(nested)), subquery.path.startup_cost())
        .map(|path| path.drawing_on(subquery.path))
}

/// The columns that the query is sorted by, if they are all keys or exact aggregates. Under a limit few groups are left,
/// and PostgreSQL sorts those by their aggregates.
fn sorted_by(grouping: &Grouping, parts: &Parts) -> Option<Vec<Ranking>> {
    let (sortings, all) = Sorting::of(grouping.input);
    let sorts_aggregates = parts.outline.completes && !parts.keys().is_empty() && grouping.limit().is_none();
    let is_exact = |call: &Call| {
        call.kind == Kind::Count || (call.kind != Kind::Average && call.input.is_exact_number())
    };
    let ranking = |Sorting { node, descending, nulls_first }| {
        let position = parts.columns.iter().position(|&column| column == node)?;
        let call = position.checked_sub(parts.keys().len()).map(|call| &parts.shape.calls[call]);
        call.is_none_or(|call| sorts_aggregates && is_exact(call)).then_some(Ranking {
            position,
            descending,
            nulls_first,
        })
    };
    (all && !sortings.is_empty() && parts.regrouping.is_none())
        .then(|| sortings.into_iter().map(ranking).collect())?
}

/// `fallback` is PostgreSQL's best path, and `input_cost` that of the groups before they are finished.
fn path(grouping: &Grouping, parts: &Parts, fallback: Path, input: Input, input_cost: f64) -> Option<Path> {
    let having = grouping.having();
    let finishing = grouping.input.evaluation_cost(&[grouping.outputs(), having.clone()].concat());
    let regrouping = parts.regrouping.as_ref();
    let baseline = Baseline::new(fallback);
    let correction = match &input {
        Input::Scans(child) => baseline.correction_without(&[*child]),
        Input::Joined(grouped) => baseline.correction_without(&grouped.tree.children),
        Input::Nested(_) => 0.0,
    };
    let startup_cost = input_cost
        + correction
        + regrouping.map_or(0.0, |planned| cost::unless_forced(planned.cost))
        + finishing.startup;
    let mut total_cost =
        startup_cost + parts.outline.estimated_groups as f64 * (cost::units().1 + finishing.per_tuple);
    let penalty = baseline.penalty(total_cost - correction);
    // The planner calls costs within 1% equal, and then prefers a sorted path. A tie is usually with an aggregate over a subquery
    // that runs on the device too.
    if total_cost < fallback.cost() * if correction > 0.0 { 1.0 } else { 1.02 } {
        total_cost = total_cost.min(fallback.cost() * 0.98);
    }
    let above = above::plan(parts, &having, grouping.limit());
    let sorted_by = sorted_by(grouping, parts).unwrap_or_default();
    let (rows, fallback, sorted) = (fallback.rows(), fallback.copy()?, !sorted_by.is_empty());
    let fallback = match &input {
        _ if !sorted => fallback,
        Input::Nested(_) => grouping.sorted(fallback),
        _ => grouping.native_sorted_path(fallback),
    };
    let equalities = grouping.keys().into_iter().map(|(_, equality)| equality.to_u32()).collect();
    let (shape, checked) = (parts.shape.clone(), above.checked);
    let mut notes = Notes {
        spec: Spec {
            shape,
            above: above.plan,
            checked,
            nested: None,
            joined: None,
            regrouping: regrouping.map(|planned| planned.spec.clone()),
            sorted_by,
            equalities,
        },
        columns: parts.columns.clone(),
        having,
        expressions: [above.amounts, above.operands, Vec::new()],
        inputs: Vec::new(),
    };
    let children = match input {
        Input::Scans(child) => vec![child],
        Input::Nested(nested) => {
            let Nested { plan, operands, inputs } = *nested;
            (notes.spec.nested, notes.expressions[NESTED_OPERANDS], notes.inputs) =
                (Some(plan), operands, inputs);
            Vec::new()
        }
        Input::Joined(grouped) => {
            notes.columns.extend(grouped.shown);
            (notes.spec.joined, notes.inputs) =
                (Some((grouped.tree.spec, grouped.branches)), grouped.tree.nodes);
            grouped.tree.children
        }
    };
    notes.inputs.extend(regrouping.iter().flat_map(|planned| &planned.nodes));
    let offer = Offer {
        outer: None,
        rows,
        startup_cost: startup_cost.min(total_cost),
        total_cost,
        penalty,
        children: children.into_iter().chain([fallback]).collect(),
        notes: notes.packed(),
    };
    let path = custom::path::<Aggregate>(grouping.output, offer);
    sorted.then(|| grouping.declare_sorted(path));
    Some(path)
}
