//! Translates arithmetic on timestamps and intervals, whose keys count microseconds.

use opencl_ext_core::plan::{Direction, Operator, Scalar};
use pgrx::pg_sys::{self, Datum};

use super::clock::SECOND;
use super::operators::{Cast, arithmetic, constant_number, literal, type_of};
use super::rounding::direction;
use super::shifts::{Shift, constant_interval, has_fixed_length};
use super::spans::{Span, seconds, with};
use super::translate::Translator;
use crate::pg::fmgr::function::function_name;
use crate::pg::memory::copy_bytes;
use crate::pg::nodes::node::{Kind, Node, Operation};
use crate::pg::zone::EPOCH_SECONDS;
use crate::types::interval::Interval;
use crate::types::{DAY_MICROSECONDS, TIMESTAMPS, Type};

/// The integers that a double holds exactly.
const EXACT: (i64, i64) = (-(1 << 53), 1 << 53);
/// The whole seconds from 2000 for which a double holds the microseconds exactly.
const EXACT_SECONDS: (i64, i64) = (TIMESTAMPS.0 / SECOND, 500_000_000_000);
/// The timestamps that PostgreSQL can subtract from each other, with room to spare.
const NEAR_TIMES: (i64, i64) = (TIMESTAMPS.0 / 2, 1 << 61);

/// The exact number that `node` casts to a double.
fn cast_to_double(node: Node) -> Option<Node> {
    Cast::of(node)
        .filter(|cast| cast.from.is_exact_number() && cast.to == Type::Float8)
        .map(|cast| cast.argument)
}

/// Whether an exact number is sure to have no decimals, not even zeros.
fn is_whole(node: Node) -> bool {
    match (node.kind(), type_of(node)) {
        (_, Some(Type::Int2 | Type::Int4 | Type::Int8)) => true,
        (Kind::Const(_), Some(Type::Numeric)) => {
            constant_number(node).is_some_and(|number| number.scale == 0)
        }
        (Kind::Call { function, arguments }, Some(Type::Numeric)) if arguments.len() == 1 => {
            direction(&function_name(function)).is_some()
                || Cast::of(node).is_some_and(|cast| cast.from.is_integer())
        }
        (Kind::Operation(Operation { operator, left, right, .. }), Some(Type::Numeric)) => {
            arithmetic(operator).is_some_and(|operator| operator != Operator::Divide)
                && is_whole(left)
                && is_whole(right)
        }
        _ => false,
    }
}

/// Releases of PostgreSQL before February 2024 put a time that is whole strides before the origin in the bin before.
fn bins_are_regular() -> bool {
    let stride = Interval { months: 0, days: 0, microseconds: SECOND };
    let arguments = [copy_bytes(&stride.bytes()).into(), (-SECOND).into(), 0i64.into()].map(Some::<Datum>);
    // SAFETY: the arguments are an interval and two timestamps.
    unsafe {
        pgrx::direct_function_call_as_datum(pg_sys::timestamp_bin, &arguments) == Some((-SECOND).into())
    }
}

impl Translator {
    /// An infinite timestamp is not a number of microseconds.
    fn finite(&mut self, time: Node) -> Option<Scalar> {
        Some(self.scalar(time)?.within(TIMESTAMPS))
    }

    /// Translates an operation whose left side is a timestamp or a time of day.
    pub(super) fn time_arithmetic(&mut self, node: Node, operation: Operation) -> Option<Scalar> {
        let Operation { operator, left, right, .. } = operation;
        match (arithmetic(operator)?, type_of(left)?, type_of(right)?) {
            (Operator::Subtract, Type::Time, Type::Time) => {
                // A difference of 24 hours would need another representation.
                let difference = self.scalar(left)?.combined(Operator::Subtract, self.scalar(right)?);
                Some(difference.within((1 - DAY_MICROSECONDS, DAY_MICROSECONDS - 1)))
            }
            (_, Type::Time, _) => None,
            (Operator::Subtract, a, b) if a == b => {
                Some(self.finite(left)?.combined(Operator::Subtract, self.finite(right)?))
            }
            (operator @ (Operator::Add | Operator::Subtract), time_type, Type::Interval) => {
                match Shift::of(node) {
                    Some(shift) => self.shifted(shift, time_type),
                    None => {
                        let distance = self.multiple(right, time_type)?;
                        Some(self.finite(left)?.combined(operator, distance).within(TIMESTAMPS))
                    }
                }
            }
            _ => None,
        }
    }

    fn shifted(&mut self, shift: Shift, time_type: Type) -> Option<Scalar> {
        let moved = |time: Scalar, distance| time.combined(Operator::Add, distance).within(TIMESTAMPS);
        if has_fixed_length(shift.by, time_type) {
            let days = Scalar::Integer(i64::from(shift.by.days).checked_mul(DAY_MICROSECONDS)?);
            return Some(moved(
                moved(self.finite(shift.time)?, days),
                Scalar::Integer(shift.by.microseconds),
            ));
        }
        // The distance is an interval, whose representation must not become the result's.
        let distance = Scalar::Decimals(Box::new(Scalar::Lookup(self.lookup(shift.distance())?)), 0);
        Some(moved(self.finite(shift.time)?, distance))
    }

    /// Translates the microseconds by which a constant interval times an integer moves a timestamp.
    fn multiple(&mut self, node: Node, time_type: Type) -> Option<Scalar> {
        let Kind::Operation(Operation { operator, left, right, .. }) = node.kind() else { return None };
        let (unit, count) =
            constant_interval(left).zip(Some(right)).or(constant_interval(right).zip(Some(left)))?;
        let count = cast_to_double(count).filter(|&count| type_of(count).is_some_and(Type::is_integer))?;
        let microseconds = match (unit.days, unit.microseconds) {
            _ if arithmetic(operator)? != Operator::Multiply || !has_fixed_length(unit, time_type) => {
                return None;
            }
            (0, microseconds) => microseconds,
            (days, 0) => i64::from(days).checked_mul(DAY_MICROSECONDS)?,
            _ => return None,
        };
        Some(with(self.scalar(count)?, Operator::Multiply, microseconds).within(EXACT))
    }

    /// Translates a call of `extract` or `date_part`.
    pub(super) fn time_field(&mut self, field: Node, value: Node, result: Type) -> Option<Scalar> {
        let field = literal(field)?.to_ascii_lowercase();
        match (&field[..], type_of(value)?) {
            (b"epoch", Type::Timestamp | Type::TimestampTz) => {
                // PostgreSQL rounds the seconds from the greatest sum on.
                let sum = with(self.finite(value)?, Operator::Add, EPOCH_SECONDS * SECOND);
                Some(seconds(sum.within((i64::MIN, i64::MAX - 1)), result))
            }
            (b"epoch" | b"day" | b"hour" | b"minute", Type::Interval) => {
                let scalar = self.used_twice(|this| this.used_twice(|this| this.scalar(value)))?;
                // The only arithmetic that gives an interval is a difference of times.
                let is_difference = matches!(scalar, Scalar::Arithmetic(..) | Scalar::Within(..));
                // The fields repeat the span many times, which must not multiply.
                let mut is_field = |part: Node| {
                    matches!(part.kind(), Kind::Call { arguments, .. }
                        if arguments.iter().any(|&argument| type_of(argument) == Some(Type::Interval)))
                };
                (!value.contains(&mut is_field)).then(|| Span { scalar, is_difference }.field(&field, result))
            }
            _ => None,
        }
    }

    /// Translates a call of `to_timestamp` for whole seconds.
    pub(super) fn of_epoch(&mut self, seconds: Node) -> Option<Scalar> {
        let number = cast_to_double(seconds)?;
        let seconds = self.scalar(number).filter(|_| is_whole(number))?;
        let seconds = with(seconds, Operator::Subtract, EPOCH_SECONDS).within(EXACT_SECONDS);
        Some(with(seconds, Operator::Multiply, SECOND))
    }

    /// Translates a call of `date_bin`.
    pub(super) fn bin(&mut self, stride: Node, time: Node, origin: Node) -> Option<Scalar> {
        let Interval { months: 0, days, microseconds } = constant_interval(stride)? else { return None };
        let stride = i64::from(days).checked_mul(DAY_MICROSECONDS)?.checked_add(microseconds)?;
        let origin = constant_number(origin)?.key;
        let is_usual = (1..=EXACT.1).contains(&stride) && (NEAR_TIMES.0..=NEAR_TIMES.1).contains(&origin);
        (is_usual && bins_are_regular()).then_some(())?;
        let time = self.used_twice(|this| this.scalar(time))?.within(NEAR_TIMES);
        let bin = Scalar::Rounded {
            dividend: Box::new(with(time, Operator::Subtract, origin)),
            divisor: Box::new(Scalar::Integer(stride)),
            places: 0,
            direction: Direction::Down,
            twice: false,
        };
        Some(with(with(bin, Operator::Multiply, stride), Operator::Add, origin))
    }
}
