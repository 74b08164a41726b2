//! Snapshots.

use pgrx::pg_sys;

use super::relation::Relation;
use crate::pg::compat;

unsafe extern "C-unwind" {
    fn PredicateLockRelation(relation: pg_sys::Relation, snapshot: pg_sys::Snapshot);
}

#[derive(Clone, Copy)]
pub struct Snapshot(pg_sys::Snapshot);

impl Snapshot {
    /// # Safety
    /// The snapshot is an MVCC one, and outlives the wrapper.
    pub unsafe fn new(snapshot: pg_sys::Snapshot) -> Self {
        Self(snapshot)
    }

    /// Returns the snapshot of the running statement.
    pub fn active() -> Self {
        // SAFETY: a function is called under an active snapshot.
        Self(unsafe { pg_sys::GetActiveSnapshot() })
    }

    pub fn raw(self) -> pg_sys::Snapshot {
        self.0
    }

    /// Whether `old_snapshot_threshold` may have let VACUUM remove rows of `table` that the snapshot sees.
    pub fn is_too_old_for(self, table: Relation) -> bool {
        // SAFETY: the snapshot is alive.
        table.is_permanent() && compat::is_past_threshold(unsafe { &*self.0 })
    }

    /// Whether `index` may lack rows that the snapshot sees.
    ///
    /// The primary sees to it that its own snapshots are safe, by waiting for them or by `indcheckxmin`. It
    /// knows nothing of a standby's. Those are safe once they see the index's rows in the catalogue, of
    /// which a build changes at least one.
    pub fn predates(self, index: Relation) -> bool {
        // SAFETY: the snapshot is alive, and the pointer is NULL or the index's catalogue row.
        unsafe {
            let checks_xmin = (*index.raw()).rd_index.as_ref().expect("it is an index").indcheckxmin;
            (checks_xmin && !pg_sys::TransactionIdPrecedes(index.index_row_xmin(), pg_sys::TransactionXmin))
                || ((*self.0).takenDuringRecovery
                    && [index.index_row_xmin(), index.class_row_xmin()]
                        .into_iter()
                        .any(|xmin| pg_sys::XidInMVCCSnapshot(xmin, self.0)))
        }
    }

    /// Comes before any entry of an index is read, so that an insert that the reader misses finds the predicate lock.
    /// `None` if the index may lack rows that the snapshot sees.
    pub fn begin_reading(self, table: Relation, index: Relation) -> Option<()> {
        (!self.predates(index)).then_some(())?;
        if crate::injection_points::guarded("predicate_lock") {
            self.lock_predicate(table);
            self.lock_predicate(index);
        }
        index.count_index_use(1, 0, 0);
        Some(())
    }

    /// Under SERIALIZABLE, records that the snapshot has read the whole relation.
    pub fn lock_predicate(self, relation: Relation) {
        // SAFETY: the relation is open and the snapshot alive.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| PredicateLockRelation(relation.raw(), self.0)) }
    }
}
