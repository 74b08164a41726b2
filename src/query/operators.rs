//! The operators and casts that the device path knows. All are built in, so a name says what one does.

use opencl_ext_core::plan::{Comparison, Operator};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use crate::pg::function::{function_name, operator_name};
use crate::pg::node::{Kind, Node};
use crate::types::Type;

/// What an operator that gives a boolean does. None raises for any value of its left side, once its
/// right side has been accepted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Predicate {
    Compare(Comparison),
    Like,
    Regex,
    /// Prefixes, and the comparisons that ignore collations.
    OtherText,
}

pub fn predicate(operator: Oid) -> Option<Predicate> {
    let name = operator_name(operator);
    Comparison::from_symbol(&name).map(Predicate::Compare).or(match name.as_str() {
        "~~" | "!~~" | "~~*" | "!~~*" => Some(Predicate::Like),
        "~" | "!~" | "~*" | "!~*" => Some(Predicate::Regex),
        "^@" | "~<~" | "~<=~" | "~>=~" | "~>~" => Some(Predicate::OtherText),
        _ => None,
    })
}

pub fn arithmetic(operator: Oid) -> Option<Operator> {
    match operator_name(operator).as_str() {
        "+" => Some(Operator::Add),
        "-" => Some(Operator::Subtract),
        "*" => Some(Operator::Multiply),
        _ => None,
    }
}

pub fn type_of(node: Node) -> Option<Type> {
    Type::of(node.type_oid())
}

/// `node` without relabelling that leaves its bytes meaning the same. (From integer to oid does not.)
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

    /// Whether it never raises for a value that has a key, and, between numbers, keeps their order.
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
