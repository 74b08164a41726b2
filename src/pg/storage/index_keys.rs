//! The keys of an index, which are the columns and expressions that CREATE INDEX lists.

use std::ffi::CStr;

use opencl_ext_core::format::to_bytes;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, NodeTag, Oid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::relation::{Attribute, Relation, attribute_name};
use crate::pg::memory::{Memory, varlena, varlena_content};
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::report::Report;
use crate::pg::text::{self, readable};

/// These functions are for indexes.
impl Relation<'_> {
    /// Parses the keys, as they were written, into the current memory context. Unlike PostgreSQL's cached
    /// expressions they are not simplified, which would run users' functions.
    pub fn keys(self) -> Vec<Node> {
        let (cache, field) = (pg_sys::SysCacheIdentifier::INDEXRELID, pg_sys::Anum_pg_index_indexprs);
        // SAFETY: an open index has its catalogue row, with an attribute number for each key. The field is NULL
        // or the text of a list of expressions.
        let (numbers, expressions) = unsafe {
            let (index, mut is_null) = (self.raw(), false);
            let row = (*index).rd_index.as_ref().expect("it is an index");
            let numbers = row.indkey.values.as_slice(self.width()).to_vec();
            let text =
                pg_sys::SysCacheGetAttr(cache as _, (*index).rd_indextuple, field as i16, &mut is_null);
            let parse =
                || Node::all(pg_sys::stringToNode(pg_sys::text_to_cstring(text.cast_mut_ptr())).cast());
            (numbers, if is_null { Vec::new() } else { parse() })
        };
        let mut expressions = expressions.into_iter();
        let keys = self.attributes().into_iter().zip(numbers).map(|(attribute, number)| match number {
            0 => expressions.next().expect("each key has its expression"),
            _ => Attribute { number, ..attribute }.var(1),
        });
        keys.collect()
    }

    /// Returns a copy of the keys that are expressions, simplified as they are for computing an entry.
    pub fn computed_keys(self) -> Vec<Node> {
        // SAFETY: the index is open, and the result is a list of expressions.
        unsafe { Node::all(pg_sys::RelationGetIndexExpressions(self.raw())) }
    }

    /// Returns a copy of the ANDed conditions of a partial index, simplified likewise.
    pub fn predicate(self) -> Vec<Node> {
        // SAFETY: the index is open, and the result is a list of expressions.
        unsafe { Node::all(pg_sys::RelationGetIndexPredicate(self.raw())) }
    }

    /// Returns what `make` has returned since the index was last changed, or else calls it. The relation cache
    /// has room for one such value, so all calls must be for the same type.
    pub fn cached<T: Serialize + DeserializeOwned>(self, make: impl FnOnce() -> T) -> T {
        let index = self.raw();
        // SAFETY: `rd_amcache` is the access method's: NULL, or one allocation in the index's context. An
        // invalidation frees it, and none is processed while it is read.
        unsafe {
            if !(*index).rd_amcache.is_null() {
                let bytes = varlena_content((*index).rd_amcache.into(), None);
                return postcard::from_bytes(bytes).expect("a cached value reads back");
            }
            let value = make();
            let bytes = Memory::new((*index).rd_indexcxt).within(|| varlena(&to_bytes(&value)));
            (*index).rd_amcache = bytes.cast_mut_ptr();
            value
        }
    }
}

/// Returns the name of the column of `table` that a key is, or else the key as SQL.
pub fn key_name(table: Oid, mut key: Node) -> String {
    // SAFETY: each struct is that of its tag. The key reads only `table`, and `pg_get_expr` takes the text of
    // such an expression, the table and a boolean.
    unsafe {
        while key.tag() == NodeTag::T_CollateExpr {
            key = Node::new((*key.raw::<pg_sys::CollateExpr>()).arg);
        }
        if let Kind::Var { attribute: attribute @ 1.., .. } = key.kind() {
            return attribute_name(table, attribute);
        }
        let tree = varlena(CStr::from_ptr(pg_sys::nodeToString(key.raw())).to_bytes());
        let arguments = [Some(tree), Some(table.into()), Some(true.into())];
        let sql = pgrx::direct_function_call_as_datum(pg_sys::pg_get_expr_ext, &arguments);
        readable(varlena_content(sql.expect("the table exists"), None)).trim_start().into()
    }
}

/// Raises the error that CREATE INDEX gives for a listed key of a pseudo-type, or without a collation.
pub fn require_storable(name: &str, key: Node) {
    // SAFETY: it reads the catalogue.
    if key.collation() == Oid::INVALID && unsafe { pg_sys::type_is_collatable(key.type_oid()) } {
        let message = "could not determine which collation to use for index expression";
        Report::new(Code::ERRCODE_INDETERMINATE_COLLATION, message)
            .hint(format!("Add a COLLATE clause to {name}."))
            .raise();
    }
    let name = text::c_string(name);
    // SAFETY: the name is a C string, and the type exists.
    unsafe {
        pg_sys::CheckAttributeType(name.as_ptr(), key.type_oid(), key.collation(), std::ptr::null_mut(), 0)
    }
}
