//! One column of a segment: a code of fixed width for each row, and what the codes stand for.
//!
//! The lowest code is NULL if the column has NULLs; the next is "unknown" if it has values without
//! a key. The rest stand for values, in order of their keys.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::dictionary::Dictionary;
use super::packed;
use super::span::Span;
use crate::interrupt::Pace;
use crate::ranges::Ranges;
use crate::sketch::code_at;
use crate::value::{BUCKETS, Class, MAX_SCALE, Number, Value};
use crate::{Error, Result};

const MAX_CLUSTERS: usize = 1 << 13;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Display {
    Uniform(u8),
    /// A byte for each row.
    PerRow(Span),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredMeaning", into = "StoredMeaning")]
pub enum Meaning {
    Numbers {
        scale: u8,
        display: Display,
    },
    /// Keys below `entries` are positions in the dictionary; the rest are `entries` plus a bucket.
    Dictionary {
        entries: u32,
        dictionary: Span,
        /// For a dictionary of format 2, the length of all its entries.
        packed: Option<u32>,
    },
}

#[derive(Serialize, Deserialize)]
enum StoredMeaning {
    Numbers(u8, Display),
    Listed(u32, Span),
    Packed(u32, Span, u32),
}

impl From<StoredMeaning> for Meaning {
    fn from(stored: StoredMeaning) -> Self {
        match stored {
            StoredMeaning::Numbers(scale, display) => Self::Numbers { scale, display },
            StoredMeaning::Listed(entries, dictionary) => {
                Self::Dictionary { entries, dictionary, packed: None }
            }
            StoredMeaning::Packed(entries, dictionary, bytes) => {
                Self::Dictionary { entries, dictionary, packed: Some(bytes) }
            }
        }
    }
}

impl From<Meaning> for StoredMeaning {
    fn from(meaning: Meaning) -> Self {
        match meaning {
            Meaning::Numbers { scale, display } => Self::Numbers(scale, display),
            Meaning::Dictionary { entries, dictionary, packed: None } => Self::Listed(entries, dictionary),
            Meaning::Dictionary { entries, dictionary, packed: Some(bytes) } => {
                Self::Packed(entries, dictionary, bytes)
            }
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub meaning: Meaning,
    /// The least and the greatest key; both 0 where no row has a key.
    pub min: i64,
    pub max: i64,
    /// The distance between the keys of adjacent codes.
    pub step: u64,
    pub nulls: u32,
    pub unknowns: u32,
    /// Bytes in a code: 1, 2, 4 or 8.
    pub width: u8,
    pub codes: Span,
}

impl Column {
    pub fn null_code(&self) -> Option<u64> {
        (self.nulls > 0).then_some(0)
    }

    pub fn unknown_code(&self) -> Option<u64> {
        (self.unknowns > 0).then_some(u64::from(self.nulls > 0))
    }

    /// The code of `min`.
    pub fn first_code(&self) -> u64 {
        u64::from(self.nulls > 0) + u64::from(self.unknowns > 0)
    }

    /// The highest code that a row has.
    pub fn last_code(&self, rows: u32) -> u64 {
        if self.has_keys(rows) { self.first_code() + self.steps() } else { self.first_code() - 1 }
    }

    pub fn has_keys(&self, rows: u32) -> bool {
        self.nulls + self.unknowns < rows
    }

    pub(super) fn steps(&self) -> u64 {
        self.max.abs_diff(self.min) / self.step
    }

    pub fn scale(&self) -> u8 {
        match self.meaning {
            Meaning::Numbers { scale, .. } => scale,
            Meaning::Dictionary { .. } => 0,
        }
    }

    /// The size of its dictionary; 0 for numbers.
    pub fn entries(&self) -> u32 {
        if let Meaning::Dictionary { entries, .. } = self.meaning { entries } else { 0 }
    }

    /// The length of all entries of its dictionary.
    pub fn entry_bytes(&self) -> u32 {
        match self.meaning {
            Meaning::Dictionary { entries, dictionary, packed } => {
                packed.unwrap_or(dictionary.len.saturating_sub(entries))
            }
            Meaning::Numbers { .. } => 0,
        }
    }

    /// Where its dictionary is. The span is empty for numbers.
    pub fn dictionary(&self) -> Span {
        if let Meaning::Dictionary { dictionary, .. } = self.meaning { dictionary } else { Span::default() }
    }

    /// Reads the dictionary from the bytes of that span.
    pub fn decode_dictionary(&self, stored: &[u8]) -> Result<Dictionary> {
        match self.meaning {
            Meaning::Dictionary { entries, packed: Some(bytes), .. } => {
                packed::decode(stored, entries, bytes)
            }
            _ => Dictionary::decode_listed(stored, self.entries()),
        }
    }

    /// The parts that a device may hold as they are stored.
    pub fn chunks(&self) -> impl Iterator<Item = Span> + use<> {
        let displays = match self.meaning {
            Meaning::Numbers { display: Display::PerRow(span), .. } => Some(span),
            _ => None,
        };
        std::iter::once(self.codes).chain(displays)
    }

    /// Ranges that hold all the keys of `codes`, parted at the widest gaps between those. An outlier
    /// thus gets a range of its own.
    pub fn clusters(&self, codes: &[u8]) -> Ranges {
        let width = usize::from(self.width);
        let all = (0..codes.len() / width)
            .filter_map(|row| code_at(codes, width, row).checked_sub(self.first_code()));
        let mut steps: Vec<u64> = all.filter(|&steps| steps <= self.steps()).collect();
        let mut pace = Pace::default();
        steps.sort_unstable_by_key(|&steps| pace.after(steps));
        steps.dedup();
        let mut gaps: Vec<u64> = steps.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let bridged =
            gaps.len().checked_sub(MAX_CLUSTERS).map_or(0, |position| *gaps.select_nth_unstable(position).1);
        let key = |steps: u64| i128::from(self.min) + i128::from(steps * self.step);
        steps.chunk_by(|a, b| b - a <= bridged).map(|run| (key(run[0]), key(run[run.len() - 1]))).collect()
    }

    /// Whether it has the whole value of every row.
    pub fn holds_all(&self) -> bool {
        self.unknowns == 0
            && !matches!(self.meaning, Meaning::Dictionary { entries, .. } if self.max >= entries.into())
    }

    /// A row's value, from the blob that the column's spans lie in and the dictionary of an opaque column.
    #[inline]
    fn value<'a>(&self, blob: &[u8], dictionary: &'a Dictionary, row: u32) -> Result<Value<'a>> {
        let code = code_at(&blob[self.codes.range()], self.width.into(), row as usize);
        let Some(steps) = code.checked_sub(self.first_code()) else {
            return Ok(if self.null_code() == Some(code) { Value::Null } else { Value::Unknown });
        };
        let key = steps.checked_mul(self.step).and_then(|offset| self.min.checked_add_unsigned(offset));
        let key = key.filter(|&key| key <= self.max).ok_or(Error::Damaged("a code is out of range"))?;
        Ok(match self.meaning {
            Meaning::Numbers { scale, display: Display::Uniform(display) } => {
                Value::Number(Number { key, scale, display })
            }
            Meaning::Numbers { scale, display: Display::PerRow(span) } => {
                Value::Number(Number { key, scale, display: blob[span.range()][row as usize] })
            }
            Meaning::Dictionary { entries, .. } => match key.checked_sub(entries.into()) {
                Some(bucket @ 0..) => Value::Bucket(bucket as u16),
                _ => Value::Bytes(dictionary.entry(key as usize)),
            },
        })
    }

    pub fn stored_bytes(&self) -> u64 {
        self.chunks().chain([self.dictionary()]).map(|span| u64::from(span.len)).sum()
    }

    pub(super) fn is_sound(&self, class: Class, rows: u32, blob_bytes: u32) -> bool {
        let meaning = match self.meaning {
            Meaning::Numbers { scale, display } => {
                let display = match display {
                    Display::Uniform(display) => display <= MAX_SCALE,
                    Display::PerRow(span) => span.len == rows && span.fits(blob_bytes),
                };
                class != Class::Opaque && scale <= MAX_SCALE && display
            }
            Meaning::Dictionary { entries, dictionary, .. } => {
                let keys = self.min >= 0 && self.max < i64::from(entries) + i64::from(BUCKETS);
                let size = entries <= rows && self.entry_bytes() <= packed::MAX_BYTES;
                class == Class::Opaque && size && dictionary.fits(blob_bytes) && keys
            }
        };
        meaning
            && matches!(self.width, 1 | 2 | 4 | 8)
            && self.codes.len == rows * u32::from(self.width)
            && self.codes.fits(blob_bytes)
            && self.nulls.checked_add(self.unknowns).is_some_and(|special| special <= rows)
            && self.min <= self.max
            && self.step > 0
            && self.steps().checked_add(self.first_code()).is_some_and(|last| width_for(last) <= self.width)
    }
}

pub(crate) fn width_for(last_code: u64) -> u8 {
    (last_code.max(1).ilog2() / 8 + 1).next_power_of_two() as u8
}

/// Reads values back from a column of a segment that is in memory.
pub struct Reader<'a> {
    column: Column,
    blob: &'a [u8],
    dictionary: Dictionary,
}

impl<'a> Reader<'a> {
    pub fn new(column: &Column, blob: &'a [u8]) -> Result<Self> {
        let dictionary = column.decode_dictionary(&blob[column.dictionary().range()])?;
        Ok(Self { column: *column, blob, dictionary })
    }

    #[inline]
    pub fn value(&self, row: u32) -> Result<Value<'_>> {
        self.column.value(self.blob, &self.dictionary, row)
    }
}

/// Some rows of a column, copied out of their segment.
pub struct Excerpt {
    /// The column's description, whose spans refer to `blob`.
    pub column: Column,
    pub blob: Vec<u8>,
    /// Empty for a column of numbers.
    pub dictionary: Rc<Dictionary>,
}

impl Excerpt {
    /// Makes the excerpt of an opaque column from its codes. `read` gives the entries with some keys, which are
    /// those that the rows have, in rising order.
    pub fn of_entries(
        column: Column,
        codes: &[u8],
        read: impl FnOnce(&[u32]) -> Result<Rc<Dictionary>>,
    ) -> Result<Self> {
        let (width, first, entries) = (usize::from(column.width), column.first_code(), column.entries());
        let codes = || (0..codes.len() / width).map(|row| code_at(codes, width, row));
        let key =
            |code: u64| Some(column.min as u64 + code.checked_sub(first)?.min(column.steps()) * column.step);
        let mut keys: Vec<_> =
            codes().filter_map(key).filter(|&key| key < entries.into()).map(|key| key as u32).collect();
        keys.sort_unstable();
        keys.dedup();
        let renumbered = |key: u64| match key.checked_sub(entries.into()) {
            Some(bucket) => keys.len() as u64 + bucket,
            None => keys.partition_point(|&known| u64::from(known) < key) as u64,
        };
        let codes: Vec<_> =
            codes().map(|code| key(code).map_or(code, |key| first + renumbered(key)) as u32).collect();
        let column = Column {
            meaning: Meaning::Dictionary {
                entries: keys.len() as u32,
                dictionary: Span::default(),
                packed: None,
            },
            min: 0,
            max: codes.iter().max().map_or(0, |&code| u64::from(code).saturating_sub(first)) as i64,
            step: 1,
            width: 4,
            codes: Span { start: 0, len: 4 * codes.len() as u32 },
            ..column
        };
        Ok(Self { column, blob: bytemuck::cast_slice(&codes).into(), dictionary: read(&keys)? })
    }

    #[inline]
    pub fn code(&self, row: u32) -> u64 {
        code_at(&self.blob[self.column.codes.range()], self.column.width.into(), row as usize)
    }

    #[inline]
    pub fn value(&self, row: u32) -> Result<Value<'_>> {
        self.column.value(&self.blob, &self.dictionary, row)
    }
}
