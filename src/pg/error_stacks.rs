//! PostgreSQL's two stacks for errors, of handlers and of context callbacks, while Rust code runs.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pgrx::pg_sys::{self, ErrorContextCallback};

use super::reserve::make_headroom;

/// Lies at the bottom of the stack of callbacks, so that PostgreSQL calls it for each report before it jumps.
///
/// It cannot be a local variable on top of the stack, as is usual. A Gather node remembers the stack with
/// which it started its workers, and runs it for each of their reports, long after our node has returned.
static mut BOTTOM: ErrorContextCallback =
    ErrorContextCallback { previous: ptr::null_mut(), callback: Some(on_report), arg: ptr::null_mut() };

/// The stack of callbacks with which PostgreSQL has called the innermost of our running functions.
static ENTERED_WITH: AtomicPtr<ErrorContextCallback> = AtomicPtr::new(ptr::null_mut());

extern "C-unwind" fn on_report(_argument: *mut c_void) {
    make_headroom();
}

/// Keeps [`BOTTOM`] on the stack, and puts both stacks back as they were, however the work ends.
pub struct ErrorStacks {
    handler: *mut pg_sys::sigjmp_buf,
    callbacks: *mut ErrorContextCallback,
    outer_entered_with: *mut ErrorContextCallback,
    /// The link that leads to [`BOTTOM`], and what it held before.
    last_link: (*mut *mut ErrorContextCallback, *mut ErrorContextCallback),
}

impl ErrorStacks {
    /// # Safety
    /// The value is dropped before the function that PostgreSQL has called returns.
    #[inline]
    pub unsafe fn save() -> Self {
        // SAFETY: a backend has one thread, and the callbacks belong to callers.
        unsafe {
            let (callbacks, mut link) = (pg_sys::error_context_stack, &raw mut pg_sys::error_context_stack);
            while !(*link).is_null() && *link != &raw mut BOTTOM {
                link = &raw mut (**link).previous;
            }
            let last_link = (link, link.replace(&raw mut BOTTOM));
            let outer_entered_with = ENTERED_WITH.load(Relaxed);
            ENTERED_WITH.store(pg_sys::error_context_stack, Relaxed);
            Self { handler: pg_sys::PG_exception_stack, callbacks, outer_entered_with, last_link }
        }
    }
}

impl Drop for ErrorStacks {
    #[inline]
    fn drop(&mut self) {
        ENTERED_WITH.store(self.outer_entered_with, Relaxed);
        // SAFETY: a backend has one thread, and all of these belong to callers.
        unsafe {
            self.last_link.0.write(self.last_link.1);
            (pg_sys::error_context_stack, pg_sys::PG_exception_stack) = (self.callbacks, self.handler);
        }
        // If the caller was itself called from Rust, pgrx is about to copy the error once more.
        if std::thread::panicking() {
            make_headroom();
        }
    }
}

/// Drops the callbacks of any frames that an error has jumped over.
///
/// pgrx copies an error's text into Rust's strings before it does this itself. A report that is made
/// meanwhile, of a failed allocation, would run callbacks whose frames have been overwritten.
pub fn drop_stale_callbacks() {
    // SAFETY: a backend has one thread, and the callbacks belong to callers.
    unsafe { pg_sys::error_context_stack = ENTERED_WITH.load(Relaxed) }
}
