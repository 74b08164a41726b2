//! The expressions of a plan that read no row, which are evaluated once, ahead of the rows.
//!
//! PostgreSQL evaluates such an expression only when a row reaches it, and queries rely on that, as in
//! `$1 = 0 OR a > 100 / $1`. So evaluating it early must raise no error of its own:
//!
//! - An expression of built-in functions is tried, and an error is caught.
//! - Any other, such as a subquery, waits until a visible row is found that passes its guard.
//!
//! An operand that has not been evaluated is *withheld*. The rows that depend on it go to PostgreSQL, which
//! then evaluates it if it would have anyway.

use crate::pg::Nullable;
use crate::pg::catch::{catch, is_about_values};
use crate::pg::executor::evaluator::{Compiled, Evaluator};
use crate::pg::nodes::node::{Kind, Node};
use crate::plan::operand::Operand;

/// An operand's value, or `None` while it is withheld.
pub type OperandValue = Option<Nullable>;

enum Prepared {
    Constant(Nullable),
    Expression {
        compiled: Compiled,
        catchable: bool,
        /// The executor parameters that the expression reads. Subqueries and outer rows set those.
        parameters: Vec<usize>,
    },
}

/// A plan's operands, ready to be evaluated in the current memory context.
pub struct Operands {
    evaluator: Evaluator,
    prepared: Vec<Prepared>,
}

impl Operands {
    pub fn new(evaluator: Evaluator, operands: &[Operand], expressions: &[Node]) -> Self {
        let prepare = |(operand, &node): (&Operand, &Node)| {
            if let Kind::Const(value) = node.kind() {
                return Prepared::Constant(value);
            }
            let mut parameters = Vec::new();
            node.contains(&mut |part| {
                parameters.extend(part.executor_parameter());
                false
            });
            Prepared::Expression {
                compiled: evaluator.compile(node),
                catchable: operand.catchable,
                parameters,
            }
        };
        Self { evaluator, prepared: operands.iter().zip(expressions).map(prepare).collect() }
    }

    /// Evaluates the operands that can be evaluated without risk, and withholds the others.
    pub fn tried(&self) -> Vec<OperandValue> {
        (0..self.prepared.len()).map(|number| self.try_one(number)).collect()
    }

    /// An operand's value, if it can be evaluated without risk.
    pub fn try_one(&self, number: usize) -> OperandValue {
        match &self.prepared[number] {
            Prepared::Expression { catchable: false, .. } => None,
            Prepared::Expression { .. } if self.awaits_subquery(number) => None,
            // SAFETY: its functions are catchable, and it runs no subquery.
            Prepared::Expression { .. } => unsafe { catch(is_about_values, || self.evaluate(number)) }.ok(),
            Prepared::Constant(value) => Some(*value),
        }
    }

    /// Whether an operand reads the result of a subquery that has not run yet.
    pub fn awaits_subquery(&self, number: usize) -> bool {
        let Prepared::Expression { parameters, .. } = &self.prepared[number] else { return false };
        // SAFETY: the parameters are those of an expression of the plan.
        parameters.iter().any(|&parameter| unsafe { self.evaluator.is_pending(parameter) })
    }

    /// The value of an operand that PostgreSQL is known to evaluate. It may raise, and may run SQL.
    pub fn evaluate(&self, number: usize) -> Nullable {
        match self.prepared[number] {
            Prepared::Constant(value) => value,
            Prepared::Expression { compiled, .. } => self.evaluator.value(compiled),
        }
    }
}
