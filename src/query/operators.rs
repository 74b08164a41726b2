//! The operators and casts that the device path knows. All are built in, so a name says what one does.

use opencl_ext_core::plan::{Comparison, Operator};
use pgrx::pg_sys::{NodeTag, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::array::element_type;
use crate::pg::function::{function_name, is_leakproof, operator_function, operator_name};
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
        "/" => Some(Operator::Divide),
        "%" => Some(Operator::Remainder),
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

/// Functions of nothing but their arguments and the session's settings. Each is quick, gives a result
/// not much longer than its arguments, and holds no resource when it raises an error.
const PURE: &str = "int2 int4 int8 float4 float8 numeric bool text bpchar varchar \
    abs sign round trunc floor ceil ceiling width_bucket div mod sqrt ln log log10 \
    date time timestamp timestamptz timezone date_trunc date_bin extract date_part to_timestamp to_char isfinite \
    lower upper initcap substring substr left right length char_length character_length octet_length ascii \
    btrim ltrim rtrim split_part strpos position starts_with reverse translate md5";

/// Whether this node, apart from those below it, may be tried on values that no visible row has.
pub fn is_pure(node: Node) -> bool {
    let known = |own: Node| type_of(own).is_some() || element_type(own.type_oid()) != Oid::INVALID;
    let operator = |own| predicate(own).is_some() || arithmetic(own).is_some() || operator_name(own) == "||";
    let pure = match node.kind() {
        Kind::Operation(operation) | Kind::Distinct(operation) | Kind::Quantified { operation, .. } => {
            operator(operation.operator)
        }
        Kind::Prefix { operator: own, .. } => operator(own),
        Kind::Call { function, .. } => {
            let name = function_name(function);
            PURE.split(' ').any(|own| own == name)
        }
        Kind::Var { .. } | Kind::Aggregate(_) => false,
        // Reading a value from text is left out, since it may look into the catalogue.
        Kind::Other if node.tag() == NodeTag::T_CoerceViaIO => type_of(node).is_some_and(Type::is_string),
        Kind::Other => node.tag() == NodeTag::T_MinMaxExpr || node.null_if_operator().is_some_and(operator),
        _ => true,
    };
    pure && type_of(node).is_some() && node.children().into_iter().all(known)
}

/// Whether PostgreSQL itself would evaluate an expression. The device path evaluates every operand
/// ahead of all rows, and must not raise an error that the query has guarded against.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// In one of the ANDed conditions, as an index scan would.
    Always,
    /// Under OR, or in an aggregate: perhaps not, but with no promise.
    Unordered,
    /// In CASE or COALESCE: only where it is needed.
    Guarded,
}

/// Whether this node, apart from those below it, might raise for ordinary values.
pub fn may_raise(node: Node, reach: Reach) -> bool {
    let of_time = |node| {
        matches!(type_of(node), Some(Type::Date | Type::Timestamp | Type::TimestampTz | Type::Interval))
    };
    match node.kind() {
        Kind::Operation(operation) | Kind::Distinct(operation) | Kind::Quantified { operation, .. } => {
            let roomy = matches!(
                arithmetic(operation.operator),
                Some(Operator::Add | Operator::Subtract | Operator::Multiply)
            ) && (of_time(node) || type_of(node) == Some(Type::Numeric));
            let compares = matches!(predicate(operation.operator), Some(Predicate::Compare(_)))
                && type_of(operation.left).is_some();
            !(roomy || compares || is_leakproof(operator_function(operation.operator)))
        }
        Kind::Call { function, arguments } => {
            let name = function_name(function);
            let clock = ["now", "statement_timestamp", "transaction_timestamp"].contains(&name.as_str());
            let converts = ["date", "timestamp", "timestamptz"].contains(&name.as_str())
                && arguments.iter().all(|&own| of_time(own));
            let truncates = name == "date_trunc" && arguments[0].tag() == NodeTag::T_Const;
            !(clock
                || converts
                || truncates
                || Cast::of(node).is_some_and(|cast| cast.is_harmless())
                || is_leakproof(function))
        }
        // Asking for such a parameter may run a subquery.
        Kind::Other if node.is_executor_parameter() => reach == Reach::Guarded,
        Kind::Other => !matches!(
            node.tag(),
            NodeTag::T_Param
                | NodeTag::T_SQLValueFunction
                | NodeTag::T_ArrayExpr
                | NodeTag::T_ArrayCoerceExpr
        ),
        Kind::Prefix { .. } | Kind::Aggregate(_) => true,
        _ => false,
    }
}
