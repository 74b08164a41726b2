//! Turns an expression of one column into a look-up.

use opencl_ext_core::plan::{Condition, Lookup};
use pgrx::pg_sys::NodeTag;

use super::breakpoints::Breakpoints;
use super::buckets::Buckets;
use super::expression::Expression;
use super::operators::type_of;
use super::prefixes::{delimited, prefix_length, replaced_fields};
use super::purity::is_pure;
use super::translate::Translator;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::nodes::template::{Frozen, LONG_CONSTANT_BYTES};
use crate::types::Type;

/// An expression is evaluated for every value of a column only if the column is estimated to have at most
/// `FEW_VALUES` values, or else `ROWS_PER_VALUE` rows for each of at most `MAX_VALUES`.
const FEW_VALUES: f64 = 8192.0;
const ROWS_PER_VALUE: f64 = 8.0;
const MAX_VALUES: f64 = 250_000.0;
/// How many values each character of a prefix is taken to have.
const PREFIX_SPREAD: f64 = 20.0;
/// How many values the leading fields of a string are taken to have.
const USUAL_RUNS: f64 = FEW_VALUES;
/// How many steps a rounding expression is taken to have.
const USUAL_STEPS: f64 = 1000.0;
/// The most nodes in one look-up. Each breakpoint repeats a part of the expression, so their total size grows
/// quadratically.
const MAX_NODES: usize = 500;
/// A constant of this many bytes takes as much text as a node.
const BYTES_PER_NODE: usize = 64;

impl Translator {
    /// Translates `node` as a look-up, if it reads one column through functions that are safe to try on any
    /// value.
    pub(super) fn lookup(&mut self, node: Node) -> Option<Lookup> {
        self.lookup_if(node, |_| true)
    }

    /// Like [`Self::lookup`], but only if `wanted` accepts the expression's breakpoints.
    pub(super) fn lookup_if(&mut self, node: Node, wanted: fn(&Breakpoints) -> bool) -> Option<Lookup> {
        self.statistics.as_ref().filter(|_| self.excess.is_none() && self.lookup_allowance > 0)?;
        let result = type_of(node)?;
        let (before, node) = (self.operands.len(), self.with_subject(node)?);
        let lookup = self.template(node).and_then(|(template, column, inputs, operands)| {
            let ((position, column_type), statistics) = (self.column(column)?, self.statistics.as_ref()?);
            let breakpoints =
                if column_type.is_opaque() { Breakpoints::default() } else { Breakpoints::of(template) };
            let prefix = prefix_length(template)
                .filter(|_| column_type.is_string() && statistics.has_sorted_strings());
            // The device marks the entries that passing rows have.
            let values =
                statistics.distinct_values((position, column), column_type.is_opaque() && !self.in_clause);
            let values = prefix.map_or(values, |length| values.min(PREFIX_SPREAD.powi(length.min(8) as i32)));
            let most_values = (statistics.rows() / ROWS_PER_VALUE).clamp(FEW_VALUES, MAX_VALUES);
            let delimited = delimited(template, values > most_values)
                .filter(|_| prefix.is_none() && column_type.is_string() && statistics.has_sorted_strings());
            // Whether a space is the padding of a `char(n)` depends on what follows.
            let delimited =
                delimited.filter(|read| column_type != Type::Bpchar || read.fields.delimiter != b' ');
            let values = delimited.map_or(values, |_| values.min(USUAL_RUNS));
            let each = breakpoints.enumerates || column_type.is_opaque();
            if !wanted(&breakpoints)
                || (each && values > most_values)
                || (column_type.is_opaque() && self.guarded && template.may_leak())
            {
                return None;
            }
            let evaluations = if each { values } else { values.min(USUAL_STEPS) };
            let nodes = [&inputs[..], &[template], &breakpoints.nodes].concat();
            let nodes = self.allows(&nodes).then(|| Frozen::new(&nodes))?;
            self.work.evaluations += evaluations;
            self.lookups.push(Expression {
                column: position,
                column_type,
                prefix,
                delimited,
                operands,
                result,
                breakpoints: breakpoints.breakpoints,
                divides: breakpoints.divides,
                buckets: Buckets::of(template),
                nodes,
            });
            Some(Lookup { number: self.lookups.len() - 1, column: position, class: result.class() })
        });
        self.operands.truncate(if lookup.is_some() { usize::MAX } else { before });
        lookup
    }

    /// Subtracts the size of `nodes` from the allowance. Returns false once the allowance is used up.
    fn allows(&mut self, nodes: &[Node]) -> bool {
        let mut exhausts = |part: Node| {
            let size = 1 + part.constant_bytes() / BYTES_PER_NODE;
            self.lookup_allowance = self.lookup_allowance.saturating_sub(size);
            self.lookup_allowance == 0
        };
        !nodes.iter().any(|node| node.contains(&mut exhausts))
    }

    /// Substitutes the subject of the enclosing CASE into `node`. Returns `None` if the result is too large
    /// for a look-up.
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
        let mut has_subject = |part: Node| {
            matches!(part.kind(), Kind::Case { subject: Some(_), .. })
                || part.tag() == NodeTag::T_ArrayCoerceExpr
        };
        (!node.contains(&mut has_subject))
            .then(|| node.rewritten(&mut |part| (part.tag() == NodeTag::T_CaseTestExpr).then_some(subject)))
            .filter(is_small)
    }

    /// Rewrites `node` to read a row that holds the column's value and then the operands' values. Returns the
    /// rewritten expression, the column, a Var for each column of that row, and the operands' numbers.
    fn template(&mut self, node: Node) -> Option<(Node, Node, Vec<Node>, Vec<usize>)> {
        let (mut column, mut inputs, mut operands, mut sound) = (None, Vec::new(), Vec::new(), true);
        let template = self.within_branches_of(node, |this| {
            node.rewritten(&mut |part| {
                let short_constant =
                    part.tag() == NodeTag::T_Const && part.constant_bytes() <= LONG_CONSTANT_BYTES;
                if !sound || short_constant || part.tag() == NodeTag::T_CaseTestExpr {
                    return Some(part);
                }
                if this.columns.contains(&part) {
                    sound = *column.get_or_insert(part) == part;
                    return Some(part.column_like(0));
                }
                let Some(operand) = this.operand(part, type_of(part).unwrap_or(Type::Bool)) else {
                    sound = is_pure(part) || (part == node && replaced_fields(part).is_some());
                    return None;
                };
                operands.push(operand);
                inputs.push(part.column_like(operands.len()));
                inputs.last().copied()
            })
        });
        let column = column.filter(|_| sound)?;
        inputs.insert(0, column.column_like(0));
        Some((template, column, inputs, operands))
    }

    /// Runs `work` on the parts of `node`. If `node` has branches, it is unknown which rows reach each part.
    fn within_branches_of<T>(&mut self, node: Node, work: impl FnOnce(&mut Self) -> T) -> T {
        let mut branches = |part: Node| {
            matches!(part.tag(), NodeTag::T_CaseExpr | NodeTag::T_CoalesceExpr | NodeTag::T_BoolExpr)
        };
        if node.contains(&mut branches) { self.provided(Condition::Undecidable, work) } else { work(self) }
    }
}
