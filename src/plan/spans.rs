//! Computes the fields of an interval from its span and its representation; see [`crate::types::interval`].

use opencl_ext_core::plan::{Comparison, Condition, Operator, Scalar};

use super::clock::{HOUR, MINUTE, SECOND};
use crate::types::interval::{MONTH_DAYS, adjustments};
use crate::types::{DAY_MICROSECONDS, Type};

const DAY_SECONDS: i64 = DAY_MICROSECONDS / SECOND;
/// In an interval's epoch a year has 365.25 days, while in its span it has twelve months.
const YEAR_SECONDS: i64 = DAY_SECONDS * 1461 / 4;
const YEAR_SPAN: i64 = 12 * MONTH_DAYS * DAY_MICROSECONDS;

pub fn with(scalar: Scalar, operator: Operator, constant: i64) -> Scalar {
    scalar.combined(operator, Scalar::Integer(constant))
}

fn float(scalar: Scalar) -> Scalar {
    Scalar::ToFloat(Box::new(scalar))
}

/// Microseconds as the seconds that `extract` or `date_part` gives, whichever has this type of result.
pub fn seconds(microseconds: Scalar, result: Type) -> Scalar {
    if result.is_float() {
        float(microseconds).combined(Operator::Divide, float(Scalar::Integer(SECOND)))
    } else {
        Scalar::Decimals(Box::new(microseconds), 6)
    }
}

pub struct Span {
    pub scalar: Scalar,
    /// Whether it is known to have the representation of a difference, with whole days and no months.
    pub is_difference: bool,
}

/// Picks a number for the adjustments of a representation's days and months.
type BySpelling = fn([Option<i8>; 2]) -> Option<i8>;

impl Span {
    /// Adds an adjustment, times `unit`, to `whole`, and divides by `divisor`. Gives 0 where there is no adjustment.
    fn adjusted(&self, whole: Scalar, adjustment: BySpelling, (unit, divisor): (i64, i64)) -> Scalar {
        let span = || Box::new(self.scalar.clone());
        let zero = Box::new(Scalar::Integer(0));
        let negative = Condition::Compare { left: span(), comparison: Comparison::Less, right: zero };
        let unit = Scalar::case(negative, Scalar::Integer(-unit), Scalar::Integer(unit));
        let (amounts, are_used) = adjustments()
            .map(adjustment)
            .map(|amount| (amount.unwrap_or(0), i8::from(amount.is_some())))
            .unzip();
        let sum = whole
            .combined(Operator::Add, Scalar::ByDisplay(span(), amounts).combined(Operator::Multiply, unit));
        with(sum, Operator::Divide, divisor).combined(Operator::Multiply, Scalar::ByDisplay(span(), are_used))
    }

    /// The days, with 30 for each month.
    pub fn days(&self) -> Scalar {
        let whole = with(self.scalar.clone(), Operator::Divide, DAY_MICROSECONDS);
        if self.is_difference { whole } else { self.adjusted(whole, |[days, _]| days, (1, 1)) }
    }

    pub fn months(&self) -> Scalar {
        self.adjusted(with(self.days(), Operator::Divide, MONTH_DAYS), |[_, months]| months, (1, 1))
    }

    fn microseconds(&self) -> Scalar {
        if self.is_difference {
            return with(self.scalar.clone(), Operator::Remainder, DAY_MICROSECONDS);
        }
        self.scalar
            .clone()
            .combined(Operator::Subtract, with(self.days(), Operator::Multiply, DAY_MICROSECONDS))
    }

    /// The days that are not part of a month.
    fn odd_days(&self) -> Scalar {
        if self.is_difference {
            return self.days();
        }
        self.days().combined(Operator::Subtract, with(self.months(), Operator::Multiply, MONTH_DAYS))
    }

    fn years(&self) -> Scalar {
        if self.is_difference {
            return Scalar::Integer(0);
        }
        let in_days: BySpelling = |[days, months]| Some(days? + months? * MONTH_DAYS as i8);
        self.adjusted(self.scalar.clone(), in_days, (DAY_MICROSECONDS, YEAR_SPAN))
    }

    /// The epoch, the day, the hour or the minute.
    pub fn field(&self, field: &[u8], result: Type) -> Scalar {
        let whole = match field {
            b"epoch" if result.is_float() && self.is_difference => {
                let days = float(with(self.days(), Operator::Multiply, DAY_SECONDS));
                return seconds(self.microseconds(), result).combined(Operator::Add, days);
            }
            // PostgreSQL rounds after it has added each of these.
            b"epoch" if result.is_float() => {
                let in_months = self.days().combined(Operator::Subtract, self.odd_days());
                let odd_months = with(in_months, Operator::Remainder, 12 * MONTH_DAYS);
                let parts =
                    [(self.years(), YEAR_SECONDS), (odd_months, DAY_SECONDS), (self.odd_days(), DAY_SECONDS)];
                return parts.into_iter().fold(seconds(self.microseconds(), result), |sum, (count, unit)| {
                    sum.combined(Operator::Add, float(with(count, Operator::Multiply, unit)))
                });
            }
            b"epoch" => {
                let excess = with(self.years(), Operator::Multiply, YEAR_SECONDS * SECOND - YEAR_SPAN);
                return seconds(self.scalar.clone().combined(Operator::Add, excess), result);
            }
            b"day" => self.odd_days(),
            b"hour" => with(self.microseconds(), Operator::Divide, HOUR),
            _ => with(with(self.microseconds(), Operator::Remainder, HOUR), Operator::Divide, MINUTE),
        };
        if result.is_float() { float(whole) } else { Scalar::Decimals(Box::new(whole), 0) }
    }
}
