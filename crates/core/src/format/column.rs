//! One column of a segment: a code of fixed width for each row, and what the codes stand for.
//!
//! The lowest code is NULL if the column has NULLs; the next is "unknown" if it has values without
//! a key. The rest stand for values, in order of their keys.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::dictionary::Dictionary;
use super::segment::Span;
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
pub enum Meaning {
    Numbers {
        scale: u8,
        display: Display,
    },
    /// Keys below `entries` are positions in the dictionary; the rest are `entries` plus a bucket.
    Dictionary {
        entries: u32,
        dictionary: Span,
    },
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

    /// The parts that a device may hold.
    pub fn chunks(&self) -> impl Iterator<Item = Span> {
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
        let dictionary = match self.meaning {
            Meaning::Dictionary { dictionary, .. } => dictionary.len,
            Meaning::Numbers { .. } => 0,
        };
        self.chunks().map(|span| u64::from(span.len)).sum::<u64>() + u64::from(dictionary)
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
            Meaning::Dictionary { entries, dictionary } => {
                let keys = self.min >= 0 && self.max < i64::from(entries) + i64::from(BUCKETS);
                class == Class::Opaque && entries <= rows && dictionary.fits(blob_bytes) && keys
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

pub(super) fn width_for(last_code: u64) -> u8 {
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
        let dictionary = match column.meaning {
            Meaning::Dictionary { entries, dictionary } => {
                Dictionary::decode(&blob[dictionary.range()], entries)?
            }
            Meaning::Numbers { .. } => Dictionary::default(),
        };
        Ok(Self { column: *column, blob, dictionary })
    }

    #[inline]
    pub fn value(&self, row: u32) -> Result<Value<'_>> {
        self.column.value(self.blob, &self.dictionary, row)
    }
}

/// Some rows of a column, copied out of their segment.
pub struct Excerpt {
    /// Its spans lie in `blob`.
    pub column: Column,
    pub blob: Vec<u8>,
    /// Empty for a column of numbers.
    pub dictionary: Rc<Dictionary>,
}

impl Excerpt {
    #[inline]
    pub fn code(&self, row: u32) -> u64 {
        code_at(&self.blob[self.column.codes.range()], self.column.width.into(), row as usize)
    }

    /// How many codes there can be, if they are few and a code alone tells its value.
    pub fn few_codes(&self) -> Option<usize> {
        let codes = self.column.steps().saturating_add(self.column.first_code() + 1);
        (codes <= 1 << 16 && self.column.chunks().count() == 1).then_some(codes as usize)
    }

    #[inline]
    pub fn value(&self, row: u32) -> Result<Value<'_>> {
        self.column.value(&self.blob, &self.dictionary, row)
    }
}
