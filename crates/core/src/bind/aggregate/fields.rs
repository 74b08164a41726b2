//! Numbers the values of a grouping key alike in all segments.

use std::rc::Rc;

use num_integer::Integer;

use super::domain::Domain;
use super::interned::Internable;
use crate::bind::images::Images;
use crate::bind::scalar::display_of;
use crate::bind::term::Term;
use crate::bind::{Binder, Filter, Located, Segment};
use crate::format::dictionary::{Dictionary, Distinct};
use crate::plan::{Condition, Key, Lookup, Scalar};
use crate::ranges::Ranges;
use crate::value::Class;
use crate::{Error, Result};

/// A key in one segment.
#[derive(Clone)]
pub(super) struct Field {
    /// The position of the row's value in the domain.
    pub value: Term,
    pub display: Term,
    /// 1 where the row has a position, and 0 where it is NULL.
    pub present: Term,
}

#[derive(Clone)]
pub(super) struct Fields {
    pub domain: Rc<Domain>,
    /// The display scale, if all rows have the same.
    pub display: Option<u8>,
    pub segments: Vec<Field>,
    /// What it takes to number an opaque column on the device, if there is room. Where the domain is that of a
    /// chain, the fields get their values only when the parts are unified.
    pub internable: Option<Internable>,
}

impl Binder<'_> {
    /// Adds the rows whose key is not known to the rechecks of their segment's filter.
    pub(super) fn fields(
        &mut self,
        key: &Key,
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        match key {
            Key::Column(column) => self.column_fields(*column, segments, filters),
            Key::Whole(scalar) => self.whole_fields(scalar, segments, filters),
            Key::Lookup(lookup) => self.image_fields(*lookup, segments, filters),
            Key::Choice { when, column, otherwise } => {
                self.choice_fields((when, *column, otherwise.as_deref()), segments, filters)
            }
        }
    }

    /// Only the keys that the filters leave are numbered, which keeps the table of groups small.
    fn column_fields(
        &mut self,
        column: usize,
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        let located: Vec<_> = segments.iter().map(|&segment| Located::new(segment, column)).collect();
        let keys: Vec<_> = located
            .iter()
            .zip(&*filters)
            .map(|(located, filter)| located.keys_in(&filter.possible))
            .collect();
        let (domain, values) = if self.classes[column] == Class::Opaque {
            match self.prepared.large_chain(column) {
                Some(chain) => {
                    (Domain::Interned(chain.clone(), None), vec![Term::constant(0); segments.len()])
                }
                None => self.entries(column, segments, &keys)?,
            }
        } else {
            numbers(&located, &keys)
        };
        let keyed = located.iter().filter(|located| located.column.has_keys(located.rows));
        let mut displays = keyed.map(|&located| display_of(located).as_constant());
        let first = displays.next().unwrap_or(Some(0));
        let display = first.filter(|_| displays.all(|display| display == first)).map(|display| display as u8);
        let field = |((located, value), filter): ((Located, Term), &mut Filter)| {
            filter.add_recheck(located.is_unknown());
            let present = located.is_null().negated().to_term(&mut self.tables)?;
            Ok(Field { value, display: display_of(located), present })
        };
        let fields = located.into_iter().zip(values).zip(filters).map(field).collect::<Result<_>>()?;
        Ok(Fields {
            domain: Rc::new(domain),
            display,
            segments: fields,
            internable: self.internable(column, segments),
        })
    }

    fn choice_fields(
        &mut self,
        (when, column, otherwise): (&Condition, usize, Option<&[u8]>),
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        let mut unknown: Vec<_> = filters.iter().cloned().map(Filter::without_recheck).collect();
        let mut fields = self.column_fields(column, segments, &mut unknown)?;
        let position = match (Rc::get_mut(&mut fields.domain), otherwise) {
            (Some(Domain::Entries(entries)), Some(bytes)) => entries.find_or_add(bytes),
            _ => 0,
        };
        let mut flags = Vec::new();
        for (((&segment, filter), unknown), field) in
            segments.iter().zip(filters).zip(unknown).zip(&mut fields.segments)
        {
            let when = self.filter(when, segment)?;
            let flag = when.possible.to_term(&mut self.tables)?;
            filter.add_recheck(when.possible.and(when.recheck.or(unknown.recheck)));
            field.value = flag.clone().choose(field.value.clone(), Term::constant(position.into()));
            field.present =
                flag.clone().choose(field.present.clone(), Term::constant(otherwise.is_some().into()));
            flags.push(flag);
        }
        if let Some((internable, bytes)) = fields.internable.as_mut().zip(otherwise) {
            internable.otherwise = self.otherwise(column, bytes, flags)?;
            fields.internable.take_if(|internable| internable.otherwise.is_none());
        }
        Ok(fields)
    }

    fn whole_fields(
        &mut self,
        scalar: &Scalar,
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        let bounds =
            segments.iter().map(|&segment| self.scalar(scalar, segment)).collect::<Result<Vec<_>>>()?;
        let min = bounds.iter().map(|bound| bound.low).min().unwrap_or(0);
        let count = bounds.iter().map(|bound| bound.high.abs_diff(min) + 1).max().unwrap_or(1);
        let mut fields = Vec::new();
        for (bound, filter) in bounds.into_iter().zip(filters) {
            filter.add_recheck(bound.recheck);
            let present = bound.present.to_term(&mut self.tables)?;
            fields.push(Field { value: bound.term.plus(-min as i64), display: Term::constant(0), present });
        }
        let domain = Domain::Numbers { min: min as i64, step: 1, count, scale: 0 };
        Ok(Fields { domain: Rc::new(domain), display: Some(0), segments: fields, internable: None })
    }

    fn image_fields(
        &mut self,
        lookup: Lookup,
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        let field = |(&segment, filter): (&&dyn Segment, &mut Filter)| {
            let value = self.image(lookup, segment)?.plus(-1);
            filter.add_recheck(self.with_image(lookup, Images::UNKNOWN, segment)?);
            Ok(Field { value, display: Term::constant(0), present: Term::constant(1) })
        };
        let segments = segments.iter().zip(filters).map(field).collect::<Result<_>>()?;
        let domain = Domain::images(self.known(lookup).images.clone());
        Ok(Fields { domain: Rc::new(domain), display: Some(0), segments, internable: None })
    }

    /// The union of an opaque column's dictionaries, and each segment's positions in it.
    fn entries(
        &mut self,
        column: usize,
        segments: &[&dyn Segment],
        keys: &[Ranges],
    ) -> Result<(Domain, Vec<Term>)> {
        let (mut all, mut fields) = (Distinct::default(), Vec::new());
        // The segments of a table of groups share one dictionary, and have the same keys.
        let mut last = None::<(Rc<Dictionary>, Term, Term)>;
        for (&segment, keys) in segments.iter().zip(keys) {
            crate::interrupt::check();
            let mut wanted = self.prepared.needed(column, segment, None);
            wanted.retain(|&key| !keys.touching(key.into(), key.into()).is_empty());
            let (key, entries) = (Located::new(segment, column).key(), segment.entries(column, &wanted)?);
            let position = match last {
                Some((known, known_key, position)) if Rc::ptr_eq(&known, &entries) && known_key == key => {
                    position
                }
                _ => self.intern(key.clone(), (&wanted, &entries), &mut all)?,
            };
            fields.push(position.clone());
            last = Some((entries, key, position));
        }
        Ok((Domain::Entries(all), fields))
    }

    /// Adds the entries that have these keys, and gives the position of `key` among all.
    fn intern(
        &mut self,
        key: Term,
        (keys, entries): (&[u32], &Dictionary),
        all: &mut Distinct,
    ) -> Result<Term> {
        let positions: Vec<_> = entries.entries().map(|entry| all.find_or_add(entry)).collect();
        if all.memory() > self.memory {
            return Err(Error::TooLarge("the grouping keys' distinct values exceed work_mem"));
        }
        let mut offsets =
            positions.iter().zip(keys).map(|(&position, &key)| i64::from(position) - i64::from(key));
        let first = offsets.next().unwrap_or(0);
        if offsets.all(|offset| offset == first) {
            Ok(key.plus(first))
        } else {
            self.tables.sparse_map(key, keys, &positions)
        }
    }
}

/// The domain of a column of numbers, and each segment's positions in it.
fn numbers(located: &[Located], keys: &[Ranges]) -> (Domain, Vec<Term>) {
    let keyed = || located.iter().filter(|located| located.column.has_keys(located.rows));
    let ranges = || {
        located
            .iter()
            .zip(keys)
            .filter(|(located, _)| located.column.has_keys(located.rows))
            .flat_map(|(_, keys)| keys.as_slice())
    };
    let min = ranges().map(|range| range.0 as i64).min().unwrap_or(0);
    let max = ranges().map(|range| range.1 as i64).max().unwrap_or(0);
    let own_step =
        |located: &Located| if located.column.min < located.column.max { located.column.step } else { 0 };
    let step = keyed().fold(0u64, |step, l| step.gcd(&own_step(l)).gcd(&l.column.min.abs_diff(min))).max(1);
    let fields = located.iter().map(|located| {
        let steps = Term::codes(located.chunk()).plus(-(located.column.first_code() as i64));
        let first = (i128::from(located.column.min) - i128::from(min)) / i128::from(step);
        steps.times((own_step(located) / step) as i64).plus(first as i64)
    });
    let scale = keyed().next().map_or(0, |located| located.column.scale());
    let count = u128::from(max.abs_diff(min) / step) + 1;
    (Domain::Numbers { min, step, count, scale }, fields.collect())
}
