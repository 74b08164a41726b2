//! Makes the path of a *fused* scan, which hands its segments to the `OpenCLAggregate` above it instead of returning
//! their rows.

use super::paths::{admit, candidates, push_down};
use super::spec::{Origin, PathSpec, Placement, Sink};
use super::table::Scan;
use crate::nodes::cost;
use crate::nodes::declined::Reason;
use crate::pg::executor::custom::{self, Offer};
use crate::pg::nodes::node::Node;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::{Clause, IndexInfo, Rel};
use crate::plan::aggregation::Outline;

/// The conditions that only PostgreSQL can decide, if the index can be scanned at all.
pub fn undecided_conditions(rel: Rel, index: IndexInfo) -> Option<Vec<Node>> {
    let pushdown = admit(rel, index).and_then(|_| push_down(rel, index, rel.least_outer(), &[])).ok()?;
    Some(pushdown.except(Placement::Device).into_iter().map(Clause::node).collect())
}

/// A scan that aggregates on the device. It counts as giving no rows.
pub fn path(rel: Rel, index: IndexInfo, (outline, expressions): (&Outline, &[Node])) -> Result<Path, Reason> {
    admit(rel, index)?;
    let mut pushdown = push_down(rel, index, rel.least_outer(), outline.split(expressions).1)?;
    if let Some(condition) = pushdown.undecided() {
        return Err(Reason::Uncomputable(Some((rel, condition))));
    }
    let aggregation = pushdown.aggregation(rel, outline, expressions);
    if let Some(limit) = pushdown.translator.excess.take() {
        return Err(Reason::TooLarge(limit));
    }
    aggregation?;
    let operations = pushdown.operations() + expressions.len() as f64 * rel.rows() / rel.tuples().max(1.0);
    let heap = cost::visibility(rel, candidates(rel, index, &pushdown));
    let columns =
        pushdown.operations() + expressions.iter().filter(|node| !node.variables().is_empty()).count() as f64;
    let total_cost = cost::device(index, 1.0, operations, pushdown.translator.work)
        + cost::groups(rel.rows(), outline)
        + cost::shortage(index.rows() * columns, 0.0)
        + heap;
    let spec = PathSpec::new(Origin::of(index), Sink::Aggregate(outline.clone()));
    let notes = [&[Node::packed(&spec)][..], expressions].concat();
    Ok(custom::path::<Scan>(
        rel,
        Offer {
            outer: None,
            rows: 1.0,
            startup_cost: total_cost,
            total_cost,
            children: Vec::new(),
            penalty: 0.0,
            notes,
        },
    ))
}
