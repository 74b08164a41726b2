//! The rows of a join's build side, held so that both the device and the backend can probe them.
//!
//! Each column keeps its distinct values once, so an expression of it is evaluated once for each.

use std::rc::Rc;

use foldhash::HashMap;
use opencl_ext_core::bind::Image;
use opencl_ext_core::side::SideKeys;
use opencl_ext_core::value::without_padding;
use pgrx::pg_sys::Datum;

use crate::pg::Nullable;
use crate::types::Type;

/// About what a value costs in a hash table, besides its bytes.
const ENTRY_BYTES: usize = 48;

pub struct Column {
    /// The distinct values, of which the first is NULL.
    pub values: Vec<Nullable>,
    /// For each row, the index of its value in `values`.
    pub codes: Rc<[u32]>,
}

pub struct BuildSide {
    pub(super) key: Type,
    /// The join keys, whose order numbers the rows from 1. An opaque key is represented by its number in
    /// `entries`.
    pub keys: Rc<SideKeys>,
    pub(super) entries: Distinct,
    pub columns: Vec<Column>,
}

/// Numbers byte strings from 1, in the order in which they first come.
#[derive(Default)]
pub struct Distinct {
    numbers: HashMap<Box<[u8]>, u32>,
    bytes: usize,
}

impl Distinct {
    fn find(&self, bytes: &[u8]) -> u32 {
        self.numbers.get(bytes).copied().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8]) -> u32 {
        self.numbers.get(bytes).copied().unwrap_or_else(|| {
            let number = self.numbers.len() as u32 + 1;
            self.numbers.insert(bytes.into(), number);
            self.bytes += bytes.len() + ENTRY_BYTES;
            number
        })
    }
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
        self.entries.find(compared(self.key, bytes))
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
