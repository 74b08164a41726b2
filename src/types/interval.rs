//! An interval as a number.
//!
//! PostgreSQL keeps months, days and microseconds apart, but compares intervals by their *span*, in which a
//! month has 30 days and a day 24 hours. The span in microseconds is the key. The display is the number of a
//! [`Representation`], which says how to divide the span again, so that `1 day` and `24 hours` come back as written.

use opencl_ext_core::value::{Number, Value};
use pgrx::pg_sys::Datum;

pub const DAY_MICROSECONDS: i64 = 86_400_000_000;
pub(super) const BYTES: usize = 16;
pub const MONTH_DAYS: i64 = 30;

/// How a span is divided. A count of units is the number that fit in the span, plus an adjustment that has
/// the span's sign.
#[derive(Clone, Copy)]
struct Representation {
    /// The adjustment of the months, or `None` if there are no months.
    months: Option<i64>,
    /// The adjustment of the days, or `None` if there are no days. The months are then taken out of those days.
    days: Option<i64>,
}

/// Their order is part of the stored format. A value gets the first that fits it.
const REPRESENTATIONS: [Representation; 13] = [
    // `3 days 04:00:00`, as the difference of two timestamps.
    Representation { months: None, days: Some(0) },
    // `76:00:00`
    Representation { months: None, days: None },
    // `1 mon 3 days 04:00:00`
    Representation { months: Some(0), days: Some(0) },
    // `1 mon 30 days`, as from `age`, and `1 mon -3 days`.
    Representation { months: Some(-1), days: Some(0) },
    Representation { months: Some(1), days: Some(0) },
    // The same four with `28:00:00`.
    Representation { months: None, days: Some(-1) },
    Representation { months: Some(0), days: Some(-1) },
    Representation { months: Some(-1), days: Some(-1) },
    Representation { months: Some(1), days: Some(-1) },
    // And with `-04:00:00`.
    Representation { months: None, days: Some(1) },
    Representation { months: Some(0), days: Some(1) },
    Representation { months: Some(-1), days: Some(1) },
    Representation { months: Some(1), days: Some(1) },
];

/// The adjustments of the days and of the months in each representation.
pub fn adjustments() -> impl Iterator<Item = [Option<i8>; 2]> {
    REPRESENTATIONS.iter().map(|representation| {
        [representation.days, representation.months].map(|unit| unit.map(|unit| unit as i8))
    })
}

#[derive(Clone, Copy, PartialEq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub microseconds: i64,
}

impl Interval {
    /// # Safety
    /// The datum is an interval.
    pub unsafe fn of_datum(datum: Datum) -> Self {
        // SAFETY: the caller's promise.
        Self::of(unsafe { *datum.cast_mut_ptr() })
    }

    /// Reads PostgreSQL's struct.
    fn of(bytes: [u8; BYTES]) -> Self {
        let all = i128::from_le_bytes(bytes);
        Self { microseconds: all as i64, days: (all >> 64) as i32, months: (all >> 96) as i32 }
    }

    pub fn bytes(self) -> [u8; BYTES] {
        let (days, months) = (self.days.cast_unsigned(), self.months.cast_unsigned());
        (u128::from(self.microseconds.cast_unsigned()) | u128::from(days) << 64 | u128::from(months) << 96)
            .to_le_bytes()
    }

    /// `None` beyond about 296,000 years, and so for the infinities of PostgreSQL 17.
    pub(super) fn span(self) -> Option<i64> {
        let days = i64::from(self.months) * MONTH_DAYS + i64::from(self.days);
        (i128::from(days) * i128::from(DAY_MICROSECONDS) + i128::from(self.microseconds)).try_into().ok()
    }

    /// The interval that a number stands for. A display that no representation has counts as the first.
    pub(super) fn of_number(Number { key: span, display, .. }: Number) -> Self {
        let representation = REPRESENTATIONS.get(usize::from(display)).unwrap_or(&REPRESENTATIONS[0]);
        let sign = if span < 0 { -1 } else { 1 };
        let count = |adjustment: Option<i64>, whole: i64| {
            adjustment.map_or(0, |adjustment| whole + adjustment * sign)
        };
        let days = count(representation.days, span / DAY_MICROSECONDS);
        let months = count(representation.months, days / MONTH_DAYS);
        // The counts are small, and so is the rest of the span, even where the product wraps.
        let microseconds = span.wrapping_sub(days.wrapping_mul(DAY_MICROSECONDS));
        Self { months: months as i32, days: (days - months * MONTH_DAYS) as i32, microseconds }
    }

    fn value(self) -> Value<'static> {
        let represented = |key| {
            let mut numbers =
                (0..REPRESENTATIONS.len() as u8).map(|display| Number { key, scale: 0, display });
            numbers.find(|&number| Self::of_number(number) == self)
        };
        self.span().and_then(represented).map_or(Value::Unknown, Value::Number)
    }
}

/// The value of an interval's bytes, which are also what an index of format 1 keeps. Unknown for a wrong length.
pub fn interval_value(bytes: &[u8]) -> Value<'static> {
    bytes.try_into().map_or(Value::Unknown, |bytes| Interval::of(bytes).value())
}

#[cfg(any(test, feature = "pg_test"))]
#[pgrx::pg_schema]
mod tests {
    use opencl_ext_core::value::{Number, Value};
    use pgrx::prelude::*;

    use super::{Interval, REPRESENTATIONS, interval_value};

    #[pg_test]
    fn every_representation_keeps_the_span() {
        for key in [i64::MIN, -86_400_000_000, -1, 0, 1, 2_592_000_000_000, i64::MAX] {
            for display in 0..REPRESENTATIONS.len() as u8 {
                let interval = Interval::of_number(Number { key, scale: 0, display });
                assert_eq!(interval.span(), Some(key));
                let Value::Number(number) = interval_value(&interval.bytes()) else {
                    panic!("{key} has a key")
                };
                assert!(Interval::of_number(number) == interval);
            }
        }
    }

    #[pg_test]
    fn bytes_of_the_wrong_length_are_no_interval() {
        assert_eq!(interval_value(&[0; 15]), Value::Unknown);
    }
}
