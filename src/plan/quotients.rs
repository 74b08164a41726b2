//! Translates a comparison of numerics that have a quotient in them, such as an average.
//!
//! Only PostgreSQL can compute a quotient to its last digit, but that is at least its sixteenth. So the device computes
//! the difference of the two sides in floats, and leaves to PostgreSQL only the rows where that is next to nothing.
//! A plain division by a constant needs no floats.

use opencl_ext_core::plan::{Comparison, Condition, Operator, SURE_DIVIDEND, Scalar};

use super::operators::{arithmetic, constant_number, of_numerics, type_of};
use super::translate::Translator;
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

/// A difference counts as sure if it is more than the sides' magnitudes divided by this. That leaves room for the
/// rounding of far more operations than an expression can have.
const PRECISION: i64 = 100_000_000_000;

/// A float, and a float that its error is small against.
struct Approximation {
    value: Scalar,
    magnitude: Scalar,
}

fn float(number: i64) -> Scalar {
    Scalar::ToFloat(Box::new(Scalar::Integer(number)))
}

impl Approximation {
    fn of_exact(number: Scalar) -> Self {
        let value = Scalar::ToFloat(Box::new(number));
        Self { magnitude: Scalar::Magnitude(Box::new(value.clone())), value }
    }

    fn combined(self, operator: Operator, other: Self) -> Self {
        let of_magnitudes = if operator == Operator::Subtract { Operator::Add } else { operator };
        Self {
            value: self.value.combined(operator, other.value),
            magnitude: self.magnitude.combined(of_magnitudes, other.magnitude),
        }
    }
}

fn has_quotient(node: Node) -> bool {
    matches!(node.kind(), Kind::Operation(operation) if type_of(node) == Some(Type::Numeric)
        && (arithmetic(operation.operator) == Some(Operator::Divide) || has_quotient(operation.left) || has_quotient(operation.right)))
}

impl Translator {
    fn approximation(&mut self, node: Node) -> Option<Approximation> {
        let Kind::Operation(operation) = node.kind() else { return self.exact_part(node) };
        if !has_quotient(node) {
            return self.exact_part(node);
        }
        self.nested(|this| {
            let operator =
                arithmetic(operation.operator).filter(|&operator| operator != Operator::Remainder)?;
            let left = this.approximation(operation.left)?;
            // The error of a divisor could be large against the divisor itself.
            let right = if operator == Operator::Divide {
                this.exact_part(operation.right)
            } else {
                this.approximation(operation.right)
            };
            Some(left.combined(operator, right?))
        })
    }

    fn exact_part(&mut self, node: Node) -> Option<Approximation> {
        type_of(node).filter(|part| part.is_exact_number())?;
        self.used_twice(|this| this.used_twice(|this| this.scalar(node))).map(Approximation::of_exact)
    }

    /// Translates `x / c < y`, for a positive constant, as `x < y * c`. While `x` has at most 16 digits at the scale of
    /// that comparison, the rounding of the quotient cannot carry it to or across `y`.
    fn cross_multiplied(&mut self, quotient: Node, comparison: Comparison, other: Node) -> Option<Condition> {
        let (dividend, divisor) = of_numerics(quotient, Operator::Divide)?;
        (constant_number(divisor)?.key > 0 && type_of(other)?.is_exact_number()).then_some(())?;
        let product = self.used_twice(|this| {
            Some(this.scalar(other)?.combined(Operator::Multiply, this.scalar(divisor)?))
        })?;
        let zero_at_its_scale = product.clone().combined(Operator::Multiply, Scalar::Integer(0));
        let dividend = self.scalar(dividend)?.combined(Operator::Add, zero_at_its_scale);
        let left = Box::new(dividend.within((-SURE_DIVIDEND, SURE_DIVIDEND)));
        Some(Condition::Compare { left, comparison, right: Box::new(product) })
    }

    pub(super) fn compare_quotients(
        &mut self,
        left: Node,
        comparison: Comparison,
        right: Node,
    ) -> Option<Condition> {
        self.attempt(|this| this.cross_multiplied(left, comparison, right))
            .or_else(|| self.attempt(|this| this.cross_multiplied(right, comparison.commuted(), left)))
            .or_else(|| self.attempt(|this| this.compare_approximately(left, comparison, right)))
            .inspect(|_| self.functions += 1)
    }

    /// The scan must have a fallback, since the device may lack doubles.
    fn compare_approximately(
        &mut self,
        left: Node,
        comparison: Comparison,
        right: Node,
    ) -> Option<Condition> {
        (self.statistics.is_some() && (has_quotient(left) || has_quotient(right))).then_some(())?;
        let Approximation { value, magnitude } =
            self.approximation(left)?.combined(Operator::Subtract, self.approximation(right)?);
        let is = |value, comparison, sign: i64| {
            let margin = magnitude.clone().combined(Operator::Divide, float(sign * PRECISION));
            Condition::Compare { left: Box::new(value), comparison, right: Box::new(margin) }
        };
        let close = is(Scalar::Magnitude(Box::new(value.clone())), Comparison::LessOrEqual, 1);
        let mut parts = vec![Condition::Recheck(Box::new(close))];
        parts.extend(
            comparison.holds(std::cmp::Ordering::Less).then(|| is(value.clone(), Comparison::Less, -1)),
        );
        parts.extend(
            comparison.holds(std::cmp::Ordering::Greater).then(|| is(value.clone(), Comparison::Greater, 1)),
        );
        Some(Condition::Any(parts))
    }
}
