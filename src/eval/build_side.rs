//! The rows of a join's small side, held so that both the device and the backend can probe them.
//!
//! Each column keeps its distinct values once, so an expression of it is evaluated once for each.

use std::rc::Rc;

use foldhash::HashMap;
use opencl_ext_core::side::SideKeys;
use opencl_ext_core::value::{Value, without_padding};
use pgrx::pg_sys::{self, Datum};

use crate::pg::Nullable;
use crate::types::Type;

/// About what a value costs in a hash table, besides its bytes.
const ENTRY_BYTES: usize = 48;

pub struct Column {
    /// The distinct values, of which the first is NULL.
    pub values: Vec<Nullable>,
    /// For each row, the place of its value.
    pub places: Rc<[u32]>,
}

pub struct BuildSide {
    pub(super) key: Type,
    /// Rows are numbered from 1, in the order of these. Keys that are not numbers are numbered first.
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

/// The integer that a key is, if it is one.
///
/// # Safety
/// The datum is of that type, which is not opaque.
#[inline]
pub(super) unsafe fn integer(own: Type, datum: Datum) -> Option<i64> {
    // SAFETY: the caller's promise.
    let number = |datum: Datum| unsafe {
        if let Value::Number(number) = own.value(&datum) { number.key_at(0) } else { None }
    };
    // A numeric may lack a key for nothing but its trailing zeros.
    // SAFETY: it is a numeric.
    let trimmed =
        || unsafe { pgrx::direct_function_call_as_datum(pg_sys::numeric_trim_scale, &[Some(datum)]) };
    number(datum).or_else(|| number((own == Type::Numeric).then(trimmed)??))
}

pub(super) fn compared(own: Type, bytes: &[u8]) -> &[u8] {
    if own == Type::Bpchar { without_padding(bytes) } else { bytes }
}

impl BuildSide {
    /// The row whose key has these bytes, or 0.
    pub fn row_of_entry(&self, bytes: &[u8]) -> u32 {
        self.entries.find(compared(self.key, bytes))
    }

    /// The row whose key is equal to a value, or 0. It may allocate in the current context.
    ///
    /// # Safety
    /// The value is of type `own`, which is the key's or, like it, an exact number.
    pub unsafe fn row_of(&self, own: Type, value: Datum) -> u32 {
        // SAFETY: the caller's promise.
        unsafe {
            if own.is_opaque() {
                self.row_of_entry(own.bytes(&value, None))
            } else {
                integer(own, value).map_or(0, |key| self.keys.row(key))
            }
        }
    }

    /// The columns of a row.
    pub fn values(&self, row: u32) -> impl Iterator<Item = Nullable> {
        self.columns.iter().map(move |column| column.values[column.places[row as usize - 1] as usize])
    }
}
