//! Binds the division of a decimal by a constant such as 100 or 2.5, whose quotients have an end.
//!
//! The value is a product with the constant's reciprocal. The display scale is PostgreSQL's choice for a quotient:
//! 16 decimals, less four for each digit of base 10,000 that it expects before the first. It expects as many as the
//! dividend has more than the divisor, and one fewer unless the dividend's first digit is the greater. For a constant
//! divisor that is a step function of the dividend.

use super::formula::Formula;
use super::scalar::Bound;
use super::tables::Tables;
use super::term::Term;
use crate::Result;
use crate::program::Op;
use crate::value::Number;

const SIGNIFICANT_DIGITS: i32 = 16;
/// The decimal digits in one digit of PostgreSQL's.
const DIGIT: i32 = 4;

/// The decimals that PostgreSQL gives the quotients of one divisor, by the key of the dividend.
struct Decimals {
    /// Each rising magnitude above 0 at which they change, and how many they are from there on.
    steps: Vec<(i128, i32)>,
    of_zero: i32,
}

/// `number` times ten to the power `exponent`, rounded down. Beyond all keys the result is only beyond them too.
fn scaled(number: i128, exponent: i32) -> i128 {
    let factor = 10i128.pow(exponent.unsigned_abs().min(30));
    if exponent < 0 { number / factor } else { number.saturating_mul(factor) }
}

impl Decimals {
    fn new(scale: u8, divisor: Number) -> Self {
        let (scale, magnitude) = (i32::from(scale), i128::from(divisor.key.unsigned_abs()));
        let weight = (magnitude.ilog10() as i32 - i32::from(divisor.scale)).div_euclid(DIGIT);
        let first_digit = scaled(magnitude, -DIGIT * weight - i32::from(divisor.scale));
        let decimals = |dividend_weight: i32| SIGNIFICANT_DIGITS - DIGIT * (dividend_weight - weight);
        // The least key that has this weight and a greater first digit, or else a greater weight.
        let start = |dividend_weight: i32| match DIGIT * dividend_weight + scale {
            exponent @ 0.. => scaled(first_digit + 1, exponent),
            exponent => scaled(first_digit, exponent) + 1,
        };
        let mut steps: Vec<(i128, i32)> = Vec::new();
        for dividend_weight in (-scale / DIGIT - 2..).take_while(|&candidate| start(candidate) <= 1 << 63) {
            steps.pop_if(|last| last.0 == start(dividend_weight));
            steps.push((start(dividend_weight), decimals(dividend_weight)));
        }
        Self { steps, of_zero: decimals(-1) }
    }

    fn of(&self, key: i128) -> i32 {
        self.steps.iter().rfind(|step| step.0 <= key.abs()).map_or(self.of_zero, |step| step.1)
    }

    /// The keys above `low`, and up to `high`, that start a step.
    fn edges(&self, low: i128, high: i128) -> Vec<i64> {
        let negative = self.steps.iter().rev().map(|step| 1 - step.0);
        let edges = negative.chain(self.steps.iter().map(|step| step.0));
        edges.filter(|&edge| low < edge && edge <= high).map(|edge| edge as i64).collect()
    }
}

impl Bound {
    /// See [`crate::plan::Scalar::Quotient`].
    pub fn quotient(self, divisor: Number, tables: &mut Tables) -> Result<Self> {
        let reciprocal = divisor.reciprocal().expect("the divisor has a reciprocal");
        let Some(scale) = self.scale.checked_add(reciprocal.scale) else {
            return Ok(self.rechecking(Formula::Constant(true)));
        };
        let (decimals, mut dividend) = (Decimals::new(self.scale, divisor), self);
        // PostgreSQL rounds a quotient that has more decimals than it gives it, which are at least the dividend's.
        let too_few = decimals.steps.iter().find(|step| reciprocal.scale > 0 && step.1 < scale.into());
        if let Some(&(start, _)) = too_few {
            dividend = dividend.within((1 - start) as i64, (start - 1) as i64);
        }
        let least = dividend.display.as_constant().unwrap_or(0).max(divisor.display.into());
        let display = |key: i128| i64::from(decimals.of(key)).max(least) as u32;
        let edges = decimals.edges(dividend.low, dividend.high);
        let starts = std::iter::once(dividend.low).chain(edges.iter().map(|&edge| edge.into()));
        let displays: Vec<_> = starts.map(display).collect();
        let mut display = Term::constant(displays[0].into());
        if displays.iter().any(|&display| display != displays[0]) {
            let step = dividend.term.clone().lookup(Op::Search, tables.add(bytemuck::cast_slice(&edges))?);
            display = tables.map(step, &displays)?;
        }
        if dividend.display.as_constant().is_none() {
            display = display.binary(Op::Greatest, dividend.display.clone());
        }
        Ok(Self { scale, display, ..dividend.times(reciprocal.key) })
    }
}
