//! Translates a condition of HAVING on an average of exact numbers.
//!
//! Only PostgreSQL can compute such an average to its last digit. The device has it rounded down and rounded
//! up, and an inequality is decided where both give the same answer.

use opencl_ext_core::plan::{Comparison, Condition};
use pgrx::pg_sys::Oid;

use super::operators::{Predicate, type_of};
use super::test::{Against, ColumnRef, Test};
use super::translate::Translator;
use crate::pg::nodes::node::Node;
use crate::types::Type;

impl Translator {
    /// The two columns of each average follow all others.
    pub(super) fn test_average(
        &mut self,
        (function, predicate): (Oid, Predicate),
        left: Node,
        right: Node,
        truth: bool,
    ) -> Option<Condition> {
        let Predicate::Compare(comparison) = predicate else { return None };
        if matches!(comparison, Comparison::Equal | Comparison::NotEqual) {
            return None;
        }
        self.count();
        let commuted = !self.averages.contains(&left);
        let (average, other) = if commuted { (right, left) } else { (left, right) };
        let first = self.columns.len() + 2 * self.averages.iter().position(|&known| known == average)?;
        let against = Against::Operand { operand: self.operand(other, type_of(other)?)?, any: None };
        let side =
            ColumnRef { stored: Type::Numeric, seen_as: Type::Numeric, casts: Vec::new(), exact: true };
        self.tests.push(Test {
            side,
            function: function.to_u32(),
            collation: 0,
            predicate,
            commuted,
            against,
            truth,
        });
        let ends =
            || [first, first + 1].map(|column| Condition::Test { column, test: self.tests.len() - 1 }).into();
        let unsure = Condition::All(vec![Condition::Any(ends()), Condition::Undecidable]);
        Some(Condition::Any(vec![Condition::All(ends()), unsure]))
    }
}
