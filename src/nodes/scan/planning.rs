//! Divides a scan's work between the device and PostgreSQL.

use opencl_ext_core::plan::{Aggregation, Condition, Fold, Measure, Order, Scalar, SortKey};

use super::spec::{Choice, Fusion, Joins, Origin, Placement, Spec, TopN};
use crate::index;
use crate::nodes::declined::{self, Reason, Use};
use crate::pg::executor::callees::Callees;
use crate::pg::executor::custom::Described;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::rel::{Clause, IndexInfo, Rel};
use crate::plan::key::Key;
use crate::plan::translate::Translator;
use crate::types::Type;

pub struct Probing<'a> {
    pub joins: Joins,
    pub expressions: &'a [Node],
    /// The share of rows that join, among those that pass the table's conditions.
    pub share: f64,
}

pub struct Pushdown {
    pub translator: Translator,
    conditions: Vec<Condition>,
    pub placed: Vec<(Clause, Placement)>,
    /// A condition of the join that the device cannot decide.
    undecided_join: Option<Node>,
}

impl Pushdown {
    /// `index` is the one that has `columns`, if any does. A scan is `optional` if it, or a node above, has a fallback.
    pub fn new(
        rel: Rel,
        index: Option<IndexInfo>,
        optional: bool,
        columns: &[Node],
        clauses: &[Clause],
    ) -> Self {
        let mut translator = Translator::new(rel.number(), optional.then_some(rel), columns);
        let (mut conditions, mut placed) = (Vec::new(), Vec::new());
        let implied = index.map(IndexInfo::implied).unwrap_or_default();
        for &clause in clauses.iter().filter(|clause| !implied.contains(clause)) {
            let condition = translator.clause(clause.node(), rel.is_untrusted(clause));
            let placement = condition.as_ref().map_or(Placement::Postgres, |translated| {
                if translated.is_decidable() { Placement::Device } else { Placement::Both }
            });
            conditions.extend(condition);
            placed.push((clause, placement));
        }
        Self { translator, conditions, placed, undecided_join: None }
    }

    pub fn join(&mut self, rel: Rel, joins: &Joins, mut expressions: &[Node]) -> Result<(), Reason> {
        for (number, side) in joins.sides.iter().enumerate() {
            let of_side = expressions.split_off(..=side.columns).expect("each side has its expressions");
            let found = self.translator.join(number, of_side[0], &of_side[1..]);
            let found = found.ok_or(Reason::Expression(rel, of_side[0], "is not a column of the index"))?;
            let joins = if side.anti { found.negated() } else { found };
            self.translator.assume(joins.clone());
            self.conditions.push(joins);
        }
        for &node in &expressions[..joins.conditions] {
            let condition = self.translator.clause(node, rel.is_secured());
            if !condition.as_ref().is_some_and(Condition::is_decidable) {
                self.undecided_join.get_or_insert(node);
                self.translator.assume(Condition::Undecidable);
            }
            self.conditions.extend(condition);
        }
        Ok(())
    }

    /// How many conditions the device evaluates.
    pub fn operations(&self) -> f64 {
        self.conditions.len() as f64
    }

    /// A condition that PostgreSQL has to check for every row.
    pub fn undecided(&self) -> Option<Node> {
        self.except(Placement::Device).first().map(|clause| clause.node()).or(self.undecided_join)
    }

    /// Returns the positions and types of `expressions`, if each is a column of the index.
    pub fn columns(&self, expressions: &[Node]) -> Option<(Vec<usize>, Vec<Type>)> {
        expressions.iter().map(|&node| self.translator.column(node)).collect()
    }

    fn order(&self, top_n: &TopN, keys: &[Node]) -> Option<Order> {
        let key = |(&node, &(descending, nulls_first))| {
            Some(SortKey { column: self.translator.column(node)?.0, descending, nulls_first })
        };
        Some(Order {
            keys: keys.iter().zip(&top_n.directions).map(key).collect::<Option<_>>()?,
            all_ties: top_n.all_ties,
        })
    }

    /// Returns the conditions whose placement is not `placement`.
    pub fn except(&self, placement: Placement) -> Vec<Clause> {
        self.placed.iter().filter(|(_, actual)| *actual != placement).map(|&(clause, _)| clause).collect()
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
        let unknown = |node| Reason::Expression(rel, node, "cannot be computed from the index on the device");
        let calls: &[[Node; 2]] = calls.as_chunks().0;
        let key = |(position, &key): (usize, &Node)| {
            if let Kind::Var { .. } = key.kind() {
                return translator.key(key).ok_or(Reason::Expression(
                    rel,
                    key,
                    "is not a column of the index",
                ));
            }
            // An argument that serves as a key is evaluated only for the rows that pass one of its filters.
            let filters: Vec<_> = calls.iter().filter(|call| call[0] == key).map(|call| call[1]).collect();
            if position < fusion.group_keys || filters.iter().copied().any(is_true) {
                return translator.key(key).ok_or(unknown(key));
            }
            let filters = filters.into_iter().map(|filter| translator.filter(filter).ok_or(unknown(filter)));
            let reached = Condition::Any(filters.collect::<Result<_, _>>()?);
            translator.provided(reached, |translator| translator.key(key)).ok_or(unknown(key))
        };
        let keys = keys.iter().enumerate().map(key).collect::<Result<_, _>>()?;
        let measure = |(&fold, &[argument, filter]): (&Fold, &[Node; 2])| {
            let input = |translator: &mut Translator| {
                translator.input(argument, fold == Fold::Count).ok_or(unknown(argument))
            };
            let input = if is_true(filter) {
                input(translator)?
            } else {
                let filter = translator.filter(filter).ok_or(unknown(filter))?;
                Scalar::case(filter.clone(), translator.provided(filter, input)?, Scalar::Null)
            };
            Ok(Measure { fold, input })
        };
        let measures = fusion.folds.iter().zip(calls).map(measure).collect::<Result<_, _>>()?;
        Ok(Aggregation { keys, measures, estimated_groups: fusion.estimated_groups })
    }
}

fn is_true(filter: Node) -> bool {
    matches!(filter.kind(), Kind::Const(Some(truth)) if truth.value() != 0)
}

pub fn heap_columns(rel: Rel, attributes: &[i16]) -> Vec<Node> {
    let all = rel.with_table(|table| table.attributes());
    attributes
        .iter()
        .filter_map(|&number| all.iter().find(|attribute| attribute.number == number))
        .map(|attribute| attribute.var(rel.number()))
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
            let purpose = choice.joins.as_ref().map_or(Use::Scan, |_| Use::Join);
            declined::record(index.oid(), choice.fusion.as_ref().map_or(purpose, |_| Use::Aggregate), None);
            (Some(index), index.columns())
        }
        Origin::Heap(attributes) => (None, heap_columns(rel, attributes)),
    };
    let optional = choice.fallback.is_some() || choice.fusion.is_some();
    let (mut pushdown, mut notes) = (Pushdown::new(rel, index, optional, &columns, clauses), &notes[1..]);
    let mut joined = true;
    if let Some(joins) = &choice.joins {
        let count = joins.sides.iter().map(|side| side.columns + 1).sum::<usize>() + joins.conditions;
        joined = pushdown.join(rel, joins, notes.split_off(..count).expect("the path has its notes")).is_ok();
    }
    // A scan that cannot aggregate, or tell which rows come first, just returns all its rows.
    let decided = joined && pushdown.undecided().is_none();
    let fusion = choice.fusion.as_ref().filter(|_| decided);
    let aggregation = fusion.and_then(|fusion| pushdown.aggregation(rel, fusion, notes).ok());
    let top_n = choice.top_n.as_ref().filter(|_| decided);
    let (keys, amounts) = top_n.map_or((&[][..], &[][..]), |top_n| notes.split_at(top_n.directions.len()));
    let order = top_n.and_then(|top_n| pushdown.order(top_n, keys));
    let fed = (choice.feeds && decided).then(|| pushdown.columns(notes)).flatten();

    let nodes = |clauses: Vec<Clause>| clauses.into_iter().map(Clause::node).collect::<Vec<_>>();
    let (on_device, in_postgres) =
        (nodes(pushdown.except(Placement::Postgres)), nodes(pushdown.except(Placement::Device)));
    // Those that the index's predicate implies count too, since a sequential scan would check them.
    let checked: foldhash::HashSet<_> = pushdown.except(Placement::Device).into_iter().collect();
    let callees =
        Callees::of(&nodes(clauses.iter().copied().filter(|clause| !checked.contains(clause)).collect()));
    let (mut plan, operands) = pushdown.translator.finish(pushdown.conditions);
    plan.sorted_by = keys.iter().filter_map(|&key| Key::of(key)).collect();
    let placements = pushdown.placed.iter().map(|&(_, placement)| placement).collect();
    let spec = Spec { choice, plan, aggregation, order, fed, placements, secured: rel.is_secured() };
    Described {
        columns: None,
        conditions: in_postgres,
        callees,
        expressions: vec![on_device, operands, amounts.into()],
        private: Node::packed(&spec),
    }
}
