//! Text between Rust's UTF-8 and the server's encoding.
//!
//! Server text is never converted, since some encodings have no conversion to UTF-8. Outside a UTF-8
//! database, each of its bytes beyond ASCII travels through Rust's strings as a private-use character,
//! and becomes that byte again on its way back.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};

use pgrx::pg_sys;

/// The character that stands for the byte 0.
const FIRST_RAW_BYTE: u32 = 0x10_fe00;

/// The number of the database's encoding.
pub fn encoding() -> i32 {
    // SAFETY: no precondition.
    unsafe { pg_sys::GetDatabaseEncoding() }
}

fn is_utf8_database() -> bool {
    encoding() == pg_sys::pg_enc::PG_UTF8 as i32
}

/// The byte of server text that a character stands for, outside a UTF-8 database.
fn byte_of(character: char) -> Option<u8> {
    let code = u32::from(character);
    u8::try_from(if character.is_ascii() { code } else { code.checked_sub(FIRST_RAW_BYTE)? }).ok()
}

/// `text` as it is in a UTF-8 database. In any other, characters beyond ASCII that did not come from
/// the server, such as a driver's, are written as `\u{…}`.
pub fn representable(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_utf8_database() {
        return text.into();
    }
    let escaped = |c: char| if byte_of(c).is_some() { c.to_string() } else { c.escape_unicode().to_string() };
    text.chars().map(escaped).collect()
}

/// `text` in the server's encoding, without zero bytes.
fn encoded(text: &str) -> Vec<u8> {
    let text = representable(text).replace('\0', "");
    if is_utf8_database() { text.into_bytes() } else { text.chars().filter_map(byte_of).collect() }
}

pub fn c_string(text: &str) -> CString {
    CString::new(encoded(text)).expect("the zero bytes are gone")
}

pub fn text_datum(text: &str) -> pg_sys::Datum {
    super::memory::varlena(&encoded(text))
}

/// Converts text in the server's encoding to a string for a message.
pub fn readable(bytes: &[u8]) -> String {
    if is_utf8_database() {
        return String::from_utf8_lossy(bytes).into();
    }
    let code = |&byte: &u8| u32::from(byte) + if byte.is_ascii() { 0 } else { FIRST_RAW_BYTE };
    bytes.iter().map(code).filter_map(char::from_u32).collect()
}

/// Converts the start of a user's text to a string for a message. It takes the whole characters that fit in
/// `limit` bytes.
pub fn excerpt(bytes: &[u8], limit: i32) -> String {
    let length = i32::try_from(bytes.len()).unwrap_or(i32::MAX);
    // SAFETY: it reads no more than `length` bytes.
    readable(&bytes[..unsafe { pg_sys::pg_mbcliplen(bytes.as_ptr().cast(), length, limit) } as usize])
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

/// A name as SQL must have it.
pub fn quoted(identifier: &str) -> String {
    let identifier = c_string(identifier);
    // SAFETY: it returns its argument or a new C string.
    unsafe { name(pg_sys::quote_identifier(identifier.as_ptr())) }
}

/// Joins names as a sentence does.
pub fn listed(names: &[String]) -> String {
    match names {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => names.concat(),
    }
}

/// As `pg_size_pretty` has it.
pub fn size(bytes: i64) -> String {
    // SAFETY: it takes a bigint, and gives text.
    unsafe {
        let text = pgrx::direct_function_call_as_datum(pg_sys::pg_size_pretty, &[Some(bytes.into())]);
        readable(super::memory::varlena_content(text.expect("it is not NULL"), None))
    }
}
