//! Plans the tree below an `OpenCLAggregate`.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::algebra::Planned;
use super::lowering::{Computed, Lowering};
use super::planning::{self, PlannedTree, Shown};
use crate::nodes::parts::Parts;
use crate::nodes::{cost, regrouping};
use crate::pg::nodes::node::Node;
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::limit::Sorting;
use crate::pg::planner::rel::Rel;
use crate::plan::joins::Branch;

pub struct Grouped {
    pub parts: Parts,
    /// The columns that are fetched for each group. In the node's row they follow the keys and the aggregates.
    pub shown: Vec<Node>,
    pub tree: PlannedTree,
    pub branches: Vec<Branch>,
}

thread_local! {
    /// The plan that has been made at the end of a join's search. Its grouping is planned next, and usually needs the same.
    static FORESEEN: Cell<ManuallyDrop<Option<(Rel, Grouped)>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn replace_foreseen(foreseen: Option<(Rel, Grouped)>) -> Option<(Rel, Grouped)> {
    ManuallyDrop::into_inner(FORESEEN.replace(ManuallyDrop::new(foreseen)))
}

/// Every join's search must end with this, since an earlier query may have left a plan for a relation at the same address.
pub fn forget() {
    replace_foreseen(None);
}

/// What it costs if the device can group the rows of a relation whose own planning has yet to end.
pub fn foresee(grouping: &Grouping) -> Option<f64> {
    let grouped = plan(grouping).ok()?;
    let cost = grouped.tree.cost
        + grouped.parts.regrouping.as_ref().map_or(0.0, |planned| cost::unless_forced(planned.cost));
    // With opencl.explain_declined the tree is planned again, since that planning records the reasons.
    let is_reusable = grouping.input.is_join() && !crate::settings::EXPLAIN_DECLINED.get();
    replace_foreseen(is_reusable.then_some((grouping.input, grouped)));
    Some(cost)
}

pub fn plan(grouping: &Grouping) -> Planned<Grouped> {
    let mut foreseen = replace_foreseen(None);
    direct(grouping, &mut foreseen).or_else(|reason| {
        let parts = regrouping::parts(grouping)?.ok_or(reason)?;
        tree(grouping.input, parts, Default::default(), &mut foreseen)
    })
}

/// Where the keys have a table's primary key, the number of its row stands in for the keys that are only shown.
fn direct(grouping: &Grouping, foreseen: &mut Option<(Rel, Grouped)>) -> Planned<Grouped> {
    let (rel, sorted_by, mut shown) = (grouping.input, Sorting::of(grouping.input).0, Vec::new());
    let parts = Parts::with_keys(grouping, rel, |keys| {
        let is_free = |&key: &Node| {
            !sorted_by.iter().any(|sorting| sorting.node == key) && grouping.depends_on(key, keys)
        };
        let free: Vec<_> = keys.iter().copied().filter(is_free).collect();
        shown = Shown::among(rel, free.iter().copied().enumerate());
        let late: Vec<_> = shown.iter().flat_map(|shown| &shown.columns).map(|&(at, _)| free[at]).collect();
        keys.retain(|key| !late.contains(key));
        keys.splice(..0, shown.iter().map(Shown::row_number));
        late
    })?;
    tree(rel, parts.0, (shown, parts.1), foreseen)
}

/// `late` are the columns that are only shown.
fn tree(
    rel: Rel,
    parts: Parts,
    (mut shown, late): (Vec<Shown>, Vec<Node>),
    foreseen: &mut Option<(Rel, Grouped)>,
) -> Planned<Grouped> {
    let is_same = |(foreseen, known): &mut (Rel, Grouped)| {
        rel.is_join()
            && *foreseen == rel
            && known.parts.outline == parts.outline
            && known.parts.expressions == parts.expressions
            && known.shown == late
    };
    if let Some((_, known)) = foreseen.take_if(is_same) {
        return Ok(Grouped { parts, ..known });
    }
    for ((position, _), at) in
        shown.iter_mut().flat_map(|shown| &mut shown.columns).zip(parts.columns.len()..)
    {
        *position = at;
    }
    let (mut builder, rows, expressions) = planning::begin(rel, &parts.expressions)?;
    let (keys, mut lowering) =
        (planning::key_columns(&mut builder, &expressions[..parts.outline.keys])?, Lowering::new(builder));
    let branches = lowering.branches(
        &rows,
        &Computed { outline: &parts.outline, expressions: &expressions, keys: &keys },
        1.0,
    )?;
    lowering.builder.cost += cost::groups(rows.estimate, &parts.outline);
    Ok(Grouped { parts, shown: late, tree: planning::finish(lowering, shown.iter().zip(0..)), branches })
}
