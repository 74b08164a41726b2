//! Binds a test, or the length, of an opaque column.
//!
//! A dictionary is sorted by its bytes, so the host finds a few values or ranges by binary search, and the device
//! has matched any patterns. PostgreSQL's own operator decides the entries that are left, as far as rows need them.

use std::ops::Bound;
use std::rc::Rc;

use super::binder::Binder;
use super::filter::Filter;
use super::formula::{FEW_RANGES, Formula};
use super::scalar;
use super::segment::{Located, Segment};
use super::term::{Chunk, Term};
use crate::Result;
use crate::bitmap::Bitmap;
use crate::format::dictionary::Dictionary;
use crate::interrupt::Pace;
use crate::plan::Use;
use crate::program::Op;
use crate::protocol::buffers::NOT_FOUND;
use crate::ranges::Ranges;
use crate::strings::{ByteTest, Derived, Interval, Matcher, length};
use crate::value::MAX_INLINE_BYTES;

/// Up to so many ranges of entries become codes, which also narrow the groups.
const MAX_RANGES: usize = 256;
/// With this many entries for each range, searching the ranges costs less than sending a bit for each entry.
const SPARSE_ENTRIES: usize = 16 << 10;

/// How many entries of a sorted dictionary come before those for which `is_before` fails.
pub(super) fn partition_point(
    segment: &dyn Segment,
    column: usize,
    is_before: impl Fn(&[u8]) -> bool,
) -> Result<u32> {
    let (mut low, mut high) = (0, segment.header().columns[column].entries());
    // The empty string is a common operand, so the first entries are tried first.
    let mut middle = 0;
    while low < high {
        let (first, entries) = segment.entries_around(column, middle)?;
        let (mut from, mut to) = (0, entries.len());
        while from < to {
            let at = from.midpoint(to);
            if is_before(entries.entry(at)) { from = at + 1 } else { to = at }
        }
        if from > 0 {
            low = first + from as u32;
        }
        if from < entries.len() {
            high = first + from as u32;
        }
        middle = low.midpoint(high);
    }
    Ok(low)
}

/// The key of an entry in a sorted dictionary.
pub(super) fn key_of(segment: &dyn Segment, column: usize, wanted: &[u8]) -> Result<Option<u32>> {
    let key = partition_point(segment, column, |entry| entry < wanted)?;
    if key >= segment.header().columns[column].entries() {
        return Ok(None);
    }
    let (first, entries) = segment.entries_around(column, key)?;
    Ok((entries.entry((key - first) as usize) == wanted).then_some(key))
}

fn keys_in(segment: &dyn Segment, column: usize, (low, high): &Interval) -> Result<std::ops::Range<u32>> {
    let count =
        |bound: &Bound<Vec<u8>>, is_high: bool| match bound {
            Bound::Unbounded => Ok(if is_high { segment.header().columns[column].entries() } else { 0 }),
            Bound::Included(end) | Bound::Excluded(end) => {
                let takes_equal = matches!(bound, Bound::Included(_)) == is_high;
                partition_point(segment, column, |entry| {
                    if takes_equal { entry <= &end[..] } else { entry < &end[..] }
                })
            }
        };
    Ok(count(low, false)?..count(high, true)?)
}

pub(super) fn ranges_of(keys: impl Iterator<Item = u32>) -> Ranges {
    let mut ranges = Vec::<(i128, i128)>::new();
    for key in keys.map(i128::from) {
        match ranges.last_mut() {
            Some(last) if last.1 + 1 == key => last.1 = key,
            _ => ranges.push((key, key)),
        }
    }
    ranges.into_iter().collect()
}

/// Some entries of a dictionary.
enum Entries {
    Ranges(Ranges),
    Bits(Rc<Bitmap>),
}

impl Binder<'_> {
    /// The key of each string in a sorted dictionary, or [`NOT_FOUND`].
    fn keys_of(
        &self,
        purpose: Use,
        strings: &Dictionary,
        column: usize,
        segment: &dyn Segment,
    ) -> Result<Rc<[u32]>> {
        let mut pace = Pace::default();
        match self.prepared.located.get(&(purpose, std::ptr::from_ref(segment.header()))) {
            Some(keys) => Ok(keys.clone()),
            None => strings
                .entries()
                .map(|wanted| Ok(key_of(segment, column, pace.after(wanted))?.unwrap_or(NOT_FOUND)))
                .collect(),
        }
    }

    /// Whether looking for each of so many strings costs less than going through the dictionary.
    fn is_worth_searching(&self, purpose: Use, strings: usize, column: usize, segment: &dyn Segment) -> bool {
        let entries = segment.header().columns[column].entries() as usize;
        segment.identity().is_some()
            && (strings <= (entries / 16).max(1)
                || self.prepared.located.contains_key(&(purpose, std::ptr::from_ref(segment.header()))))
    }

    /// The rows whose key is in a bitmap of entries.
    fn in_bitmap(&mut self, located: Located, entries: &Bitmap) -> Result<Formula> {
        let (words, mut starts) = (entries.words(), 0);
        let most = (words.len() * 64 / SPARSE_ENTRIES).max(if words.len() <= MAX_RANGES {
            MAX_RANGES
        } else {
            FEW_RANGES
        });
        let has_few_ranges = words.iter().filter(|&&word| word != 0).all(|word| {
            starts += (word & !(word << 1)).count_ones() as usize;
            starts <= most
        });
        if has_few_ranges {
            return self.in_set(located, &Rc::new(ranges_of(entries.ones())));
        }
        let member = located.key().lookup(Op::TestBit, self.tables.add(entries.words())?);
        Ok(located.with_keys(&[(0, i128::from(located.column.entries()) - 1)]).and(Formula::Term(member)))
    }

    /// The rows that have one of these keys.
    pub(super) fn with_entries(
        &mut self,
        located: Located,
        keys: impl Iterator<Item = u32>,
    ) -> Result<Formula> {
        let mut entries = Bitmap::new(located.column.entries());
        keys.for_each(|key| entries.set(key));
        self.in_bitmap(located, &entries)
    }

    /// The entries that a test's matcher takes, if they can be had without going through all.
    fn matching(
        &self,
        (test, bytes): (usize, &ByteTest),
        column: usize,
        segment: &dyn Segment,
    ) -> Result<Option<Entries>> {
        let (purpose, entries) = (Use::Test(test), segment.header().columns[column].entries());
        let is_worth = |strings| self.is_worth_searching(purpose, strings, column, segment);
        Ok(match &bytes.matcher {
            Matcher::Patterns(_) => self
                .prepared
                .matched
                .get(&(purpose, std::ptr::from_ref(segment.header())))
                .cloned()
                .map(Entries::Bits),
            Matcher::Members(members) if is_worth(members.len()) => {
                let keys = self.keys_of(purpose, members, column, segment)?;
                let found = keys.iter().filter(|&&key| key < entries).map(|&key| (key.into(), key.into()));
                Some(Entries::Ranges(found.collect()))
            }
            Matcher::Intervals(intervals) if is_worth(intervals.len()) => {
                let ranges = intervals.iter().map(|interval| {
                    keys_in(segment, column, interval)
                        .map(|keys| (i128::from(keys.start), i128::from(keys.end) - 1))
                });
                Some(Entries::Ranges(ranges.collect::<Result<_>>()?))
            }
            Matcher::Members(_) | Matcher::Intervals(_) => None,
        })
    }

    pub(super) fn test_entries(
        &mut self,
        test: usize,
        column: usize,
        segment: &dyn Segment,
    ) -> Result<Filter> {
        let address = (test, std::ptr::from_ref(segment.header()));
        if let Some(filter) = self.tested.get(&address) {
            return Ok(filter.clone());
        }
        let (located, bytes) = (Located::new(segment, column), self.host.byte_test(test));
        let matching =
            bytes.as_ref().map(|bytes| self.matching((test, bytes), column, segment)).transpose()?.flatten();
        let is_put_off = (self.is_finding_scope && self.prepared.is_large(column))
            || self.prepared.abandoned.contains(&test);
        let filter = match bytes.zip(matching) {
            // NULL may pass a test of an empty list.
            None if is_put_off => {
                return Ok(Filter::with_recheck(Formula::Constant(false), Formula::Constant(true)));
            }
            None => self.evaluated(test, (column, segment), None)?,
            Some((bytes, matching)) => {
                let inside = match &matching {
                    Entries::Ranges(ranges) => self.in_set(located, &Rc::new(ranges.clone()))?,
                    Entries::Bits(bits) => self.in_bitmap(located, bits)?,
                };
                let first = i128::from(located.column.entries());
                let unknown = bytes.buckets.as_ref().map_or_else(
                    || Ok(located.is_unknown()),
                    |buckets| {
                        let keys = buckets
                            .as_slice()
                            .iter()
                            .map(|(low, high)| (first + low, first + high))
                            .collect();
                        self.in_set(located, &Rc::new(keys))
                            .map(|rows| rows.or(located.with_code(located.column.unknown_code())))
                    },
                )?;
                let outside =
                    inside.clone().or(located.is_null()).negated().and(Formula::Constant(bytes.unmatched));
                match bytes.matched {
                    Some(passes) => {
                        Filter::with_recheck(inside.and(Formula::Constant(passes)).or(outside), unknown)
                    }
                    None if is_put_off => return Ok(Filter::with_recheck(outside, inside.or(unknown))),
                    None => {
                        let candidates = match matching {
                            Entries::Bits(bits) => bits,
                            Entries::Ranges(ranges) => {
                                let mut bits = Bitmap::new(located.column.entries());
                                ranges
                                    .as_slice()
                                    .iter()
                                    .for_each(|&(low, high)| bits.set_range(low as u32..high as u32 + 1));
                                Rc::new(bits)
                            }
                        };
                        let decided = self.evaluated(test, (column, segment), Some(&candidates))?;
                        Filter::with_recheck(
                            decided.possible.and(inside.clone()).or(outside),
                            decided.recheck.and(inside).or(unknown),
                        )
                    }
                }
            }
        };
        self.tested.insert(address, filter.clone());
        Ok(filter)
    }

    /// Has PostgreSQL decide the entries that matter. The filter means nothing for the others.
    fn evaluated(
        &mut self,
        test: usize,
        (column, segment): (usize, &dyn Segment),
        candidates: Option<&Bitmap>,
    ) -> Result<Filter> {
        let (located, keys) =
            (Located::new(segment, column), self.prepared.needed(column, segment, candidates));
        let verdict = self.host.test_entries(test, &*segment.entries(column, &keys)?)?;
        let (given, first_bucket) = (keys.len() as i128, i128::from(located.column.entries()));
        let mut rows = |set: &Ranges| {
            let positions = set.intersection(&Ranges::between(0, given - 1));
            let entries =
                positions.as_slice().iter().flat_map(|&(low, high)| &keys[low as usize..=high as usize]);
            let buckets = set.intersection(&Ranges::between(given, i64::MAX.into()));
            let buckets = buckets
                .as_slice()
                .iter()
                .map(|(low, high)| (low - given + first_bucket, high - given + first_bucket));
            let buckets = self.in_set(located, &Rc::new(buckets.collect()))?;
            Ok::<_, crate::Error>(self.with_entries(located, entries.copied())?.or(buckets))
        };
        let (sure, possible) =
            (rows(&verdict.sure)?, verdict.possible.as_deref().map(&mut rows).transpose()?);
        Ok(Filter::judged(located, &verdict, sure, possible))
    }

    pub(super) fn length(
        &mut self,
        column: usize,
        characters: bool,
        segment: &dyn Segment,
    ) -> Result<scalar::Bound> {
        let located = Located::new(segment, column);
        let mut recheck = located.is_unknown();
        let term = if self.prepared.large_chain(column).is_some() {
            Term::codes(Chunk::derived(located.column.codes, Derived::Lengths { characters }))
        } else if self.is_finding_scope && self.prepared.is_large(column) {
            recheck = located.is_null().negated();
            Term::constant(0)
        } else {
            let keys = self.prepared.needed(column, segment, None);
            let lengths: Vec<_> =
                segment.entries(column, &keys)?.entries().map(|entry| length(entry, characters)).collect();
            self.tables.sparse_map(located.key(), &keys, &lengths)?
        };
        let (present, high) = (located.is_null().negated(), MAX_INLINE_BYTES as i128);
        Ok(scalar::Bound { term, low: 0, high, present, recheck, ..scalar::Bound::integer(0) })
    }
}
