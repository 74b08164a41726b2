//! Collects a join's build side, from rows that PostgreSQL has read and from batches read from an index.

use std::rc::Rc;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::Result;
use opencl_ext_core::format::column::Excerpt;
use opencl_ext_core::format::dictionary::Distinct;
use opencl_ext_core::side::SideKeys;
use opencl_ext_core::value::Value;

use super::build_side::{BuildSide, Column, compared, integer};
use crate::pg::fmgr::array::Storage;
use crate::pg::memory::{Memory, copy_bytes};
use crate::pg::storage::slot::Slot;
use crate::pg::{Nullable, check_for_interrupts};
use crate::types::Type;

pub const MAX_ROWS: usize = 1 << 23;
const MAX_BYTES: usize = 256 << 20;
const NOT_WHOLE: opencl_ext_core::Error = TooLarge("a join key is not a whole number");
const ROWS_PER_CHECK: u32 = 4096;

/// Some rows of a segment.
pub struct Batch {
    pub rows: u32,
    pub columns: Vec<Excerpt>,
}

/// About what a value's Datum and its copy cost, besides its bytes.
const VALUE_BYTES: usize = 32;

struct Collected {
    storage: Storage,
    distinct: Distinct,
    /// This field and `codes` are as in [`Column`], but the rows are in the order of their arrival.
    values: Vec<Nullable>,
    codes: Vec<u32>,
}

impl Collected {
    /// # Safety
    /// The value is of the column's type.
    unsafe fn code_of(&mut self, value: Nullable, memory: Memory) -> u32 {
        let Some(value) = &value else { return 0 };
        // SAFETY: the caller's promise.
        let bytes = unsafe { self.storage.stored(value) };
        let value_code = self.distinct.find_or_add(bytes) + 1;
        if value_code as usize == self.values.len() {
            self.values.push(Some(if self.storage.is_by_value() {
                *value
            } else {
                memory.within(|| copy_bytes(bytes)).into()
            }));
        }
        value_code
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
    /// Makes a loader that copies the columns' values into `memory`.
    pub fn new(key: Type, types: &[u32], memory: Memory) -> Self {
        let column = |&type_oid: &u32| Collected {
            storage: Storage::of(type_oid.into()),
            distinct: Distinct::default(),
            values: vec![None],
            codes: Vec::new(),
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
                true => {
                    i64::from(self.entries.find_or_add(compared(self.key, self.key.bytes(&datum, None)))) + 1
                }
                false => integer(self.key, datum).ok_or(NOT_WHOLE)?,
            });
            for (column, at) in self.columns.iter_mut().zip(1..) {
                let value_code = column.code_of(row.get(at), self.memory);
                column.codes.push(value_code);
            }
            Ok(())
        })?;
        // SAFETY: the values that are kept have been copied to `memory`.
        unsafe { self.scratch.reset() };
        self.check_size()
    }

    /// Adds rows that were read from an index. A failure is kept for the next call to report, because the
    /// join must fall back, not the scan.
    ///
    /// # Safety
    /// The batches have the key and then the columns, as for [`Self::add_row`], and `types` are theirs.
    pub unsafe fn add_batches(&mut self, batches: &[Batch], types: &[Type]) {
        // SAFETY: the caller's promise.
        self.failure = batches.iter().try_for_each(|batch| unsafe { self.add_batch(batch, types) }).err();
    }

    unsafe fn add_batch(&mut self, batch: &Batch, types: &[Type]) -> Result<()> {
        let readers = &batch.columns;
        // Where a column has few codes and each stands for one value, this caches the build side's code for
        // each code of the batch.
        let mut known: Vec<_> =
            readers[1..].iter().map(|reader| vec![u32::MAX; reader.few_codes().unwrap_or(0)]).collect();
        for row in 0..batch.rows {
            self.keys.push(match readers[0].value(row)? {
                Value::Number(number) => number.key_at(0).ok_or(NOT_WHOLE)?,
                Value::Bytes(bytes) => i64::from(self.entries.find_or_add(compared(self.key, bytes))) + 1,
                _ => continue,
            });
            let columns = self.columns.iter_mut().zip(&mut known);
            for ((column, known), (reader, column_type)) in columns.zip(readers[1..].iter().zip(&types[1..]))
            {
                let code = usize::try_from(reader.code(row)).unwrap_or(usize::MAX);
                let value_code = match known.get(code) {
                    Some(&value_code) if value_code != u32::MAX => value_code,
                    _ => self.scratch.within(|| {
                        // SAFETY: the caller's promise.
                        Ok(unsafe { column.code_of(column_type.datum(reader.value(row)?)?, self.memory) })
                    })?,
                };
                known.get_mut(code).into_iter().for_each(|known| *known = value_code);
                column.codes.push(value_code);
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
        let columns = self.columns.iter().map(|column| {
            2 * column.distinct.memory() + column.values.len() * VALUE_BYTES + size_of_val(&column.codes[..])
        });
        let fits =
            self.keys.len() <= MAX_ROWS && 2 * self.entries.memory() + columns.sum::<usize>() <= MAX_BYTES;
        if fits { Ok(()) } else { Err(TooLarge("a joined table is too large")) }
    }

    /// Makes the build side. If `unique` is set, a repeated key is an error.
    pub fn finish(&mut self, unique: bool) -> Result<BuildSide> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (set, keys) = (SideKeys::new(&self.keys), std::mem::take(&mut self.keys));
        if unique && set.len() < keys.len() {
            return Err(TooLarge("a joined table has a key twice"));
        }
        let sorted = keys.is_sorted();
        let column = |Collected { values, mut codes, .. }| {
            if !sorted {
                keys.iter()
                    .zip(codes.clone())
                    .for_each(|(&key, value_code)| codes[set.row(key) as usize - 1] = value_code);
            }
            Column { values, codes: codes.into() }
        };
        let columns = self.columns.drain(..).map(column).collect();
        Ok(BuildSide {
            key: self.key,
            keys: Rc::new(set),
            entries: std::mem::take(&mut self.entries),
            strings: Default::default(),
            columns,
        })
    }
}
