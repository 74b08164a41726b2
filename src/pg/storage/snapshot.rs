//! Snapshots.

use opencl_ext_core::live::writers::Running;
use pgrx::pg_sys;

use super::relation::Relation;
use super::transactions::with_epoch;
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

    fn data(&self) -> &pg_sys::SnapshotData {
        // SAFETY: the snapshot is alive.
        unsafe { &*self.0 }
    }

    /// False for the snapshots of logical decoding.
    pub fn is_ordinary(self) -> bool {
        self.data().snapshot_type == pg_sys::SnapshotType::SNAPSHOT_MVCC
    }

    /// Every earlier transaction has ended.
    pub fn xmin(self) -> u32 {
        self.data().xmin.into_inner()
    }

    pub fn is_from_recovery(self) -> bool {
        self.data().takenDuringRecovery
    }

    /// On a primary it lists only top-level transactions, which decide for their subtransactions.
    pub fn running(self) -> Running {
        let (data, with_epoch) = (self.data(), with_epoch());
        let (xids, count) = if data.takenDuringRecovery {
            (data.subxip, data.subxcnt as usize)
        } else {
            (data.xip, data.xcnt as usize)
        };
        // SAFETY: the array has so many ids.
        let mut xip: Vec<_> = (0..count).map(|at| with_epoch(unsafe { *xids.add(at) })).collect();
        xip.sort_unstable();
        Running { xmax: with_epoch(data.xmax), xip }
    }

    /// Whether the snapshot takes another's transaction or subtransaction to be running.
    pub fn is_running(self, xid: u32) -> bool {
        // SAFETY: the snapshot is alive.
        unsafe { pg_sys::XidInMVCCSnapshot(xid.into(), self.0) }
    }

    /// If `xid` is running, its top-level transaction, as far as that is known.
    pub fn running_parent(self, xid: u32) -> Option<u32> {
        // SAFETY: a running transaction is no older than the snapshot's `xmin`, so its parent is on record.
        self.is_running(xid)
            .then(|| unsafe { pg_sys::SubTransGetTopmostTransaction(xid.into()) }.into_inner())
    }

    /// Whether `old_snapshot_threshold` may have let VACUUM remove rows of `table` that the snapshot sees.
    pub fn is_too_old_for(self, table: Relation) -> bool {
        table.is_permanent() && compat::is_past_threshold(self.data())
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
        Some(())
    }

    /// Under SERIALIZABLE, records that the snapshot has read the whole relation.
    pub fn lock_predicate(self, relation: Relation) {
        // SAFETY: the relation is open and the snapshot alive.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| PredicateLockRelation(relation.raw(), self.0)) }
    }
}
