//! An open `opencl` index, with the types of its columns.

use opencl_ext_core::format::directory::Meta;
use opencl_ext_core::value::Class;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::Oid;

use super::columns::{self, Key, Unpacker, column_names};
use super::store::Store;
use crate::error::Error;
use crate::pg::report::Report;
use crate::pg::storage::relation::Relation;
use crate::pg::text::type_name;
use crate::types::{SUPPORTED, Type};

/// An open `opencl` index.
pub struct Index<'a> {
    pub store: Store<'a>,
    pub(super) keys: Vec<Key>,
    /// The type of each column, and below its class.
    pub types: Vec<Type>,
    pub classes: Vec<Class>,
}

impl<'a> Index<'a> {
    /// Raises if a column has a type that the method does not take.
    pub fn new(relation: Relation<'a>) -> Self {
        let keys = columns::keys_of(relation);
        let type_oids = keys.iter().flat_map(|key| &key.types).map(|&oid| Oid::from(oid));
        let types = type_oids.enumerate().map(|(column, type_oid)| {
            // An index that has been built outlives its types' operator classes.
            let built = || Type::stored(type_oid).filter(|_| relation.blocks() > 0);
            Type::of(type_oid).or_else(built).unwrap_or_else(|| {
                let (name, type_name) = (&column_names(relation)[column], type_name(type_oid));
                Report::new(
                    Code::ERRCODE_FEATURE_NOT_SUPPORTED,
                    format!("an opencl index cannot hold column \"{name}\" of type {type_name}"),
                )
                .detail(format!("It can hold {SUPPORTED}."))
                .hint("Index an expression that has one of these types.")
                .raise()
            })
        });
        let types: Vec<Type> = types.collect();
        Self {
            store: Store::new(relation),
            keys,
            classes: types.iter().map(|column_type| column_type.class()).collect(),
            types,
        }
    }

    pub fn relation(&self) -> Relation<'a> {
        self.store.relation
    }

    /// The types as an index of that format stores them.
    pub(super) fn stored_types(&self, version: u32) -> impl Iterator<Item = Type> {
        self.types
            .iter()
            .map(move |&column_type| if version == 1 { column_type.format_1() } else { column_type })
    }

    pub fn stored_classes(&self, meta: &Meta) -> Vec<Class> {
        self.stored_types(meta.version).map(Type::class).collect()
    }

    pub(super) fn unpacker(&self, version: u32) -> Unpacker {
        Unpacker::new(&self.keys, self.stored_types(version).collect())
    }

    /// Unwraps `result`, or raises its error with the name of this index.
    pub fn or_raise<T>(&self, result: Result<T, impl Into<Error>>) -> T {
        result.unwrap_or_else(|error| error.into().report(&self.relation().name()).raise())
    }
}
