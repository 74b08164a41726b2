//! Plans the operators above the groups.
//!
//! They only narrow the groups down. PostgreSQL checks HAVING again for each group that comes back, and sorts
//! and limits them.

use opencl_ext_core::plan::{Condition, GroupColumn, Order, Rounding, SortKey, Tree};
use opencl_ext_core::value::Class;

use crate::eval::accumulator::Kind;
use crate::exec::aggregate::Shape;
use crate::nodes::parts::Parts;
use crate::pg::nodes::node::Node;
use crate::pg::planner::limit::{Limit, Sorting};
use crate::plan::Plan;
use crate::plan::operators::type_of;
use crate::plan::translate::Translator;

/// The most keys and aggregates that HAVING may read on the device.
pub const MAX_COLUMNS: usize = 32;

/// The column for the key or aggregate at `position`, and whether it is rounded.
pub fn column_of(shape: &Shape, position: usize, node: Node) -> Option<((GroupColumn, Class), bool)> {
    let class = type_of(node)?.class();
    Some(match position.checked_sub(shape.keys.len()) {
        None => ((GroupColumn::Key(position), class), false),
        Some(call) if shape.calls[call].kind == Kind::Average => {
            ((GroupColumn::Average(call, Rounding::ToOdd), class), class == Class::Exact)
        }
        Some(call) => ((GroupColumn::Aggregate(call), class), false),
    })
}

pub struct Above {
    pub plan: Plan,
    pub operands: Vec<Node>,
    /// See [`super::spec::Spec::checked`].
    pub checked: Vec<usize>,
    /// The expressions of the limit, if the device takes it.
    pub amounts: Vec<Node>,
}

pub fn plan(parts: &Parts, having: &[Node], limit: Option<Limit>) -> Above {
    let is_possible = parts.outline.completes && !parts.keys().is_empty();
    let (translator, mut columns, conditions) = filter(parts, if is_possible { having } else { &[] });
    let limit = limit.filter(|_| is_possible);
    let (order, keys) = limit.as_ref().and_then(|limit| order(parts, limit, &mut columns)).unzip();
    let mut checked = Vec::new();
    for (number, call) in parts.shape.calls.iter().enumerate().filter(|(_, call)| call.may_overflow()) {
        checked.push(columns.len());
        columns.push((GroupColumn::Aggregate(number), call.input.class()));
    }
    let mut tree = Tree::Groups(columns).filtered(conditions);
    let amounts = limit.filter(|_| order.is_some()).map(|limit| limit.amounts).unwrap_or_default();
    if let Some(order) = order {
        tree = Tree::TopN(Box::new(tree), order);
    }
    let (plan, operands) = translator.finish(tree, &keys.unwrap_or_default());
    Above { plan, operands, checked, amounts }
}

fn filter(parts: &Parts, having: &[Node]) -> (Translator, Vec<(GroupColumn, Class)>, Vec<Condition>) {
    let is_read = |&(_, &column): &(usize, &Node)| {
        having.iter().any(|clause| clause.contains(&mut |node| node == column))
    };
    let read = parts.columns.iter().enumerate().filter(is_read).take(MAX_COLUMNS);
    let (rounded, exact): (Vec<_>, Vec<_>) = read
        .filter_map(|(position, &node)| Some((node, column_of(&parts.shape, position, node)?)))
        .partition(|&(_, (_, is_rounded))| is_rounded);
    let (nodes, mut columns): (Vec<_>, Vec<_>) =
        exact.into_iter().map(|(node, (column, _))| (node, column)).unzip();
    let mut translator = Translator::new(None, None, &nodes);
    for (node, ((column, class), _)) in rounded {
        let GroupColumn::Average(call, _) = column else { unreachable!("only averages are rounded") };
        columns.extend(
            [Rounding::Down, Rounding::Up].map(|rounding| (GroupColumn::Average(call, rounding), class)),
        );
        translator.averages.push(node);
    }
    let condition = |&clause: &Node| {
        // A key's distinct values include those of rows that row security hides.
        let condition = translator.clause(clause, true).unwrap_or(Condition::Undecidable);
        if !condition.is_decidable() {
            translator.assume(condition.clone());
        }
        condition
    };
    let conditions = having.iter().map(condition).collect();
    (translator, columns, conditions)
}

/// The order of the leading sort keys that are keys or aggregates, and those. It adds their columns.
fn order(
    parts: &Parts,
    limit: &Limit,
    columns: &mut Vec<(GroupColumn, Class)>,
) -> Option<(Order, Vec<Node>)> {
    let key = |(position, &Sorting { node, descending, nulls_first }): (usize, &Sorting)| {
        let (column, rounded) =
            column_of(&parts.shape, parts.columns.iter().position(|&known| known == node)?, node)?;
        let column = match column {
            (GroupColumn::Key(key), Class::Opaque) => (GroupColumn::Rank { key, position }, Class::Exact),
            column => column,
        };
        let number = columns.iter().position(|&known| known == column).unwrap_or(columns.len());
        columns.extend((number == columns.len()).then_some(column));
        Some((SortKey { column: number, descending, nulls_first, rounded }, node))
    };
    let (keys, nodes): (Vec<_>, Vec<_>) =
        limit.keys.iter().enumerate().take(MAX_COLUMNS).map_while(key).unzip();
    let all_ties = !limit.complete || keys.len() < limit.keys.len();
    (!keys.is_empty() || !all_ties).then_some((Order { keys, all_ties }, nodes))
}
