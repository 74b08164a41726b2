//! The entry point through which every call from PostgreSQL reaches Rust.

use pgrx::pg_sys;

use super::error_stacks::ErrorStacks;
use super::{out_of_memory, reserve};

/// Runs `work` as the body of a function that PostgreSQL calls. An error unwinds Rust's frames, and then
/// goes on as PostgreSQL's, even when memory has run out.
///
/// A callback that can only be reached from within such a function needs no more than `#[pg_guard]`.
///
/// # Safety
/// An error jumps over the caller, which must be called by C and own nothing that has a destructor.
#[inline]
pub unsafe fn enter<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's promise.
    unsafe {
        if !reserve::refill() {
            // A plain jump needs no memory.
            out_of_memory::report(None).send_unguarded();
        }
        pg_sys::panic::pgrx_extern_c_guard(|| {
            let _stacks = ErrorStacks::save();
            work()
        })
    }
}
