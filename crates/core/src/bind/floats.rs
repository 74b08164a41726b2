//! Binds arithmetic on floats. An error shows as a result that is not finite, which later operations pass on.

use super::binder::Binder;
use super::formula::Formula;
use super::scalar::Bound;
use super::term::Term;
use crate::Result;
use crate::plan::{Direction, Operator, Scalar};
use crate::program::Op;
use crate::value::{Number, power_of_ten};

const SIGN: i64 = i64::MIN;
/// From 2^52 to 2^53 the doubles are the integers. So adding this rounds a small double, and leaves that in the bits.
const ROUNDER: f64 = (3u64 << 51) as f64;
const MAX_ROUNDED: i64 = 1 << 50;
/// A double whose binary exponent stays within this neither overflows nor underflows.
const SAFE_EXPONENT: u32 = 1000;

fn constant(value: f64) -> Term {
    Term::constant(value.to_bits() as i64)
}

fn is_zero(bits: Term) -> Formula {
    Formula::Term(bits.times(2).binary(Op::Equal, Term::constant(0)))
}

impl Bound {
    /// One division of two exactly held doubles rounds as PostgreSQL's conversion through text does.
    pub fn into_float(self) -> Self {
        let scale = self.scale;
        let mut bound = if scale == 0 { self } else { self.within(-(1 << 53), 1 << 53) };
        bound.term = match bound.term.as_constant() {
            Some(key) => constant(key as f64),
            None => bound.term.unary(Op::ToFloat),
        };
        if scale > 0 {
            let divisor = power_of_ten(scale);
            bound.term = bound.term.binary(Op::FloatDivide, constant(divisor.unwrap_or(1) as f64));
            bound = bound.rechecking(Formula::Constant(divisor.is_none()));
        }
        Self { float: true, scale: 0, display: Term::constant(0), ..bound }
    }

    /// A term whose order as an integer is that of the values.
    pub fn sortable(&self) -> Term {
        if self.float { self.term.clone().unary(Op::Reflect) } else { self.term.clone() }
    }

    /// A float as the key of a double. The rows where it is a negative zero are rechecked.
    pub fn into_key(self) -> Self {
        let float = self.checked().without_negative_zero();
        let negative_zero = Formula::Term(float.term.clone().binary(Op::Equal, Term::constant(SIGN)));
        let recheck = float.present.clone().and(negative_zero);
        let (low, high) = (Number::from_f64(f64::NEG_INFINITY).key.into(), Number::NAN_KEY_64.into());
        Self { term: float.term.unary(Op::Reflect), float: false, low, high, ..float }.rechecking(recheck)
    }

    /// A float rounded to an integer. Ties go to the even one.
    pub fn into_integer(self, direction: Direction) -> Self {
        let float = self.checked();
        let recheck = float.present.clone().and(float.beyond(MAX_ROUNDED as f64));
        let nearest =
            |bits: Term| bits.binary(Op::FloatAdd, constant(ROUNDER)).plus(-(ROUNDER.to_bits() as i64));
        let floor = |bits: Term| {
            let near = nearest(bits.clone());
            let key = near.clone().unary(Op::ToFloat).unary(Op::Reflect);
            near.binary(Op::Add, key.binary(Op::Greater, bits.unary(Op::Reflect)).times(-1))
        };
        let term = match direction {
            Direction::Nearest => nearest(float.term),
            Direction::Down => floor(float.term),
            Direction::Up => floor(float.term.plus(SIGN)).times(-1),
            Direction::TowardZero => {
                let sign = float.term.clone().binary(Op::Less, Term::constant(0)).times(-2).plus(1);
                floor(float.term.binary(Op::And, Term::constant(!SIGN))).binary(Op::Multiply, sign)
            }
        };
        let (present, most) = (float.present, i128::from(MAX_ROUNDED));
        Self { term, low: -most, high: most, present, recheck: float.recheck.or(recheck), ..Self::integer(0) }
    }

    /// Rounds a float to a whole number that is still a float. The result keeps its sign where it becomes zero.
    pub fn into_whole_float(self, direction: Direction) -> Self {
        let sign = self.term.clone().binary(Op::And, Term::constant(SIGN));
        let whole = self.without_negative_zero().into_integer(direction).into_float();
        Self { term: whole.term.binary(Op::Or, sign), ..whole }
    }
}

impl Binder<'_> {
    /// A float that is zero where it is NULL, so that arithmetic on it cannot look like an error.
    pub(super) fn float_input(&mut self, input: Bound) -> Result<Bound> {
        let mut input = input.without_negative_zero();
        if !input.computed {
            input.term = input.term.binary(Op::Multiply, input.present.to_term(&mut self.tables)?);
        }
        Ok(input)
    }

    /// `whole` is the operation, whose two sides have been bound.
    pub(super) fn float(
        &mut self,
        whole: &Scalar,
        left: Bound,
        operator: Operator,
        right: Bound,
    ) -> Result<Bound> {
        let (a, b) = (self.float_input(left)?, self.float_input(right)?);
        let present = a.present.clone().and(b.present.clone());
        let mut recheck = a.recheck.clone().or(b.recheck.clone());
        let term = match operator {
            Operator::Add => a.term.binary(Op::FloatAdd, b.term),
            Operator::Subtract => a.term.binary(Op::FloatAdd, b.term.plus(SIGN)),
            Operator::Multiply => a.term.binary(Op::FloatMultiply, b.term),
            Operator::Divide => {
                let is_moderate = self.exponent(whole).is_some();
                // An infinite divisor gives zero, which would hide an error in it.
                if b.computed || !is_moderate {
                    recheck = recheck.or(b.beyond(f64::MAX));
                }
                // Where either side is NULL, there is no division by zero.
                let divisor = present.to_term(&mut self.tables)?.choose(b.term, constant(1.0));
                let quotient = a.term.clone().binary(Op::FloatDivide, divisor);
                if !is_moderate {
                    recheck = recheck.or(is_zero(quotient.clone()).and(is_zero(a.term).negated()));
                }
                quotient
            }
            Operator::Remainder => unreachable!("only exact numbers have a remainder"),
        };
        Ok(Bound { term, float: true, computed: true, present, recheck, ..a })
    }

    /// A limit on the binary exponent of a float wherever it is not zero, if that is known to be moderate.
    fn exponent(&mut self, scalar: &Scalar) -> Option<u32> {
        let exponent = match scalar {
            Scalar::Null => 0,
            Scalar::ToFloat(_) => i64::BITS,
            Scalar::Operand(operand) => {
                let (class, value) = self.host.operand(*operand);
                match Bound::constant(class, value).term.as_constant()? & !SIGN {
                    0 => 0,
                    bits => (bits >> 52).abs_diff(1023) as u32 + 1,
                }
            }
            Scalar::Magnitude(inner) => self.exponent(inner)?,
            Scalar::Case { then, otherwise, .. } => self.exponent(then)?.max(self.exponent(otherwise)?),
            Scalar::Arithmetic(Operator::Add | Operator::Subtract, left, right) => {
                self.exponent(left)?.max(self.exponent(right)?) + f64::MANTISSA_DIGITS
            }
            Scalar::Arithmetic(_, left, right) => self.exponent(left)? + self.exponent(right)?,
            _ => return None,
        };
        (exponent <= SAFE_EXPONENT).then_some(exponent)
    }
}
