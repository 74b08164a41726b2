//! Recognises a star join, and offers its scan to the planner.

use opencl_ext_core::plan::Comparison;
use opencl_ext_core::value::Class;
use pgrx::pg_sys::Oid;

use super::{SideSpec, Spec};
use crate::eval::loader::MAX_ROWS;
use crate::index;
use crate::nodes::cost;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::indexes::indexes_of;
use crate::nodes::scan::Scan;
use crate::nodes::scan::paths::{build_side_scan, joined};
use crate::nodes::scan::planning::Probing;
use crate::nodes::scan::spec::{Joins, Probe};
use crate::pg::executor::custom::{self, Offer};
use crate::pg::fmgr::function::is_deterministic;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::join::{Join, JoinType};
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::{Clause, Rel};
use crate::plan::operators::{Predicate, predicate, type_of};
use crate::types::Type;

const MAX_SIDES: usize = 4;

struct BuildSide {
    rel: Rel,
    join_type: JoinType,
    /// The equality that joins it, and its two sides.
    equality: Oid,
    fact_key: (Node, Type),
    key: (Node, Type),
    /// What the query reads of it.
    columns: Vec<Node>,
}

pub struct Star {
    join: Join,
    pub fact: Rel,
    /// The most selective first.
    sides: Vec<BuildSide>,
    /// The conditions between the tables, other than the keys'.
    conditions: Vec<Node>,
}

pub fn offer(join: Join) {
    let Some(fact) = Star::fact_of(join) else { return };
    let path = Star::new(join, fact, &join.rel().outputs()).and_then(|star| star.scan_path());
    declined::record_all(fact, Use::Join, path.as_ref().err().unwrap_or(&Reason::Dearer));
    path.into_iter().for_each(|path| join.add_path(path));
}

fn size(rel: Rel) -> f64 {
    rel.leaves(&[]).iter().map(|(leaf, _)| leaf.tuples()).sum()
}

impl Star {
    /// The largest member that has an opencl index.
    pub fn fact_of(join: Join) -> Option<Rel> {
        let indexed = |&rel: &Rel| indexes_of(rel).next().is_some();
        let members = join
            .members()
            .into_iter()
            .filter(|&member| !join.rel().is_empty() && join.join_type(member) == JoinType::Inner);
        members.filter(indexed).max_by(|&a, &b| size(a).total_cmp(&size(b)))
    }

    /// `outputs` are what will be computed from its rows.
    pub fn new(join: Join, fact: Rel, outputs: &[Node]) -> Result<Self, Reason> {
        let others: Vec<_> = join.members().into_iter().filter(|member| *member != fact).collect();
        if !join.is_plain() || !fact.has_plain_leaves() || others.len() > MAX_SIDES {
            return Err(Reason::NotAStar);
        }
        let mut clauses = join.clauses(fact);
        let sides = others.into_iter().map(|rel| BuildSide::new(join, fact, rel, &mut clauses));
        let mut sides = sides.collect::<Result<Vec<_>, _>>()?;
        let conditions: Vec<_> = clauses.iter().map(|clause| clause.node()).collect();
        for side in &mut sides {
            side.columns = join.columns_of(side.rel, &[outputs, &conditions].concat());
            let read = !side.columns.is_empty() || clauses.iter().any(|clause| clause.needs(side.rel));
            if (read && side.join_type != JoinType::Inner)
                || conditions.iter().any(|condition| condition.is_volatile())
            {
                return Err(Reason::NotAStar);
            }
        }
        let share = |side: &BuildSide| side.rel.rows() / size(side.rel).max(1.0);
        sides.sort_by(|a, b| share(a).total_cmp(&share(b)));
        Ok(Self { join, fact, sides, conditions })
    }

    /// Returns the expressions that a scan of the fact table needs. The caller translates them for a
    /// partition, and passes them to [`Self::probing`].
    pub fn expressions(&self) -> Vec<Node> {
        let sides = self
            .sides
            .iter()
            .flat_map(|side| std::iter::once(side.fact_key.0).chain(side.columns.iter().copied()));
        sides.chain(self.conditions.iter().copied()).collect()
    }

    pub fn probing<'a>(&self, expressions: &'a [Node]) -> Probing<'a> {
        let probe = |side: &BuildSide| Probe {
            alias: side.rel.alias(),
            anti: side.join_type == JoinType::Anti,
            columns: side.columns.len(),
        };
        let joins =
            Joins { sides: self.sides.iter().map(probe).collect(), conditions: self.conditions.len() };
        Probing { joins, expressions, share: (self.join.rel().rows() / self.fact.rows().max(1.0)).min(1.0) }
    }

    fn scan_path(&self) -> Result<Path, Reason> {
        let (mut paths, mut probes, mut reason) = (Vec::new(), false, Reason::NoCondition);
        for (leaf, expressions) in self.fact.leaves(&self.expressions()) {
            let scans = leaf.indexes(index::estimator()).filter(|_| leaf.is_heap()).filter_map(|index| {
                joined(leaf, index, &self.probing(&expressions)).map_err(|declined| reason = declined).ok()
            });
            let scan = Path::cheapest(scans);
            probes |= scan.is_some();
            paths.push(scan.unwrap_or_else(|| leaf.best_path()));
        }
        if !probes {
            return Err(reason);
        }
        Ok(self.path(&paths, Some(self.join.own_path().ok_or(Reason::NotAStar)?)))
    }

    /// The join of the sides with these paths of the fact table's leaves.
    pub fn path(&self, leaves: &[Path], fallback: Option<Path>) -> Path {
        let (fact_columns, (operator_cost, tuple_cost)) = (self.fact.outputs(), cost::units());
        let facts = self.fact.appended(leaves, &fact_columns);
        let (mut children, mut startup_cost) = (vec![facts], facts.startup_cost());
        for side in &self.sides {
            let best = side.rel.best_path();
            let outputs = [&[side.key.0], &side.columns[..]].concat();
            let path = build_side_scan(side.rel, &outputs).unwrap_or(best);
            children.push(side.rel.projected(path, &outputs));
            startup_cost +=
                path.cost().min(best.cost()) + best.rows() * (side.columns.len() + 1) as f64 * operator_cost;
        }
        let mut columns = fact_columns.clone();
        columns.extend(self.sides.iter().flat_map(|side| &side.columns));
        let position = |output| {
            columns.iter().position(|&column| column == output).expect("a join gives its tables' columns")
        };
        let side_spec = |side: &BuildSide| SideSpec {
            join_type: side.join_type,
            equality: side.equality.to_u32(),
            fact_key: side.fact_key.1,
            key: side.key.1,
            columns: side.columns.iter().map(|column| column.type_oid().to_u32()).collect(),
        };
        let spec = Spec {
            fact_columns: fact_columns.len(),
            sides: self.sides.iter().map(side_spec).collect(),
            fallback: fallback.map(|_| self.join.rel().outputs().into_iter().map(position).collect()),
        };
        let keys: Vec<_> = self.sides.iter().map(|side| side.fact_key.0).collect();
        let each = tuple_cost
            + self.fact.evaluation_cost(&self.conditions).per_tuple
            + keys.len() as f64 * operator_cost;
        let offer = Offer {
            outer: None,
            rows: if fallback.is_some() { self.join.rel().rows() } else { facts.rows() },
            startup_cost,
            total_cost: startup_cost + facts.cost() - facts.startup_cost() + facts.rows() * each,
            children: children.iter().copied().chain(fallback).collect(),
            notes: [&[Node::packed(&spec)], &columns[..], &keys, &self.conditions].concat(),
        };
        children.into_iter().fold(custom::path::<Scan>(self.join.rel(), offer), Path::drawing_on)
    }
}

impl BuildSide {
    /// Takes the equality that joins `rel` out of `clauses`.
    fn new(join: Join, fact: Rel, rel: Rel, clauses: &mut Vec<Clause>) -> Result<Self, Reason> {
        let join_type = join.join_type(rel);
        if !rel.has_plain_leaves() || rel.all_clauses().iter().any(|clause| clause.node().is_volatile()) {
            return Err(Reason::Relation(rel, "is not a plain table"));
        }
        let side = |(position, clause): (usize, &Clause)| {
            let Kind::Operation(equality) = clause.node().kind() else { return None };
            let (fact_key, key) = [(equality.left, equality.right), (equality.right, equality.left)]
                .into_iter()
                .find(|&(of_fact, other)| {
                    (join.owner(of_fact), join.owner(other)) == (Some(fact.number()), Some(rel.number()))
                })?;
            let (fact_type, other) = (type_of(fact_key)?, type_of(key)?);
            let exact = (fact_type == other
                && fact_type.has_bytewise_equality()
                && matches!(fact_type.class(), Class::Exact | Class::Opaque))
                || (fact_type.is_exact_number() && other.is_exact_number());
            let joins = predicate(equality.operator) == Some(Predicate::Compare(Comparison::Equal))
                && is_deterministic(equality.collation)
                && join.members().iter().all(|&other| [fact, rel].contains(&other) || !clause.needs(other))
                && !(join_type == JoinType::Anti && clause.is_pushed_down());
            let side = Self {
                rel,
                join_type,
                equality: equality.operator,
                fact_key: (fact_key, fact_type),
                key: (key, other),
                columns: Vec::new(),
            };
            (exact && joins).then(|| (rel.distinct_values(key), position, side))
        };
        let best = clauses.iter().enumerate().filter_map(side).max_by(|a, b| a.0.0.total_cmp(&b.0.0));
        let ((values, guessed), position, side) =
            best.ok_or(Reason::Relation(rel, "is not joined to it by an equality that the device knows"))?;
        if join_type == JoinType::Inner && !guessed && values < rel.rows() / 2.0 {
            return Err(Reason::Relation(rel, "is joined by a key that is not unique"));
        }
        if rel.rows() > MAX_ROWS as f64 {
            return Err(Reason::Relation(rel, "is too large"));
        }
        clauses.remove(position);
        Ok(side)
    }
}
