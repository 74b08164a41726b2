//! The constraints that a plan may rely on.
//!
//! PostgreSQL validates a new constraint against the current rows, but an older snapshot still sees the rows that violated
//! it. So a constraint counts only once the transaction that wrote its row in the catalogue is older than every snapshot
//! of this session. That is PostgreSQL's own rule for an index with `indcheckxmin`.

use std::ptr;

use pgrx::pg_sys::{self, Oid};

use super::rel::{IndexInfo, Rel};
use crate::pg::compat;
use crate::pg::nodes::node::{Node, add_attributes};
use crate::pg::storage::relation::Relation;

/// These functions are for tables without members.
impl Rel {
    /// Whether the query can see no NULL in an attribute.
    pub fn forbids_null(self, attribute: i16) -> bool {
        // SAFETY: the row is a copy.
        let writer = || unsafe { writer_of(compat::not_null_row(self.table(), attribute)) };
        self.declares_not_null(attribute) && writer().is_some_and(|writer| self.may_rely_on(writer))
    }

    /// Whether the table has a primary key, and the query can see no two rows that share it.
    pub(super) fn has_reliable_primary_key(self) -> bool {
        let (cache, mut constraint) = (pg_sys::SysCacheIdentifier::CONSTROID, Oid::INVALID);
        let none = pg_sys::Datum::null();
        // SAFETY: both read the catalogue, and the second gives a copy, or NULL if the first has found no constraint.
        let writer = unsafe {
            pg_sys::get_primary_key_attnos(self.table(), false, &mut constraint);
            writer_of(pg_sys::SearchSysCacheCopy(cache as _, constraint.into(), none, none, none))
        };
        writer.is_some_and(|writer| self.may_rely_on(writer))
    }

    /// From 19 on the planner simplifies an index's keys and predicate by NOT NULL, so that `coalesce(a, 0)` passes for `a`.
    /// This takes those indexes of one access method from the planner for which the query could tell the difference.
    pub fn withdraw_unreliable_indexes(self, estimator: usize) {
        if !compat::SIMPLIFIES_BY_NOT_NULL {
            return;
        }
        let is_unreliable =
            move |attribute| self.declares_not_null(attribute) && !self.forbids_null(attribute);
        for index in self.indexes(estimator).collect::<Vec<_>>() {
            if index.simplified_attributes().into_iter().any(is_unreliable) {
                // SAFETY: the list is the relation's, and no path uses the index yet.
                unsafe {
                    (*self.raw).indexlist = pg_sys::list_delete_ptr((*self.raw).indexlist, index.raw.cast())
                };
            }
        }
    }

    fn declares_not_null(self, attribute: i16) -> bool {
        attribute > 0 && self.with_table(|table| table.forbids_null(attribute as usize - 1))
    }

    /// Whether a constraint that `writer` has made holds for all rows that the query can see.
    fn may_rely_on(self, writer: pg_sys::TransactionId) -> bool {
        // SAFETY: the planner's state lives as long as the planning, and a backend has one thread.
        unsafe {
            // While any session has an older snapshot, which this one could import, a cached plan lasts only for one xmin.
            let horizon = pg_sys::GetOldestNonRemovableTransactionId(ptr::null_mut());
            (*(*self.root).glob).transientPlan |= !pg_sys::TransactionIdPrecedes(writer, horizon);
            pg_sys::TransactionIdPrecedes(writer, pg_sys::TransactionXmin)
        }
    }
}

impl IndexInfo {
    /// The attributes that are read by those expressions of the index which the planner does not have as they are stored.
    fn simplified_attributes(self) -> Vec<i16> {
        let (relation, mut attributes) = (self.rel().number(), Vec::new());
        let stored = Relation::with(self.oid(), pg_sys::NoLock, |index| {
            [index.computed_keys(), index.predicate()].concat()
        });
        // SAFETY: both are lists of expressions.
        let planned = unsafe { [Node::all((*self.raw).indexprs), Node::all((*self.raw).indpred)] }.concat();
        for (position, expression) in stored.into_iter().enumerate() {
            // SAFETY: the expression is a copy, whose Vars are of relation 1.
            unsafe { pg_sys::ChangeVarNodes(expression.raw(), 1, relation as i32, 0) };
            if planned.get(position) != Some(&expression) {
                add_attributes(expression, relation, &mut attributes);
            }
        }
        attributes
    }
}

/// The transaction that wrote a row of the catalogue, which is freed.
///
/// # Safety
/// `row` is NULL or a copy of a tuple.
unsafe fn writer_of(row: pg_sys::HeapTuple) -> Option<pg_sys::TransactionId> {
    // SAFETY: the caller's promise.
    unsafe {
        let writer = pg_sys::htup::HeapTupleHeaderGetXmin(row.as_ref()?.t_data);
        pg_sys::heap_freetuple(row);
        Some(writer)
    }
}
