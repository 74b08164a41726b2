//! Says where an expression of one number can change, so that it need not be evaluated for every number.
//!
//! The answer is a list of *breakpoints*, each a value computed from the number. Each is monotonic wherever
//! the earlier ones are constant, and so is the expression wherever all are constant. So if two numbers agree
//! in all the breakpoints and in the expression, every number between them does.
//!
//! Only a function's *course* is known here, that is, whether it is constant or monotonic, and never its
//! result. For a function whose course is unknown, the arguments become breakpoints.

use opencl_ext_core::plan::Operator;
use opencl_ext_core::value::Number;
use serde::{Deserialize, Serialize};

use super::clock::{Clock, HOUR, MINUTE, Period, SECOND};
use super::operators::{Predicate, arithmetic, literal, predicate, type_of};
use super::shifts::{Shift, has_fixed_length};
use crate::pg::fmgr::function::{comparison_function, function_name};
use crate::pg::nodes::node::{Kind, Node, Operation};
use crate::types::Type;
use crate::types::interval::Interval;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Breakpoint {
    Value,
    /// How one value compares with a second, by this B-tree function.
    Order(u32),
    /// For a time: the clock changes that it lies between, and the period that it lies in.
    Time(Clock, Option<Period>),
}

/// How a part of the expression behaves wherever the breakpoints are constant. `Level` means that it is
/// constant too.
#[derive(Clone, Copy, PartialEq)]
enum Course {
    Level,
    /// The part is monotonic. Unless it is `rounded`, it has about as many values as the number.
    Steady {
        rounded: bool,
    },
}

#[derive(Default)]
pub struct Breakpoints {
    pub breakpoints: Vec<Breakpoint>,
    /// The expressions that the breakpoints are computed from, in the same order.
    pub nodes: Vec<Node>,
    /// Whether each number is likely to be a step of its own.
    pub enumerates: bool,
    /// Whether the expression divides numerics. Their quotients are rounded to 16 digits, at a scale that
    /// varies.
    pub divides: bool,
}

impl Breakpoints {
    /// The number is the first column that `expression` reads, and any others are constant.
    pub fn of(expression: Node) -> Self {
        let mut breakpoints = Self::default();
        breakpoints.enumerates |= breakpoints.course(expression) == Course::Steady { rounded: false };
        breakpoints
    }

    /// Whether the expression changes only where some monotonic part passes a constant, or the clock changes.
    pub fn are_few(&self) -> bool {
        let is_rare =
            |breakpoint: &Breakpoint| matches!(breakpoint, Breakpoint::Order(_) | Breakpoint::Time(_, None));
        !self.enumerates && self.breakpoints.iter().all(is_rare)
    }

    fn add(&mut self, breakpoint: Breakpoint, nodes: &[Node]) {
        self.breakpoints.push(breakpoint);
        self.nodes.extend(nodes);
    }

    fn level(&mut self, node: Node) {
        let course = self.course(node);
        self.hold(node, course);
    }

    fn hold(&mut self, node: Node, course: Course) {
        if let Course::Steady { rounded } = course {
            self.enumerates |= !rounded;
            self.add(Breakpoint::Value, &[node]);
        }
    }

    /// Returns the course of a value that equals the same one of `parts` throughout a step.
    fn one_of(&mut self, parts: impl IntoIterator<Item = Node>) -> Course {
        parts.into_iter().fold(Course::Level, |all, part| match (all, self.course(part)) {
            (Course::Steady { rounded: a }, Course::Steady { rounded: b }) => {
                Course::Steady { rounded: a && b }
            }
            (Course::Level, course) | (course, _) => course,
        })
    }

    fn course(&mut self, node: Node) -> Course {
        match node.kind() {
            Kind::Var { attribute: 1, .. } => Course::Steady { rounded: false },
            Kind::Relabel(inner) if type_of(inner) == type_of(node) => self.course(inner),
            // A steady value is NULL throughout or nowhere, but only evaluating it shows whether it raises.
            Kind::NullTest { argument, .. } => {
                if self.course(argument) != Course::Level {
                    self.add(Breakpoint::Value, &[node]);
                }
                Course::Level
            }
            Kind::Coalesce(parts) => self.one_of(parts),
            Kind::Case { subject, branches, otherwise } => {
                subject
                    .into_iter()
                    .chain(branches.iter().map(|branch| branch.0))
                    .for_each(|test| self.level(test));
                self.one_of(branches.iter().map(|branch| branch.1).chain([otherwise]))
            }
            _ => match (Shift::of_distance(node), Shift::of(node)) {
                (Some(shift), _) => {
                    self.shifted(shift);
                    Course::Level
                }
                (_, Some(shift)) => self.shifted(shift),
                _ => self.call(node),
            },
        }
    }

    /// Returns the course of a time plus an interval, and makes the distance between the two constant.
    fn shifted(&mut self, Shift { mut time, has_zone, by }: Shift) -> Course {
        let (course, none) = (self.course(time), Interval { months: 0, days: 0, microseconds: 0 });
        if course == Course::Level
            || has_fixed_length(by, if has_zone { Type::TimestampTz } else { Type::Timestamp })
        {
            return course;
        }
        if course == (Course::Steady { rounded: true }) {
            self.hold(time, course);
            return Course::Level;
        }
        // The end of a long month is moved to the last day of a short one.
        let parts = [
            (Interval { months: by.months, ..none }, Some(Period::DAY)),
            (Interval { days: by.days, ..none }, None),
        ];
        for (by, period) in parts.into_iter().filter(|&(by, _)| by != none) {
            let part = Shift { time, has_zone, by };
            self.add(Breakpoint::Time(if has_zone { Clock::Session } else { Clock::Local }, period), &[time]);
            time = part.result();
            // A local time that a clock change skips gets the offset from before it, but lies after it.
            if has_zone {
                self.add(Breakpoint::Time(Clock::Session, None), &[time]);
                self.add(Breakpoint::Value, &[part.distance()]);
            }
        }
        course
    }

    /// Returns the course of a function or an operator. All arguments but the first monotonic one are made
    /// constant by breakpoints.
    fn call(&mut self, node: Node) -> Course {
        let (arguments, mut steady) = (node.children(), None);
        for (position, &argument) in arguments.iter().enumerate() {
            match (self.course(argument), steady) {
                (course @ Course::Steady { .. }, None) => steady = Some((position, course)),
                (course, _) => self.hold(argument, course),
            }
        }
        let Some((position, course)) = steady else { return Course::Level };
        let known = type_of(arguments[position]).and_then(|value_type| match node.kind() {
            Kind::Operation(operation) | Kind::Distinct(operation) => {
                self.operation(operation, position == 0, value_type)
            }
            Kind::Prefix { operator, .. } => arithmetic(operator).map(|_| Course::Steady { rounded: false }),
            Kind::Call { function, .. } => {
                self.function(&function_name(function), &arguments, position, (value_type, type_of(node)?))
            }
            _ => None,
        });
        match (known, course) {
            (Some(Course::Steady { rounded: false }), _) => course,
            (Some(known), _) => known,
            (None, _) => {
                self.hold(arguments[position], course);
                Course::Level
            }
        }
    }

    /// Adds a breakpoint at the sign of `node`. A product can be undefined at zero, and can underflow next to
    /// it.
    fn add_sign(&mut self, node: Node, value_type: Type) {
        // SAFETY: the datum is of that type.
        let zero = unsafe { Node::constant(value_type.oid(), value_type.number_datum(Number::integer(0))) };
        self.add(
            Breakpoint::Order(comparison_function(value_type.oid(), value_type.oid()).to_u32()),
            &[node, zero],
        );
    }

    fn operation(&mut self, operation: Operation, on_left: bool, value_type: Type) -> Option<Course> {
        use Type::{Date, Numeric, TimestampTz};
        let Operation { operator, left, right, .. } = operation;
        let (steady, fixed) = if on_left { (left, right) } else { (right, left) };
        let other = type_of(fixed)?;
        if let Some(Predicate::Compare(_)) = predicate(operator) {
            // Otherwise the steady side would be converted from local time.
            let ordered = other != TimestampTz || value_type == TimestampTz;
            let compare = comparison_function(value_type.oid(), other.oid()).to_u32();
            return (ordered && compare != 0 && !fixed.uses_outer_subject()).then(|| {
                self.add(Breakpoint::Order(compare), &[steady, fixed]);
                Course::Level
            });
        }
        let number = |value_type: Type| value_type.is_exact_number() || value_type.is_float();
        let rounded = match (arithmetic(operator)?, value_type, other) {
            (Operator::Add | Operator::Subtract, Date, Date | Type::Int4) => false,
            _ if !(number(value_type) && number(other)) => return None,
            (Operator::Add | Operator::Subtract, ..) => false,
            (Operator::Multiply, ..) if value_type.is_integer() => false,
            (Operator::Divide, ..) if on_left && value_type.is_integer() => true,
            (operator @ (Operator::Multiply | Operator::Divide), ..)
                if on_left || operator == Operator::Multiply =>
            {
                self.divides |= (operator, value_type) == (Operator::Divide, Numeric);
                self.add_sign(steady, value_type);
                false
            }
            _ => return None,
        };
        Some(Course::Steady { rounded })
    }

    fn function(
        &mut self,
        name: &str,
        arguments: &[Node],
        position: usize,
        (value_type, result): (Type, Type),
    ) -> Option<Course> {
        use Type::{Date, Float8, Interval, Time, Timestamp, TimestampTz};
        let (steady, number) = (arguments[position], value_type.is_exact_number() || value_type.is_float());
        let rounded = match (name, position, value_type) {
            ("int2" | "int4" | "int8" | "float4" | "float8" | "numeric", 0, _) if number => {
                (result.is_integer() && !value_type.is_integer()) || arguments.len() > 1
            }
            ("round" | "trunc" | "floor" | "ceil" | "ceiling" | "sign" | "width_bucket", 0, _) if number => {
                true
            }
            ("abs", 0, _) => {
                self.add_sign(steady, value_type);
                false
            }
            ("to_timestamp", 0, Float8) => false,
            ("timestamp", 0, Date) if arguments.len() == 1 => false,
            ("date_bin", 1, _) | ("date", 0, Timestamp) | ("date_trunc", 1, Timestamp) => true,
            ("date" | "timestamp", 0, TimestampTz) => {
                self.add(Breakpoint::Time(Clock::Session, None), &[steady]);
                result == Date
            }
            ("date_trunc", 1, TimestampTz) => {
                self.add(
                    Breakpoint::Time(
                        arguments.get(2).map_or(Some(Clock::Session), |&zone| Clock::named(zone))?,
                        None,
                    ),
                    &[steady],
                );
                true
            }
            ("timezone", 1, TimestampTz) => {
                self.add(Breakpoint::Time(Clock::named(arguments[0])?, None), &[steady]);
                false
            }
            ("timezone", 1, Timestamp) if Clock::named(arguments[0]) == Some(Clock::Utc) => {
                self.add(Breakpoint::Time(Clock::Utc, None), &[steady]);
                false
            }
            ("to_char", 0, Timestamp | TimestampTz) => {
                let period = Period::of_format(&literal(arguments[1])?)?;
                self.enumerates |= period == Period::Microseconds(SECOND);
                let clock = if value_type == Timestamp { Clock::Local } else { Clock::Session };
                self.add(Breakpoint::Time(clock, Some(period)), &[steady]);
                return Some(Course::Level);
            }
            // Among intervals of one representation, the seconds grow with the span.
            ("extract", 1, Interval) if literal(arguments[0])?.eq_ignore_ascii_case(b"epoch") => false,
            ("extract" | "date_part", 1, Date | Time | Timestamp | TimestampTz) => {
                return self.field(&literal(arguments[0])?.to_ascii_lowercase(), steady, value_type);
            }
            _ => return None,
        };
        Some(Course::Steady { rounded })
    }

    fn field(&mut self, field: &[u8], time: Node, value_type: Type) -> Option<Course> {
        let steady = |rounded| Course::Steady { rounded };
        let (period, course) = match field {
            b"epoch" => return Some(steady(false)),
            b"year" | b"isoyear" | b"decade" | b"century" | b"millennium" => (None, steady(true)),
            b"month" | b"quarter" => (Some(Period::Month), Course::Level),
            b"week" | b"day" | b"dow" | b"isodow" | b"doy" => (Some(Period::DAY), Course::Level),
            b"hour" => (Some(Period::Microseconds(HOUR)), Course::Level),
            b"minute" => (Some(Period::Microseconds(MINUTE)), Course::Level),
            b"second" | b"milliseconds" | b"microseconds" => {
                (Some(Period::Microseconds(MINUTE)), steady(false))
            }
            _ => return None,
        };
        match value_type {
            Type::Date => return period.is_none().then_some(course),
            Type::TimestampTz => self.add(Breakpoint::Time(Clock::Session, period), &[time]),
            _ => self.add(Breakpoint::Time(Clock::Local, period), &[time]),
        }
        Some(course)
    }
}
