//! Turns SQL arithmetic into the core's.

use opencl_ext_core::plan::{Comparison, Condition, Direction, Operator, Scalar};
use opencl_ext_core::strings::Encoding;

use super::operators::{Cast, arithmetic, type_of, typed};
use super::rounding::has_unrounded_quotient;
use super::translate::Translator;
use crate::pg::collation::encoding;
use crate::pg::fmgr::function::function_name;
use crate::pg::nodes::node::{Kind, Node, Operation};
use crate::types::{DATES, DAY_MICROSECONDS, Type};

impl Translator {
    /// Translates `node` as a number: the key of its value, or a float.
    pub fn scalar(&mut self, node: Node) -> Option<Scalar> {
        self.nested(|this| {
            // The results of a look-up need a common scale, at which quotients are too long for a key.
            let is_number = || {
                type_of(node).is_some_and(|node_type| !node_type.is_opaque()) && !has_unrounded_quotient(node)
            };
            this.attempt(|this| this.number(this.resolved(node)))
                .or_else(|| is_number().then(|| this.lookup(node))?.map(Scalar::Lookup))
        })
    }

    fn number(&mut self, node: Node) -> Option<Scalar> {
        let value_type = type_of(node).filter(|value_type| !value_type.is_opaque())?;
        if let Some((column, _)) = self.column(node) {
            return Some(Scalar::Column(column));
        }
        if let Some(operand) = self.operand(node, value_type) {
            return Some(Scalar::Operand(operand));
        }
        self.count();
        match node.kind() {
            Kind::Case { subject, branches, otherwise } => {
                let case = self.case(subject, &branches, otherwise, Self::scalar, Scalar::case);
                case.filter(Scalar::is_decidable)
            }
            Kind::Coalesce(parts) => {
                let (&last, others) = parts.split_last()?;
                let (assumed, mut translated) = (self.path_condition.depth(), Vec::new());
                let mut part = |&part: &Node| {
                    let (null, value) =
                        (self.is_null(part).filter(Condition::is_decidable)?, self.scalar(part)?);
                    self.assume(null.clone());
                    translated.push((null, value));
                    Some(())
                };
                let last = others.iter().try_for_each(&mut part).and_then(|()| self.scalar(last));
                self.path_condition.truncate(assumed);
                Some(
                    translated
                        .into_iter()
                        .rev()
                        .fold(last?, |rest, (null, value)| Scalar::case(null, rest, value)),
                )
            }
            _ if value_type == Type::Bool => {
                let no = Scalar::case(self.condition(node, false), Scalar::Integer(0), Scalar::Null);
                Some(Scalar::case(self.condition(node, true), Scalar::Integer(1), no))
                    .filter(Scalar::is_decidable)
            }
            Kind::Operation(operation) => match type_of(operation.left)? {
                Type::Time | Type::Timestamp | Type::TimestampTz => {
                    self.as_function(|this| this.time_arithmetic(node, operation))
                }
                _ => self.arithmetic(operation, value_type),
            },
            Kind::Prefix { operator, argument } if value_type.is_exact_number() || value_type.is_float() => {
                match arithmetic(operator)? {
                    Operator::Add => self.scalar(argument),
                    Operator::Subtract => {
                        let minus_one = if value_type.is_float() {
                            Scalar::ToFloat(Box::new(Scalar::Integer(-1)))
                        } else {
                            Scalar::Integer(-1)
                        };
                        Some(typed(
                            self.scalar(argument)?.combined(Operator::Multiply, minus_one),
                            value_type,
                        ))
                    }
                    _ => None,
                }
            }
            _ => match Cast::of(node) {
                Some(cast) => self.cast(&cast),
                None => {
                    self.length(node).or_else(|| self.as_function(|this| this.function(node, value_type)))
                }
            },
        }
    }

    /// Runs `work`, which translates more than plain arithmetic.
    fn as_function(&mut self, work: impl FnOnce(&mut Self) -> Option<Scalar>) -> Option<Scalar> {
        work(self).inspect(|_| self.functions += 1)
    }

    /// The device may lack the room to compute it, so the scan must have a fallback.
    fn length(&self, node: Node) -> Option<Scalar> {
        let Kind::Call { function, arguments } = node.kind() else { return None };
        let (&[argument], Some(_)) = (&arguments[..], &self.statistics) else { return None };
        let (column, _) = self.column(argument).filter(|_| type_of(argument) == Some(Type::Text))?;
        let characters = match (function_name(function).as_str(), encoding()) {
            ("octet_length", _) => false,
            (_, Encoding::OtherMultibyte) => return None,
            ("length" | "char_length" | "character_length", encoding) => encoding == Encoding::Utf8,
            _ => return None,
        };
        Some(Scalar::Length { column, characters })
    }

    fn cast(&mut self, cast: &Cast) -> Option<Scalar> {
        if cast.to.is_integer() && (cast.from == Type::Numeric || cast.from.is_float()) {
            let whole = self.as_function(|this| match cast.from {
                Type::Numeric => this.rounded(cast.argument, 0, Direction::Nearest),
                _ => Some(Scalar::ToInteger(Box::new(this.used_twice(|this| this.scalar(cast.argument))?))),
            });
            return Some(typed(whole?, cast.to));
        }
        let argument = self.scalar(cast.argument)?;
        match (cast.from, cast.to) {
            (Type::Float4, Type::Float8) | (Type::Bool, Type::Int4) => Some(argument),
            (from, to) if from.is_integer() && to.is_exact_number() => Some(typed(argument, to)),
            (from, Type::Float8) if from.is_exact_number() => Some(Scalar::ToFloat(Box::new(argument))),
            // A bigint would be rounded twice.
            (Type::Int2 | Type::Int4, Type::Float4) => {
                Some(typed(Scalar::ToFloat(Box::new(argument)), Type::Float4))
            }
            _ => None,
        }
    }

    fn arithmetic(
        &mut self,
        Operation { operator, left, right, .. }: Operation,
        result: Type,
    ) -> Option<Scalar> {
        let (operator, types) = (arithmetic(operator)?, [type_of(left)?, type_of(right)?]);
        let exact = |value_type: &Type| {
            value_type.is_exact_number() || matches!(value_type, Type::Date | Type::Money)
        };
        let divides = matches!(operator, Operator::Divide | Operator::Remainder);
        if divides && !types.iter().all(|value_type| value_type.is_integer()) {
            return self.as_function(|this| match (operator, types) {
                (Operator::Divide, [Type::Numeric, Type::Numeric]) => this.quotient(left, right),
                (
                    _,
                    [Type::Numeric, Type::Numeric]
                    | [Type::Float4 | Type::Float8, Type::Float4 | Type::Float8],
                ) => {
                    let mut side = |side| this.used_twice(|this| this.scalar(side));
                    Some(typed(side(left)?.combined(operator, side(right)?), result))
                }
                _ => None,
            });
        }
        if !(types.iter().all(|value_type| value_type.is_float())
            || (types.iter().all(exact) && exact(&result)))
        {
            return None;
        }
        // An infinite date is not a number of days.
        let mut input = |node, value_type| {
            self.scalar(node)
                .map(|scalar| if value_type == Type::Date { scalar.within(DATES) } else { scalar })
        };
        Some(typed(input(left, types[0])?.combined(operator, input(right, types[1])?), result))
    }

    /// Translates a comparison of two numbers that are computed from the same row.
    pub(super) fn comparison(
        &mut self,
        left: Node,
        comparison: Comparison,
        right: Node,
    ) -> Option<Condition> {
        let (a, b) = (type_of(left)?, type_of(right)?);
        let mut side = |node, value_type: Type, other: Type| {
            let scalar = self.scalar(node)?;
            let alike = value_type == other
                || (value_type.is_exact_number() && other.is_exact_number())
                || (value_type.is_float() && other.is_float());
            Some(Box::new(match (value_type, other) {
                (Type::Date, Type::Timestamp) => {
                    let days = scalar.within((DATES.0, Type::Timestamp.keys().1 / DAY_MICROSECONDS - 1));
                    days.combined(Operator::Multiply, Scalar::Integer(DAY_MICROSECONDS))
                }
                (Type::Timestamp, Type::Date) => scalar,
                _ => alike.then_some(scalar)?,
            }))
        };
        Some(Condition::Compare { left: side(left, a, b)?, comparison, right: side(right, b, a)? })
    }
}
