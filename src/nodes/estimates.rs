//! Estimates how many groups some expressions make.

use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::Rel;
use crate::plan::breakpoints::Breakpoints;
use crate::plan::operators::{type_of, unlabelled};

/// The planner takes an expression to have as many values as its column. One that rounds a number, or reads a part of some
/// other value, is taken to have at most so many.
const ROUNDED_VALUES: f64 = 100.0;

/// The groups among so many of a relation's `rows`.
pub fn groups(rel: Rel, rows: f64, keys: &[Node]) -> f64 {
    let (rounded, plain): (Vec<_>, Vec<_>) = keys.iter().partition(|&&node| is_rounded(node));
    let of_plain = if plain.is_empty() { 1.0 } else { combinations(rel, rows, &plain) };
    let of_rounded = |&node: &Node| rel.groups_among(rows, &[node]).min(ROUNDED_VALUES);
    (of_plain * rounded.iter().map(of_rounded).product::<f64>()).min(rows).max(1.0)
}

/// The planner takes further keys to depend on one that has a value for every few rows. They may as well be independent, which
/// would be found out only at run time, so this is halfway between.
fn combinations(rel: Rel, rows: f64, keys: &[Node]) -> f64 {
    let planned = rel.groups_among(rows, keys);
    let each: Vec<_> =
        keys.iter().filter(|_| keys.len() > 1).map(|&key| rel.groups_among(rows, &[key])).collect();
    match each.iter().any(|&values| values > rows / 10.0) {
        true => (planned * each.iter().product::<f64>().min(rows)).sqrt(),
        false => planned,
    }
}

fn is_rounded(node: Node) -> bool {
    let variables = node.variables();
    let Some(&subject) =
        variables.first().filter(|&&first| variables.iter().all(|&variable| variable == first))
    else {
        return false;
    };
    let template = || node.rewritten(&mut |part| (part == subject).then(|| part.column_like(0)));
    unlabelled(node) != subject
        && (type_of(subject).is_none_or(|subject_type| subject_type.is_opaque())
            || !Breakpoints::of(template()).enumerates)
}
