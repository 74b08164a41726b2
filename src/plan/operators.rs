//! The operators and casts that the device path knows. The name of a built-in one says what it does; an
//! extension's is known by its place in an operator class.

use opencl_ext_core::plan::{Comparison, Operator, Scalar};
use opencl_ext_core::value::{Number, Value};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use crate::pg::fmgr::function::{
    function_name, is_built_in, is_strict_c, operator_function, operator_name, operator_types,
};
use crate::pg::fmgr::operator_class::{symbol_in_class, trusted_class};
use crate::pg::nodes::node::{Kind, Node, Operation};
use crate::types::{DATES, Type};

/// The kinds of boolean operator. Once its right argument has been accepted, none raises an error for any
/// left argument.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Predicate {
    Compare(Comparison),
    Like,
    Regex,
    /// Prefixes, and the comparisons that ignore collations.
    OtherText,
}

pub fn predicate(operator: Oid) -> Option<Predicate> {
    if !is_built_in(operator) {
        return comparison_of_extension(operator).map(Predicate::Compare);
    }
    let name = operator_name(operator);
    Comparison::from_symbol(&name).map(Predicate::Compare).or(match name.as_str() {
        "~~" | "!~~" | "~~*" | "!~~*" => Some(Predicate::Like),
        "~" | "!~" | "~*" | "!~*" => Some(Predicate::Regex),
        "^@" | "~<~" | "~<=~" | "~>=~" | "~>~" => Some(Predicate::OtherText),
        _ => None,
    })
}

fn comparison_of_extension(operator: Oid) -> Option<Comparison> {
    let (left, right) = operator_types(operator);
    let is_extension_type = !is_built_in(left)
        && left == right
        && Type::of(left).is_some_and(|left_type| left_type.oid() == left);
    (is_extension_type && is_strict_c(operator_function(operator))).then(|| trusted_class(left))??;
    Comparison::from_symbol(symbol_in_class(operator, left)?)
}

pub fn arithmetic(operator: Oid) -> Option<Operator> {
    match operator_name(operator).as_str() {
        "+" => Some(Operator::Add),
        "-" => Some(Operator::Subtract),
        "*" => Some(Operator::Multiply),
        "/" => Some(Operator::Divide),
        "%" => Some(Operator::Remainder),
        _ => None,
    }
}

pub fn type_of(node: Node) -> Option<Type> {
    Type::of(node.type_oid())
}

/// Strips the relabellings of `node` that keep the meaning of its bytes. One from integer to oid does not,
/// and stays.
pub fn unlabelled(node: Node) -> Node {
    match node.kind() {
        Kind::Relabel(inner) => match (type_of(inner), type_of(node)) {
            (Some(from), Some(to)) if from == to || (from.is_string() && to.is_string()) => unlabelled(inner),
            _ => node,
        },
        _ => node,
    }
}

/// A cast of `argument`.
pub struct Cast {
    pub function: Oid,
    pub argument: Node,
    pub from: Type,
    pub to: Type,
}

impl Cast {
    pub fn of(node: Node) -> Option<Self> {
        let Kind::Call { function, arguments } = node.kind() else { return None };
        let (&[argument], to) = (&arguments[..], type_of(node)?) else { return None };
        let named = ["int2", "int4", "int8", "float4", "float8", "numeric", "text"]
            .contains(&function_name(function).as_str());
        named.then_some(Self { function, argument, from: type_of(argument)?, to })
    }

    /// Whether the cast never raises for a value that has a key and, if it is between numbers, keeps their
    /// order.
    pub fn is_harmless(&self) -> bool {
        use Type::{Bpchar, Float4, Float8, Int2, Int4, Int8, Numeric, Text};
        matches!(
            (self.from, self.to),
            (Int2, Int4)
                | (Int2 | Int4, Int8)
                | (Int2 | Int4 | Int8, Numeric | Float4 | Float8)
                | (Float4 | Numeric, Float8)
                | (Bpchar, Text)
        )
    }

    pub fn keeps_value(&self) -> bool {
        (self.from.is_integer() && self.to.is_exact_number())
            || (self.from, self.to) == (Type::Float4, Type::Float8)
    }
}

/// The two sides of `node`, if it is this operation on two numerics.
pub fn of_numerics(node: Node, wanted: Operator) -> Option<(Node, Node)> {
    let Kind::Operation(Operation { operator, left, right, .. }) = node.kind() else { return None };
    let are_numerics = [left, right].iter().all(|&side| type_of(side) == Some(Type::Numeric));
    (are_numerics && arithmetic(operator) == Some(wanted)).then_some((left, right))
}

/// The bytes of a text constant that is not NULL.
pub fn literal(node: Node) -> Option<Vec<u8>> {
    let (Kind::Const(Some(text)), Some(Type::Text)) = (node.kind(), type_of(node)) else { return None };
    // SAFETY: the constant is text.
    Some(unsafe { Type::Text.bytes(&text, None) }.into())
}

/// The key of a constant that has one.
pub fn constant_number(node: Node) -> Option<Number> {
    let (Kind::Const(Some(datum)), Some(number_type)) = (node.kind(), type_of(node)) else { return None };
    // SAFETY: the constant is of that type.
    if let Value::Number(number) = unsafe { number_type.value(&datum) } { Some(number) } else { None }
}

/// Restricts `scalar` to the range or the precision of its SQL type.
pub fn typed(scalar: Scalar, value_type: Type) -> Scalar {
    match value_type {
        Type::Int2 | Type::Int4 => scalar.within(value_type.keys()),
        Type::Date => scalar.within(DATES),
        Type::Float4 => Scalar::ToSingle(Box::new(scalar)),
        _ => scalar,
    }
}
