//! Keeps an index open beyond one call.

use pgrx::pg_sys::Oid;

use super::method::estimator;
use super::relation::Index;
use crate::pg::database_worker;
use crate::pg::executor::privileges::as_owner;
use crate::pg::storage::relation::{OpenRelation, Relation, table_of_index};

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
