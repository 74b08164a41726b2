//! Numbers the values of a grouping key alike in all segments.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use num_integer::Integer;

use super::formula::Formula;
use super::images::Images;
use super::scalar::display_of;
use super::tables::Tables;
use super::term::Term;
use super::{Binder, Filter, Located, Segment};
use crate::format::column::Meaning;
use crate::plan::{Key, Lookup, Scalar};
use crate::ranges::Ranges;
use crate::value::{Class, MAX_SCALE};
use crate::{Error, Result};

const MAX_ENTRY_BYTES: usize = 256 << 20;

/// What the numbers stand for.
#[derive(Debug)]
pub(super) enum Domain {
    Numbers {
        min: i64,
        step: u64,
        scale: u8,
        display: Option<u8>,
    },
    Entries(IndexSet<Box<[u8]>, RandomState>),
    /// All but the unknown one.
    Images(Images),
}

/// A key in one segment.
pub(super) struct Field {
    pub value: Term,
    pub display: Term,
    pub present: Formula,
    pub doubt: Formula,
}

pub(super) struct Fields {
    pub domain: Domain,
    /// How many values and how many display scales there are.
    pub values: u128,
    pub displays: u128,
    pub segments: Vec<Field>,
}

impl Binder<'_> {
    pub(super) fn fields(
        &mut self,
        key: &Key,
        segments: &[&dyn Segment],
        filters: &[&Filter],
    ) -> Result<Fields> {
        match key {
            Key::Column(column) => self.column_fields(*column, segments, filters),
            Key::Whole(scalar) => self.whole_fields(scalar, segments),
            Key::Lookup(lookup) => self.image_fields(*lookup, segments),
        }
    }

    /// Only the keys that the filters leave are numbered, which keeps the table of groups small.
    fn column_fields(
        &mut self,
        column: usize,
        segments: &[&dyn Segment],
        filters: &[&Filter],
    ) -> Result<Fields> {
        let located: Vec<_> = segments.iter().map(|&segment| Located::new(segment, column)).collect();
        let keys: Vec<_> =
            located.iter().zip(filters).map(|(own, filter)| own.keys_in(&filter.possible)).collect();
        let class = self.classes[column];
        let (domain, values, terms) = if class == Class::Opaque {
            entries(column, segments, &keys, &mut self.tables)?
        } else {
            numbers(&located, &keys)
        };
        let displays = match (&domain, class) {
            (Domain::Numbers { display: None, .. }, Class::Exact) => u128::from(MAX_SCALE) + 1,
            (Domain::Numbers { display: None, .. }, _) => 2,
            _ => 1,
        };
        let field = |(located, value): (Located, Term)| Field {
            value,
            display: display_of(located),
            present: located.is_null().negated(),
            doubt: located.is_unknown(),
        };
        Ok(Fields { domain, values, displays, segments: located.into_iter().zip(terms).map(field).collect() })
    }

    fn whole_fields(&mut self, scalar: &Scalar, segments: &[&dyn Segment]) -> Result<Fields> {
        let bounds =
            segments.iter().map(|&segment| self.scalar(scalar, segment)).collect::<Result<Vec<_>>>()?;
        let min = bounds.iter().map(|bound| bound.low).min().unwrap_or(0);
        let values = bounds.iter().map(|bound| bound.high.abs_diff(min) + 1).max().unwrap_or(1);
        let fields = bounds.into_iter().map(|bound| Field {
            value: bound.term.plus(-min as i64),
            display: Term::constant(0),
            present: bound.present,
            doubt: bound.doubt,
        });
        let domain = Domain::Numbers { min: min as i64, step: 1, scale: 0, display: Some(0) };
        Ok(Fields { domain, values, displays: 1, segments: fields.collect() })
    }

    fn image_fields(&mut self, lookup: Lookup, segments: &[&dyn Segment]) -> Result<Fields> {
        let field = |&segment| {
            Ok(Field {
                value: self.image(lookup, segment)?.plus(-1),
                display: Term::constant(0),
                present: Formula::Constant(true),
                doubt: self.with_image(lookup, Images::UNKNOWN, segment)?,
            })
        };
        let segments = segments.iter().map(field).collect::<Result<_>>()?;
        let images = self.known(lookup).images.clone();
        Ok(Fields { values: images.len() as u128 - 1, domain: Domain::Images(images), displays: 1, segments })
    }
}

/// The domain of a column of numbers, how many values it has, and each segment's place in it.
fn numbers(located: &[Located], keys: &[Ranges]) -> (Domain, u128, Vec<Term>) {
    let keyed = || located.iter().filter(|located| located.column.has_keys(located.rows));
    let ranges = || {
        located
            .iter()
            .zip(keys)
            .filter(|(own, _)| own.column.has_keys(own.rows))
            .flat_map(|(_, keys)| keys.as_slice())
    };
    let min = ranges().map(|range| range.0 as i64).min().unwrap_or(0);
    let max = ranges().map(|range| range.1 as i64).max().unwrap_or(0);
    let own_step =
        |located: &Located| if located.column.min < located.column.max { located.column.step } else { 0 };
    let step = keyed().fold(0u64, |step, l| step.gcd(&own_step(l)).gcd(&l.column.min.abs_diff(min))).max(1);
    let mut displays = keyed().map(|&located| display_of(located).as_constant());
    let first = displays.next().unwrap_or(Some(0));
    let display = first.filter(|_| displays.all(|display| display == first)).map(|display| display as u8);
    let fields = located.iter().map(|located| {
        let steps = Term::codes(located.chunk()).plus(-(located.column.first_code() as i64));
        let first = (i128::from(located.column.min) - i128::from(min)) / i128::from(step);
        steps.times((own_step(located) / step) as i64).plus(first as i64)
    });
    let scale = keyed().next().map_or(0, |located| located.column.scale());
    (
        Domain::Numbers { min, step, scale, display },
        u128::from(max.abs_diff(min) / step) + 1,
        fields.collect(),
    )
}

/// The same for an opaque column, whose domain is the union of the dictionaries.
fn entries(
    column: usize,
    segments: &[&dyn Segment],
    keys: &[Ranges],
    tables: &mut Tables,
) -> Result<(Domain, u128, Vec<Term>)> {
    let (mut all, mut bytes, mut fields) = (IndexSet::<Box<[u8]>, RandomState>::default(), 0, Vec::new());
    for (&segment, keys) in segments.iter().zip(keys) {
        crate::interrupt::check();
        let located = Located::new(segment, column);
        debug_assert!(matches!(located.column.meaning, Meaning::Dictionary { .. }));
        let dictionary = segment.dictionary(column)?;
        let mut images = vec![0; dictionary.entries().len()];
        let wanted = keys.intersection(&Ranges::between(0, images.len() as i128 - 1));
        for key in wanted.as_slice().iter().flat_map(|&(low, high)| low as usize..=high as usize) {
            let entry = dictionary.entry(key);
            images[key] = all.get_index_of(entry).unwrap_or_else(|| {
                bytes += entry.len() + 64;
                all.insert_full(entry.into()).0
            }) as u32;
        }
        if bytes > MAX_ENTRY_BYTES {
            return Err(Error::TooLarge("a grouping column has too many distinct values"));
        }
        fields.push(if images.windows(2).all(|pair| pair[1] == pair[0] + 1) {
            located.key().plus(images.first().copied().unwrap_or(0).into())
        } else {
            tables.map(located.key(), &images)?
        });
    }
    let values = all.len() as u128;
    Ok((Domain::Entries(all), values, fields))
}
