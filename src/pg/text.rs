//! Text between Rust's UTF-8 and the server's encoding.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys;

/// `text` as it is in a UTF-8 database; in any other, with all but ASCII written as `\u{…}`.
pub fn representable(text: &str) -> Cow<'_, str> {
    // SAFETY: no precondition.
    if text.is_ascii() || unsafe { pg_sys::GetDatabaseEncoding() } == pg_sys::pg_enc::PG_UTF8 as i32 {
        return text.into();
    }
    text.chars().map(|c| if c.is_ascii() { c.to_string() } else { c.escape_unicode().to_string() }).collect()
}

pub fn c_string(text: &str) -> CString {
    CString::new(representable(text).replace('\0', "")).expect("the zero bytes are gone")
}

pub fn text_datum(text: &str) -> pg_sys::Datum {
    super::memory::varlena(representable(text).as_bytes())
}

/// Server text for use in a message. Bytes that are not UTF-8 become `\xNN`.
pub fn readable(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

/// # Safety
/// `name` is NULL or a C string.
pub unsafe fn name(name: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if name.is_null() { String::new() } else { readable(unsafe { CStr::from_ptr(name) }.to_bytes()) }
}

pub fn type_name(oid: pg_sys::Oid) -> String {
    // SAFETY: it returns a C string or raises.
    unsafe { name(pg_sys::format_type_be(oid)) }
}
