//! The operators and casts that the device path knows. All are built in, so a name says what one does.

use opencl_ext_core::plan::{Comparison, Operator};
use pgrx::pg_sys::{NodeTag, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::fmgr::array::element_type;
use crate::pg::fmgr::function::{
    defaults, function_name, is_built_in, is_leakproof, operator_function, operator_name,
};
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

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

/// Functions of nothing but their arguments and the session's settings. Each is quick, gives a result
/// not much longer than its arguments, and holds no resource when it raises an error.
const PURE: &str = "int2 int4 int8 float4 float8 numeric bool text bpchar varchar \
    abs sign round trunc floor ceil ceiling width_bucket div mod sqrt ln log log10 \
    date time timestamp timestamptz timezone date_trunc date_bin extract date_part to_timestamp to_char isfinite \
    lower upper initcap substring substr left right length char_length character_length octet_length ascii \
    btrim ltrim rtrim split_part strpos position starts_with reverse translate md5";

/// Whether this node, apart from those below it, may be tried on values that no visible row has.
pub fn is_pure(node: Node) -> bool {
    // Arrays are compared by their elements' default class, which may be a user's.
    let of_known = |element| Type::of(element).is_some() && defaults(element).built_in;
    let known = |part: Node| type_of(part).is_some() || of_known(element_type(part.type_oid()));
    let operator = |oid| predicate(oid).is_some() || arithmetic(oid).is_some() || operator_name(oid) == "||";
    let pure = match node.kind() {
        Kind::Operation(operation) | Kind::Distinct(operation) | Kind::Quantified { operation, .. } => {
            operator(operation.operator)
        }
        Kind::Prefix { operator: oid, .. } => operator(oid),
        Kind::Call { function, .. } => {
            let name = function_name(function);
            PURE.split(' ').any(|pure_name| pure_name == name)
        }
        Kind::Var { .. } | Kind::Aggregate(_) => false,
        // Reading a value from text is left out, since it may look into the catalogue.
        Kind::Other if node.tag() == NodeTag::T_CoerceViaIO => {
            type_of(node).is_some_and(Type::is_string)
                && node.children().into_iter().all(|part| type_of(part).is_some())
        }
        Kind::Other if node.tag() == NodeTag::T_MinMaxExpr => defaults(node.type_oid()).built_in,
        Kind::Other => node.null_if_operator().is_some_and(operator),
        _ => true,
    };
    pure && type_of(node).is_some() && node.children().into_iter().all(known)
}

/// Whether this node of an operand, apart from those below it, holds no resource when it raises an error.
pub fn is_catchable(node: Node) -> bool {
    let harmless = |function| is_built_in(function) && is_leakproof(function);
    let is_plain = |part: Node| is_built_in(part.type_oid()) && type_of(part).is_some();
    is_pure(node)
        || match node.kind() {
            Kind::Const(_)
            | Kind::Var { .. }
            | Kind::CaseSubject
            | Kind::Relabel(_)
            | Kind::NullTest { .. } => true,
            Kind::Operation(operation) | Kind::Distinct(operation) | Kind::Quantified { operation, .. } => {
                harmless(operator_function(operation.operator))
            }
            Kind::Call { function, .. } => {
                let of_session = ["now", "statement_timestamp", "transaction_timestamp", "current_setting"];
                harmless(function) || of_session.contains(&function_name(function).as_str())
            }
            _ if node.tag() == NodeTag::T_CoerceViaIO => {
                is_plain(node) && node.children().into_iter().all(is_plain)
            }
            _ => matches!(
                node.tag(),
                NodeTag::T_Param
                    | NodeTag::T_SQLValueFunction
                    | NodeTag::T_ArrayExpr
                    | NodeTag::T_ArrayCoerceExpr
            ),
        }
}
