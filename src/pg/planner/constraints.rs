//! The constraints that a plan may rely on.
//!
//! PostgreSQL validates a new constraint against the current rows, but an older snapshot still sees the rows that violated
//! it. A constraint's age is that of the transaction that wrote its row in the catalogue.

use std::ptr;

use pgrx::pg_sys::{self, Oid};

use super::level::Level;
use super::rel::{IndexInfo, Rel};
use crate::pg::compat;
use crate::pg::nodes::node::{Node, add_attributes};
use crate::pg::storage::relation::Relation;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::transactions::is_own;

impl Rel {
    /// Whether no snapshot of this session can see a NULL in a table's attribute. That is PostgreSQL's rule for `indcheckxmin`.
    pub fn forbids_null(self, attribute: i16) -> bool {
        // SAFETY: the row is a copy, and a backend has one thread.
        let is_old = || unsafe {
            let Some(writer) = writer_of(compat::not_null_row(self.table(), attribute)) else { return false };
            // While any session has an older snapshot, this one could import that.
            let horizon = pg_sys::GetOldestNonRemovableTransactionId(ptr::null_mut());
            self.plan_is_transient_if(!pg_sys::TransactionIdPrecedes(writer, horizon));
            pg_sys::TransactionIdPrecedes(writer, pg_sys::TransactionXmin)
        };
        self.declares_not_null(attribute) && is_old()
    }

    /// Whether another transaction has made a unique index on a table or its members, which the statement's snapshot does
    /// not see.
    ///
    /// The stricter rule for NOT NULL would keep every join of the table from the device for as long as any writer
    /// that is older than a REINDEX runs.
    pub(super) fn has_new_unique_index(self) -> bool {
        let members = self.leaves(&[]).into_iter().map(|(leaf, _)| leaf).filter(|&leaf| leaf != self);
        let indexes = members.chain([self]).flat_map(|rel| rel.with_table(|table| table.indexes()));
        let writers = indexes.filter_map(unique_index_writer);
        let mut others = writers.map(pg_sys::TransactionId::into_inner).filter(|&writer| !is_own(writer));
        // SAFETY: no precondition. Another extension may call the planner without a snapshot.
        let has_snapshot = unsafe { pg_sys::ActiveSnapshotSet() };
        let is_new = has_snapshot && others.any(|writer| Snapshot::active().is_running(writer));
        self.plan_is_transient_if(is_new);
        is_new
    }

    /// From 19 on the planner simplifies an index's keys and predicate by NOT NULL, so that `coalesce(a, 0)` passes for `a`.
    /// This takes from the planner, and returns, those indexes of one access method in which the query could meet a NULL.
    pub fn withdraw_unreliable_indexes(self, estimator: usize) -> Vec<IndexInfo> {
        if !compat::SIMPLIFIES_BY_NOT_NULL {
            return Vec::new();
        }
        let is_new = |attribute| self.declares_not_null(attribute) && !self.forbids_null(attribute);
        let is_unreliable = |index: &IndexInfo| index.simplified_attributes().into_iter().any(is_new);
        let withdrawn: Vec<_> = self.indexes(estimator).filter(is_unreliable).collect();
        for index in &withdrawn {
            // SAFETY: the list is the relation's, and no path uses the index yet.
            unsafe {
                (*self.raw).indexlist = pg_sys::list_delete_ptr((*self.raw).indexlist, index.raw.cast())
            };
        }
        withdrawn
    }

    fn declares_not_null(self, attribute: i16) -> bool {
        attribute > 0 && self.with_table(|table| table.forbids_null(attribute as usize - 1))
    }

    /// A transient plan is made anew once the session's xmin has changed.
    fn plan_is_transient_if(self, condition: bool) {
        // SAFETY: the planner's state lives as long as the planning.
        unsafe { (*(*self.root).glob).transientPlan |= condition }
    }
}

impl Level {
    /// The planner turns a semi-join with a unique side into an inner join. Any plan but its own choice might then show
    /// the duplicates that an older snapshot sees.
    pub fn has_new_unique_index(self) -> bool {
        self.base_relations().into_iter().any(|rel| rel.is_table() && rel.has_new_unique_index())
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

/// The transaction that wrote an index's row in pg_index, if the index is unique and valid.
fn unique_index_writer(index: Oid) -> Option<pg_sys::TransactionId> {
    // SAFETY: the tuple is a row of pg_index, and is read before its release.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(pg_sys::SysCacheIdentifier::INDEXRELID as _, index.into());
        let row = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(tuple).as_ref()?;
        let writer = (row.indisunique && row.indisvalid)
            .then(|| pg_sys::htup::HeapTupleHeaderGetXmin((*tuple).t_data));
        pg_sys::ReleaseSysCache(tuple);
        writer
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
