//! Errors, warnings and notices, which go through PostgreSQL's own `ereport`.
//!
//! pgrx's reports can only hold UTF-8, and a message must be in the server's encoding.

use std::ffi::{CStr, c_char, c_int};
use std::panic::Location;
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

/// A report whose text is in the server's encoding. Sending it allocates only in PostgreSQL's context for errors.
#[derive(Clone, Copy)]
pub(super) struct RawReport<'a> {
    pub level: PgLogLevel,
    pub code: Code,
    pub message: &'a CStr,
    pub detail: Option<&'a CStr>,
    pub hint: Option<&'a CStr>,
    pub origin: &'static Location<'static>,
}

impl RawReport<'_> {
    /// Sends the report. At the level ERROR this unwinds.
    pub fn send(self) {
        // SAFETY: the boundary catches the jump.
        unsafe { pg_guard_ffi_boundary(|| self.send_unguarded()) }
    }

    /// The `ereport` macro itself.
    ///
    /// # Safety
    /// An error jumps over the callers, up to the nearest handler. They must own nothing that has a destructor.
    #[cold]
    pub unsafe fn send_unguarded(self) {
        let Self { level, code, message, detail, hint, origin } = self;
        let verbatim = c"%s".as_ptr();
        // SAFETY: the caller's promise; each format takes one C string, and the origin's are static.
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
                errfinish(origin.file_as_c_str().as_ptr(), origin.line() as c_int, c"opencl_ext".as_ptr());
            }
        }
    }
}

/// A message for the client or the log.
pub struct Report {
    code: Code,
    message: String,
    detail: Option<String>,
    hint: Option<String>,
    origin: &'static Location<'static>,
}

impl Report {
    #[track_caller]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), detail: None, hint: None, origin: Location::caller() }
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
        let (message, detail, hint) = (&c_string(&self.message), detail.as_deref(), hint.as_deref());
        RawReport { level, code: self.code, message, detail, hint, origin: self.origin }.send();
    }
}

/// Makes a report with the code for successful completion.
#[track_caller]
pub fn notice(message: impl Into<String>) -> Report {
    Report::new(Code::ERRCODE_SUCCESSFUL_COMPLETION, message)
}
