//! Finds out which expressions of a relation the device can compute, by translating them on trial.

use opencl_ext_core::plan::Tree;

use crate::index;
use crate::nodes::indexes::columns_of;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::rel::{IndexInfo, Rel};
use crate::plan::statistics::Statistics;
use crate::plan::translate::Translator;

/// A table, and the index of its largest leaf that stands for all of them.
#[derive(Clone)]
pub struct Indexed {
    pub table: Rel,
    pub leaf: Rel,
    pub index: IndexInfo,
    columns: Vec<Node>,
}

impl Indexed {
    /// Chooses the index that has the most parts of these expressions as columns.
    fn of(table: Rel, expressions: &[Node]) -> Option<Self> {
        let usable = |leaf: Rel| leaf.indexes(index::estimator()).filter(|index| index.covers_query());
        let leaves =
            table.leaves(&[]).into_iter().map(|(leaf, _)| leaf).filter(|&leaf| usable(leaf).next().is_some());
        let leaf = leaves.max_by(|a, b| a.tuples().total_cmp(&b.tuples()))?;
        let conditions = leaf.restrictions().into_iter().map(|clause| clause.node());
        let wanted: Vec<_> = expressions.iter().map(|&node| leaf.inherited(node)).chain(conditions).collect();
        let is_read = |&&column: &&Node| wanted.iter().any(|node| node.contains(&mut |part| part == column));
        let all = usable(leaf).map(|index| Self { table, leaf, index, columns: columns_of(index) });
        all.max_by_key(|indexed| indexed.columns.iter().filter(is_read).count())
    }
}

pub struct Capabilities {
    rel: Rel,
    pub tables: Vec<Indexed>,
}

impl Capabilities {
    /// `expressions` are those that the query computes of the relation's rows.
    pub fn new(rel: Rel, expressions: &[Node]) -> Self {
        let tables: Vec<_> = if rel.is_join() { rel.base_relations().collect() } else { vec![rel] };
        Self { rel, tables: tables.into_iter().filter_map(|table| Indexed::of(table, expressions)).collect() }
    }

    /// Whether `translate` succeeds for some expressions. Unless PostgreSQL is `sure` to evaluate them for each row, they must
    /// have no operand whose evaluation could do harm.
    pub fn translates<T>(
        &self,
        (nodes, sure): (&[Node], bool),
        translate: impl FnOnce(&mut Translator, &[Node]) -> Option<T>,
    ) -> bool {
        let variables: Vec<_> = nodes.iter().flat_map(|node| node.variables()).collect();
        let has_all = |indexed: &&Indexed| {
            let number = indexed.table.number();
            variables
                .iter()
                .all(|variable| matches!(variable.kind(), Kind::Var { relation, .. } if relation == number))
        };
        // A join has PostgreSQL read a table whose index lacks a column.
        let is_covered = |indexed: &&Indexed| {
            let is_read =
                |variable: Node| indexed.columns.iter().any(|column| column.variables().contains(&variable));
            !self.rel.is_join() || variables.iter().all(|&variable| is_read(indexed.leaf.inherited(variable)))
        };
        let (mut translator, nodes) = match self.tables.iter().find(has_all).filter(is_covered) {
            Some(Indexed { leaf, columns, .. }) => (
                Translator::new(Some(leaf.number()), Some(Statistics::Table(*leaf)), columns),
                nodes.iter().map(|&node| leaf.inherited(node)).collect(),
            ),
            None => {
                let distinct =
                    variables.iter().map(|&variable| self.rel.distinct_values(variable).0).collect();
                let statistics = Statistics::Joined { rows: self.rel.rows(), distinct };
                (Translator::new(None, Some(statistics), &variables), nodes.to_vec())
            }
        };
        translator.guard(self.rel.is_secured());
        let succeeds = translate(&mut translator, &nodes).is_some() && translator.excess.is_none();
        let (plan, _) = translator.finish(Tree::Scan, &[]);
        succeeds && (sure || plan.operands.iter().all(|operand| operand.catchable && operand.guard.is_none()))
    }
}
