//! Reads jsonb constants, and the subscripts of a jsonb value.

use std::ffi::CStr;

use pgrx::pg_sys::JsonbIteratorToken as Token;
use pgrx::pg_sys::{self, Datum, NodeTag, jbvType};

use crate::pg::check_for_interrupts;
use crate::pg::nodes::node::Node;

/// A jsonb value that is neither an object nor an array.
pub enum Scalar {
    Null,
    Boolean(bool),
    /// Its digits, without zeros at the end of the decimals.
    Number(Vec<u8>),
    String(Vec<u8>),
}

/// A scalar in nested objects, and the keys that lead to it.
pub struct Leaf {
    pub keys: Vec<Vec<u8>>,
    /// The scalar as a jsonb value of its own.
    pub value: Datum,
}

/// Walks through a jsonb value.
struct Tokens {
    iterator: *mut pg_sys::JsonbIterator,
    /// What the last token has brought.
    value: pg_sys::JsonbValue,
}

impl Tokens {
    /// # Safety
    /// The datum is a jsonb value; it and the current context outlive the walk.
    unsafe fn new(datum: Datum) -> Self {
        // SAFETY: the caller's promise.
        let iterator = unsafe {
            let jsonb = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast::<pg_sys::Jsonb>();
            pg_sys::JsonbIteratorInit(&raw mut (*jsonb).root)
        };
        Self { iterator, value: Default::default() }
    }

    fn next(&mut self) -> Token::Type {
        check_for_interrupts();
        // SAFETY: the iterator is alive, or NULL after its last token.
        unsafe { pg_sys::JsonbIteratorNext(&mut self.iterator, &mut self.value, false) }
    }

    /// The key or the scalar that the last token has brought.
    fn scalar(&self) -> Option<Scalar> {
        let value = self.value.val;
        // SAFETY: each arm reads the field that the type names.
        unsafe {
            Some(match self.value.type_ {
                jbvType::jbvNull => Scalar::Null,
                jbvType::jbvBool => Scalar::Boolean(value.boolean),
                jbvType::jbvNumeric => {
                    Scalar::Number(CStr::from_ptr(pg_sys::numeric_normalize(value.numeric)).to_bytes().into())
                }
                jbvType::jbvString => Scalar::String(
                    std::slice::from_raw_parts(value.string.val.cast(), value.string.len as usize).into(),
                ),
                _ => return None,
            })
        }
    }
}

/// # Safety
/// The datum is a jsonb value.
pub unsafe fn scalar(datum: Datum) -> Option<Scalar> {
    // SAFETY: the caller's promise. A lone scalar is stored as an array that is marked so.
    unsafe {
        let mut tokens = Tokens::new(datum);
        let is_scalar = tokens.next() == Token::WJB_BEGIN_ARRAY && tokens.value.val.array.rawScalar;
        (is_scalar && tokens.next() == Token::WJB_ELEM).then(|| tokens.scalar())?
    }
}

/// The first leaves of an object, and whether it consists of nothing else. `limit` bounds their number and depth.
///
/// # Safety
/// The datum is a jsonb value. The leaves are made in the current context.
pub unsafe fn leaves(datum: Datum, limit: usize) -> (Vec<Leaf>, bool) {
    // SAFETY: the caller's promise.
    let mut tokens = unsafe { Tokens::new(datum) };
    let (mut leaves, mut keys, mut arrays, mut whole) = (Vec::new(), Vec::new(), 0, true);
    let mut previous = Token::WJB_DONE;
    while leaves.len() < limit && keys.len() < limit {
        let token = tokens.next();
        match token {
            Token::WJB_DONE => return (leaves, whole),
            Token::WJB_BEGIN_ARRAY => (arrays, whole) = (arrays + 1, false),
            Token::WJB_END_ARRAY => arrays -= 1,
            _ if arrays > 0 => {}
            Token::WJB_BEGIN_OBJECT => keys.push(Vec::new()),
            Token::WJB_END_OBJECT => {
                keys.pop();
                whole &= previous != Token::WJB_BEGIN_OBJECT;
            }
            Token::WJB_KEY => {
                let (Some(key), Some(Scalar::String(name))) = (keys.last_mut(), tokens.scalar()) else {
                    break;
                };
                *key = name;
            }
            _ => {
                // SAFETY: the token has brought a scalar.
                let value = unsafe { pg_sys::JsonbValueToJsonb(&mut tokens.value) };
                leaves.push(Leaf { keys: keys.clone(), value: value.into() });
            }
        }
        previous = token;
    }
    (leaves, false)
}

/// Returns the value and its subscripts, if the node reads `value[subscript]…` of a jsonb value.
pub fn subscripted(node: Node) -> Option<(Node, Vec<Node>)> {
    // SAFETY: the struct is that of its tag, and its children live as long as it does.
    unsafe {
        let reference =
            (node.tag() == NodeTag::T_SubscriptingRef).then(|| &*node.raw::<pg_sys::SubscriptingRef>())?;
        (reference.refcontainertype == pg_sys::JSONBOID
            && reference.refassgnexpr.is_null()
            && reference.reflowerindexpr.is_null())
        .then(|| (Node::new(reference.refexpr), Node::all(reference.refupperindexpr)))
    }
}
