//! Errors, warnings and notices, which go through PostgreSQL's own `ereport`.
//!
//! pgrx's reports can only hold UTF-8, and a message must be in the server's encoding.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::{PgLogLevel, PgSqlErrorCode as Code};

use super::text::c_string;

unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errcode(code: c_int) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
}

/// Sends a report whose text is in the server's encoding. It allocates nothing but in PostgreSQL's
/// context for errors, and unwinds if `level` is that of an error.
pub fn ereport(level: PgLogLevel, code: Code, message: &CStr, detail: Option<&CStr>, hint: Option<&CStr>) {
    // SAFETY: the boundary catches the jump.
    unsafe { pg_guard_ffi_boundary(|| jump(level, code, message, detail, hint)) }
}

/// The `ereport` macro itself.
///
/// # Safety
/// An error jumps over the callers, up to the nearest handler. They must own nothing that has a destructor.
pub(super) unsafe fn jump(
    level: PgLogLevel,
    code: Code,
    message: &CStr,
    detail: Option<&CStr>,
    hint: Option<&CStr>,
) {
    let verbatim = c"%s".as_ptr();
    // SAFETY: the caller's promise; each format takes one C string.
    unsafe {
        if errstart(level as c_int, ptr::null()) {
            errcode(code as c_int);
            errmsg_internal(verbatim, message.as_ptr());
            if let Some(detail) = detail {
                errdetail_internal(verbatim, detail.as_ptr());
            }
            if let Some(hint) = hint {
                errhint(verbatim, hint.as_ptr());
            }
            errfinish(c"opencl_ext".as_ptr(), 0, ptr::null());
        }
    }
}

/// A message for the client or the log.
pub struct Report {
    code: Code,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
}

impl Report {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, hint: None }
    }

    pub fn detail(self, detail: impl Into<String>) -> Self {
        Self { detail: Some(detail.into()), ..self }
    }

    /// Puts a sentence before the detail.
    pub fn explain(self, sentence: &str) -> Self {
        let detail = self.detail.as_ref().map_or(sentence.into(), |detail| format!("{sentence} {detail}"));
        self.detail(detail)
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn raise(self) -> ! {
        self.send(PgLogLevel::ERROR);
        unreachable!("an error does not return")
    }

    pub fn warn(self) {
        self.send(PgLogLevel::WARNING);
    }

    pub fn notice(self) {
        self.send(PgLogLevel::NOTICE);
    }

    pub fn log(self) {
        self.send(PgLogLevel::LOG);
    }

    fn send(self, level: PgLogLevel) {
        let [detail, hint] = [self.detail, self.hint].map(|text| text.as_deref().map(c_string));
        ereport(level, self.code, &c_string(&self.message), detail.as_deref(), hint.as_deref());
    }
}

/// A report that is not of a failure.
pub fn notice(message: impl Into<String>) -> Report {
    Report::new(Code::ERRCODE_SUCCESSFUL_COMPLETION, message)
}
