//! Shows a column that is stored with a dictionary as a column of numbers. Format 1 stores intervals that way.

use super::column::{Column, Display, Meaning};
use super::encode::Collector;
use super::ensure;
use super::span::Span;
use crate::sketch::code_at;
use crate::value::{Class, Value};
use crate::{Error, Result};

pub struct Recoding {
    stored: Column,
    /// A column of numbers with one row for each stored code. Its spans lie in `bytes`.
    table: Column,
    bytes: Vec<u8>,
}

impl Recoding {
    /// `dictionary` has the bytes of the stored dictionary, and `number` gives the value of an entry.
    pub fn new(
        stored: Column,
        rows: u32,
        dictionary: &[u8],
        number: fn(&[u8]) -> Value<'static>,
    ) -> Result<Self> {
        let dictionary = stored.decode_dictionary(dictionary)?;
        let value = |code: u64| match code.checked_sub(stored.first_code()) {
            None if stored.null_code() == Some(code) => Value::Null,
            None => Value::Unknown,
            Some(steps) => match (stored.min as u64 + steps * stored.step) as usize {
                key if key < dictionary.len() => number(dictionary.entry(key)),
                _ => Value::Unknown,
            },
        };
        let (mut collector, mut bytes) = (Collector::new(Class::Exact, None), Vec::new());
        collector.fill((0..stored.last_code(rows) as u32 + 1).map(|code| value(code.into())))?;
        Ok(Self { stored, table: collector.encode(None, &mut bytes), bytes })
    }

    pub fn memory(&self) -> usize {
        self.bytes.len()
    }

    /// Describes the column of numbers, whose parts are given spans from `start` on. `codes` reads the stored
    /// codes, which are needed only to count the rows that have no key.
    pub fn column(&self, rows: u32, start: u32, codes: impl FnOnce() -> Result<Vec<u8>>) -> Result<Column> {
        let mut column = Column { nulls: self.stored.nulls, ..self.table };
        column.codes = Span { start, len: rows * u32::from(column.width) };
        ensure(start.checked_add(column.codes.len + rows).is_some(), "a segment is too long")?;
        if let Meaning::Numbers { display: Display::PerRow(span), .. } = &mut column.meaning {
            *span = Span { start: start + column.codes.len, len: rows };
        }
        if let Some(unknown) = self.table.unknown_code() {
            let mut recoded = vec![0; column.codes.len as usize];
            self.translate(0, &codes()?, &mut recoded)?;
            let is_unknown = |&row: &usize| code_at(&recoded, column.width.into(), row) == unknown;
            column.unknowns = (0..rows as usize).filter(is_unknown).count() as u32;
            ensure(column.unknowns > 0, "a dictionary has an entry that no row has")?;
            ensure(column.nulls + column.unknowns <= rows, "a column's description is impossible")?;
        }
        Ok(column)
    }

    /// Turns stored codes into one of the [`Column::chunks`] of the column of numbers.
    pub fn translate(&self, chunk: usize, codes: &[u8], into: &mut [u8]) -> Result<()> {
        let table = &self.bytes[self.table.chunks().nth(chunk).expect("the column has the chunk").range()];
        let width = if chunk == 0 { self.table.width.into() } else { 1 };
        for (row, slot) in into.chunks_exact_mut(width).enumerate() {
            let start = (code_at(codes, self.stored.width.into(), row) as usize).saturating_mul(width);
            let found = table.get(start..start.saturating_add(width));
            slot.copy_from_slice(found.ok_or(Error::Damaged("a code is out of range"))?);
        }
        Ok(())
    }
}
