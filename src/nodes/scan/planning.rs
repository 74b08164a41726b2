//! Divides a scan's work between the device and PostgreSQL.

use opencl_ext_core::plan::{Aggregation, Condition, Fold, Measure, Scalar};
use serde::{Deserialize, Serialize};

use super::{Choice, Origin, Placement, Spec};
use crate::index;
use crate::nodes::declined::{self, Reason, Use};
use crate::pg::custom::Described;
use crate::pg::node::{Kind, Node};
use crate::pg::planner::{Clause, IndexInfo, Rel};
use crate::query::translate::Translator;

/// The aggregation that a fused scan runs. Its expressions travel beside it: the keys, and then an
/// argument and a filter for each fold.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fusion {
    pub keys: usize,
    pub folds: Vec<Fold>,
    pub estimated_groups: u64,
}

pub struct Division {
    pub translator: Translator,
    conditions: Vec<Condition>,
    pub placed: Vec<(Clause, Placement)>,
}

impl Division {
    /// `index` is the one that has `columns`, if any does.
    pub fn new(rel: Rel, index: Option<IndexInfo>, columns: &[Node], clauses: &[Clause]) -> Self {
        let mut translator = Translator::new(rel.number(), columns);
        let (mut conditions, mut placed) = (Vec::new(), Vec::new());
        for &clause in clauses.iter().filter(|&&clause| !index.is_some_and(|index| index.implies(clause))) {
            let condition = translator.clause(clause.node(), rel.is_untrusted(clause));
            let placement = condition.as_ref().map_or(Placement::Postgres, |own| {
                if own.is_decidable() { Placement::Device } else { Placement::Both }
            });
            conditions.extend(condition);
            placed.push((clause, placement));
        }
        Self { translator, conditions, placed }
    }

    /// The conditions that are not placed so.
    pub fn except(&self, placement: Placement) -> Vec<Clause> {
        self.placed.iter().filter(|(_, own)| *own != placement).map(|&(clause, _)| clause).collect()
    }

    pub fn aggregation(
        &mut self,
        rel: Rel,
        fusion: &Fusion,
        expressions: &[Node],
    ) -> Result<Aggregation, Reason> {
        let translator = &mut self.translator;
        translator.guard(rel.is_secured());
        let (keys, calls) = expressions.split_at(fusion.keys);
        let key = |&key: &Node| {
            Ok(translator.column(key).ok_or(Reason::Expression(rel, key, "is not a column of the index"))?.0)
        };
        let keys = keys.iter().map(key).collect::<Result<_, _>>()?;
        let measure = |(&fold, &[argument, filter]): (&Fold, &[Node; 2])| {
            let unknown =
                |node| Reason::Expression(rel, node, "cannot be computed from the index on the device");
            let mut input = translator.input(argument, fold == Fold::Count).ok_or(unknown(argument))?;
            if !matches!(filter.kind(), Kind::Const(Some(truth)) if truth.value() != 0) {
                input = Scalar::case(translator.filter(filter).ok_or(unknown(filter))?, input, Scalar::Null);
            }
            Ok(Measure { fold, input })
        };
        let measures = fusion.folds.iter().zip(calls.as_chunks().0).map(measure).collect::<Result<_, _>>()?;
        Ok(Aggregation { keys, measures, estimated_groups: fusion.estimated_groups })
    }
}

pub fn heap_columns(rel: Rel, attributes: &[i16]) -> Vec<Node> {
    let all = rel.with_table(|table| table.attributes());
    attributes
        .iter()
        .filter_map(|&number| all.iter().find(|own| own.number == number))
        .map(|own| own.var(rel.number()))
        .collect()
}

/// The work is divided anew, because the planner may have rewritten the conditions since the path was made.
pub fn plan(rel: Rel, notes: &[Node], clauses: &[Clause]) -> Described {
    let choice: Choice = notes[0].unpacked();
    let (index, columns) = match &choice.origin {
        Origin::Index(oid) => {
            let index = rel
                .indexes(index::estimator())
                .find(|index| index.oid().to_u32() == *oid)
                .expect("the path's index is its table's");
            declined::record(
                index.oid(),
                if choice.fusion.is_some() { Use::Aggregate } else { Use::Scan },
                None,
            );
            (Some(index), index.columns())
        }
        Origin::Heap(attributes) => (None, heap_columns(rel, attributes)),
    };
    let mut division = Division::new(rel, index, &columns, clauses);
    let nodes = |clauses: Vec<Clause>| clauses.into_iter().map(Clause::node).collect::<Vec<_>>();
    let (on_device, in_postgres) =
        (nodes(division.except(Placement::Postgres)), nodes(division.except(Placement::Device)));
    // A fused scan that cannot aggregate just returns all its rows.
    let fusion = choice.fusion.as_ref().filter(|_| in_postgres.is_empty());
    let aggregation = fusion.and_then(|fusion| division.aggregation(rel, fusion, &notes[1..]).ok());
    let (plan, operands) = division.translator.finish(division.conditions);
    let placements = division.placed.iter().map(|&(_, placement)| placement).collect();
    let spec = Spec { choice, plan, aggregation, placements, secured: rel.is_secured() };
    Described {
        columns: None,
        conditions: in_postgres,
        expressions: vec![on_device, operands],
        private: Node::packed(&spec),
    }
}
