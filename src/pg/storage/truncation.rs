//! Truncates a relation's file, under the exclusive lock that this needs.

use std::ffi::CStr;
use std::panic::AssertUnwindSafe;
use std::ptr;
use std::time::{Duration, Instant};

use pgrx::{PgSqlErrorCode, PgTryBuilder, pg_sys};

use super::relation::{Relation, database};
use crate::pg::compat;
use crate::pg::nodes::list::items;

const MODE: i32 = pg_sys::AccessExclusiveLock as i32;

/// Whether the running VACUUM may truncate a table: by its TRUNCATE option, or else by the table's setting.
///
/// An access method is not told the statement's options, and the library may be loaded only after the
/// statement has begun, too late for a hook. So they are read from the active portal.
pub fn vacuum_may_truncate(table: Relation) -> bool {
    // SAFETY: a portal's statements are planned ones, and each struct is that of its tag. A heap's options
    // are NULL or the standard ones.
    unsafe {
        let statements = pg_sys::ActivePortal.as_ref().map_or(ptr::null_mut(), |portal| portal.stmts);
        let options = items::<pg_sys::PlannedStmt>(statements)
            .map(|statement| (*statement).utilityStmt)
            .filter(|&utility| pgrx::is_a(utility, pg_sys::NodeTag::T_VacuumStmt))
            .flat_map(|vacuum| items::<pg_sys::DefElem>((*vacuum.cast::<pg_sys::VacuumStmt>()).options));
        match options.filter(|&option| CStr::from_ptr((*option).defname) == c"truncate").last() {
            Some(option) => pg_sys::defGetBoolean(option),
            None => {
                compat::vacuum_truncates((*table.raw()).rd_options.cast::<pg_sys::StdRdOptions>().as_ref())
            }
        }
    }
}

/// A relation that this backend is able to lock and truncate.
#[derive(Clone, Copy)]
pub struct Truncator<'a>(Relation<'a>);

/// Proof that nobody else has the relation open.
pub struct Exclusive<'a>(Relation<'a>);

impl<'a> Truncator<'a> {
    pub fn new(relation: Relation<'a>) -> Option<Self> {
        // The lock would not keep out another statement of this backend that has the relation open. Taking it
        // also needs a transaction id, which parallel mode forbids.
        // SAFETY: the relation is open.
        unsafe { (*relation.raw()).rd_refcnt == 1 && !pg_sys::IsInParallelMode() }.then_some(Self(relation))
    }

    /// Returns the virtual ids of the other transactions that hold a lock on the relation.
    pub fn users(self) -> foldhash::HashSet<[u32; 2]> {
        const _: () = assert!(size_of::<pg_sys::VirtualTransactionId>() == size_of::<[u32; 2]>());
        let tag = pg_sys::LOCKTAG {
            locktag_field1: database().to_u32(),
            locktag_field2: self.0.oid().to_u32(),
            locktag_type: pg_sys::LockTagType::LOCKTAG_RELATION as u8,
            locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
            ..Default::default()
        };
        let mut count = 0;
        // SAFETY: it returns so many ids, each two 32-bit integers, in the current memory context.
        unsafe {
            let ids = pg_sys::GetLockConflicts(&tag, MODE, &mut count);
            std::slice::from_raw_parts(ids.cast(), count as usize).iter().copied().collect()
        }
    }

    /// Tries to take the lock until `timeout` runs out. It does not queue, so it blocks nobody meanwhile.
    pub fn poll(self, timeout: Duration) -> Option<Exclusive<'a>> {
        let start = Instant::now();
        // SAFETY: the relation is open.
        while !unsafe { pg_sys::ConditionalLockRelation(self.0.raw(), MODE) } {
            if start.elapsed() >= timeout {
                return None;
            }
            crate::pg::background::sleep(Duration::from_millis(1));
        }
        Some(Exclusive(self.0))
    }

    /// Queues for the lock for at most `timeout`. Later requests for a lock wait behind this one.
    pub fn queue(self, timeout: Duration) -> Option<Exclusive<'a>> {
        // SAFETY: the relation is open, and a backend has one thread. A lock timeout leaves the queue
        // before it raises, and nothing else is under way, so it can be caught without a subtransaction.
        unsafe {
            let previous = pg_sys::LockTimeout;
            pg_sys::LockTimeout = timeout.as_millis() as i32;
            let wait = AssertUnwindSafe(|| {
                pg_sys::LockRelation(self.0.raw(), MODE);
                // The timeout may have struck just after the grant.
                crate::pg::check_for_interrupts();
                true
            });
            let granted = PgTryBuilder::new(wait)
                .catch_when(PgSqlErrorCode::ERRCODE_LOCK_NOT_AVAILABLE, |_| false)
                .finally(|| pg_sys::LockTimeout = previous)
                .execute();
            // A lock that came along with the timeout may not have been logged for standbys.
            if !granted && pg_sys::CheckRelationLockedByMe(self.0.raw(), MODE, false) {
                pg_sys::UnlockRelation(self.0.raw(), MODE);
            }
            granted.then_some(Exclusive(self.0))
        }
    }
}

impl Exclusive<'_> {
    /// Truncates the file to `length` blocks, and releases the lock. The change that freed the other blocks
    /// must already be in the WAL.
    pub fn truncate<E>(self, length: Result<u32, E>) -> Result<(), E> {
        // SAFETY: the relation is open and locked.
        unsafe {
            if let Ok(blocks) = length
                && blocks < self.0.blocks()
            {
                // Not every release flushes the log before it cuts a file that has only a main fork.
                pg_sys::XLogFlush(pg_sys::XactLastRecEnd);
                pg_sys::RelationTruncate(self.0.raw(), blocks);
            }
            pg_sys::UnlockRelation(self.0.raw(), MODE);
        }
        length.map(drop)
    }
}
