//! What a collation and the server's encoding do to the bytes of strings.

use opencl_ext_core::strings::Encoding;
use pgrx::pg_sys::{self, Oid};

pub fn encoding() -> Encoding {
    // SAFETY: no precondition.
    match unsafe { (pg_sys::GetDatabaseEncoding(), pg_sys::pg_database_encoding_max_length()) } {
        (_, 1) => Encoding::SingleByte,
        (encoding, _) if encoding == pg_sys::pg_enc::PG_UTF8 as i32 => Encoding::Utf8,
        _ => Encoding::OtherMultibyte,
    }
}

/// Whether strings sort as their bytes do.
pub fn sorts_as_c(collation: Oid) -> bool {
    // SAFETY: both raise for an unknown collation.
    collation != Oid::INVALID
        && unsafe {
            #[cfg(any(feature = "pg18", feature = "pg19"))]
            let is_c = (*pg_sys::pg_newlocale_from_collation(collation)).collate_is_c;
            #[cfg(not(any(feature = "pg18", feature = "pg19")))]
            let is_c = pg_sys::lc_collate_is_c(collation);
            is_c
        }
}

/// Whether only the letters of ASCII have two cases.
pub fn folds_as_c(collation: Oid) -> bool {
    // SAFETY: both raise for an unknown collation.
    collation != Oid::INVALID
        && unsafe {
            #[cfg(any(feature = "pg18", feature = "pg19"))]
            let is_c = (*pg_sys::pg_newlocale_from_collation(collation)).ctype_is_c;
            #[cfg(not(any(feature = "pg18", feature = "pg19")))]
            let is_c = pg_sys::lc_ctype_is_c(collation);
            is_c
        }
}

/// Whether ILIKE under the C locale finds all that the pattern describes. In a single-byte encoding, that of 19rc1
/// misses a letter beyond ASCII that follows a `%`, so its answer can be had only by calling it.
pub fn has_reliable_ilike(pattern: &[u8]) -> bool {
    pg_sys::PG_MAJORVERSION_NUM < 19 || pattern.is_ascii() || !matches!(encoding(), Encoding::SingleByte)
}

/// Whether strings are equal only if their bytes are.
pub fn is_deterministic(collation: Oid) -> bool {
    // SAFETY: it raises for an unknown collation.
    collation != Oid::INVALID && unsafe { pg_sys::get_collation_isdeterministic(collation) }
}
