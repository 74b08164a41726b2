//! Transaction ids, and the commit log.

use pgrx::pg_sys::{self, TransactionId};

use crate::pg::compat;

/// The position of `XactTruncationLock` in `MainLWLockArray`, from PostgreSQL 15 to 18.
const TRUNCATION_LOCK: usize = 44;
/// The commit log keeps one WAL position for so many transactions. Asking for each would hold up those that commit.
const XIDS_PER_GROUP: u32 = 32;

/// Gives ids of recent transactions their epoch.
pub fn with_epoch() -> impl Fn(TransactionId) -> u64 {
    // SAFETY: no precondition.
    let next = unsafe { pg_sys::ReadNextFullTransactionId() }.value;
    move |xid| next.wrapping_add_signed((xid.into_inner().wrapping_sub(next as u32) as i32).into())
}

/// Whether `xid` is this transaction, or a subtransaction of it that has not been rolled back.
pub fn is_own(xid: u32) -> bool {
    // SAFETY: no precondition.
    unsafe { pg_sys::TransactionIdIsCurrentTransactionId(xid.into()) }
}

/// Whether this transaction may have changed a row.
pub fn has_written() -> bool {
    // SAFETY: no precondition.
    unsafe { pg_sys::GetTopTransactionIdIfAny() != TransactionId::INVALID }
}

pub fn started_at() -> pg_sys::TimestampTz {
    // SAFETY: no precondition.
    unsafe { pg_sys::GetCurrentTransactionStartTimestamp() }
}

/// Whether all statements read with the transaction's first snapshot.
pub fn keeps_one_snapshot() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 }
}

pub fn is_serializable() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::XactIsoLevel == pg_sys::XACT_SERIALIZABLE as i32 }
}

pub fn in_parallel_worker() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::ParallelWorkerNumber >= 0 }
}

/// A WAL position that no asynchronous commit among these ended transactions lies beyond. Any other commit has been
/// flushed before it became visible.
pub fn last_commit(xids: impl Iterator<Item = u32>) -> u64 {
    let (mut last, mut last_group) = (0, None);
    // SAFETY: the lock keeps the commit log from being truncated, and an error releases it by aborting.
    unsafe {
        let lock = &raw mut (*pg_sys::MainLWLockArray.add(TRUNCATION_LOCK)).lock;
        pg_sys::LWLockAcquire(lock, pg_sys::LWLockMode::LW_SHARED);
        let oldest = compat::oldest_in_commit_log();
        for xid in xids.map(TransactionId::from).filter(|&xid| pg_sys::TransactionIdIsNormal(xid)) {
            let group = Some(xid.into_inner() / XIDS_PER_GROUP);
            if group != last_group && !pg_sys::TransactionIdPrecedes(xid, oldest) {
                last_group = group;
                // `TransactionIdGetCommitLSN` would answer from a cache that can be stale.
                let mut position = 0;
                pg_sys::TransactionIdGetStatus(xid, &mut position);
                last = last.max(position);
            }
        }
        pg_sys::LWLockRelease(lock);
    }
    last
}
