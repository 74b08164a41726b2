//! What a background worker needs that is connected to a database.

use std::cell::Cell;
use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use super::catch::catch;
use super::storage::relation::database;
use super::storage::snapshot::Snapshot;
use super::{background, compat};

thread_local! {
    static LEAVES_WHEN_CLAIMED: Cell<bool> = const { Cell::new(false) };
}

/// Makes [`check_for_interrupts`] end this worker once its database is claimed. A command waits only five seconds for that.
pub fn leave_when_claimed() {
    LEAVES_WHEN_CLAIMED.set(true);
}

/// Called every few milliseconds of long work, in any process.
pub fn check_for_interrupts() {
    if LEAVES_WHEN_CLAIMED.get() && is_database_claimed() {
        compat::terminate();
    }
    super::check_for_interrupts();
}

/// Sets up a background worker that has just started.
pub fn connect(database: Oid) {
    background::take_signals();
    // SAFETY: this is a background worker's start. It serves a session that is connected already.
    unsafe {
        pg_sys::BackgroundWorkerInitializeConnectionByOid(
            database,
            Oid::INVALID,
            pg_sys::BGWORKER_BYPASS_ALLOWCONN,
        )
    };
    // The database's settings are meant for its clients.
    overrule(c"default_transaction_isolation", c"read committed");
    if pg_sys::PG_MAJORVERSION_NUM >= 17 {
        overrule(c"transaction_timeout", c"0");
    }
}

pub fn overrule(setting: &CStr, value: &CStr) {
    let (context, source) = (pg_sys::GucContext::PGC_SUSET, pg_sys::GucSource::PGC_S_OVERRIDE);
    // SAFETY: both are C strings.
    unsafe { pg_sys::SetConfigOption(setting.as_ptr(), value.as_ptr(), context, source) }
}

/// Runs `work` in a transaction of its own. An error ends the worker.
pub fn transaction<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the worker is connected, and in no transaction.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        pg_sys::StartTransactionCommand();
        let result = work();
        pg_sys::CommitTransactionCommand();
        pg_sys::pgstat_report_stat(false);
        result
    }
}

/// For a worker that is connected to no database.
pub fn has_database(database: Oid) -> bool {
    // SAFETY: the catalogue of databases is shared, and can be read in any transaction.
    transaction(|| !unsafe { pg_sys::get_database_name(database) }.is_null())
}

/// Runs `work`, which writes nothing, and then releases whatever it has locked or opened. An error's message is
/// returned, unless the error is a cancel or a conflict with recovery.
pub fn isolated<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    use pgrx::PgSqlErrorCode::{
        ERRCODE_QUERY_CANCELED, ERRCODE_T_R_DEADLOCK_DETECTED, ERRCODE_T_R_SERIALIZATION_FAILURE,
    };
    let is_local = |code| {
        ![ERRCODE_QUERY_CANCELED, ERRCODE_T_R_DEADLOCK_DETECTED, ERRCODE_T_R_SERIALIZATION_FAILURE]
            .contains(&code)
    };
    // SAFETY: the caller is in a transaction. The rollback releases what an error has left.
    unsafe {
        let (context, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        let outcome = catch(is_local, work);
        pg_sys::RollbackAndReleaseCurrentSubTransaction();
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (context, owner);
        outcome
    }
}

/// Runs `work` under a new snapshot, which it must not keep.
pub fn with_snapshot<T>(work: impl FnOnce(Snapshot) -> T) -> T {
    // SAFETY: the caller is in a transaction.
    unsafe { pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot()) };
    let result = work(Snapshot::active());
    // SAFETY: it has been pushed above. The catalogue's snapshot would hold back VACUUM too, and is taken anew if needed.
    unsafe {
        pg_sys::PopActiveSnapshot();
        pg_sys::InvalidateCatalogSnapshot();
    }
    result
}

/// Whether a command waits for all to leave the database, to drop, copy, rename or move it. Each of those locks it first.
pub fn is_database_claimed() -> bool {
    let tag = pg_sys::LOCKTAG {
        locktag_field2: pg_sys::DatabaseRelationId.to_u32(),
        locktag_field3: database().to_u32(),
        locktag_type: pg_sys::LockTagType::LOCKTAG_OBJECT as u8,
        locktag_lockmethodid: pg_sys::DEFAULT_LOCKMETHOD as u8,
        ..Default::default()
    };
    let mode = pg_sys::RowExclusiveLock as i32;
    // SAFETY: a session's lock needs no transaction, and is released only if it has been taken.
    unsafe {
        let is_claimed =
            pg_sys::LockAcquire(&tag, mode, true, true) == pg_sys::LockAcquireResult::LOCKACQUIRE_NOT_AVAIL;
        if !is_claimed {
            pg_sys::LockRelease(&tag, mode, true);
        }
        is_claimed
    }
}
