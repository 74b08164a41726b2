//! Recognises the expressions that read only the first characters or fields of a string. The strings that share those lie
//! together in a sorted dictionary, so one evaluation serves them all.

use opencl_ext_core::bind::Delimited;
use opencl_ext_core::strings::{Encoding, LeadingFields};

use super::operators::{Cast, literal, type_of, unlabelled};
use crate::pg::collation::{encoding, is_deterministic};
use crate::pg::fmgr::function::function_name;
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

/// A replacement with more references to groups could make a result much longer than the string.
const MAX_REFERENCES: usize = 4;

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

/// The leading fields of its subject that a look-up's template reads at most, if those are known.
pub fn delimited(template: Node, needs_runs: bool) -> Option<Delimited> {
    match replaced_fields(template) {
        Some((string, fields)) => {
            is_subject(string).then_some(Delimited { fields, may_echo: true, needs_runs })
        }
        None => {
            let mut read = None;
            add_fields(template, &mut read).and(read).map(|fields| Delimited {
                fields,
                may_echo: false,
                needs_runs,
            })
        }
    }
}

/// The name and the arguments of a call that compares its strings byte by byte.
fn bytewise_call(node: Node) -> Option<(String, Vec<Node>)> {
    let Kind::Call { function, arguments } = node.kind() else { return None };
    let is_bytewise = encoding() != Encoding::OtherMultibyte && is_deterministic(node.input_collation());
    is_bytewise.then(|| (function_name(function), arguments))
}

/// For a `regexp_replace` that replaces a whole string by parts of its leading fields: that string, and those fields.
pub fn replaced_fields(node: Node) -> Option<(Node, LeadingFields)> {
    let (name, arguments) = bytewise_call(node)?;
    let ("regexp_replace", &[string, pattern, replacement]) = (name.as_str(), &arguments[..]) else {
        return None;
    };
    // `\&` stands for the whole match. Each other reference may repeat the fields.
    let is_short = |text: &Vec<u8>| {
        !text.contains(&b'&') && text.iter().filter(|&&byte| byte == b'\\').count() <= MAX_REFERENCES
    };
    literal(replacement).filter(is_short)?;
    Some((string, LeadingFields::matched_by(without_rest(&literal(pattern)?)?)?))
}

/// A regular expression without the `.*` by which it matches the rest of the string.
fn without_rest(pattern: &[u8]) -> Option<&[u8]> {
    pattern.strip_suffix(b"$").unwrap_or(pattern).strip_suffix(b".*")
}

/// Widens `read` to the fields that `node` reads of the subject. `None` if it reads it in any other way.
fn add_fields(node: Node, read: &mut Option<LeadingFields>) -> Option<()> {
    let (name, arguments) = bytewise_call(node).unwrap_or_default();
    let fields = match (name.as_str(), &arguments[..]) {
        ("split_part", &[string, delimiter, field]) if is_subject(string) => match literal(delimiter)?[..] {
            [delimiter] if delimiter.is_ascii() => LeadingFields { delimiter, count: positive(field)? },
            _ => return None,
        },
        ("substring", &[string, pattern]) if is_subject(string) => {
            LeadingFields::matched_by(&literal(pattern)?)?
        }
        _ if is_subject(node) => return None,
        _ => return node.children().into_iter().try_for_each(|part| add_fields(part, read)),
    };
    let read = read.get_or_insert(fields);
    read.count = read.count.max(fields.count);
    (read.delimiter == fields.delimiter).then_some(())
}
