//! Binds a plan to segments. Constants become codes, and any test that a segment's minimum and maximum decide is
//! dropped.
//!
//! A condition becomes [`formula`]s and a scalar a [`term`]; [`compile`] writes both as a program.

mod aggregate;
mod compile;
mod components;
mod condition;
mod division;
mod entries;
mod extremes;
mod floats;
mod formula;
mod images;
mod key_filter;
mod lookup;
mod order;
mod prepare;
mod ranks;
mod rounding;
mod runs;
mod scalar;
mod scope;
mod tables;
mod term;
mod values;

use std::rc::Rc;

use foldhash::HashMap;

pub use aggregate::{
    Accumulated, CentredSums, Coding, Demand, Extraction, Fit, Group, GroupSegment, Layout, Modes, Part,
    Pass, Projection, Ranks, RelationSegment, Run, Sample, Sizes, View, by_scale,
};
pub use compile::Program;
pub use condition::Filter;
pub use condition::MAX_PAIRS;
pub use images::Image;
pub use order::Runner;
pub use prepare::{FEW_ENTRIES, HOST_ENTRIES, Marking, Room, Search};
pub use runs::Delimited;
pub use scalar::MAX_FLOAT;
pub use tables::Tables;
pub use term::Chunk;

use crate::format::column::{Column, Meaning};
use crate::format::dictionary::Dictionary;
use crate::format::segment::Header;
use crate::plan::Lookup;
use crate::ranges::Ranges;
use crate::strings::{ByteTest, Link, Origin};
use crate::value::{Class, Value};
use crate::{Id, Result};

/// Which values of a column pass a test.
#[derive(Debug, Clone, Default)]
pub struct Verdict {
    /// The keys that pass.
    pub sure: Rc<Ranges>,
    /// The keys that pass or might pass. `None` if those are just the `sure` ones.
    pub possible: Option<Rc<Ranges>>,
    /// Whether NULL passes.
    pub null: bool,
    /// Whether a value that has no key might pass.
    pub unknown: bool,
}

/// What only PostgreSQL knows of a plan's tests and operands.
pub trait Host {
    /// Whether a test's operand is not known, so that only PostgreSQL can decide it.
    fn is_withheld(&self, test: usize) -> bool;
    /// The verdict of a test on a column of numbers, for keys of this scale.
    fn test_numbers(&mut self, test: usize, scale: u8) -> Verdict;
    /// The verdict of a test on an opaque column, whose buckets follow the dictionary's entries.
    fn test_entries(&mut self, test: usize, dictionary: &Dictionary) -> Result<Verdict>;
    /// What the bytes of an opaque value tell of a test, if anything.
    fn byte_test(&mut self, test: usize) -> Option<Rc<ByteTest>>;
    fn test_pair(&mut self, test: usize, left: &[u8], right: &[u8]) -> Result<bool>;
    /// An operand, which is never opaque. One that is withheld is [`Value::Unknown`].
    fn operand(&mut self, operand: usize) -> (Class, Value<'static>);
    /// The plan's look-ups of the index's columns of numbers.
    fn number_lookups(&self) -> Vec<Lookup>;
    /// What a look-up makes of a value of its column. For a number it also fills `breakpoints`: if two numbers
    /// have the same image and the same breakpoints, so have all between them.
    fn image(&mut self, lookup: usize, value: Value, breakpoints: Option<&mut Vec<u8>>) -> Result<Image>;
    /// If a look-up of a string reads only its first characters, how many bytes of this entry it does read. Every entry
    /// that starts with those has the same image. `None` where that cannot be said.
    fn prefix(&self, lookup: usize, entry: &[u8]) -> Option<usize>;
    /// Whether [`Self::prefix`] can ever tell.
    fn reads_prefix(&self, lookup: usize) -> bool;
    /// The leading fields of a string that a look-up reads, if it reads no more.
    fn delimited(&self, lookup: usize) -> Option<Delimited>;
    /// If a look-up cuts the keys between two bounds into buckets of one length, that length.
    fn bucket_length(&self, lookup: usize, bounds: (i64, i64)) -> Option<u64>;
    /// For such a look-up, the image of a key, and a greater key before which all have that image.
    fn bucket(&mut self, lookup: usize, key: i64) -> Result<(Image, i64)>;
    /// For each entry, how many of them sort before it in the order's key at `position`, taken as rising.
    fn ranks(&mut self, position: usize, entries: &[&[u8]]) -> Result<Vec<u32>>;
    /// Whether the order's key at `position` sorts as its bytes do.
    fn sorts_bytewise(&self, position: usize) -> bool;
}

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

/// Binds one plan to the segments of one index.
pub struct Binder<'a> {
    classes: &'a [Class],
    host: &'a mut dyn Host,
    pub tables: Tables,
    /// The most bytes that the distinct values of one grouping or sort key may take.
    pub memory: usize,
    /// The number of each segment's first row, where that is not 0.
    pub first_rows: HashMap<*const Header, u64>,
    scope: Vec<scope::ScopedSegment<'a>>,
    /// While the scope is found, whatever needs many evaluations by PostgreSQL counts as unknown.
    is_finding_scope: bool,
    prepared: prepare::Prepared<'a>,
    /// The filters of tests on dictionaries, by test and segment.
    tested: HashMap<(usize, *const Header), Filter>,
    lookups: HashMap<usize, lookup::Known>,
    evaluations: u64,
    /// While a key is bound to a segment, the rows that it is computed for.
    passing: Option<formula::Formula>,
}

impl<'a> Binder<'a> {
    pub fn new(classes: &'a [Class], host: &'a mut dyn Host) -> Self {
        let (tables, scope, is_finding_scope, lookups, evaluations) = Default::default();
        let (prepared, tested, first_rows) = Default::default();
        let memory = usize::MAX;
        Self {
            classes,
            host,
            tables,
            memory,
            first_rows,
            scope,
            is_finding_scope,
            prepared,
            tested,
            lookups,
            evaluations,
            passing: None,
        }
    }
}

/// An opaque column as a link of a chain, if the segment can be one.
pub fn link_of(segment: &dyn Segment, column: usize) -> Option<Link> {
    let (header, (id, origin)) = (segment.header(), segment.identity()?);
    Some(Link { segment: id, origin, rows: header.rows, column: header.columns[column] })
}

/// A column of the segment at hand.
#[derive(Clone, Copy)]
struct Located<'a> {
    column: &'a Column,
    rows: u32,
}

impl<'a> Located<'a> {
    fn new(segment: &'a dyn Segment, column: usize) -> Self {
        let header = segment.header();
        Self { column: &header.columns[column], rows: header.rows }
    }

    fn chunk(self) -> term::Chunk {
        term::Chunk::stored(self.column.codes, self.column.width)
    }

    /// The key of each row that has one.
    fn key(self) -> term::Term {
        let Column { min, step, .. } = *self.column;
        if min == self.column.max {
            return term::Term::constant(min);
        }
        let below = (self.column.first_code() as i64).wrapping_neg();
        term::Term::codes(self.chunk()).plus(below).times(step as i64).plus(min)
    }

    fn with_codes(self, codes: impl IntoIterator<Item = (i128, i128)>) -> formula::Formula {
        formula::Formula::codes(self.chunk(), self.column.last_code(self.rows), codes.into_iter().collect())
    }

    fn with_code(self, code: Option<u64>) -> formula::Formula {
        let Some(code) = code else { return formula::Formula::Constant(false) };
        self.with_codes([(code.into(), code.into())])
    }

    /// The rows whose key lies in one of the ranges.
    fn with_keys(self, keys: &[(i128, i128)]) -> formula::Formula {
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
    fn keys_in(self, rows: &formula::Formula) -> Ranges {
        let Column { min, max, step, .. } = *self.column;
        let key = |code| i128::from(min) + (code - i128::from(self.column.first_code())) * i128::from(step);
        rows.conjuncts().iter().fold(Ranges::between(min.into(), max.into()), |keys, part| match part {
            formula::Formula::Codes(codes) if codes.chunk == self.chunk() => keys.intersection(
                &codes.set.as_slice().iter().map(|&(low, high)| (key(low), key(high))).collect(),
            ),
            _ => keys,
        })
    }

    fn is_null(self) -> formula::Formula {
        self.with_code(self.column.null_code())
    }

    /// The rows that are not NULL, and whose value the index does not hold.
    fn is_unknown(self) -> formula::Formula {
        let unknown = self.with_code(self.column.unknown_code());
        match self.column.meaning {
            Meaning::Dictionary { entries, .. } => {
                unknown.or(self.with_keys(&[(entries.into(), i64::MAX.into())]))
            }
            Meaning::Numbers { .. } => unknown,
        }
    }
}
