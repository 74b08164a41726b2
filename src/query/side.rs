//! The rows of a join's small side, held so that both the device and the backend can probe them.
//!
//! Each column keeps its distinct values once, so an expression of it is evaluated once for each.

use std::rc::Rc;

use foldhash::HashMap;
use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::Result;
use opencl_ext_core::side::SideKeys;
use opencl_ext_core::value::{Value, without_padding};
use pgrx::pg_sys::{self, Datum};

use crate::pg::array::Storage;
use crate::pg::eval::Slot;
use crate::pg::memory::Memory;
use crate::pg::{Nullable, check_for_interrupts};
use crate::types::Type;

pub const MAX_ROWS: usize = 1 << 23;
const MAX_BYTES: usize = 256 << 20;
const TOO_LARGE: opencl_ext_core::Error = TooLarge("a joined table is too large");
/// About what a value costs in a hash table, besides its bytes.
const ENTRY_BYTES: usize = 48;

pub struct Column {
    /// The distinct values, of which the first is NULL.
    pub values: Vec<Nullable>,
    /// For each row, the place of its value.
    pub places: Rc<[u32]>,
}

pub struct Side {
    key: Type,
    /// Rows are numbered from 1, in the order of these. Keys that are not numbers are numbered first.
    pub keys: Rc<SideKeys>,
    entries: Distinct,
    pub columns: Vec<Column>,
}

/// Numbers byte strings from 1, in the order in which they first come.
#[derive(Default)]
struct Distinct {
    numbers: HashMap<Box<[u8]>, u32>,
    bytes: usize,
}

impl Distinct {
    fn find(&self, bytes: &[u8]) -> u32 {
        self.numbers.get(bytes).copied().unwrap_or(0)
    }

    fn add(&mut self, bytes: &[u8]) -> u32 {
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
unsafe fn integer(own: Type, datum: Datum) -> Option<i64> {
    // SAFETY: the caller's promise.
    let number = |datum: Datum| unsafe {
        if let Value::Number(number) = own.value(&datum) { number.key_at(0) } else { None }
    };
    // SAFETY: only a numeric can lack a key, which may be for nothing but trailing zeros.
    number(datum).or_else(|| {
        number(unsafe { pgrx::direct_function_call_as_datum(pg_sys::numeric_trim_scale, &[Some(datum)]) }?)
    })
}

fn compared(own: Type, bytes: &[u8]) -> &[u8] {
    if own == Type::Bpchar { without_padding(bytes) } else { bytes }
}

impl Side {
    /// Reads rows of a key and then columns, into `memory`. Without `unique`, keys may repeat.
    ///
    /// # Safety
    /// The rows have these types.
    pub unsafe fn load(
        (key, types): (Type, &[u32]),
        unique: bool,
        memory: Memory,
        mut rows: impl FnMut() -> Option<Slot>,
    ) -> Result<Self> {
        let scratch = memory.within(Memory::child);
        let start = |&own: &u32| (Storage::of(own.into()), Distinct::default(), vec![None], Vec::new());
        let mut columns: Vec<_> = types.iter().map(start).collect();
        let (mut keys, mut entries) = (Vec::new(), Distinct::default());
        while let Some(row) = rows() {
            let Some(datum) = row.get(0) else { continue };
            // SAFETY: the caller's promise.
            scratch.within(|| unsafe {
                keys.push(match key.is_opaque() {
                    true => entries.add(compared(key, key.bytes(&datum, None))).into(),
                    false => integer(key, datum).ok_or(TooLarge("a join key is not a whole number"))?,
                });
                for ((storage, distinct, values, places), value) in
                    columns.iter_mut().zip((1..).map(|at| row.get(at)))
                {
                    let place = value.as_ref().map_or(0, |value| distinct.add(storage.bytes(value)));
                    if place as usize == values.len() {
                        values.push(value.map(|value| memory.within(|| storage.copy(value))));
                    }
                    places.push(place);
                }
                Ok(())
            })?;
            scratch.reset();
            check_for_interrupts();
            let bytes =
                entries.bytes + columns.iter().map(|own| 2 * own.1.bytes + 4 * keys.len()).sum::<usize>();
            if keys.len() > MAX_ROWS || bytes > MAX_BYTES {
                return Err(TOO_LARGE);
            }
        }
        let set = SideKeys::new(&keys);
        if unique && set.len() < keys.len() {
            return Err(TooLarge("a joined table has a key twice"));
        }
        let sorted = keys.is_sorted();
        let column = |(_, _, values, arrived): (_, _, _, Vec<u32>)| {
            let mut places = arrived.clone();
            if !sorted {
                keys.iter().zip(arrived).for_each(|(&key, place)| places[set.row(key) as usize - 1] = place);
            }
            Column { values, places: places.into() }
        };
        let columns = columns.into_iter().map(column).collect();
        Ok(Self { key, keys: Rc::new(set), entries, columns })
    }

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
