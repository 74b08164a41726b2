//! Decides which expressions are safe to evaluate speculatively: for values that PostgreSQL would not have reached, and
//! with their errors caught.

use pgrx::pg_sys::{NodeTag, Oid};

use super::operators::{Predicate, arithmetic, predicate, type_of};
use crate::pg::fmgr::array::element_type;
use crate::pg::fmgr::function::{
    function_name, internal_name, is_built_in, is_leakproof, operator_function, operator_name,
};
use crate::pg::fmgr::operator_class::{has_composite, trusted_class};
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

/// Functions of nothing but their arguments and the session's settings. Each is quick, gives a result
/// not much longer than its arguments, and holds no resource when it raises an error.
const PURE: &str = "int2 int4 int8 float4 float8 numeric bool text bpchar varchar \
    abs sign round trunc floor ceil ceiling width_bucket div mod sqrt ln log log10 \
    date time timestamp timestamptz timezone date_trunc date_bin extract date_part to_timestamp to_char isfinite \
    lower upper initcap substring substr left right length char_length character_length octet_length ascii \
    btrim ltrim rtrim split_part strpos position starts_with reverse translate md5";
/// The functions and operators of which that holds for the types of [`Type::Other`] too.
const PURE_FOR_ANY_TYPE: &str = "int2 int4 int8 float4 float8 numeric bool text length octet_length md5 \
    extract date_part lower upper isempty host masklen family network cardinality array_length \
    jsonb_typeof jsonb_object_field jsonb_array_element jsonb_extract_path jsonb_extract_path_text \
    << <<= >> >>= && @> <@ &< &> -|- ? ?| ?& -> ->> #> #>>";
/// PostgreSQL's own functions for patterns, which citext declares as its operators.
const PATTERNS: &str = "texticlike texticnlike texticregexeq texticregexne";

fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

/// Whether this node, apart from those below it, may be tried on values that no visible row has.
pub fn is_pure(node: Node) -> bool {
    type_of(node).is_some()
        && match node.kind() {
            Kind::Var { .. } | Kind::Aggregate(_) => false,
            Kind::Other if node.tag() == NodeTag::T_NullTest => true,
            Kind::Operation(_)
            | Kind::Distinct(_)
            | Kind::Quantified { .. }
            | Kind::Prefix { .. }
            | Kind::Call { .. }
            | Kind::Other => is_pure_for_common_types(node) || is_pure_for_any_type(node),
            _ => true,
        }
}

fn is_pure_for_common_types(node: Node) -> bool {
    let is_common = |oid| Type::of(oid).is_some_and(|known| !known.is_other());
    // Arrays are compared by their elements' default class, which may be a user's.
    let is_list = |oid| is_common(element_type(oid)) && trusted_class(oid).is_some();
    let operator = |oid| predicate(oid).is_some() || arithmetic(oid).is_some() || operator_name(oid) == "||";
    let pure = match node.kind() {
        Kind::Operation(operation) | Kind::Distinct(operation) | Kind::Quantified { operation, .. } => {
            operator(operation.operator)
        }
        Kind::Prefix { operator: oid, .. } => operator(oid),
        Kind::Call { function, .. } => is_listed(PURE, &function_name(function)),
        // Reading a value from text is left out, since it may look into the catalogue.
        _ if node.tag() == NodeTag::T_CoerceViaIO => {
            type_of(node).is_some_and(Type::is_string)
                && node.children().into_iter().all(|part| is_common(part.type_oid()))
        }
        _ if node.tag() == NodeTag::T_MinMaxExpr => trusted_class(node.type_oid()).is_some(),
        _ => node.null_if_operator().is_some_and(operator),
    };
    pure && is_common(node.type_oid())
        && node.children().into_iter().map(Node::type_oid).all(|oid| is_common(oid) || is_list(oid))
}

fn is_pure_for_any_type(node: Node) -> bool {
    let parts = node.children();
    let operator = |oid: Oid| match predicate(oid) {
        Some(Predicate::Compare(comparison)) => {
            parts.iter().all(|&part| type_of(part).is_some_and(|known| known.can_compare(comparison)))
        }
        Some(_) => true,
        None if is_built_in(oid) => is_listed(PURE_FOR_ANY_TYPE, &operator_name(oid)),
        None => is_listed(PATTERNS, &internal_name(operator_function(oid))),
    };
    let pure = match node.kind() {
        Kind::Operation(operation) | Kind::Distinct(operation) | Kind::Quantified { operation, .. } => {
            operator(operation.operator)
        }
        Kind::Call { function, .. } => is_listed(PURE_FOR_ANY_TYPE, &function_name(function)),
        _ if node.tag() == NodeTag::T_CoerceViaIO => {
            type_of(node).is_some_and(Type::is_string)
                && parts.iter().all(|part| is_built_in(part.type_oid()))
        }
        _ => node.null_if_operator().is_some_and(operator),
    };
    pure && parts
        .iter()
        .all(|part| trusted_class(part.type_oid()).is_some() && !has_composite(part.type_oid()))
}

/// Whether this node of an operand, apart from those below it, holds no resource when it raises an error.
pub fn is_catchable(node: Node) -> bool {
    let harmless = |function| is_built_in(function) && is_leakproof(function);
    let is_plain = |part: Node| {
        is_built_in(part.type_oid()) && type_of(part).is_some_and(|part_type| !part_type.is_other())
    };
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
