//! What the operators, functions and subscripts that take a part of a jsonb value mean.

use pgrx::pg_sys::{self, Datum};

use crate::pg::fmgr::array::Array;
use crate::pg::fmgr::function::operator_function;
use crate::pg::fmgr::jsonb::{self, subscripted};
use crate::pg::nodes::node::{Kind, Node};
use crate::plan::operators::{literal, type_of, unlabelled};
use crate::types::Type;

pub const MAX_STEPS: usize = 64;

#[derive(Clone, PartialEq)]
pub enum Step {
    /// A field of an object, as in `-> 'k'`.
    Key(Vec<u8>),
    /// An element of an array, as in `-> 0`. A scalar counts as an array of itself.
    Index(i32),
    /// A field of an object, or an element of a true array, as in `#> '{0}'` and `[0]`.
    KeyOrIndex(Vec<u8>),
}

impl Step {
    /// A name that cannot be read as an integer finds nothing in an array, just as a key does not.
    fn named(name: Vec<u8>) -> Self {
        let may_be_integer =
            name.last().is_some_and(u8::is_ascii_digit) && !name.iter().any(u8::is_ascii_alphabetic);
        if may_be_integer { Self::KeyOrIndex(name) } else { Self::Key(name) }
    }
}

/// Constant steps into the jsonb value `root`. The result is NULL where a step finds nothing.
#[derive(Clone, PartialEq)]
pub struct Path {
    pub root: Node,
    pub steps: Vec<Step>,
    /// Whether the result is turned into text, as by `->>`. That makes a JSON null NULL, and `1` and `"1"` alike.
    pub as_text: bool,
}

impl Path {
    /// Returns `None` unless the node takes a part of a jsonb value, or its text.
    pub fn of(node: Node) -> Option<Self> {
        let mut path = Self::outermost(node)?;
        while let Some(inner) = Self::outermost(path.root).filter(|_| path.steps.len() <= MAX_STEPS) {
            (path.root, path.steps) = (inner.root, [inner.steps, path.steps].concat());
        }
        (path.steps.len() <= MAX_STEPS).then_some(path)
    }

    /// The path of any jsonb expression. One that takes no part of another is its own root.
    pub fn of_value(node: Node) -> Self {
        Self::of(node).unwrap_or(Self { root: node, steps: Vec::new(), as_text: false })
    }

    fn outermost(node: Node) -> Option<Self> {
        if let Some((root, subscripts)) = subscripted(node) {
            let name = |subscript| match type_of(subscript)? {
                Type::Int4 => Some(integer(subscript)?.to_string().into()),
                _ => literal(subscript),
            };
            let steps = subscripts
                .into_iter()
                .map(|subscript| name(subscript).map(Step::named))
                .collect::<Option<_>>()?;
            return Some(Self { root: unlabelled(root), steps, as_text: false });
        }
        let (function, root, argument) = match node.kind() {
            Kind::Operation(operation) => {
                (operator_function(operation.operator), operation.left, operation.right)
            }
            Kind::Call { function, arguments } if arguments.len() == 2 => {
                (function, arguments[0], arguments[1])
            }
            _ => return None,
        };
        let steps = match function.to_u32() {
            pg_sys::F_JSONB_OBJECT_FIELD | pg_sys::F_JSONB_OBJECT_FIELD_TEXT => {
                vec![Step::Key(literal(argument)?)]
            }
            pg_sys::F_JSONB_ARRAY_ELEMENT | pg_sys::F_JSONB_ARRAY_ELEMENT_TEXT => {
                vec![Step::Index(integer(argument)?)]
            }
            pg_sys::F_JSONB_EXTRACT_PATH | pg_sys::F_JSONB_EXTRACT_PATH_TEXT => {
                // SAFETY: these functions take an array of text.
                let names = unsafe { Array::new(constant(argument)?) }.elements().take(MAX_STEPS + 1);
                // SAFETY: as above.
                let step = |name: Datum| Step::named(unsafe { Type::Text.bytes(&name, None) }.into());
                names.map(|name| name.map(step)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some(Self { root: unlabelled(root), steps, as_text: node.type_oid() == pg_sys::TEXTOID })
    }

    /// The one expression for all forms of the path: a call for each step, and one for the text. So the
    /// expression of a path contains that of each shorter one.
    pub fn node(&self) -> Node {
        // SAFETY: each function gets a jsonb value, and a constant of its second argument's type.
        unsafe {
            let value = self.steps.iter().fold(self.root, |value, step| {
                let (function, argument) = match step {
                    Step::Key(key) => (pg_sys::F_JSONB_OBJECT_FIELD, Node::text(key)),
                    &Step::Index(index) => {
                        (pg_sys::F_JSONB_ARRAY_ELEMENT, Node::constant(pg_sys::INT4OID, index.into()))
                    }
                    Step::KeyOrIndex(name) => (pg_sys::F_JSONB_EXTRACT_PATH, Node::texts(&[name])),
                };
                Node::call(function, &[value, argument])
            });
            if self.as_text {
                Node::call(pg_sys::F_JSONB_EXTRACT_PATH_TEXT, &[value, Node::texts(&[])])
            } else {
                value
            }
        }
    }
}

/// If `node` is `value @> constant`, the path of each scalar in that constant, as a user would write it.
pub fn contained_paths(node: Node, as_text: bool) -> Vec<Node> {
    const FIELD: u32 = 3211;
    const FIELD_AS_TEXT: u32 = 3477;
    let Kind::Operation(operation) = node.kind() else { return Vec::new() };
    let is_containment = operator_function(operation.operator).to_u32() == pg_sys::F_JSONB_CONTAINS;
    let Some(object) = constant(operation.right).filter(|_| is_containment) else { return Vec::new() };
    let path = |keys: Vec<Vec<u8>>| {
        keys.iter().enumerate().fold(operation.left, |value, (number, key)| {
            let operator = if as_text && number + 1 == keys.len() { FIELD_AS_TEXT } else { FIELD };
            // SAFETY: both operators take a jsonb value and text.
            unsafe { Node::collated_operation(operator, value, Node::text(key)) }
        })
    };
    // SAFETY: the constant is a jsonb value.
    unsafe { jsonb::leaves(object, MAX_STEPS) }.0.into_iter().map(|leaf| path(leaf.keys)).collect()
}

/// The value of a constant that is not NULL.
pub fn constant(node: Node) -> Option<Datum> {
    if let Kind::Const(value) = node.kind() { value } else { None }
}

/// The value of a node of type integer, if it is a constant.
fn integer(node: Node) -> Option<i32> {
    Some(constant(node)?.value() as i32)
}
