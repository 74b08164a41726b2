//! Decides which columns and expressions are worth carrying through joins, and which a table's scan should compute
//! itself.

use pgrx::pg_sys::NodeTag;

use crate::nodes::indexes::{columns_of, indexes_of};
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::rel::Rel;
use crate::plan::operators::type_of;
use crate::plan::statistics::Statistics;
use crate::plan::translate::Translator;
use crate::{index, types::Type};

/// A column of more distinct strings than this is not worth carrying through joins for its own sake.
const MANY_STRINGS: f64 = 4096.0;

/// Whether the strings of a table's column are many, or else whether some index of the table lacks the column.
pub fn is_awkward(table: Rel, column: Node) -> bool {
    let is_many = || {
        type_of(column).is_none_or(|column_type| {
            column_type.is_opaque() && table.distinct_values(column).0 > MANY_STRINGS
        })
    };
    let is_missing = |(leaf, column): (Rel, Vec<Node>)| {
        let mut indexes = leaf.indexes(index::estimator()).peekable();
        indexes.peek().is_some()
            && !indexes.any(|index| {
                columns_of(index)
                    .into_iter()
                    .any(|indexed| crate::plan::operators::unlabelled(indexed) == column[0])
            })
    };
    is_many() || table.leaves(&[column]).into_iter().take(1).any(is_missing)
}

/// The table with an index that a Var of this level is a column of.
pub fn indexed_table(level: Rel, column: Node) -> Option<Rel> {
    let Kind::Var { relation, attribute: 1.. } = column.kind() else { return None };
    level
        .base_relations()
        .find(|rel| rel.number() == relation)
        .filter(|rel| rel.is_table() && indexes_of(*rel).next().is_some())
}

/// Whether a table's scan had better compute an expression than give its columns. The index may have the expression
/// itself, and only a scan searches large dictionaries on the device.
pub fn is_computed_by_scan(level: Rel, expression: Node) -> bool {
    if matches!(
        expression.tag(),
        NodeTag::T_Const
            | NodeTag::T_Param
            | NodeTag::T_RelabelType
            | NodeTag::T_CaseWhen
            | NodeTag::T_TargetEntry
    ) {
        return false;
    }
    let mut columns: Vec<Node> = Vec::new();
    let relation =
        |node: &Node| if let Kind::Var { relation, .. } = node.kind() { Some(relation) } else { None };
    let is_mixed = expression.contains(&mut |node| {
        columns.extend(relation(&node).map(|_| node));
        matches!(node.tag(), NodeTag::T_PlaceHolderVar | NodeTag::T_Aggref | NodeTag::T_CaseTestExpr)
            || node.is_subplan()
            || node.executor_parameter().is_some()
            || columns.first().and_then(relation) != columns.last().and_then(relation)
    });
    let may_be_awkward = |&column: &Node| type_of(column).is_none_or(Type::is_opaque);
    let table = columns.first().filter(|_| !is_mixed).and_then(|&column| indexed_table(level, column));
    let can_compute = |table: Rel, (leaf, translated): (Rel, Vec<Node>)| {
        let columns_and_expressions = leaf.indexes(index::estimator()).map(columns_of);
        columns_and_expressions.into_iter().any(|indexed| {
            let is_indexed = indexed.contains(&translated[0]);
            let is_worth =
                || columns.iter().any(|column| may_be_awkward(column) && is_awkward(table, *column));
            (is_indexed || is_worth())
                && Translator::new(Some(leaf.number()), Some(Statistics::Table(leaf)), &indexed)
                    .key(translated[0])
                    .is_some()
        })
    };
    table.is_some_and(|table| {
        (expression.is_strict() || !table.is_nullable())
            && table.leaves(&[expression]).into_iter().take(1).any(|leaf| can_compute(table, leaf))
    })
}
