//! Translates rounding, and the division of decimals where its result can be computed to the last digit.

use opencl_ext_core::plan::{Comparison, Condition, Direction, Operator, Scalar};

use super::operators::{constant_number, of_numerics, type_of};
use super::translate::Translator;
use crate::pg::fmgr::function::function_name;
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

/// With more decimal places, too few digits would be left for the whole part.
const MAX_PLACES: i64 = 12;
/// A key is multiplied by less than this for one or more divisions.
const MAX_RECIPROCAL: i64 = 1_000_000_000;

pub fn direction(function: &str) -> Option<Direction> {
    match function {
        "round" => Some(Direction::Nearest),
        "floor" => Some(Direction::Down),
        "ceil" | "ceiling" => Some(Direction::Up),
        "trunc" => Some(Direction::TowardZero),
        _ => None,
    }
}

/// Whether `node` is a numeric that has all the digits of some quotient.
pub fn has_unrounded_quotient(node: Node) -> bool {
    let keeps_digits = || match node.kind() {
        Kind::Call { function, .. } => function_name(function) == "abs",
        Kind::Operation(_)
        | Kind::Prefix { .. }
        | Kind::Relabel(_)
        | Kind::Case { .. }
        | Kind::Coalesce(_) => true,
        _ => node.extreme().is_some() || node.null_if().is_some(),
    };
    type_of(node) == Some(Type::Numeric)
        && (of_numerics(node, Operator::Divide).is_some()
            || (keeps_digits() && node.children().into_iter().any(has_unrounded_quotient)))
}

/// The dividend and the divisor of a quotient, and a power of ten that it is multiplied by. Such a factor moves the
/// digits of a rounded quotient, but does not change them.
fn scaled_quotient(node: Node) -> Option<((Node, Node), i64)> {
    let Some((left, right)) = of_numerics(node, Operator::Multiply) else {
        return Some((of_numerics(node, Operator::Divide)?, 1));
    };
    [(left, right), (right, left)].into_iter().find_map(|(quotient, factor)| {
        let factor = constant_number(factor)?.key_at(0)?;
        let is_power = 10i64.pow(factor.checked_ilog10()?) == factor;
        of_numerics(quotient, Operator::Divide).filter(|_| is_power).map(|sides| (sides, factor))
    })
}

/// What the key of a chain of quotients has been multiplied by.
fn reciprocals(scalar: &Scalar) -> Option<i64> {
    let Scalar::Quotient(dividend, divisor) = scalar else { return Some(1) };
    reciprocals(dividend)?.checked_mul(divisor.reciprocal()?.key.abs())
}

impl Translator {
    /// Translates a numeric that is rounded to so many decimal places.
    pub(super) fn rounded(&mut self, node: Node, places: i64, direction: Direction) -> Option<Scalar> {
        let places = (places.abs() <= MAX_PLACES).then_some(places as i8)?;
        let quotient = scaled_quotient(node).filter(|_| self.column(node).is_none());
        let (dividend, divisor) = match quotient {
            Some(((dividend, divisor), factor)) => (
                self.used_twice(|this| this.scalar(dividend))?
                    .combined(Operator::Multiply, Scalar::Integer(factor)),
                self.used_twice(|this| this.scalar(divisor))?,
            ),
            None => (self.used_twice(|this| this.scalar(node))?, Scalar::Integer(1)),
        };
        let (dividend, divisor, twice) = (Box::new(dividend), Box::new(divisor), quotient.is_some());
        Some(Scalar::Rounded { dividend, divisor, places, direction, twice })
    }

    /// Translates a call of `round`, `floor`, `ceil` or `trunc`.
    pub(super) fn rounding(&mut self, direction: Direction, arguments: &[Node]) -> Option<Scalar> {
        match (arguments, type_of(*arguments.first()?)?) {
            (&[number], Type::Numeric) => self.rounded(number, 0, direction),
            (&[number, places], Type::Numeric) => {
                self.rounded(number, constant_number(places)?.key, direction)
            }
            (&[number], Type::Float8) => {
                let number = self.used_twice(|this| this.used_twice(|this| this.scalar(number)))?;
                Some(Scalar::WholeFloat(Box::new(number), direction))
            }
            _ => None,
        }
    }

    /// Translates a cast to `numeric(precision, scale)`. The modifier has those two, above the size of a header.
    pub(super) fn with_precision(&mut self, number: Node, modifier: Node) -> Option<Scalar> {
        let modifier = Some(constant_number(modifier)?.key - 4).filter(|&modifier| modifier >= 0)?;
        let rounded = self.rounded(number, modifier & 0xffff, Direction::Nearest)?;
        let most = 10i64.checked_pow((modifier >> 16) as u32).map_or(i64::MAX, |limit| limit - 1);
        Some(rounded.within((-most, most)))
    }

    /// Translates a call of `width_bucket` for a numeric between constant bounds that rise.
    pub(super) fn width_bucket(&mut self, number: Node, bounds: [Node; 2], count: Node) -> Option<Scalar> {
        let (low, high) = (constant_number(bounds[0])?, constant_number(bounds[1])?);
        let count = Some(constant_number(count)?.key).filter(|count| (1..i32::MAX.into()).contains(count))?;
        let scale = low.scale.max(high.scale);
        (type_of(number)? == Type::Numeric && low.key_at(scale)? < high.key_at(scale)?).then_some(())?;
        let number = self.used_twice(|this| this.used_twice(|this| this.scalar(number)))?;
        let (low, high) = (self.scalar(bounds[0])?, self.scalar(bounds[1])?);
        let above_low = |number: &Scalar| number.clone().combined(Operator::Subtract, low.clone());
        let within = Scalar::Rounded {
            dividend: Box::new(above_low(&number).combined(Operator::Multiply, Scalar::Integer(count))),
            divisor: Box::new(above_low(&high)),
            places: 0,
            direction: Direction::Down,
            twice: true,
        };
        let within = within.combined(Operator::Add, Scalar::Integer(1)).within((1, count));
        let is = |comparison, bound| Condition::Compare {
            left: Box::new(number.clone()),
            comparison,
            right: Box::new(bound),
        };
        let not_below =
            Scalar::case(is(Comparison::GreaterOrEqual, high), Scalar::Integer(count + 1), within);
        Some(Scalar::case(is(Comparison::Less, low), Scalar::Integer(0), not_below))
    }

    /// Translates the division of a numeric by a constant, if every quotient has an end.
    pub(super) fn quotient(&mut self, dividend: Node, divisor: Node) -> Option<Scalar> {
        let divisor = constant_number(divisor).filter(|divisor| divisor.reciprocal().is_some())?;
        let quotient = Scalar::Quotient(Box::new(self.used_twice(|this| this.scalar(dividend))?), divisor);
        (reciprocals(&quotient)? < MAX_RECIPROCAL).then_some(quotient)
    }
}
