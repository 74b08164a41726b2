//! Catches PostgreSQL's errors without a subtransaction.

use std::panic::AssertUnwindSafe;

use pgrx::pg_sys::{self, panic::CaughtError};
use pgrx::{PgSqlErrorCode as Code, PgTryBuilder};

use super::{reserve, text};

/// Runs `work`. An error whose code is `expected` is caught and its message returned; any other error
/// propagates.
///
/// # Safety
/// Wherever `work` raises an expected error, it holds nothing that only an abort would release.
pub unsafe fn catch<T>(expected: impl Fn(Code) -> bool, work: impl FnOnce() -> T) -> Result<T, String> {
    // SAFETY: a backend has one thread.
    let (context, holdoffs) = unsafe { (pg_sys::CurrentMemoryContext, pg_sys::InterruptHoldoffCount) };
    let expected = AssertUnwindSafe(expected);
    let caught = move |error: CaughtError| match &error {
        CaughtError::PostgresError(report) if (*expected)(report.sql_error_code()) => {
            // SAFETY: as above. Raising has reset the count, though the caller still has its buffer locks.
            unsafe { (pg_sys::CurrentMemoryContext, pg_sys::InterruptHoldoffCount) = (context, holdoffs) };
            // The report may have freed a piece of the reserve, which the work that follows must not use up.
            let message = current_message();
            reserve::refill();
            Err(message)
        }
        _ => error.rethrow(),
    };
    PgTryBuilder::new(AssertUnwindSafe(|| Ok(work()))).catch_others(caught).execute()
}

/// The message of the error that is being handled. pgrx's copy has lost whatever was not UTF-8.
fn current_message() -> String {
    // SAFETY: the error stays on PostgreSQL's stack until its handler returns.
    unsafe {
        let error = pg_sys::CopyErrorData();
        let message = text::name((*error).message);
        pg_sys::FreeErrorData(error);
        message
    }
}

/// Whether `code` belongs to a class of errors that a function raises only because of its arguments.
pub fn is_about_values(code: Code) -> bool {
    const CLASS: i32 = (1 << 12) - 1;
    let classes = [
        Code::ERRCODE_DATA_EXCEPTION,
        Code::ERRCODE_FEATURE_NOT_SUPPORTED,
        Code::ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION,
    ];
    classes.into_iter().any(|class| code as i32 & CLASS == class as i32)
}
