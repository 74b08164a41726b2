//! What binding reads of a segment and its columns.

use std::rc::Rc;

use super::aggregate::coding::Coding;
use super::formula::Formula;
use super::term::{Chunk, Term};
use crate::format::column::{Column, Meaning};
use crate::format::dictionary::Dictionary;
use crate::format::segment::Header;
use crate::ranges::Ranges;
use crate::strings::{Link, Origin};
use crate::{Id, Result};

/// What binding needs of a segment.
pub trait Segment {
    fn header(&self) -> &Header;
    /// The dictionary of an opaque column.
    fn dictionary(&self, column: usize) -> Result<Rc<Dictionary>>;
    /// The entries with these keys, which rise.
    fn entries(&self, column: usize, keys: &[u32]) -> Result<Rc<Dictionary>> {
        Ok(self.dictionary(column)?.subset(keys))
    }
    /// Adjacent entries among which is the one with `key`, and the key of the first.
    fn entries_around(&self, column: usize, _key: u32) -> Result<(u32, Rc<Dictionary>)> {
        Ok((0, self.dictionary(column)?))
    }
    /// For a segment of an index, whose dictionaries are sorted: its id, and where it comes from.
    fn identity(&self) -> Option<(Id, Origin)> {
        None
    }
    /// For an intermediate result, what the codes of a column stand for.
    fn coding(&self, _column: usize) -> Option<&Coding> {
        None
    }
    /// See [`Column::clusters`].
    fn clusters(&self, column: usize) -> Result<Rc<Ranges>>;
}

/// An opaque column as a link of a chain, if the segment can be one.
pub fn link_of(segment: &dyn Segment, column: usize) -> Option<Link> {
    let (header, (id, origin)) = (segment.header(), segment.identity()?);
    Some(Link { segment: id, origin, rows: header.rows, column: header.columns[column] })
}

/// A column of the segment at hand.
#[derive(Clone, Copy)]
pub(super) struct Located<'a> {
    pub(super) column: &'a Column,
    pub(super) rows: u32,
}

impl<'a> Located<'a> {
    pub(super) fn new(segment: &'a dyn Segment, column: usize) -> Self {
        let header = segment.header();
        Self { column: &header.columns[column], rows: header.rows }
    }

    pub(super) fn chunk(self) -> Chunk {
        Chunk::stored(self.column.codes, self.column.width)
    }

    /// The key of each row that has one.
    pub(super) fn key(self) -> Term {
        let Column { min, step, .. } = *self.column;
        if min == self.column.max {
            return Term::constant(min);
        }
        let below = (self.column.first_code() as i64).wrapping_neg();
        Term::codes(self.chunk()).plus(below).times(step as i64).plus(min)
    }

    pub(super) fn with_codes(self, codes: impl IntoIterator<Item = (i128, i128)>) -> Formula {
        Formula::codes(self.chunk(), self.column.last_code(self.rows), codes.into_iter().collect())
    }

    pub(super) fn with_code(self, code: Option<u64>) -> Formula {
        let Some(code) = code else { return Formula::Constant(false) };
        self.with_codes([(code.into(), code.into())])
    }

    /// The rows whose key lies in one of the ranges.
    pub(super) fn with_keys(self, keys: &[(i128, i128)]) -> Formula {
        let Column { min, max, step, .. } = *self.column;
        let first = i128::from(self.column.first_code());
        self.with_codes(keys.iter().filter_map(|&(low, high)| {
            let (low, high) = (low.max(min.into()), high.min(max.into()));
            let offset = |key| (key - i128::from(min)) as u64;
            (low <= high).then(|| {
                (first + i128::from(offset(low).div_ceil(step)), first + i128::from(offset(high) / step))
            })
        }))
    }

    /// Keys that include those of all `rows`.
    pub(super) fn keys_in(self, rows: &Formula) -> Ranges {
        let Column { min, max, step, .. } = *self.column;
        let key = |code| i128::from(min) + (code - i128::from(self.column.first_code())) * i128::from(step);
        rows.conjuncts().iter().fold(Ranges::between(min.into(), max.into()), |keys, part| match part {
            Formula::Codes(codes) if codes.chunk == self.chunk() => keys.intersection(
                &codes.set.as_slice().iter().map(|&(low, high)| (key(low), key(high))).collect(),
            ),
            _ => keys,
        })
    }

    pub(super) fn is_null(self) -> Formula {
        self.with_code(self.column.null_code())
    }

    /// The rows that are not NULL, and whose value the index does not hold.
    pub(super) fn is_unknown(self) -> Formula {
        let unknown = self.with_code(self.column.unknown_code());
        match self.column.meaning {
            Meaning::Dictionary { entries, .. } => {
                unknown.or(self.with_keys(&[(entries.into(), i64::MAX.into())]))
            }
            Meaning::Numbers { .. } => unknown,
        }
    }
}
