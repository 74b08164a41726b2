//! Finds the columns that an index needs to cover some expressions of one table. It tries the smallest parts first.

use pgrx::pg_sys::NodeTag;

use crate::exec::regroup::max_partial_groups;
use crate::nodes::estimates;
use crate::pg::check_stack_depth;
use crate::pg::fmgr::operator_class::has_composite;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::rel::Rel;
use crate::plan::json::path::{Path, contained_paths};
use crate::plan::operators::{type_of, unlabelled};
use crate::plan::statistics::Statistics;
use crate::plan::translate::Translator;

/// A larger expression is taken apart without a trial, since the trials take a time that grows with the square of its size.
const MAX_NODES: usize = 64;
/// Each trial goes through all expressions that have been added, so the search ends at so many.
const MAX_EXPRESSIONS: usize = 32;

/// An expression that a query computes for the rows of a table.
#[derive(Clone, Copy, PartialEq)]
pub struct Demand {
    pub node: Node,
    /// Whether it must not see the rows that row security hides.
    pub is_guarded: bool,
    /// Whether PostgreSQL may evaluate it for the device's groups instead.
    pub may_regroup: bool,
    pub is_policy: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Obstacle {
    Unknown,
    RowSecurity,
    Volatile,
    /// It is a column that no index can hold.
    Unstorable,
}

pub struct CoveringColumns {
    table: Rel,
    /// The columns of an existing index, followed by those that it lacks.
    columns: Vec<Node>,
    existing: usize,
    /// The added columns that a policy of row security has asked for.
    pub for_policy: Vec<Node>,
    /// What no index would help.
    pub obstacles: Vec<(Node, Obstacle)>,
}

fn is_condition(node: Node) -> bool {
    type_of(node).is_some_and(|node_type| node_type.oid() == pgrx::pg_sys::BOOLOID)
}

/// Whether CREATE INDEX takes it, and it is worth a column. A comparison would serve only its own constants.
fn is_storable(node: Node) -> bool {
    let is_value = type_of(node).is_some() && (!is_condition(node) || node.tag() == NodeTag::T_FuncExpr);
    // SQL has no syntax for what the planner has made of these.
    let mut is_foreign = |part: Node| match part.kind() {
        Kind::Var { attribute, .. } => attribute <= 0,
        Kind::Relabel(inner) => inner.collation() != part.collation() && part.type_oid() == inner.type_oid(),
        _ => part.tag() == NodeTag::T_Param || part.is_subplan(),
    };
    match node.kind() {
        Kind::Var { attribute, .. } => attribute > 0 && type_of(node).is_some(),
        _ => {
            is_value
                && !(has_composite(node.type_oid()) || node.uses_outer_subject() || node.returns_set())
                && node.is_immutable()
                && !node.contains(&mut is_foreign)
        }
    }
}

impl CoveringColumns {
    pub fn new(table: Rel, existing: Vec<Node>, demands: &[Demand]) -> Self {
        let mut covering = Self {
            table,
            existing: existing.len(),
            columns: existing,
            for_policy: Vec::new(),
            obstacles: Vec::new(),
        };
        for &demand in demands {
            let known = covering.columns.len();
            if !covering.regroups(demand, covering.existing) {
                covering.add(demand);
            }
            covering
                .for_policy
                .extend(&covering.columns[if demand.is_policy { known } else { covering.columns.len() }..]);
        }
        covering
    }

    pub fn added(&self) -> &[Node] {
        &self.columns[self.existing..]
    }

    fn computes(&self, node: Node, is_guarded: bool) -> bool {
        let table = self.table;
        let mut translator =
            Translator::new(Some(table.number()), Some(Statistics::Table(table)), &self.columns);
        translator.guard(is_guarded);
        match is_condition(node) {
            true => translator.clause(node, is_guarded).is_some_and(|condition| condition.is_decidable()),
            false => translator.grouping_key(node).is_some() || translator.input(node, false).is_some(),
        }
    }

    /// Whether the first `count` columns have all that it reads, and so few values that it can be evaluated for each.
    fn regroups(&self, Demand { node, may_regroup, .. }: Demand, count: usize) -> bool {
        let variables = node.variables();
        may_regroup
            && !node.is_volatile()
            && variables
                .iter()
                .all(|variable| self.columns[..count].iter().any(|&column| unlabelled(column) == *variable))
            && estimates::groups(self.table, self.table.rows(), &variables)
                <= max_partial_groups(self.table.tuples() as u64) as f64
    }

    fn add(&mut self, demand: Demand) {
        if self.added().iter().filter(|node| node.tag() != NodeTag::T_Var).count() >= MAX_EXPRESSIONS {
            return;
        }
        let Demand { node, is_guarded, .. } = demand;
        let mut size = 0;
        let is_large = node.contains(&mut |_| {
            size += 1;
            size > MAX_NODES
        });
        let is_nested =
            matches!(node.kind(), Kind::And(_) | Kind::Or(_) | Kind::Not(_)) && !node.is_volatile();
        if is_large || (is_nested && !self.computes(node, is_guarded)) {
            check_stack_depth();
            return parts(node).into_iter().for_each(|node| self.add(Demand { node, ..demand }));
        }
        let obstacle = match node.is_volatile() {
            true => Obstacle::Volatile,
            false if self.covers(node, is_guarded) || self.regroups(demand, self.columns.len()) => return,
            false if is_guarded && self.computes(node, false) => Obstacle::RowSecurity,
            false if node.tag() == NodeTag::T_Var => Obstacle::Unstorable,
            false => Obstacle::Unknown,
        };
        self.obstacles.push((node, obstacle));
    }

    /// Adds the smallest parts that suffice. If none do, it leaves those that narrow a condition down or allow a regrouping.
    fn covers(&mut self, node: Node, is_guarded: bool) -> bool {
        if self.computes(node, is_guarded) {
            return true;
        }
        let known = self.columns.len();
        for as_text in [true, false] {
            contained_paths(node, as_text)
                .into_iter()
                .filter(|&path| is_storable(path))
                .for_each(|path| self.push(path));
            if self.columns.len() > known && self.computes(node, is_guarded) {
                return true;
            }
            self.columns.truncate(known);
        }
        self.push_leaves(node);
        if self.computes(node, is_guarded) {
            return true;
        }
        self.columns.truncate(known);
        parts(node).into_iter().for_each(|part| _ = self.covers(part, is_guarded));
        if self.computes(node, is_guarded) {
            return true;
        }
        is_storable(unlabelled(node)) && {
            self.columns.truncate(known);
            self.push(node);
            true
        }
    }

    /// Adds the columns that it reads, and of a jsonb value only its paths. A path has no statistics before it is indexed, so
    /// a cast or a function of it is taken to have too many values for a look-up.
    fn push_leaves(&mut self, node: Node) {
        let is_path = |part: Node| Path::of(unlabelled(part)).is_some();
        let is_conversion = matches!(node.tag(), NodeTag::T_CoerceViaIO | NodeTag::T_FuncExpr)
            && matches!(parts(node)[..], [part] if is_path(part));
        if (node.tag() == NodeTag::T_Var || is_path(node) || is_conversion) && is_storable(node) {
            if !self.computes(node, false) {
                self.push(node);
            }
        } else {
            parts(node).into_iter().for_each(|part| self.push_leaves(part));
        }
    }

    fn push(&mut self, node: Node) {
        self.columns.extend(Some(unlabelled(node)).filter(|node| !self.columns.contains(node)));
    }
}

/// The expressions directly below `node` that read a column.
fn parts(node: Node) -> Vec<Node> {
    let children = if node.is_subplan() { Vec::new() } else { node.children() };
    children.into_iter().filter(|child| !child.variables().is_empty()).collect()
}
