//! Makes a failed allocation an ordinary error, 53200, where Rust would abort and so restart the server.
//!
//! Rust's hook for failed allocations raises the error, which covers every collection in every crate.
//! Carrying an error through Rust takes memory too: pgrx copies each one into the current memory context,
//! and if that fails five times over, PostgreSQL panics. So the backend holds a reserve, which it never
//! touches, and whenever an error is raised it frees as much of that as the error's way out needs.

use std::alloc::Layout;
use std::ffi::{CStr, c_void};
use std::io::Write;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pgrx::{PgLogLevel, PgSqlErrorCode};

use super::report::ereport;

/// A memory context that cannot get its usual block makes do with one of 1 MB.
const HEADROOM_BYTES: usize = 5 << 18;

/// Each piece is the headroom for one copy of an error. Pieces are freed from the first on.
static RESERVE: [AtomicPtr<c_void>; 4] = [const { AtomicPtr::new(ptr::null_mut()) }; 4];

pub fn install_hook() {
    std::alloc::set_alloc_error_hook(|layout: Layout| raise(layout.size()));
}

fn raise(bytes: usize) {
    let mut detail = [0; 64];
    write!(&mut detail[..], "Failed on request of size {bytes} in opencl_ext.").expect("the sentence fits");
    let detail = CStr::from_bytes_until_nul(&detail).ok();
    ereport(PgLogLevel::ERROR, PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY, c"out of memory", detail, None);
}

fn allocate_piece() -> *mut c_void {
    // SAFETY: no precondition. The compiler must not assume that an unused allocation succeeds.
    std::hint::black_box(unsafe { libc::malloc(HEADROOM_BYTES) })
}

/// Takes back what errors have freed of the reserve, as far as there is memory. False if it has nothing.
#[inline]
pub(super) fn refill() -> bool {
    if RESERVE[0].load(Relaxed).is_null() {
        for piece in RESERVE.iter().rev().filter(|piece| piece.load(Relaxed).is_null()) {
            piece.store(allocate_piece(), Relaxed);
            if piece.load(Relaxed).is_null() {
                break;
            }
        }
    }
    !RESERVE[RESERVE.len() - 1].load(Relaxed).is_null()
}

/// An error context callback, which PostgreSQL calls for each report before it jumps.
pub(super) extern "C-unwind" fn make_headroom(_argument: *mut c_void) {
    let mut pieces = RESERVE.iter().map(|piece| piece.swap(ptr::null_mut(), Relaxed));
    let spare = Some(allocate_piece()).filter(|spare| !spare.is_null());
    if let Some(spare) = spare.or_else(|| pieces.find(|piece| !piece.is_null())) {
        // SAFETY: it came from `malloc`, and nothing else points to it.
        unsafe { libc::free(spare) };
    }
}
