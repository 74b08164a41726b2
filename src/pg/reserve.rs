//! Memory that is set aside so that an error can leave Rust when all the rest has run out.
//!
//! Wherever an error passes from C into Rust, pgrx copies it into the current memory context and into Rust's
//! strings, and the backend may crash if that fails. So the backend holds a reserve, which it never touches,
//! and frees a piece of it before each copy for which there would be no room otherwise.

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// A memory context that cannot get its usual block makes do with one of 1 MB.
const HEADROOM_BYTES: usize = 5 << 18;

/// Each piece is the headroom for one copy of an error. Pieces are freed from the first on.
static RESERVE: [AtomicPtr<c_void>; 4] = [const { AtomicPtr::new(ptr::null_mut()) }; 4];

fn allocate_piece() -> *mut c_void {
    // SAFETY: no precondition. The compiler must not assume that an unused allocation succeeds.
    std::hint::black_box(unsafe { libc::malloc(HEADROOM_BYTES) })
}

/// Allocates again the pieces that errors have freed, as far as memory allows. Returns false if the reserve
/// is empty.
#[inline]
pub fn refill() -> bool {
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

/// Makes sure that there is enough free memory for one copy of an error.
#[cold]
pub fn make_headroom() {
    let mut pieces = RESERVE.iter().map(|piece| piece.swap(ptr::null_mut(), Relaxed));
    let spare = Some(allocate_piece()).filter(|spare| !spare.is_null());
    if let Some(spare) = spare.or_else(|| pieces.find(|piece| !piece.is_null())) {
        // SAFETY: it came from `malloc`, and nothing else points to it.
        unsafe { libc::free(spare) };
    }
}
