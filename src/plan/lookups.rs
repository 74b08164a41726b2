//! Turns an expression of one column into a look-up.

use opencl_ext_core::plan::{Condition, Lookup};
use pgrx::pg_sys::NodeTag;

use super::breakpoints::Breakpoints;
use super::expression::{Expression, Subject};
use super::operators::{is_pure, type_of};
use super::translate::{SideColumn, Translator};
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::nodes::template::{Frozen, LONG_CONSTANT_BYTES};
use crate::types::Type;

/// An expression is evaluated for each value of a column that is estimated to have few, or many rows for each.
const FEW_VALUES: f64 = 8192.0;
const ROWS_PER_VALUE: f64 = 8.0;
const MAX_VALUES: f64 = 250_000.0;
/// How many steps a rounding expression is taken to have.
const USUAL_STEPS: f64 = 1000.0;
/// Each breakpoint repeats a part of the expression, so their size grows with the square of its own.
const MAX_NODES: usize = 500;
/// A constant of so many bytes takes as much text as a node.
const BYTES_PER_NODE: usize = 64;

impl Translator {
    /// `node` as a look-up, if it reads one column through functions that are safe to try on any value.
    pub(super) fn lookup(&mut self, node: Node) -> Option<Lookup> {
        let (rel, result) =
            (self.rel.filter(|_| self.excess.is_none() && self.lookup_allowance > 0)?, type_of(node)?);
        let (before, node) = (self.operands.len(), self.with_subject(node)?);
        let lookup = self.template(node).and_then(|(template, column, inputs, operands)| {
            let own = type_of(column)?;
            let (subject, key, side) = match self.side_columns.iter().find(|own| own.node == column) {
                Some(&SideColumn { side, place, key, .. }) => {
                    (Subject::Side { side, place }, key, Some(side))
                }
                None => (Subject::Column(own), self.column(column)?.0, None),
            };
            let breakpoints = if side.is_none() && !own.is_opaque() {
                Breakpoints::of(template)
            } else {
                Breakpoints::default()
            };
            let mut evaluations = 0.0;
            if side.is_none() {
                let (values, each) =
                    (rel.distinct_values(column).0, breakpoints.enumerates || own.is_opaque());
                if (each && values > (rel.tuples() / ROWS_PER_VALUE).clamp(FEW_VALUES, MAX_VALUES))
                    || (own.is_opaque() && self.guarded && template.may_leak())
                {
                    return None;
                }
                evaluations = if each { values } else { values.min(USUAL_STEPS) };
            }
            let nodes = [&inputs[..], &[template], &breakpoints.nodes].concat();
            let nodes = self.allows(&nodes).then(|| Frozen::new(&nodes))?;
            self.evaluations += evaluations;
            self.lookups.push(Expression {
                subject,
                operands,
                result,
                breakpoints: breakpoints.breakpoints,
                divides: breakpoints.divides,
                nodes,
            });
            Some(Lookup { number: self.lookups.len() - 1, column: key, side, class: result.class() })
        });
        self.operands.truncate(if lookup.is_some() { usize::MAX } else { before });
        lookup
    }

    /// Takes the size of `nodes` from the allowance. False once that is used up.
    fn allows(&mut self, nodes: &[Node]) -> bool {
        let mut exhausts = |own: Node| {
            let size = 1 + own.constant_bytes() / BYTES_PER_NODE;
            self.lookup_allowance = self.lookup_allowance.saturating_sub(size);
            self.lookup_allowance == 0
        };
        !nodes.iter().any(|node| node.contains(&mut exhausts))
    }

    /// `node`, with the subject of the enclosing CASE in place, unless it is too large for a look-up.
    fn with_subject(&self, node: Node) -> Option<Node> {
        let is_small = |node: &Node| {
            let mut nodes = 0;
            !node.contains(&mut |_| {
                nodes += 1;
                nodes > MAX_NODES
            })
        };
        if !Some(node).filter(is_small)?.uses_outer_subject() {
            return Some(node);
        }
        let subject = *self.subjects.last()?;
        let mut has_subject = |own: Node| {
            matches!(own.kind(), Kind::Case { subject: Some(_), .. })
                || own.tag() == NodeTag::T_ArrayCoerceExpr
        };
        (!node.contains(&mut has_subject))
            .then(|| node.rewritten(&mut |own| (own.tag() == NodeTag::T_CaseTestExpr).then_some(subject)))
            .filter(is_small)
    }

    /// `node` as an expression of a row that holds the column's value and then the operands'. Also that
    /// column, references to that row's columns, and the operands' numbers.
    fn template(&mut self, node: Node) -> Option<(Node, Node, Vec<Node>, Vec<usize>)> {
        let (mut column, mut inputs, mut operands, mut sound) = (None, Vec::new(), Vec::new(), true);
        let template = self.within_branches_of(node, |this| {
            node.rewritten(&mut |own| {
                let short_constant =
                    own.tag() == NodeTag::T_Const && own.constant_bytes() <= LONG_CONSTANT_BYTES;
                if !sound || short_constant || own.tag() == NodeTag::T_CaseTestExpr {
                    return Some(own);
                }
                if this.columns.contains(&own) || this.side_columns.iter().any(|side| side.node == own) {
                    sound = *column.get_or_insert(own) == own;
                    return Some(own.column_like(0));
                }
                let Some(operand) = this.operand(own, type_of(own).unwrap_or(Type::Bool)) else {
                    sound = is_pure(own);
                    return None;
                };
                operands.push(operand);
                inputs.push(own.column_like(operands.len()));
                inputs.last().copied()
            })
        });
        let column = column.filter(|_| sound)?;
        inputs.insert(0, column.column_like(0));
        Some((template, column, inputs, operands))
    }

    /// Runs `work` on the parts of `node`. If that has branches, it is not known which rows reach a part.
    fn within_branches_of<T>(&mut self, node: Node, work: impl FnOnce(&mut Self) -> T) -> T {
        let mut branches = |own: Node| {
            matches!(own.tag(), NodeTag::T_CaseExpr | NodeTag::T_CoalesceExpr | NodeTag::T_BoolExpr)
        };
        if node.contains(&mut branches) { self.provided(Condition::Undecidable, work) } else { work(self) }
    }
}
