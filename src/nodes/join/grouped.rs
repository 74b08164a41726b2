//! Plans the tree below an `OpenCLAggregate`.

use super::algebra::Planned;
use super::lowering::{Computed, Lowering};
use super::planning::{self, PlannedTree, Shown};
use crate::nodes::parts::Parts;
use crate::pg::nodes::node::Node;
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::limit::Sorting;
use crate::plan::joins::Branch;

pub struct Grouped {
    pub parts: Parts,
    /// The columns that are fetched for each group. In the node's row they follow the keys and the aggregates.
    pub shown: Vec<Node>,
    pub tree: PlannedTree,
    pub branches: Vec<Branch>,
}

/// Where the keys have a table's primary key, the number of its row stands in for the keys that are only shown.
pub fn plan(grouping: &Grouping) -> Planned<Grouped> {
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
    let (parts, late) = parts;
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
    Ok(Grouped { parts, shown: late, tree: planning::finish(lowering, shown.iter().zip(0..)), branches })
}
