//! The way from PostgreSQL into Rust.

use std::ptr;

use pgrx::{PgLogLevel, PgSqlErrorCode, pg_sys};

use super::out_of_memory::{make_headroom, refill};

/// Puts PostgreSQL's two stacks for errors back as they were, however the work ends.
struct Stacks {
    callbacks: *mut pg_sys::ErrorContextCallback,
    handler: *mut pg_sys::sigjmp_buf,
}

impl Drop for Stacks {
    fn drop(&mut self) {
        // SAFETY: a backend has one thread, and both belong to frames that are still live.
        unsafe { (pg_sys::error_context_stack, pg_sys::PG_exception_stack) = (self.callbacks, self.handler) }
    }
}

/// Runs `work` as the body of a function that PostgreSQL calls. An error unwinds Rust's frames, and then
/// goes on as PostgreSQL's, even when memory has run out.
///
/// A callback that can only be reached from within such a function needs no more than `#[pg_guard]`.
///
/// # Safety
/// An error jumps over the caller, which must be called by C and own nothing that has a destructor.
#[inline]
pub unsafe fn enter<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's promise. The callback is off its stack again before its frame ends.
    unsafe {
        if !refill() {
            refuse();
        }
        pg_sys::panic::pgrx_extern_c_guard(|| {
            let stacks =
                Stacks { callbacks: pg_sys::error_context_stack, handler: pg_sys::PG_exception_stack };
            let mut callback = pg_sys::ErrorContextCallback {
                previous: stacks.callbacks,
                callback: Some(make_headroom),
                arg: ptr::null_mut(),
            };
            pg_sys::error_context_stack = &raw mut callback;
            let result = work();
            drop(stacks);
            result
        })
    }
}

/// Raises 53200 by a plain jump, which needs no memory.
///
/// # Safety
/// As for [`enter`].
#[cold]
unsafe fn refuse() {
    // SAFETY: the caller's promise.
    unsafe {
        super::report::jump(
            PgLogLevel::ERROR,
            PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY,
            c"out of memory",
            None,
            None,
        )
    }
}
