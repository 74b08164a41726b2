//! Offers the rows of a join to the planner.

use opencl_ext_core::plan::{Order, SortKey, Tree};

use super::algebra::{Planned, columns_in};
use super::lowering::Lowering;
use super::planning::{self, Shown};
use super::{Join, Spec, grouped};
use crate::nodes::baseline::Baseline;
use crate::nodes::cost;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::indexes::may_read_an_index;
use crate::nodes::safety::is_safe;
use crate::pg::executor::custom::{self, Offer};
use crate::pg::nodes::node::Node;
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::limit::Limit;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::pg::planner::set_operation::SetOperation;
use crate::plan::Plan;
use crate::plan::key::Key;
use crate::plan::operators::type_of;

/// What the device can do for all of a level's relations.
pub enum Offered {
    Rows(Path),
    /// The device can group the rows at this cost. That path is offered later, with the level's grouping.
    Groups(f64),
}

impl Offered {
    pub fn cost(&self) -> f64 {
        match self {
            Self::Rows(path) => path.cost(),
            Self::Groups(cost) => *cost,
        }
    }
}

/// The offer for a query's only table, if its conditions have a subquery.
pub fn of_table(rel: Rel) -> Option<Offered> {
    (rel.is_whole()
        && rel.is_table()
        && !rel.has_members()
        && has_subquery(rel)
        && !rel.level().may_be_cursor()
        && may_read_an_index(rel))
    .then(|| of_join(rel))?
}

/// Adds a path for the result of a query's UNION, INTERSECT and EXCEPT, if `rel` is that.
pub fn offer_set_operation(rel: Rel) -> Option<()> {
    let operation = SetOperation::of(rel.level())
        .filter(|operation| operation.is_result(rel) && !operation.columns.is_empty())?;
    let fallback = rel.cheapest().and_then(Path::copy).filter(|_| may_read_an_index(rel))?;
    let is_cheap = fallback.beats(least_set_operation(&operation) + cost::unless_forced(cost::least_join(1)));
    let tables = || rel.level().relations_with_subqueries().into_iter().filter(|table| table.is_table());
    let (path, columns) = explained_for(tables, Use::Join, is_cheap, || set_path(rel, &operation, fallback))?;
    path.is_cheaper_than(fallback).then(|| declined::record_served(rel.level()));
    rel.add_set_path(path, &columns);
    Some(())
}

fn least_set_operation(operation: &SetOperation) -> f64 {
    operation.branches.len() as f64 * cost::launch(0.0, 0.0)
}

/// The path, and its columns.
fn set_path(rel: Rel, operation: &SetOperation, fallback: Path) -> Planned<(Path, Vec<Node>)> {
    let (builder, rows, mut values) =
        planning::begin_with(rel, |builder, scope| builder.set_operation(scope, operation))?;
    let (ids, mut lowering) = (columns_in(values.clone()), Lowering::new(builder));
    lowering.operator(&rows, &ids, 1.0)?;
    // Before PostgreSQL 18, INTERSECT and EXCEPT have one more column, which nothing reads.
    let mut columns: Vec<_> = operation.columns.iter().map(|&(column, _)| column).collect();
    columns.extend(rel.outputs().into_iter().skip(columns.len()).map(Node::null_like));
    values.extend(&columns[values.len()..]);
    let values: Vec<_> = values.iter().map(|&value| lowering.positional(value, &ids)).collect();
    let values = lowering.builder.keep(&values);
    let tree = planning::finish(lowering, std::iter::empty());
    let cost = cost::unless_forced(tree.cost + cost::loading(rows.estimate, ids.len()))
        .max(least_set_operation(operation));
    let baseline = Baseline::new(fallback);
    let (positions, widths) = ((0..columns.len()).collect(), [columns.len(), 0]);
    let spec = Spec { tree: tree.spec, top_n: Plan::plain(Tree::Scan), positions, values, widths };
    let offer = Offer {
        outer: None,
        rows: fallback.rows(),
        startup_cost: cost + baseline.correction(),
        total_cost: cost + baseline.correction(),
        penalty: baseline.penalty(cost),
        children: tree.children.into_iter().chain([fallback]).collect(),
        notes: [&[Node::packed(&spec)], &columns[..], &tree.nodes].concat(),
    };
    Ok((custom::path::<Join>(rel, offer), columns))
}

pub fn has_subquery(rel: Rel) -> bool {
    rel.restrictions().iter().any(|clause| clause.node().contains(&mut Node::is_subplan))
}

/// Plans a tree, unless PostgreSQL's plan `is_cheap`. The indexes of the level's tables get a reason, in case they go unused.
pub fn explained<T>(rel: Rel, purpose: Use, is_cheap: bool, plan: impl FnOnce() -> Planned<T>) -> Option<T> {
    explained_for(|| rel.base_relations(), purpose, is_cheap, plan)
}

fn explained_for<T, Tables: Iterator<Item = Rel>>(
    tables: impl Fn() -> Tables,
    purpose: Use,
    is_cheap: bool,
    plan: impl FnOnce() -> Planned<T>,
) -> Option<T> {
    let decline = |reason: &Reason| tables().for_each(|table| declined::record_all(table, purpose, reason));
    decline(&Reason::Dearer);
    if is_cheap && !crate::settings::EXPLAIN_DECLINED.get() {
        return None;
    }
    plan().inspect_err(decline).ok().filter(|_| !is_cheap)
}

/// `rel` has all of its level's relations.
pub fn of_join(rel: Rel) -> Option<Offered> {
    let fallback = rel.native_path()?;
    // A lookup of a few rows is not worth the planning.
    let is_cheap = fallback.beats(cost::least_join(rel.base_relations().count()));
    let level = rel.level();
    // The rows need not leave the device if it can group them.
    let may_group = !is_cheap && (level.is_grouped() || level.is_distinct()) && level.may_group();
    let groups = || grouped::foresee(&Grouping::of_level(rel, !level.is_grouped(), &level.targets()));
    let rows = || explained(rel, Use::Join, is_cheap, || path(rel, fallback)).map(Offered::Rows);
    // The planner makes the final paths of a partitionwise join anew, from those of its partitions alone.
    let rows = || (!rel.is_partitionwise()).then(rows)?;
    may_group
        .then(groups)
        .flatten()
        .map(|cost| Offered::Groups(cost + Baseline::new(fallback).correction()))
        .or_else(rows)
}

fn path(rel: Rel, fallback: Path) -> Planned<Path> {
    let (outputs, limit) = (rel.outputs(), Limit::on_rows(rel));
    let sortings = limit.as_ref().map_or(&[][..], |limit| &limit.keys);
    let is_sortable = |node: Node| {
        Key::of(node).is_some()
            && type_of(node).is_some_and(|node_type| node_type.has_order())
            && !node.contains(&mut |part| !is_safe(part))
    };
    let sortings: Vec<_> = sortings.iter().copied().take_while(|sorting| is_sortable(sorting.node)).collect();
    let is_leading =
        |node: &Node| sortings.first().is_some_and(|sorting| sorting.node.variables().contains(node));
    let shown =
        Shown::among(rel, outputs.iter().copied().enumerate().filter(|(_, output)| !is_leading(output)));
    let is_shown =
        |position: &usize| shown.iter().any(|shown| shown.columns.iter().any(|(known, _)| known == position));
    let positions: Vec<_> = (0..outputs.len()).filter(|position| !is_shown(position)).collect();
    let is_carried = |node: &Node| {
        node.variables()
            .iter()
            .all(|variable| positions.iter().any(|&position| outputs[position] == *variable))
    };
    let sortings: Vec<_> = sortings.into_iter().take_while(|sorting| is_carried(&sorting.node)).collect();

    let numbers: Vec<_> = shown.iter().map(Shown::row_number).collect();
    let wanted = [
        &numbers[..],
        &positions.iter().map(|&position| outputs[position]).collect::<Vec<_>>(),
        &sortings.iter().map(|sorting| sorting.node).collect::<Vec<_>>(),
    ]
    .concat();
    let (mut builder, mut rows, resolved) = planning::begin(rel, &wanted)?;
    let (numbers, rest) = resolved.split_at(numbers.len());
    let (values, sorted) = rest.split_at(positions.len());
    let mut ids = Vec::new();
    for &number in numbers {
        ids.push(
            rows.computed(number, &mut builder.columns)?
                .ok_or(Reason::Join("a table's rows have no numbers"))?,
        );
    }
    ids.extend(
        columns_in(values.iter().copied()).into_iter().filter(|id| !ids.contains(id)).collect::<Vec<_>>(),
    );
    let mut keys = Vec::new();
    for (sorting, &node) in sortings.iter().zip(sorted) {
        let Some(id) = rows.computed(node, &mut builder.columns)? else { break };
        ids.extend((!ids.contains(&id)).then_some(id));
        let column = ids.iter().position(|&known| known == id).expect("it has been added");
        keys.push(SortKey {
            column,
            descending: sorting.descending,
            nulls_first: sorting.nulls_first,
            rounded: false,
        });
    }
    let sorted_by = sortings[..keys.len()].iter().map(|sorting| Key::of(sorting.node)).collect();
    let limit = limit.map(|limit| {
        (Order { all_ties: !limit.complete || keys.len() < limit.keys.len(), keys }, limit.amounts)
    });
    let (order, amounts) = limit.filter(|(order, _)| !order.keys.is_empty() || !order.all_ties).unzip();
    let kept = order.as_ref().and(Limit::estimate(rel)).map_or(rel.rows(), |wanted| wanted.min(rel.rows()));
    let top_n = Plan {
        sorted_by,
        ..Plan::plain(order.map_or(Tree::Scan, |order| Tree::TopN(Box::new(Tree::Scan), order)))
    };

    let mut lowering = Lowering::new(builder);
    lowering.operator(&rows, &ids, 1.0)?;
    let values: Vec<_> = values.iter().map(|&value| lowering.positional(value, &ids)).collect();
    let values = lowering.builder.keep(&values);
    let tree = planning::finish(lowering, shown.iter().zip(0..));
    let (amounts, startup_cost) = (amounts.unwrap_or_default(), tree.cost + cost::loading(kept, ids.len()));
    let spec = Spec { tree: tree.spec, top_n, positions, values, widths: [outputs.len(), amounts.len()] };
    let total_cost = startup_cost + kept * cost::units().1 + cost::rechecking(kept * shown.len() as f64);
    let baseline = Baseline::new(fallback);
    let correction = baseline.correction_without(&tree.children);
    let offer = Offer {
        outer: None,
        rows: kept,
        startup_cost: startup_cost + correction,
        total_cost: total_cost + correction,
        penalty: baseline.penalty(total_cost),
        children: tree.children.iter().copied().chain([fallback]).collect(),
        notes: [&[Node::packed(&spec)], &outputs[..], &amounts, &tree.nodes].concat(),
    };
    Ok(tree.children.into_iter().fold(custom::path::<Join>(rel, offer), Path::drawing_on))
}
