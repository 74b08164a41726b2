//! Turns an operator on a column into a [`Test`].

use opencl_ext_core::bind::MAX_PAIRS;
use opencl_ext_core::plan::{Comparison, Condition};
use pgrx::pg_sys::{F_ENUM_EQ, F_ENUM_NE, Oid};

use super::operators::{Cast, Predicate, predicate, type_of};
use super::test::{Against, ColumnRef, Test};
use super::translate::Translator;
use crate::pg::fmgr::array::{Array, element_type};
use crate::pg::fmgr::function::{is_deterministic, is_leakproof, operator_function};
use crate::pg::nodes::node::{Kind, Node, Operation};
use crate::types::Type;

const MAX_LIST_VALUES: usize = 100_000;

/// PostgreSQL has not marked the equality of enums as leakproof, but it only compares two numbers.
fn leaks_nothing(function: Oid) -> bool {
    [F_ENUM_EQ, F_ENUM_NE].contains(&function.to_u32()) || is_leakproof(function)
}

impl Translator {
    pub(super) fn operation_on_boolean(&mut self, column: Node, truth: bool) -> Option<Condition> {
        let call = (pgrx::pg_sys::F_BOOLEQ.into(), Oid::INVALID, Predicate::Compare(Comparison::Equal));
        self.test(call, column, Node::boolean(true), None, truth)
    }

    /// Recognises a column of the index, possibly under harmless casts.
    pub(super) fn side(&self, node: Node) -> Option<(usize, ColumnRef)> {
        let seen_as = type_of(node)?;
        if let Some((column, stored)) = self.column(node) {
            return Some((column, ColumnRef { stored, seen_as, casts: Vec::new(), exact: true }));
        }
        let cast = Cast::of(self.resolved(node)).filter(Cast::is_harmless)?;
        let (column, mut side) = self.side(cast.argument)?;
        side.casts.push(cast.function.to_u32());
        Some((column, ColumnRef { seen_as, exact: side.exact && cast.keeps_value(), ..side }))
    }

    pub(super) fn operation(
        &mut self,
        operation: Operation,
        any: Option<bool>,
        truth: bool,
    ) -> Option<Condition> {
        let Operation { operator, collation, left, right } = operation;
        let Some(predicate) = predicate(operator) else { return self.json_operation(operation, any, truth) };
        if any.is_none() && [left, right].iter().any(|side| self.averages.contains(side)) {
            return self.test_average((operator_function(operator), predicate), left, right, truth);
        }
        self.test((operator_function(operator), collation, predicate), left, right, any, truth)
            .or_else(|| match (predicate, any) {
                (Predicate::Compare(comparison), None) => {
                    let comparison = if truth { comparison } else { comparison.negated() };
                    self.attempt(|this| this.comparison(left, comparison, right))
                        .or_else(|| self.compare_quotients(left, comparison, right))
                }
                _ => None,
            })
            .or_else(|| self.json_operation(operation, any, truth))
    }

    /// Translates a test of a column against an operand or a list of operands or, if the column is opaque,
    /// against another column.
    pub(super) fn test(
        &mut self,
        call: (Oid, Oid, Predicate),
        left: Node,
        right: Node,
        any: Option<bool>,
        truth: bool,
    ) -> Option<Condition> {
        self.count();
        let (function, collation, predicate) = call;
        let comparing = matches!(predicate, Predicate::Compare(_));
        // A pattern must be the operand: only then can it be checked before any value meets it.
        let ((column, side), other, commuted) = match self.side(left) {
            Some(side) => (side, right, false),
            None => (self.side(right).filter(|_| comparing && any.is_none())?, left, true),
        };
        if side.stored.is_opaque() {
            let collatable = !side.stored.is_collatable()
                || (collation != Oid::INVALID && (comparing || is_deterministic(collation)));
            if !collatable
                || side.stored.hash_ignores_collation(collation)
                || (self.guarded && !leaks_nothing(function))
            {
                return None;
            }
        }
        if !comparing && !side.stored.is_string() {
            return None;
        }
        let other_type =
            if any.is_some() { Type::of(element_type(other.type_oid())) } else { type_of(other) }?;
        // Only the operators of its class are known of such a type. Any other can still be a look-up.
        if (side.stored.is_other() || other_type.is_other())
            && !matches!(predicate, Predicate::Compare(comparison) if side.stored == other_type && other_type.can_compare(comparison))
        {
            return None;
        }
        if let (Some(_), Kind::Const(Some(list))) = (any, other.kind())
            // SAFETY: the right side of ANY or ALL is an array.
            && unsafe { Array::new(list) }.len() > MAX_LIST_VALUES
        {
            self.excess = Some(format!("a list has more than {MAX_LIST_VALUES} values"));
            return None;
        }
        let test = self.tests.len();
        let (against, condition) = match self.operand(other, other_type) {
            Some(operand) => (Against::Operand { operand, any }, Condition::Test { column, test }),
            None => {
                let (right, other) =
                    self.side(other).filter(|_| side.stored.is_opaque() && comparing && any.is_none())?;
                (Against::Column(other), Condition::Pair { left: column, right, test })
            }
        };
        let bytes_decide = match predicate {
            Predicate::Compare(Comparison::Equal | Comparison::NotEqual) => {
                side.stored.has_bytewise_equality() && is_deterministic(collation)
            }
            Predicate::Compare(_) => side.stored.sorts_bytewise(collation),
            _ => predicate != Predicate::Regex,
        };
        if let Some(statistics) = self.statistics.as_ref().filter(|_| side.stored.is_opaque()) {
            let values = |column: usize| statistics.distinct_values((column, self.columns[column]), false);
            match condition {
                // A session that insists on the device leaves this to the real dictionaries.
                Condition::Pair { right, .. }
                    if values(column) * values(right) > MAX_PAIRS as f64
                        && crate::settings::allows_sequential_scans() =>
                {
                    return None;
                }
                _ if !bytes_decide => self.work.evaluations += values(column),
                _ if !comparing => self.work.matches += values(column),
                _ => {}
            }
        }
        self.tests.push(Test {
            side,
            function: function.to_u32(),
            collation: collation.to_u32(),
            predicate,
            commuted,
            against,
            truth,
        });
        Some(condition)
    }
}
