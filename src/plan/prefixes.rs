//! Recognises the expressions that read only the first characters of a string. The strings that share those lie
//! together in a sorted dictionary, so one evaluation serves them all.

use opencl_ext_core::strings::Encoding;

use super::operators::{Cast, type_of, unlabelled};
use crate::pg::collation::encoding;
use crate::pg::fmgr::function::function_name;
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

fn is_subject(node: Node) -> bool {
    let node = unlabelled(node);
    let inner = Cast::of(node)
        .filter(|cast| (cast.from, cast.to) == (Type::Bpchar, Type::Text))
        .map(|cast| cast.argument);
    matches!(inner.unwrap_or(node).kind(), Kind::Var { attribute: 1, .. })
}

fn positive(node: Node) -> Option<u32> {
    let (Kind::Const(Some(number)), Some(Type::Int4)) = (node.kind(), type_of(node)) else { return None };
    u32::try_from(number.value() as i32).ok().filter(|&number| number > 0)
}

/// How many characters of its subject a look-up's template reads at most, if that is known.
pub fn prefix_length(template: Node) -> Option<u32> {
    if encoding() == Encoding::OtherMultibyte || is_subject(template) {
        return None;
    }
    if let Kind::Call { function, arguments } = template.kind() {
        match (function_name(function).as_str(), &arguments[..]) {
            ("left", &[string, count]) if is_subject(string) => return positive(count),
            ("substring" | "substr", &[string, first, count]) if is_subject(string) => {
                return Some(positive(first)? - 1 + positive(count)?);
            }
            _ => {}
        }
    }
    template.children().into_iter().try_fold(0, |longest, part| Some(prefix_length(part)?.max(longest)))
}
