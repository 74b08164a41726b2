//! Recognises this library's functions and types in the catalogue.

use pgrx::pg_sys::{self, Oid};

use super::memory::varlena_content;

/// The name by which PostgreSQL loads this library.
pub const NAME: &std::ffi::CStr = c"opencl_ext";

/// Whether `function` is bound to `symbol` of this library. Only a superuser can make such a function, and its
/// name and schema do not matter.
pub fn is_own_function(function: Oid, symbol: &str) -> bool {
    let cache = pg_sys::SysCacheIdentifier::PROCOID as _;
    // SAFETY: the tuple is a row of pg_proc, both fields are text, and they are read before its release.
    unsafe {
        let tuple = pg_sys::SearchSysCache1(cache, function.into());
        let Some(row) = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(tuple).as_ref() else {
            return false;
        };
        let text = |field: u32| {
            let mut is_null = false;
            let value = pg_sys::SysCacheGetAttr(cache, tuple, field as i16, &mut is_null);
            if is_null { &[] } else { varlena_content(value, None) }
        };
        let is_own = row.prolang.to_u32() == pg_sys::ClanguageId
            && text(pg_sys::Anum_pg_proc_prosrc) == symbol.as_bytes()
            && text(pg_sys::Anum_pg_proc_probin).rsplit(|&byte| byte == b'/').next() == Some(NAME.to_bytes());
        pg_sys::ReleaseSysCache(tuple);
        is_own
    }
}

/// Whether the input function of a type, or of a domain's base type, is `symbol` of this library.
pub fn is_own_type(type_oid: Oid, symbol: &str) -> bool {
    let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: both raise for an unknown type.
    unsafe { pg_sys::getTypeInputInfo(pg_sys::getBaseType(type_oid), &mut input, &mut parameter) };
    is_own_function(input, symbol)
}
