//! Divides a scan's work between the device and PostgreSQL.

use opencl_ext_core::plan::{Aggregation, Order, SortKey, Tree};

use super::spec::{Origin, PathSpec, Placement, Sink, Spec, TopN};
use crate::index;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::indexes::columns_of;
use crate::pg::executor::callees::Callees;
use crate::pg::executor::custom::Described;
use crate::pg::nodes::node::{Node, add_attributes};
use crate::pg::planner::rel::{Clause, IndexInfo, Rel};
use crate::plan::aggregation::Outline;
use crate::plan::statistics::Statistics;
use crate::plan::translate::Translator;

pub const TABLEOID: i16 = pgrx::pg_sys::TableOidAttributeNumber as i16;

pub struct Pushdown {
    pub translator: Translator,
    /// The filters, and how many conditions they have.
    pub tree: Tree,
    operations: usize,
    pub placed: Vec<(Clause, Placement)>,
    /// The conditions that PostgreSQL checks for the groups that the device makes.
    deferred: Vec<Node>,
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
        Self::deferring(rel, index, optional, columns, (clauses, &[]))
    }

    /// Like [`Self::new`], but the device leaves the `deferred` conditions to a regrouping.
    pub fn deferring(
        rel: Rel,
        index: Option<IndexInfo>,
        optional: bool,
        columns: &[Node],
        (clauses, deferred): (&[Clause], &[Node]),
    ) -> Self {
        let mut translator =
            Translator::new(Some(rel.number()), optional.then_some(Statistics::Table(rel)), columns);
        let (mut conditions, mut placed) = (Vec::new(), Vec::new());
        let implied = index.map(IndexInfo::implied).unwrap_or_default();
        for &clause in clauses.iter().filter(|clause| !implied.contains(clause)) {
            if deferred.contains(&clause.node()) {
                translator.skip_clause();
                placed.push((clause, Placement::Postgres));
                continue;
            }
            let condition = translator.clause(clause.node(), rel.is_untrusted(clause));
            let placement = condition.as_ref().map_or(Placement::Postgres, |translated| {
                if translated.is_decidable() { Placement::Device } else { Placement::Both }
            });
            conditions.extend(condition);
            placed.push((clause, placement));
        }
        Self {
            translator,
            operations: conditions.len(),
            tree: Tree::Scan.filtered(conditions),
            placed,
            deferred: deferred.into(),
        }
    }

    /// Puts an operator on top of the tree.
    fn add(&mut self, operator: impl FnOnce(Box<Tree>) -> Tree) {
        self.tree = operator(Box::new(std::mem::replace(&mut self.tree, Tree::Scan)));
    }

    /// How many conditions the device evaluates.
    pub fn operations(&self) -> f64 {
        self.operations as f64
    }

    /// A condition that PostgreSQL has to check for every row.
    pub fn undecided(&self) -> Option<Node> {
        self.except(Placement::Device)
            .into_iter()
            .map(Clause::node)
            .find(|node| !self.deferred.contains(node))
    }

    /// Returns the positions of `expressions`, if each is a column of the index.
    pub fn columns(&self, expressions: &[Node]) -> Option<Vec<usize>> {
        expressions.iter().map(|&node| Some(self.translator.column(node)?.0)).collect()
    }

    /// The attributes that the scan's rows need, and their positions, if the index has them all.
    pub fn covered(&self, rel: Rel) -> Option<(Vec<i16>, Vec<usize>)> {
        let (mut attributes, checked) =
            (Vec::new(), self.except(Placement::Device).into_iter().map(Clause::node));
        rel.outputs()
            .into_iter()
            .chain(checked)
            .for_each(|node| add_attributes(node, rel.number(), &mut attributes));
        // Nor has it `ctid`: an entry has the address of the first version of its row on the page.
        attributes.retain(|&number| number != TABLEOID);
        let columns = heap_columns(rel, &attributes);
        self.columns(&columns)
            .filter(|_| columns.len() == attributes.len())
            .map(|columns| (attributes, columns))
    }

    fn order(&self, top_n: &TopN, keys: &[Node]) -> Option<Order> {
        let key = |(&node, &(descending, nulls_first))| {
            Some(SortKey { column: self.translator.column(node)?.0, descending, nulls_first, rounded: false })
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
        outline: &Outline,
        expressions: &[Node],
    ) -> Result<Aggregation, Reason> {
        self.translator.guard(rel.is_secured());
        self.translator
            .aggregation(outline, expressions)
            .map_err(|node| Reason::Uncomputable(Some((rel, node))))
    }

    /// Adds the sink, if the conditions still allow it. Otherwise the scan just returns all its rows.
    fn add_sink(&mut self, rel: Rel, sink: &Sink, expressions: &[Node]) -> Option<()> {
        self.undecided().is_none().then_some(())?;
        match sink {
            Sink::Rows => {}
            Sink::TopN(top_n) => {
                self.order(top_n, expressions).map(|order| self.add(|input| Tree::TopN(input, order)))?
            }
            Sink::Aggregate(outline) => {
                let aggregation = self.aggregation(rel, outline, expressions).ok()?;
                self.add(|input| Tree::Aggregate(input, aggregation))
            }
            Sink::FirstRows(outline, first) => {
                let aggregation = self.aggregation(rel, outline, expressions).ok()?;
                self.add(|input| Tree::FirstRows(input, aggregation, *first))
            }
            Sink::CountBounds => self.add(Tree::CountBounds),
        }
        Some(())
    }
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
    let PathSpec { origin, fallback, sink } = notes[0].unpacked();
    let aggregates = matches!(sink, Sink::Aggregate(_));
    let (index, columns) = match &origin {
        Origin::Index(oid) => {
            let index = rel
                .indexes(index::estimator())
                .find(|index| index.oid().to_u32() == *oid)
                .expect("the path's index is its table's");
            declined::record_use(
                rel.level(),
                index.oid(),
                if aggregates { Use::Aggregate } else { Use::Scan },
            );
            (Some(index), columns_of(index))
        }
        Origin::Heap(attributes) => (None, heap_columns(rel, attributes)),
    };
    let optional = fallback.is_some() || aggregates;
    let notes = &notes[1..];
    let deferred = if let Sink::Aggregate(outline) = &sink { outline.split(notes).1 } else { &[] };
    let mut pushdown = Pushdown::deferring(rel, index, optional, &columns, (clauses, deferred));
    let has_sink = pushdown.add_sink(rel, &sink, notes).is_some();
    let (keys, amounts) = match &sink {
        Sink::TopN(top_n) if has_sink => notes.split_at(top_n.directions.len()),
        _ => (&[][..], &[][..]),
    };
    let gives_rows = index.is_some() && matches!(sink, Sink::Rows | Sink::TopN(_) | Sink::FirstRows(..));
    let (attributes, projected) = gives_rows.then(|| pushdown.covered(rel)).flatten().unzip();
    projected.into_iter().for_each(|columns| pushdown.add(|input| Tree::Project(input, columns)));

    let nodes = |clauses: Vec<Clause>| clauses.into_iter().map(Clause::node).collect::<Vec<_>>();
    let (on_device, in_postgres) =
        (nodes(pushdown.except(Placement::Postgres)), nodes(pushdown.except(Placement::Device)));
    // Those that the index's predicate implies count too, since a sequential scan would check them.
    let checked: foldhash::HashSet<_> = pushdown.except(Placement::Device).into_iter().collect();
    let callees =
        Callees::of(&nodes(clauses.iter().copied().filter(|clause| !checked.contains(clause)).collect()));
    let (plan, operands) = pushdown.translator.finish(pushdown.tree, keys);
    let placements = pushdown.placed.iter().map(|&(_, placement)| placement).collect();
    let has_sorted_fallback = matches!(sink, Sink::TopN(TopN { has_sorted_fallback: true, .. }));
    let spec = Spec {
        origin,
        plan,
        fallback,
        has_sorted_fallback,
        attributes,
        placements,
        secured: rel.is_secured(),
    };
    Described {
        columns: None,
        conditions: in_postgres,
        callees,
        expressions: vec![on_device, operands, amounts.into()],
        private: vec![Node::packed(&spec)],
    }
}
