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
use crate::pg::storage::transactions::{is_own, keeps_one_snapshot};

impl Rel {
    /// Whether no snapshot of this session can see a NULL in a table's attribute.
    pub fn forbids_null(self, attribute: i16) -> bool {
        // SAFETY: the row is a copy.
        let writer = || unsafe { writer_of(compat::not_null_row(self.table(), attribute)) };
        self.declares_not_null(attribute) && writer().is_some_and(|writer| self.session_sees(&[writer]))
    }

    /// Whether every unique index on a table or its members is older than all snapshots of this session.
    pub(super) fn obeys_unique_indexes(self) -> bool {
        let tables = self.with_descendants().into_iter();
        let indexes = tables.flat_map(|rel| rel.with_table(|table| table.indexes()));
        self.session_sees(&indexes.flat_map(unique_index_writers).collect::<Vec<_>>())
    }

    /// Whether the statement's snapshot is older than a unique index on a table or its members.
    ///
    /// Joins use this looser test. The stricter `obeys_unique_indexes` would keep every join of the table from
    /// the device for as long as any writer that is older than a REINDEX runs.
    fn has_new_unique_index(self) -> bool {
        // A table that this transaction has created has no rows that another has deleted.
        let indexes = |table: Relation| if table.is_new() { Vec::new() } else { table.indexes() };
        let indexes = self.with_descendants().into_iter().flat_map(|rel| rel.with_table(indexes));
        let writers: Vec<_> = indexes.flat_map(unique_index_writers).collect();
        self.replan_until_all_see(&writers);
        // SAFETY: no precondition. Another extension may call the planner without a snapshot.
        let has_snapshot = unsafe { pg_sys::ActiveSnapshotSet() };
        writers.into_iter().map(pg_sys::TransactionId::into_inner).any(|writer| match is_own(writer) {
            true => keeps_one_snapshot(),
            false => has_snapshot && Snapshot::active().is_running(writer),
        })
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

    /// Whether the writers are older than all snapshots of this session, which is PostgreSQL's rule for `indcheckxmin`.
    fn session_sees(self, writers: &[pg_sys::TransactionId]) -> bool {
        self.replan_until_all_see(writers);
        // SAFETY: a backend has one thread.
        writers.iter().all(|&xid| unsafe { pg_sys::TransactionIdPrecedes(xid, pg_sys::TransactionXmin) })
    }

    /// While any session has a snapshot that is older than a writer, this one could import that. The plan is then
    /// transient, so that it is made anew once the session's xmin has changed.
    fn replan_until_all_see(self, writers: &[pg_sys::TransactionId]) {
        // SAFETY: the planner's state lives as long as the planning.
        unsafe {
            let horizon = pg_sys::GetOldestNonRemovableTransactionId(ptr::null_mut());
            (*(*self.root).glob).transientPlan |=
                writers.iter().any(|&writer| !pg_sys::TransactionIdPrecedes(writer, horizon));
        }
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

/// If an index is unique and valid, the transactions that have made it so, and that have attached it to a parent's.
fn unique_index_writers(index: Oid) -> Vec<pg_sys::TransactionId> {
    use pg_sys::SysCacheIdentifier::{INDEXRELID, RELOID};
    let none = pg_sys::Datum::null();
    // SAFETY: both caches have one key, and the rows are copies. The first is of pg_index.
    unsafe {
        let row_in = |cache| pg_sys::SearchSysCacheCopy(cache as _, index.into(), none, none, none);
        let row = row_in(INDEXRELID);
        let flags = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_index>(row).as_ref();
        let is_key = flags.is_some_and(|flags| flags.indisunique && flags.indisvalid);
        let Some(builder) = writer_of(row).filter(|_| is_key) else { return Vec::new() };
        let attacher = pg_sys::get_rel_relispartition(index).then(|| writer_of(row_in(RELOID))).flatten();
        [builder].into_iter().chain(attacher).collect()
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
