//! Collects a join's small side, from rows that PostgreSQL has read and straight from an index.

use std::rc::Rc;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::Result;
use opencl_ext_core::format::column::{self, Reader};
use opencl_ext_core::side::SideKeys;
use opencl_ext_core::value::Value;

use super::build_side::{BuildSide, Column, Distinct, compared, integer};
use crate::pg::fmgr::array::Storage;
use crate::pg::memory::{Memory, copy_bytes};
use crate::pg::storage::slot::Slot;
use crate::pg::{Nullable, check_for_interrupts};
use crate::types::Type;

pub const MAX_ROWS: usize = 1 << 23;
const MAX_BYTES: usize = 256 << 20;
const NOT_WHOLE: opencl_ext_core::Error = TooLarge("a join key is not a whole number");
const ROWS_PER_CHECK: u32 = 4096;

/// Some rows of a segment. Each column comes with a blob of its own.
pub struct Batch {
    pub rows: u32,
    pub columns: Vec<(column::Column, Vec<u8>)>,
}

impl Batch {
    pub fn readers(&self) -> Result<Vec<Reader<'_>>> {
        self.columns.iter().map(|(column, blob)| Reader::new(column, blob)).collect()
    }
}

struct Collected {
    storage: Storage,
    distinct: Distinct,
    /// As in [`Column`], but in the order in which the rows have come.
    values: Vec<Nullable>,
    places: Vec<u32>,
}

impl Collected {
    /// # Safety
    /// The value is of the column's type.
    unsafe fn place(&mut self, value: Nullable, memory: Memory) -> u32 {
        let Some(value) = &value else { return 0 };
        // SAFETY: the caller's promise.
        let bytes = unsafe { self.storage.stored(value) };
        let place = self.distinct.add(bytes);
        if place as usize == self.values.len() {
            self.values.push(Some(if self.storage.is_by_value() {
                *value
            } else {
                memory.within(|| copy_bytes(bytes)).into()
            }));
        }
        place
    }
}

pub struct Loader {
    key: Type,
    keys: Vec<i64>,
    entries: Distinct,
    columns: Vec<Collected>,
    memory: Memory,
    scratch: Memory,
    failure: Option<opencl_ext_core::Error>,
}

impl Loader {
    /// The values will be in `memory`.
    pub fn new(key: Type, types: &[u32], memory: Memory) -> Self {
        let column = |&own: &u32| Collected {
            storage: Storage::of(own.into()),
            distinct: Distinct::default(),
            values: vec![None],
            places: Vec::new(),
        };
        let (columns, scratch) = (types.iter().map(column).collect(), memory.within(Memory::child));
        Self { key, keys: Vec::new(), entries: Distinct::default(), columns, memory, scratch, failure: None }
    }

    /// # Safety
    /// The row is the key and then the columns, of the types that the loader was made for.
    #[inline]
    pub unsafe fn add_row(&mut self, row: Slot) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        let Some(datum) = row.get(0) else { return Ok(()) };
        // SAFETY: the caller's promise.
        self.scratch.within(|| unsafe {
            self.keys.push(match self.key.is_opaque() {
                true => self.entries.add(compared(self.key, self.key.bytes(&datum, None))).into(),
                false => integer(self.key, datum).ok_or(NOT_WHOLE)?,
            });
            for (column, at) in self.columns.iter_mut().zip(1..) {
                let place = column.place(row.get(at), self.memory);
                column.places.push(place);
            }
            Ok(())
        })?;
        // SAFETY: the values that are kept have been copied to `memory`.
        unsafe { self.scratch.reset() };
        self.check_size()
    }

    /// A failure is reported by the next call, since it is not the scan's to make up for.
    ///
    /// # Safety
    /// The batches have the key and then the columns, as for [`Self::add_row`], and `types` are theirs.
    pub unsafe fn add_batches(&mut self, batches: &[Batch], types: &[Type]) {
        // SAFETY: the caller's promise.
        self.failure = batches.iter().try_for_each(|batch| unsafe { self.add_batch(batch, types) }).err();
    }

    unsafe fn add_batch(&mut self, batch: &Batch, types: &[Type]) -> Result<()> {
        let readers = batch.readers()?;
        // The place of each code that has been met, where codes are few and stand for one value each.
        let mut known: Vec<_> =
            readers[1..].iter().map(|reader| vec![u32::MAX; reader.few_codes().unwrap_or(0)]).collect();
        for row in 0..batch.rows {
            self.keys.push(match readers[0].value(row)? {
                Value::Number(number) => number.key_at(0).ok_or(NOT_WHOLE)?,
                Value::Bytes(bytes) => self.entries.add(compared(self.key, bytes)).into(),
                _ => continue,
            });
            let columns = self.columns.iter_mut().zip(&mut known);
            for ((column, known), (reader, own)) in columns.zip(readers[1..].iter().zip(&types[1..])) {
                let code = usize::try_from(reader.code(row)).unwrap_or(usize::MAX);
                let place = match known.get(code) {
                    Some(&place) if place != u32::MAX => place,
                    _ => self.scratch.within(|| {
                        // SAFETY: the caller's promise.
                        Ok(unsafe { column.place(own.datum(reader.value(row)?)?, self.memory) })
                    })?,
                };
                known.get_mut(code).into_iter().for_each(|known| *known = place);
                column.places.push(place);
            }
            if row % ROWS_PER_CHECK == 0 {
                // SAFETY: the values that are kept have been copied to `memory`.
                unsafe { self.scratch.reset() };
                self.check_size()?;
            }
        }
        self.check_size()
    }

    #[inline]
    fn check_size(&self) -> Result<()> {
        check_for_interrupts();
        let columns = self.columns.iter().map(|own| 2 * own.distinct.bytes() + size_of_val(&own.places[..]));
        let fits = self.keys.len() <= MAX_ROWS && self.entries.bytes() + columns.sum::<usize>() <= MAX_BYTES;
        if fits { Ok(()) } else { Err(TooLarge("a joined table is too large")) }
    }

    /// Without `unique`, keys may repeat.
    pub fn finish(&mut self, unique: bool) -> Result<BuildSide> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (set, keys) = (SideKeys::new(&self.keys), std::mem::take(&mut self.keys));
        if unique && set.len() < keys.len() {
            return Err(TooLarge("a joined table has a key twice"));
        }
        let sorted = keys.is_sorted();
        let column = |Collected { values, mut places, .. }| {
            if !sorted {
                keys.iter()
                    .zip(places.clone())
                    .for_each(|(&key, place)| places[set.row(key) as usize - 1] = place);
            }
            Column { values, places: places.into() }
        };
        let columns = self.columns.drain(..).map(column).collect();
        Ok(BuildSide {
            key: self.key,
            keys: Rc::new(set),
            entries: std::mem::take(&mut self.entries),
            columns,
        })
    }
}
