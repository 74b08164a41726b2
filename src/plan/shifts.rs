//! Recognises a timestamp to which a constant interval is added.
//!
//! PostgreSQL adds the months and then the days on the calendar, and then the rest of the interval as elapsed time. So
//! the distance that a timestamp moves can depend on the timestamp.

use opencl_ext_core::plan::Operator;

use super::operators::{arithmetic, type_of};
use crate::pg::memory::copy_bytes;
use crate::pg::nodes::node::{Kind, Node, Operation};
use crate::types::Type;
use crate::types::interval::Interval;

/// The operators that add an interval to a type and that subtract two of its values.
const TIMESTAMP_OPERATORS: (u32, u32) = (2066, 2067);
const TIMESTAMPTZ_OPERATORS: (u32, u32) = (1327, 1328);

pub fn constant_interval(node: Node) -> Option<Interval> {
    let (Kind::Const(Some(interval)), Some(Type::Interval)) = (node.kind(), type_of(node)) else {
        return None;
    };
    // SAFETY: the constant is an interval.
    Some(unsafe { Interval::of_datum(interval) })
}

/// Whether adding an interval moves all timestamps of a type equally far.
pub fn has_fixed_length(interval: Interval, time_type: Type) -> bool {
    interval.months == 0 && (interval.days == 0 || time_type == Type::Timestamp)
}

#[derive(Clone, Copy)]
pub struct Shift {
    pub time: Node,
    pub has_zone: bool,
    pub by: Interval,
}

impl Shift {
    pub fn of(node: Node) -> Option<Self> {
        let Kind::Operation(Operation { operator, left: time, right, .. }) = node.kind() else { return None };
        let (Interval { months, days, microseconds }, time_type) =
            (constant_interval(right)?, type_of(time)?);
        let sign: i8 = match (arithmetic(operator)?, time_type) {
            (Operator::Add, Type::Timestamp | Type::TimestampTz) => 1,
            (Operator::Subtract, Type::Timestamp | Type::TimestampTz) => -1,
            _ => return None,
        };
        // An infinite interval has the greatest or the least number of months.
        let by = Interval {
            months: (months.unsigned_abs() < 1 << 24).then(|| months * i32::from(sign))?,
            days: days.checked_mul(sign.into())?,
            microseconds: microseconds.checked_mul(sign.into())?,
        };
        Some(Self { time, has_zone: time_type == Type::TimestampTz, by })
    }

    /// The shift whose [`Self::distance`] is `node`, or has its value.
    pub fn of_distance(node: Node) -> Option<Self> {
        let Kind::Operation(Operation { operator, left, right, .. }) = node.kind() else { return None };
        Self::of(left).filter(|shift| shift.time == right && arithmetic(operator) == Some(Operator::Subtract))
    }

    fn operators(self) -> (u32, u32) {
        if self.has_zone { TIMESTAMPTZ_OPERATORS } else { TIMESTAMP_OPERATORS }
    }

    /// Makes `time + by`.
    pub fn result(self) -> Node {
        // SAFETY: the bytes are an interval's, and the operator adds one to the time's type.
        unsafe {
            let by = Node::constant(Type::Interval.oid(), copy_bytes(&self.by.bytes()).into());
            Node::operation(self.operators().0.into(), self.time, by)
        }
    }

    /// Makes `(time + by) - time`.
    pub fn distance(self) -> Node {
        // SAFETY: the operator subtracts two values of the time's type.
        unsafe { Node::operation(self.operators().1.into(), self.result(), self.time) }
    }
}
