//! The [`Translator`], which turns PostgreSQL's expressions into the core's, over the columns of one index.
//!
//! This file has its state, its entry points and its limits. The other files of this folder each translate one kind of
//! expression.

use opencl_ext_core::plan::{Condition, Key, Scalar, Tree};
use opencl_ext_core::value::MAX_INLINE_BYTES;
use pgrx::pg_sys::NodeTag;

use super::Plan;
use super::expression::Expression;
use super::json::indexed_paths::IndexedPaths;
use super::operand::Operand;
use super::operators::{Cast, type_of, unlabelled};
use super::path_condition::PathCondition;
use super::purity::is_catchable;
use super::statistics::Statistics;
use super::test::Test;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::rel::Rel;
use crate::pg::{check_for_interrupts, check_stack_depth};
use crate::types::Type;

pub const MAX_CONDITIONS: usize = 1000;
pub const MAX_DEPTH: u32 = 200;
/// The limit on all parts, including those that need no instruction or that PostgreSQL evaluates.
const MAX_PARTS: usize = 16 * MAX_CONDITIONS;
/// The most nodes in all of a plan's look-ups and their breakpoints. A node takes about 200 bytes as text.
const MAX_TOTAL_NODES: usize = 50_000;

/// How large the translation is, counting a part that is copied at each use.
#[derive(Clone, Copy, Default)]
struct Size {
    conditions: usize,
    parts: usize,
}

/// What a plan is estimated to take apart from its rows.
#[derive(Clone, Copy, Default)]
pub struct Work {
    /// How often PostgreSQL evaluates the look-ups, and the tests of dictionaries.
    pub evaluations: f64,
    /// How many entries of dictionaries the device matches against a pattern.
    pub matches: f64,
}

/// How much has been translated at some point.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    tests: usize,
    operands: usize,
    pub lookups: usize,
    work: Work,
    pub functions: usize,
}

pub struct Translator {
    /// The scanned relation's index in the range table; `None` for the groups of an aggregation.
    relation: Option<u32>,
    /// The plan may have look-ups only if it has these. Those can turn out too large at run time, so only
    /// a scan with a fallback may have them.
    pub(super) statistics: Option<Statistics>,
    pub(super) columns: Vec<Node>,
    pub(super) indexed_paths: IndexedPaths,
    /// Exact averages, each of which has two more columns; see [`super::averages`].
    pub averages: Vec<Node>,
    pub(super) tests: Vec<Test>,
    pub(super) operands: Vec<(Node, Operand)>,
    pub(super) lookups: Vec<Expression>,
    /// How many more nodes the look-ups may have. Those of a look-up that is dropped are not given back.
    pub(super) lookup_allowance: usize,
    pub work: Work,
    /// How many functions have been translated for the device to compute. For one column, a look-up may be better.
    pub(super) functions: usize,
    /// The subjects of the CASE expressions that enclose the node at hand.
    pub(super) subjects: Vec<Node>,
    pub(super) path_condition: PathCondition,
    /// Whether functions must not see the values of rows that row security hides.
    pub(super) guarded: bool,
    /// Whether a condition of the scan is being translated, rather than something that only passing rows reach.
    pub(super) in_clause: bool,
    depth: u32,
    size: Size,
    /// A description of the limit that the query has exceeded, if any.
    pub excess: Option<String>,
}

impl Translator {
    pub fn new(relation: Option<u32>, statistics: Option<Statistics>, columns: &[Node]) -> Self {
        let columns: Vec<_> = columns.iter().map(|&column| unlabelled(column)).collect();
        let indexed_paths = relation.map(|_| IndexedPaths::new(&columns)).unwrap_or_default();
        let (tests, operands, lookups, subjects) = Default::default();
        Self {
            relation,
            statistics,
            columns,
            indexed_paths,
            averages: Vec::new(),
            tests,
            operands,
            lookups,
            lookup_allowance: MAX_TOTAL_NODES,
            work: Work::default(),
            functions: 0,
            subjects,
            path_condition: PathCondition::default(),
            guarded: false,
            in_clause: false,
            depth: 0,
            size: Size::default(),
            excess: None,
        }
    }

    /// The plan, and the expressions of its operands.
    pub fn finish(self, tree: Tree, sorted_by: &[Node]) -> (Plan, Vec<Node>) {
        let (expressions, operands) = self.operands.into_iter().unzip();
        let sorted_by = sorted_by.iter().map(|&key| super::key::Key::of(key)).collect();
        (Plan { tree, tests: self.tests, operands, lookups: self.lookups, sorted_by }, expressions)
    }

    /// Translates one of a query's ANDed conditions. Returns `None` if the device could rule out no row by
    /// it.
    pub fn clause(&mut self, clause: Node, guarded: bool) -> Option<Condition> {
        let before = (self.tests.len(), self.operands.len(), self.size, self.lookups.len());
        (self.guarded, self.in_clause) = (guarded, true);
        let clause = self.indexed_paths.normalized(clause);
        let condition =
            if clause.is_volatile() { Condition::Undecidable } else { self.condition(clause, true) };
        self.in_clause = false;
        self.path_condition.clauses += 1;
        if condition.can_be_known(false) {
            if condition.is_decidable() {
                self.assume(condition.clone());
            }
            return Some(condition);
        }
        self.tests.truncate(before.0);
        self.operands.truncate(before.1);
        self.lookups.truncate(before.3);
        self.size = before.2;
        None
    }

    /// Says that PostgreSQL evaluates what is translated from now on only for rows that pass `condition`.
    pub fn assume(&mut self, condition: Condition) {
        self.path_condition.assume(condition);
    }

    /// Sets whether row security restricts the functions in the expressions that follow.
    pub fn guard(&mut self, guarded: bool) {
        self.guarded = guarded;
    }

    /// Translates a grouping key.
    pub fn key(&mut self, node: Node) -> Option<Key> {
        let node = self.indexed_paths.normalized(node);
        if let Some((column, _)) = self.column(node) {
            return Some(Key::Column(column));
        }
        if node.is_row_number() {
            return Some(Key::Row);
        }
        let (key_type, mark) = (type_of(node)?, self.mark());
        if let (Kind::Const(constant), true) = (unlabelled(node).kind(), key_type.is_opaque()) {
            // SAFETY: the constant is of that type.
            let bytes = constant.map(|constant| unsafe { key_type.bytes(&constant, None) }.to_vec());
            return Some(Key::Constant(bytes)).filter(|_| node.constant_bytes() <= MAX_INLINE_BYTES);
        }
        let number = (!key_type.is_opaque() && key_type != Type::Float4).then(|| self.scalar(node)).flatten();
        // The device knows no bounds of what comes from floats, while a look-up numbers only the results that occur.
        let is_bounded = (key_type.is_whole() || key_type == Type::Numeric)
            && !node.contains(&mut |part| {
                Cast::of(part).is_some_and(|cast| cast.from.is_float() && cast.to.is_integer())
            });
        match number {
            Some(Scalar::Lookup(lookup)) => Some(Key::Lookup(lookup)),
            Some(scalar) if is_bounded && self.lookups.len() == mark.lookups => Some(Key::Number(scalar)),
            number => {
                self.instead(mark, |this| this.lookup(node)).map(Key::Lookup).or(number.map(Key::Number))
            }
        }
    }

    /// Translates an aggregate's FILTER, if the device can decide it.
    pub fn filter(&mut self, filter: Node) -> Option<Condition> {
        Some(self.condition(self.indexed_paths.normalized(filter), true)).filter(Condition::is_decidable)
    }

    /// Translates an aggregate's argument. If `counting` is set, only whether it is NULL matters.
    pub fn input(&mut self, argument: Node, counting: bool) -> Option<Scalar> {
        let argument = self.indexed_paths.normalized(argument);
        let presence = |null| Scalar::case(null, Scalar::Null, Scalar::Integer(1));
        match self.column(argument) {
            Some((column, _)) if counting => Some(presence(Condition::IsNull { column })),
            _ => self.scalar(argument).or_else(|| {
                self.is_null(argument).filter(|null| counting && null.is_decidable()).map(presence)
            }),
        }
    }

    /// Runs `work` one level further down, unless the expression is or becomes too large. What `work` has
    /// assumed is forgotten afterwards.
    pub(super) fn nested<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        check_for_interrupts();
        check_stack_depth();
        self.grow(Size { conditions: 0, parts: 1 });
        if self.depth == MAX_DEPTH {
            self.excess = Some(format!("an expression is nested more than {MAX_DEPTH} deep"));
        }
        if self.excess.is_some() {
            return None;
        }
        let assumed = self.path_condition.depth();
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        self.path_condition.truncate(assumed);
        result.filter(|_| self.excess.is_none())
    }

    pub(super) fn mark(&self) -> Mark {
        let (tests, operands, lookups) = (self.tests.len(), self.operands.len(), self.lookups.len());
        Mark { tests, operands, lookups, work: self.work, functions: self.functions }
    }

    fn return_to(&mut self, mark: Mark) {
        self.tests.truncate(mark.tests);
        self.operands.truncate(mark.operands);
        self.lookups.truncate(mark.lookups);
        (self.work, self.functions) = (mark.work, mark.functions);
    }

    /// Runs `work`, and drops what it has added to the plan if it fails.
    pub(super) fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mark = self.mark();
        work(self).or_else(|| {
            self.return_to(mark);
            None
        })
    }

    /// Runs `work` in place of all that has been translated since `mark`, which stays if `work` fails.
    pub(super) fn instead<T>(&mut self, mark: Mark, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let end = self.mark();
        let (tests, operands, lookups) = (
            self.tests.split_off(mark.tests),
            self.operands.split_off(mark.operands),
            self.lookups.split_off(mark.lookups),
        );
        self.return_to(mark);
        self.attempt(work).or_else(|| {
            self.tests.extend(tests);
            self.operands.extend(operands);
            self.lookups.extend(lookups);
            self.return_to(end);
            None
        })
    }

    /// Runs `work` on a part that PostgreSQL evaluates only where `condition` holds.
    pub fn provided<T>(&mut self, condition: Condition, work: impl FnOnce(&mut Self) -> T) -> T {
        let assumed = self.path_condition.depth();
        self.assume(condition);
        let result = work(self);
        self.path_condition.truncate(assumed);
        result
    }

    /// Runs `work`, whose result will be copied and so counts twice toward the size. Returns `None` if that
    /// exceeds a limit.
    pub(super) fn used_twice<T>(&mut self, work: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let before = self.size;
        let result = work(self);
        let Size { conditions, parts } = self.size;
        self.grow(Size { conditions: conditions - before.conditions + 1, parts: parts - before.parts });
        result.filter(|_| self.excess.is_none())
    }

    /// Counts one more condition or operation.
    pub(super) fn count(&mut self) {
        self.grow(Size { conditions: 1, parts: 0 });
    }

    fn grow(&mut self, more: Size) {
        if self.excess.is_some() {
            return;
        }
        self.size.conditions += more.conditions;
        self.size.parts += more.parts;
        if self.size.conditions > MAX_CONDITIONS || self.size.parts > MAX_PARTS {
            self.excess = Some(format!("it has more than {MAX_CONDITIONS} conditions"));
        }
    }

    pub(super) fn resolved(&self, node: Node) -> Node {
        let node = unlabelled(node);
        self.subjects
            .last()
            .filter(|_| node.tag() == NodeTag::T_CaseTestExpr)
            .map_or(node, |&subject| unlabelled(subject))
    }

    /// Returns the position and type of `node`, if it is a column of the index.
    pub fn column(&self, node: Node) -> Option<(usize, Type)> {
        // A part of a larger expression has been normalized with it.
        let node = self.resolved(if self.depth == 0 { self.indexed_paths.normalized(node) } else { node });
        Some((self.columns.iter().position(|&column| column == node)?, type_of(node)?))
    }

    /// Adds `node` as an operand and returns its number, if it can be evaluated once, ahead of all rows.
    pub(super) fn operand(&mut self, node: Node, value_type: Type) -> Option<usize> {
        let node = if node.tag() == NodeTag::T_CaseTestExpr { *self.subjects.last()? } else { node };
        if !Rel::is_constant_in(self.relation, node) {
            return None;
        }
        let catchable = node.tag() == NodeTag::T_Const || !node.contains(&mut |part| !is_catchable(part));
        // Asking for a parameter of the executor's may run a subquery.
        let risky = !catchable || node.contains(&mut |part| part.executor_parameter().is_some());
        if risky && !self.path_condition.can_be_shown() {
            return None;
        }
        let guard = risky.then(|| self.path_condition.guard()).flatten();
        self.operands.push((node, Operand { value_type, catchable, guard }));
        Some(self.operands.len() - 1)
    }
}
