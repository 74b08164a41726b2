//! Makes a failed allocation an ordinary error, 53200, where Rust would abort and so restart the server.
//!
//! Rust's hook for failed allocations raises the error, which covers every collection in every crate. So any
//! allocation may unwind: none belongs in a destructor or a critical section, and whatever outlives the query
//! must be left usable. A `thread_local!` must have no destructor: glibc allocates to register one, and aborts
//! if it cannot.

use std::alloc::Layout;
use std::ffi::CStr;
use std::io::Write;

use pgrx::{PgLogLevel, PgSqlErrorCode};

use super::error_stacks::drop_stale_callbacks;
use super::report::RawReport;

pub fn install_hook() {
    std::alloc::set_alloc_error_hook(|layout: Layout| raise(layout.size()));
}

#[track_caller]
pub(super) fn report(detail: Option<&CStr>) -> RawReport<'_> {
    RawReport {
        level: PgLogLevel::ERROR,
        code: PgSqlErrorCode::ERRCODE_OUT_OF_MEMORY,
        message: c"out of memory",
        detail,
        hint: None,
        origin: std::panic::Location::caller(),
    }
}

fn raise(bytes: usize) {
    let mut detail = [0; 64];
    write!(&mut detail[..], "Failed on request of size {bytes} in opencl_ext.").expect("the sentence fits");
    drop_stale_callbacks();
    report(CStr::from_bytes_until_nul(&detail).ok()).send();
}
