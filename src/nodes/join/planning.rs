//! Plans the tree that gives a plan node its rows, or the rows that it groups.

use serde::{Deserialize, Serialize};

use super::algebra::{ColumnId, Planned, Rows, column_id};
use super::builder::{Builder, Scope};
use super::lowering::Lowering;
use super::scan_columns::{indexed_table, is_awkward};
use crate::nodes::cost;
use crate::nodes::declined::{self, Reason, Use};
use crate::pg::executor::callees::Callees;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::plan::joins::{Fetched, JoinTree, Origin};
use crate::plan::operators::type_of;
use crate::settings;

/// What a plan carries of a tree. Its expressions travel beside it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct TreeSpec {
    pub tree: JoinTree,
    pub fetched: Vec<Fetched>,
    pub callees: Callees,
    pub children: usize,
}

impl TreeSpec {
    /// Says that its indexes are in the plan.
    pub fn record_use(&self, rel: Rel, purpose: Use) {
        for input in &self.tree.inputs {
            if let Origin::Index { index, .. } = input.origin {
                declined::record_use(rel.level(), index.into(), purpose);
            }
        }
    }
}

pub struct PlannedTree {
    pub spec: TreeSpec,
    pub nodes: Vec<Node>,
    pub children: Vec<Path>,
    pub cost: f64,
}

/// Columns of one table that the query only shows, each with its position in the node's row.
pub struct Shown {
    pub table: Rel,
    pub columns: Vec<(usize, Node)>,
}

impl Shown {
    /// Picks the columns that are better fetched from the heap, and groups them by their tables.
    pub fn among(level: Rel, columns: impl Iterator<Item = (usize, Node)>) -> Vec<Self> {
        let mut all = Vec::<Self>::new();
        for (position, column) in columns {
            let column = column.plain();
            // The index has one key for all NaNs, whose bits a binary result would show.
            let is_late = |&table: &Rel| {
                type_of(column).is_some_and(|column_type| column_type.is_float()) || is_awkward(table, column)
            };
            let is_plain = |table: &Rel| table.leaves(&[]).iter().all(|(leaf, _)| leaf.is_heap());
            let Some(table) = indexed_table(level, column).filter(is_late).filter(is_plain) else { continue };
            match all.iter_mut().find(|shown| shown.table == table) {
                Some(shown) => shown.columns.push((position, column)),
                None => all.push(Self { table, columns: vec![(position, column)] }),
            }
        }
        all
    }

    pub fn row_number(&self) -> Node {
        Node::row_number(self.table.number())
    }

    fn fetched(&self, row_number: usize, leaves: &[Rel]) -> Fetched {
        let (positions, columns): (Vec<_>, Vec<_>) = self.columns.iter().copied().unzip();
        let attribute = |column: &Node| {
            if let Kind::Var { attribute, .. } = column.kind() {
                attribute
            } else {
                unreachable!("it is a column")
            }
        };
        let of_leaf = |(leaf, columns): (Rel, Vec<Node>)| {
            Some((leaves.iter().position(|&known| known == leaf)?, columns.iter().map(attribute).collect()))
        };
        let mut attributes: Vec<_> = self.table.leaves(&columns).into_iter().filter_map(of_leaf).collect();
        attributes.sort();
        Fetched { row_number, positions, attributes }
    }
}

/// Translates the rows of a level's relations, with some expressions of them.
pub fn begin(rel: Rel, expressions: &[Node]) -> Planned<(Builder, Rows, Vec<Node>)> {
    begin_with(rel, |builder, scope| builder.rows_with(scope, rel, expressions))
}

/// Translates a level's relations with `translate`, which returns the rows and some expressions of them.
pub fn begin_with(
    rel: Rel,
    translate: impl FnOnce(&mut Builder, &Scope) -> Planned<(Rows, Vec<Node>)>,
) -> Planned<(Builder, Rows, Vec<Node>)> {
    if !settings::ENABLED.get() {
        return Err(Reason::Disabled);
    }
    if rel.may_recheck() {
        return Err(Reason::ChangesRows);
    }
    let mut builder = Builder::new(rel.level());
    let scope = builder.scope();
    let (rows, resolved) = translate(&mut builder, &scope)?;
    let has_index = builder.tree.inputs.iter().any(|input| matches!(input.origin, Origin::Index { .. }));
    if has_index { Ok((builder, rows, resolved)) } else { Err(Reason::Uncomputable(None)) }
}

/// `shown` comes with the position of each table's row number, among the columns that the node gets.
pub fn finish<'a>(lowering: Lowering, shown: impl Iterator<Item = (&'a Shown, usize)>) -> PlannedTree {
    let Builder { tree, nodes, leaves, children, callees, cost, charged_anyway, codes, .. } =
        lowering.finish();
    let fetched = shown.map(|(shown, row_number)| shown.fetched(row_number, &leaves)).collect();
    let cost = (cost - charged_anyway).max(cost::launch(0.0, 0.0) * tree.operators.len() as f64)
        + cost::shortage(codes, tree.bytes as f64);
    PlannedTree { spec: TreeSpec { tree, fetched, callees, children: children.len() }, nodes, children, cost }
}

/// A column for each key of an aggregation.
pub fn key_columns(builder: &mut Builder, keys: &[Node]) -> Planned<Vec<ColumnId>> {
    keys.iter().map(|&key| Ok(column_id(builder.columns.add_like(key)?).expect("it is a column"))).collect()
}
