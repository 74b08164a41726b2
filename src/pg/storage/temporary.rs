//! Temporary files, which count against `temp_file_limit`.

use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys;

use crate::pg::report::Report;

/// It lives in the memory context that was current when it was made. After an error the abort removes it.
pub struct TemporaryFile(*mut pg_sys::BufFile);

fn unreadable() -> ! {
    Report::new(Code::ERRCODE_IO_ERROR, "could not read a temporary file of groups back").raise()
}

impl TemporaryFile {
    /// # Safety
    /// The current memory context outlives the file.
    pub unsafe fn new() -> Self {
        // SAFETY: no precondition.
        Self(unsafe { pg_sys::BufFileCreateTemp(false) })
    }

    pub fn write(&mut self, bytes: &[u8]) {
        // SAFETY: the file is open, and the call only reads the bytes.
        unsafe { pg_sys::BufFileWrite(self.0, bytes.as_ptr().cast_mut().cast(), bytes.len()) }
    }

    pub fn rewind(&mut self) {
        // SAFETY: the file is open.
        if unsafe { pg_sys::BufFileSeek(self.0, 0, 0, libc::SEEK_SET) } != 0 {
            unreadable()
        }
    }

    pub fn read(&mut self, into: &mut [u8]) {
        // SAFETY: the file is open, and the call writes at most that many bytes.
        if unsafe { pg_sys::BufFileRead(self.0, into.as_mut_ptr().cast(), into.len()) } != into.len() {
            unreadable()
        }
    }

    pub fn close(self) {
        // SAFETY: the file is open, and this is its last use.
        unsafe { pg_sys::BufFileClose(self.0) }
    }
}
