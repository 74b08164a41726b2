//! Recognises the expressions that cut times into buckets of one length. Those need no search for their ends.

use opencl_ext_core::plan::Operator;
use serde::{Deserialize, Serialize};

use super::clock::{Clock, HOUR, MINUTE, SECOND};
use super::operators::{Cast, arithmetic, constant_number, literal, of_numerics, type_of};
use super::shifts::constant_interval;
use crate::pg::fmgr::function::function_name;
use crate::pg::nodes::node::{Kind, Node, Operation};
use crate::types::interval::Interval;
use crate::types::{DAY_MICROSECONDS, Type};

/// What the expression gives for a bucket.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Label {
    Start,
    /// The bucket's start, as a local time.
    LocalStart,
    /// Anything, which repeats after so many buckets.
    Cycle(u16),
}

/// Between two changes of the clock, a bucket starts wherever its time is a multiple of `microseconds`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Buckets {
    pub clock: Clock,
    pub microseconds: i64,
    pub label: Label,
}

/// The name and the arguments of a call.
fn call(node: Node) -> Option<(String, Vec<Node>)> {
    let Kind::Call { function, arguments } = node.kind() else { return None };
    Some((function_name(function), arguments))
}

/// The unit in lower case and the time, if `node` calls one of these functions.
fn unit_of(node: Node, functions: &[&str]) -> Option<(Vec<u8>, Node)> {
    let (name, arguments) = call(node)?;
    let &[unit, time] = &arguments[..] else { return None };
    functions.contains(&name.as_str()).then(|| Some((literal(unit)?.to_ascii_lowercase(), time)))?
}

/// The clock that the fields of `time` are read from, if it is the subject or the subject in a zone.
fn clock_of(time: Node) -> Option<(Clock, Label)> {
    let is_subject = |node: Node| matches!(node.kind(), Kind::Var { attribute: 1, .. });
    match (call(time), type_of(time)?) {
        (None, Type::Timestamp) if is_subject(time) => Some((Clock::Local, Label::Start)),
        (None, Type::TimestampTz) if is_subject(time) => Some((Clock::Session, Label::Start)),
        (Some((name, arguments)), Type::Timestamp) if name == "timezone" => match arguments[..] {
            [zone, subject] if is_subject(subject) => Some((Clock::named(zone)?, Label::LocalStart)),
            _ => None,
        },
        _ => None,
    }
}

/// The length of the unit that `node` truncates a time to, and that time.
fn truncation(node: Node) -> Option<(i64, Node)> {
    let (unit, time) = unit_of(node, &["date_trunc"])?;
    match &unit[..] {
        b"second" => Some((SECOND, time)),
        b"minute" => Some((MINUTE, time)),
        b"hour" => Some((HOUR, time)),
        _ => None,
    }
}

/// The same for a part of such a unit, written as
/// `date_trunc('hour', t) + interval '15 minutes' * floor(extract(minute FROM t) / 15)`.
fn subdivision(node: Node) -> Option<(i64, Node)> {
    let sides = |node: Node, wanted| match node.kind() {
        Kind::Operation(Operation { operator, left, right, .. }) if arithmetic(operator) == Some(wanted) => {
            Some((left, right))
        }
        _ => None,
    };
    let (start, offset) = sides(node, Operator::Add)?;
    let ((whole, time), (a, b)) = (truncation(start)?, sides(offset, Operator::Multiply)?);
    let (length, count) = constant_interval(a).zip(Some(b)).or(constant_interval(b).zip(Some(a)))?;
    let (name, arguments) = call(Cast::of(count).filter(|cast| cast.to == Type::Float8)?.argument)?;
    let (field, divisor) = of_numerics(*arguments.first().filter(|_| name == "floor")?, Operator::Divide)?;
    let ((unit, same), divisor) = (unit_of(field, &["extract"])?, constant_number(divisor)?.key_at(0)?);
    let is_next_unit = matches!((whole, &unit[..]), (HOUR, b"minute") | (MINUTE, b"second"));
    let microseconds = (divisor > 0 && 60 % divisor == 0).then(|| whole / 60 * divisor)?;
    (is_next_unit && same == time && length == Interval { months: 0, days: 0, microseconds })
        .then_some((microseconds, time))
}

/// The fields that an expression reads of a time: the length of the shortest, and the longest period of any.
#[derive(Default)]
struct Cycle(Option<(Node, i64, i64)>);

impl Cycle {
    /// Returns false if `node` reads the subject in any other way.
    fn add(&mut self, node: Node) -> bool {
        let field = unit_of(node, &["extract", "date_part"]).filter(|&(_, time)| clock_of(time).is_some());
        let Some((unit, time)) = field else {
            return !matches!(node.kind(), Kind::Var { .. })
                && node.children().into_iter().all(|part| self.add(part));
        };
        let (length, period) = match &unit[..] {
            b"minute" => (MINUTE, HOUR),
            b"hour" => (HOUR, DAY_MICROSECONDS),
            b"dow" | b"isodow" => (DAY_MICROSECONDS, 7 * DAY_MICROSECONDS),
            _ => return false,
        };
        let (first, shortest, longest) = self.0.get_or_insert((time, length, period));
        (*shortest, *longest) = (length.min(*shortest), period.max(*longest));
        *first == time
    }
}

impl Buckets {
    /// The time is the first column that `expression` reads. One that reads others has no buckets.
    pub fn of(expression: Node) -> Option<Self> {
        if let Some((microseconds, time)) = truncation(expression).or_else(|| subdivision(expression)) {
            let (clock, label) = clock_of(time)?;
            return Some(Self { clock, microseconds, label });
        }
        let mut cycle = Cycle::default();
        let (time, microseconds, period) = cycle.add(expression).then_some(cycle.0)??;
        Some(Self {
            clock: clock_of(time)?.0,
            microseconds,
            label: Label::Cycle((period / microseconds) as u16),
        })
    }
}
