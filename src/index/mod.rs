//! The `opencl` index access method.

mod build;
pub mod check;
mod delete;
mod insert;
pub mod maintain;
mod method;
mod options;
pub mod segment;
mod shrink;
mod store;
mod tail;
mod vacuum;
pub mod view;

use opencl_ext_core::value::Class;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::Oid;

pub use method::{estimator, routine};
pub use options::{ALL_BITS, declare_for_column};
pub use store::Store;

use crate::error::Error;
use crate::pg::report::Report;
use crate::pg::storage::relation::{OpenRelation, Relation};
use crate::pg::text::{readable, type_name};
use crate::types::{SUPPORTED, Type};

pub fn init() {
    opencl_ext_core::interrupt::install(crate::pg::check_for_interrupts);
    options::register();
    view::watch_invalidations();
}

/// An open `opencl` index.
pub struct Index<'a> {
    pub store: Store<'a>,
    pub types: Vec<Type>,
    pub classes: Vec<Class>,
}

impl<'a> Index<'a> {
    /// Raises if a column has a type that the method does not take.
    pub fn new(relation: Relation<'a>) -> Self {
        let types = relation.attributes().into_iter().map(|column| {
            Type::of(column.type_oid).unwrap_or_else(|| {
                let (name, type_name) = (readable(&column.name), type_name(column.type_oid));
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
            classes: types.iter().map(|column_type| column_type.class()).collect(),
            types,
        }
    }

    pub fn relation(&self) -> Relation<'a> {
        self.store.relation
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

    pub fn get(&self) -> &Index<'_> {
        &self.index
    }

    pub fn close(self) {
        self.relation.close();
    }
}
