//! Any type that has no variant of its own in [`super::Type`]. Its values are kept as their binary images.

use pgrx::pg_sys::{self, Datum, Oid};
use serde::{Deserialize, Serialize};

use crate::pg::fmgr::array::{Storage, element_type};
use crate::pg::fmgr::function::defaults;
use crate::pg::fmgr::operator_class::{has_composite, has_equal_images, kind};
use crate::pg::memory::{copy_bytes, varlena, varlena_content};

const NAME_BYTES: usize = pg_sys::NAMEDATALEN as usize;
/// These compare as their bytes do; `name` only under a collation that does.
const BYTEWISE_ORDER: [Oid; 5] =
    [pg_sys::BYTEAOID, pg_sys::CHAROID, pg_sys::MACADDROID, pg_sys::MACADDR8OID, pg_sys::NAMEOID];
/// These have only a hash class, which cannot declare that equal values have the same bytes.
const BYTEWISE_EQUALITY: [Oid; 2] = [pg_sys::XIDOID, pg_sys::CIDOID];

/// Which bytes of a Datum are its image.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Layout {
    /// So many low bytes of the Datum itself.
    ByValue(u8),
    /// So many bytes that it points to.
    Fixed(u16),
    /// The bytes of a `name` before its first zero.
    Name,
    /// The detoasted content of a varlena, which is at least as long as the `header` of its kind of type.
    Varlena { header: u8 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Other {
    oid: u32,
    layout: Layout,
    bytewise_equality: bool,
}

impl Other {
    pub(super) const INTERVAL: Self = Self {
        oid: pg_sys::INTERVALOID.to_u32(),
        layout: Layout::Fixed(super::interval::BYTES as u16),
        bytewise_equality: false,
    };

    /// Describes a type that is no domain. `None` if no table could store it.
    pub(super) fn of(oid: Oid) -> Option<Self> {
        // A cidr is an inet, and has no operators of its own.
        let oid = if oid == pg_sys::CIDROID { pg_sys::INETOID } else { oid };
        let is_array = element_type(oid) != Oid::INVALID;
        let header = match kind(oid) {
            pg_sys::TYPTYPE_COMPOSITE => 19,
            pg_sys::TYPTYPE_RANGE => 5,
            pg_sys::TYPTYPE_MULTIRANGE => 8,
            pg_sys::TYPTYPE_BASE if is_array => 12,
            pg_sys::TYPTYPE_BASE if oid == pg_sys::INETOID => 6,
            pg_sys::TYPTYPE_BASE if oid == pg_sys::JSONBOID => 4,
            pg_sys::TYPTYPE_BASE => 0,
            _ => return None,
        };
        let storage = Storage::of(oid);
        let layout = match storage.length {
            _ if oid == pg_sys::NAMEOID => Layout::Name,
            -1 => Layout::Varlena { header },
            length if storage.is_by_value() => Layout::ByValue(length.try_into().ok()?),
            length => Layout::Fixed(length.try_into().ok()?),
        };
        // Equal arrays can differ in their bytes: one may keep a bitmap for NULLs that it no longer has.
        let bytewise_equality = BYTEWISE_ORDER.contains(&oid)
            || BYTEWISE_EQUALITY.contains(&oid)
            || (!is_array && has_equal_images(oid));
        Some(Self { oid: oid.to_u32(), layout, bytewise_equality })
    }

    pub(super) fn oid(self) -> Oid {
        self.oid.into()
    }

    /// Every composite type counts as having an equality. A field without one can be added at any time, and
    /// the index must still be restored from a dump.
    pub(super) fn has_equality(self) -> bool {
        has_composite(self.oid()) || defaults(self.oid()).equality != Oid::INVALID
    }

    pub(super) fn has_bytewise_equality(self) -> bool {
        self.bytewise_equality
    }

    pub(super) fn has_bytewise_order(self) -> bool {
        BYTEWISE_ORDER.contains(&self.oid())
    }

    /// # Safety
    /// As for [`super::Type::bytes`].
    pub(super) unsafe fn bytes(self, datum: &Datum, wanted: Option<usize>) -> &[u8] {
        // SAFETY: the caller's promise. Only little-endian hosts are supported, and a name ends with a zero.
        unsafe {
            match self.layout {
                Layout::ByValue(length) => {
                    std::slice::from_raw_parts(std::ptr::from_ref(datum).cast(), length.into())
                }
                Layout::Fixed(length) => std::slice::from_raw_parts(datum.cast_mut_ptr(), length.into()),
                Layout::Name => std::ffi::CStr::from_ptr(datum.cast_mut_ptr()).to_bytes(),
                Layout::Varlena { .. } => varlena_content(*datum, wanted),
            }
        }
    }

    /// The Datum of an image, in the current context and aligned for any type. `None` for a wrong length.
    pub(super) fn datum(self, bytes: &[u8]) -> Option<Datum> {
        match self.layout {
            Layout::ByValue(length) if bytes.len() == usize::from(length) => by_value(bytes),
            Layout::Fixed(length) if bytes.len() == usize::from(length) => Some(copy_bytes(bytes).into()),
            Layout::Name if bytes.len() < NAME_BYTES => {
                let mut name = [0; NAME_BYTES];
                name[..bytes.len()].copy_from_slice(bytes);
                Some(copy_bytes(&name).into())
            }
            Layout::Varlena { header } if bytes.len() >= usize::from(header) => Some(varlena(bytes)),
            _ => None,
        }
    }
}

/// Widens the bytes as PostgreSQL does when it reads them from a row.
fn by_value(bytes: &[u8]) -> Option<Datum> {
    let widened: i64 = match *bytes {
        [byte] => (byte as std::ffi::c_char).into(),
        [low, high] => i16::from_le_bytes([low, high]).into(),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]).into(),
        _ => i64::from_le_bytes(bytes.try_into().ok()?),
    };
    Some(widened.into())
}

#[cfg(any(test, feature = "pg_test"))]
#[pgrx::pg_schema]
mod tests {
    use pgrx::prelude::*;

    use crate::types::Type;

    #[pg_test]
    fn an_entry_of_the_wrong_length_is_damage() {
        for (oid, right, wrong) in [
            (pg_sys::CHAROID, 1, 2),
            (pg_sys::XIDOID, 4, 8),
            (pg_sys::MACADDROID, 6, 5),
            (pg_sys::NAMEOID, 63, 64),
            (pg_sys::INT4ARRAYOID, 12, 11),
            (pg_sys::JSONBOID, 4, 0),
        ] {
            let stored = Type::of(oid).unwrap();
            assert!(stored.entry_datum(&vec![1; right]).is_ok(), "{oid:?}");
            assert!(stored.entry_datum(&vec![1; wrong]).is_err(), "{oid:?}");
        }
    }
}
