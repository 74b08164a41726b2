//! The `opencl` index access method.

mod build;
pub mod check;
mod columns;
mod delete;
pub mod group;
mod hashes;
mod insert;
pub mod maintain;
mod method;
mod options;
mod sealer;
pub mod segment;
mod shrink;
mod store;
pub mod tail;
mod vacuum;
pub mod view;

use opencl_ext_core::format::directory::Meta;
use opencl_ext_core::value::Class;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::Oid;

pub use columns::{MAX_COLUMNS, column_names, columns_of};
pub use method::{estimator, routine};
pub use options::{ALL_BITS, declare_for_column};
pub use store::Store;

use self::columns::{Key, Unpacker};
use crate::error::Error;
use crate::pg::database_worker;
use crate::pg::executor::privileges::as_owner;
use crate::pg::report::Report;
use crate::pg::storage::relation::{OpenRelation, Relation, table_of_index};
use crate::pg::text::type_name;
use crate::types::{SUPPORTED, Type};

pub fn init() {
    opencl_ext_core::interrupt::install(database_worker::check_for_interrupts);
    options::register();
    view::watch_invalidations();
}

/// An open `opencl` index.
pub struct Index<'a> {
    pub store: Store<'a>,
    keys: Vec<Key>,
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
    fn stored_types(&self, version: u32) -> impl Iterator<Item = Type> {
        self.types
            .iter()
            .map(move |&column_type| if version == 1 { column_type.format_1() } else { column_type })
    }

    pub fn stored_classes(&self, meta: &Meta) -> Vec<Class> {
        self.stored_types(meta.version).map(Type::class).collect()
    }

    fn unpacker(&self, version: u32) -> Unpacker {
        Unpacker::new(&self.keys, self.stored_types(version).collect())
    }

    /// Unwraps `result`, or raises its error with the name of this index.
    pub fn or_raise<T>(&self, result: Result<T, impl Into<Error>>) -> T {
        result.unwrap_or_else(|error| error.into().report(&self.relation().name()).raise())
    }
}

/// An index that a plan node keeps open between its calls.
pub struct OpenIndex {
    /// It borrows `relation`, and is lent out only for as long as `self` is borrowed.
    index: Index<'static>,
    relation: OpenRelation,
}

impl OpenIndex {
    pub fn open(oid: Oid, lock: u32) -> Self {
        let relation = OpenRelation::open(oid, lock);
        // SAFETY: the relation stays open until `close` consumes both fields.
        Self { index: Index::new(unsafe { Relation::new(relation.get().raw()) }), relation }
    }

    /// Opens an index for a background worker to read. `None` if it has gone, is unreadable, or would have to be waited for.
    pub fn open_if_free(oid: Oid) -> Option<Self> {
        let lock = pgrx::pg_sys::AccessShareLock;
        let table = OpenRelation::open_if_free(table_of_index(oid)?, lock)?;
        let is_usable = OpenRelation::open_if_free(oid, lock).is_some_and(|open| {
            let index = open.get();
            let is_usable = index.estimator() == estimator()
                && index.kind() == pgrx::pg_sys::RELKIND_INDEX
                && index.indexed_table() == table.get().oid()
                && index.is_valid_index()
                && !(index.is_temporary() || index.is_unreadable());
            open.close();
            is_usable
        });
        // Loading an index's expressions may call the owner's functions.
        let index = is_usable
            .then(|| as_owner(table.get(), || database_worker::with_snapshot(|_| Self::open(oid, lock))));
        table.close();
        index
    }

    pub fn get(&self) -> &Index<'_> {
        &self.index
    }

    /// Adds to `idx_scan`, once the device has answered.
    pub fn count_scan(&self) {
        self.index.relation().count_index_use(1, 0, 0)
    }

    pub fn close(self) {
        self.relation.close();
    }
}
