//! The rows of a join's build side, held so that both the device and the backend can probe them.
//!
//! Each column keeps its distinct values once, so an expression of it is evaluated once for each.

use std::cell::OnceCell;
use std::rc::Rc;

use opencl_ext_core::bind::Image;
use opencl_ext_core::format::dictionary::{Dictionary, Distinct};
use opencl_ext_core::side::SideKeys;
use opencl_ext_core::value::without_padding;
use pgrx::pg_sys::Datum;

use crate::pg::Nullable;
use crate::types::Type;

pub struct Column {
    /// The distinct values, of which the first is NULL.
    pub values: Vec<Nullable>,
    /// For each row, the index of its value in `values`.
    pub codes: Rc<[u32]>,
}

pub struct BuildSide {
    pub(super) key: Type,
    /// The join keys, whose order numbers the rows from 1. An opaque key is represented by its position in
    /// `entries`, plus 1.
    pub keys: Rc<SideKeys>,
    pub(super) entries: Distinct,
    pub(super) strings: OnceCell<Rc<Dictionary>>,
    pub columns: Vec<Column>,
}

/// Returns the value of a join key as an integer, if it is a whole number that fits.
///
/// # Safety
/// The datum is of that type, which is not opaque.
#[inline]
pub(super) unsafe fn integer(key_type: Type, datum: Datum) -> Option<i64> {
    // SAFETY: the caller's promise.
    if let Image::Number(number) = unsafe { key_type.canonical_image(Some(datum)) } {
        number.key_at(0)
    } else {
        None
    }
}

pub(super) fn compared(key_type: Type, bytes: &[u8]) -> &[u8] {
    if key_type == Type::Bpchar { without_padding(bytes) } else { bytes }
}

impl BuildSide {
    /// Returns the number of the row whose key has these bytes, or 0 if there is none.
    pub fn row_of_entry(&self, bytes: &[u8]) -> u32 {
        self.entries.find(compared(self.key, bytes)).map_or(0, |position| position + 1)
    }

    /// Returns the key of each row, if a value joins just when it has the same bytes.
    pub fn strings(&self) -> Option<Rc<Dictionary>> {
        (self.key.is_opaque() && self.key != Type::Bpchar)
            .then(|| self.strings.get_or_init(|| Rc::new(self.entries.values.clone())).clone())
    }

    /// Returns the number of the row whose key equals `value`, or 0 if there is none. It may allocate in the
    /// current context.
    ///
    /// # Safety
    /// The value is of type `key_type`, which is the key's or, like it, an exact number.
    pub unsafe fn row_of(&self, key_type: Type, value: Datum) -> u32 {
        // SAFETY: the caller's promise.
        unsafe {
            if key_type.is_opaque() {
                self.row_of_entry(key_type.bytes(&value, None))
            } else {
                integer(key_type, value).map_or(0, |key| self.keys.row(key))
            }
        }
    }

    /// The columns of a row.
    pub fn values(&self, row: u32) -> impl Iterator<Item = Nullable> {
        self.columns.iter().map(move |column| column.values[column.codes[row as usize - 1] as usize])
    }
}
