//! Binds the rounding of exact numbers and of their quotients, which is integer division.

use num_integer::Integer;

use super::formula::Formula;
use super::scalar::Bound;
use super::term::Term;
use crate::plan::{Direction, Operator, SURE_DIVIDEND};
use crate::program::Op;
use crate::value::power_of_ten;

/// PostgreSQL's rounding of a quotient is like changing the dividend by less than this; see [`SURE_DIVIDEND`].
const ROUNDING_ERROR: i64 = 512;

impl Bound {
    /// See [`crate::plan::Scalar::Rounded`].
    pub fn rounded(self, by: Self, places: i8, direction: Direction, twice: bool) -> Self {
        let exponent = i32::from(places) + i32::from(by.scale) - i32::from(self.scale);
        let (dividend, divisor) = fraction(self, by, exponent);
        let mut quotient = dividend.clone().whole_quotient(divisor.clone(), direction);
        if twice && dividend.low.abs().max(dividend.high.abs()) > SURE_DIVIDEND.into() {
            let [below, above] = [-ROUNDING_ERROR, ROUNDING_ERROR]
                .map(|error| dividend.clone().plus(error).whole_quotient(divisor.clone(), direction));
            let differ = Formula::Term(below.term.binary(Op::Equal, above.term).inverted());
            let is_long = dividend.outside(-SURE_DIVIDEND, SURE_DIVIDEND);
            let is_uncertain = is_long.and(below.recheck.or(above.recheck).or(below.present.and(differ)));
            quotient = quotient.rechecking(is_uncertain);
        }
        quotient.shifted(places.min(0).unsigned_abs().into()).with_decimals(places.max(0) as u8)
    }

    /// Multiplies the key by ten to the power `exponent`.
    fn shifted(self, exponent: u32) -> Self {
        match u8::try_from(exponent).ok().and_then(power_of_ten) {
            Some(factor) => self.times(factor),
            None => self.within(0, 0),
        }
    }

    /// The keys' quotient, rounded to an integer.
    fn whole_quotient(self, by: Self, direction: Direction) -> Self {
        if direction == Direction::TowardZero || by.term.as_constant() == Some(1) {
            return self.divided(Op::Divide, by);
        }
        let (dividend, by) = if by.low < 0 {
            (self.combine(Operator::Multiply, by.sign()), by.magnitude())
        } else {
            (self, by)
        };
        match direction {
            Direction::Down => dividend.floored(by),
            Direction::Up => dividend.times(-1).floored(by).times(-1),
            _ => {
                let half = by.clone().divided(Op::Divide, Self::integer(2));
                let half = half.combine(Operator::Multiply, dividend.sign());
                dividend.combine(Operator::Add, half).divided(Op::Divide, by)
            }
        }
    }

    /// Divides by a number that is not negative, and rounds down.
    fn floored(self, by: Self) -> Self {
        let negative = self.is_negative().times(-1);
        let excess = by.clone().plus(-1).combine(Operator::Multiply, negative);
        self.combine(Operator::Add, excess).divided(Op::Divide, by)
    }

    /// 1 where the key is negative, and 0 elsewhere.
    fn is_negative(&self) -> Self {
        match (self.low < 0, self.high < 0) {
            (true, false) => Self {
                term: self.term.clone().binary(Op::Less, Term::constant(0)),
                high: 1,
                ..Self::integer(0)
            },
            (negative, _) => Self::integer(negative.into()),
        }
    }

    /// -1 where the key is negative, and 1 elsewhere.
    fn sign(&self) -> Self {
        self.is_negative().times(-2).plus(1)
    }
}

/// Two integers whose quotient is that of the two keys, times ten to the power `exponent`.
fn fraction(dividend: Bound, divisor: Bound, exponent: i32) -> (Bound, Bound) {
    let factor = u8::try_from(exponent).ok().and_then(power_of_ten);
    match factor.zip(divisor.term.as_constant().filter(|&key| key > 0)) {
        Some((factor, key)) => {
            let common = factor.gcd(&key);
            let (present, recheck) = (divisor.present, divisor.recheck);
            (dividend.times(factor / common), Bound { present, recheck, ..Bound::integer(key / common) })
        }
        None if exponent < 0 => (dividend, divisor.shifted(exponent.unsigned_abs())),
        None => (dividend.shifted(exponent.unsigned_abs()), divisor),
    }
}
