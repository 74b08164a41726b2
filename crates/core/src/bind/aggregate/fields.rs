//! Numbers the values of a grouping key so that a value has the same number in every segment of a part.

use std::rc::Rc;

use num_integer::Integer;

use super::domain::Domain;
use super::grid::Grid;
use super::internable::Internable;
use crate::bind::binder::Binder;
use crate::bind::filter::Filter;
use crate::bind::formula::Formula;
use crate::bind::images::Images;
use crate::bind::scalar::{Bound, display_of};
use crate::bind::segment::{Located, Segment};
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::format::dictionary::{Dictionary, Distinct};
use crate::plan::{Condition, Key, Lookup, Scalar};
use crate::program::Source;
use crate::ranges::Ranges;
use crate::value::{Class, MAX_SCALE};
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

impl Field {
    fn of(value: Term) -> Self {
        Self { value, display: Term::constant(0), present: Term::constant(1) }
    }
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
            Key::Number(scalar) => self.number_fields(scalar, segments, filters),
            Key::Constant(bytes) => Ok(constant_fields(bytes.as_deref(), segments.len())),
            Key::Row => Ok(self.row_fields(segments)),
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
            match (
                segments.first().and_then(|segment| segment.coding(column)),
                self.prepared.large_chain(column),
            ) {
                (Some(coding), _) => {
                    (coding.domain.clone(), located.iter().map(|located| located.key()).collect())
                }
                (_, Some(chain)) => {
                    (Rc::new(Domain::Interned(chain.clone(), None)), vec![Term::constant(0); segments.len()])
                }
                _ => self.entries(column, segments, &keys)?,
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
        Ok(Fields { domain, display, segments: fields, internable: self.internable(column, segments) })
    }

    fn choice_fields(
        &mut self,
        (when, column, otherwise): (&Condition, usize, Option<&[u8]>),
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        let mut unknown: Vec<_> = filters.iter().cloned().map(Filter::without_recheck).collect();
        let mut fields = self.column_fields(column, segments, &mut unknown)?;
        let position = match (Rc::make_mut(&mut fields.domain), otherwise) {
            (Domain::Entries(entries), Some(bytes)) => entries.find_or_add(bytes),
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

    fn number_fields(
        &mut self,
        scalar: &Scalar,
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        let bound = |(&segment, filter): (&&dyn Segment, &Filter)| {
            self.passing = Some(filter.possible.clone());
            let bound = self.scalar(scalar, segment);
            self.passing = None;
            bound.map(|bound| if bound.float { bound.into_key() } else { bound })
        };
        let bounds = segments.iter().zip(&*filters).map(bound).collect::<Result<Vec<_>>>()?;
        fields_of(bounds, filters, &mut self.tables)
    }

    fn row_fields(&self, segments: &[&dyn Segment]) -> Fields {
        let first = |segment: &&dyn Segment| {
            *self.first_rows.get(&std::ptr::from_ref(segment.header())).unwrap_or(&0)
        };
        let min = segments.iter().map(first).min().unwrap_or(0);
        let end = segments
            .iter()
            .map(|segment| first(segment) + u64::from(segment.header().rows))
            .max()
            .unwrap_or(1);
        let field = |segment| Field::of(Term::source(Source::Record, 0).plus((first(segment) - min) as i64));
        let domain = Domain::Numbers { min: min as i64, step: 1, count: (end - min).into(), scale: 0 };
        Fields {
            domain: Rc::new(domain),
            display: Some(0),
            segments: segments.iter().map(field).collect(),
            internable: None,
        }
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
            Ok(Field::of(value))
        };
        let segments = segments.iter().zip(filters).map(field).collect::<Result<_>>()?;
        let domain = Domain::images(self.known(lookup).images.clone(), lookup.class);
        Ok(Fields { domain: Rc::new(domain), display: Some(0), segments, internable: None })
    }

    /// The union of an opaque column's dictionaries, and each segment's positions in it.
    fn entries(
        &mut self,
        column: usize,
        segments: &[&dyn Segment],
        keys: &[Ranges],
    ) -> Result<(Rc<Domain>, Vec<Term>)> {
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
        Ok((Rc::new(Domain::Entries(all)), fields))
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

/// Numbers the keys of a computed number, which has a bound for each segment.
pub(super) fn fields_of(bounds: Vec<Bound>, filters: &mut [Filter], tables: &mut Tables) -> Result<Fields> {
    let scale = bounds.iter().map(|bound| bound.scale).max().unwrap_or(0);
    // Two positions are kept for NULL and unknown values.
    let fitted = |bound: Bound| bound.at_scale(scale).within(i64::MIN + 2, i64::MAX).with_short_display();
    let bounds: Vec<_> = bounds.into_iter().map(fitted).collect();
    let grid = Grid::of(&bounds);
    let (display, mut fields) = (uniform_display(&bounds).map(|display| display as u8), Vec::new());
    for (bound, filter) in bounds.into_iter().zip(filters) {
        filter.add_recheck(bound.recheck.or(Formula::Constant(scale > MAX_SCALE)));
        let present = bound.present.to_term(tables)?;
        fields.push(Field { value: grid.position(bound.term), display: bound.display, present });
    }
    let domain = Domain::Numbers { min: grid.min, step: grid.step, count: grid.count, scale };
    Ok(Fields { domain: Rc::new(domain), display, segments: fields, internable: None })
}

fn constant_fields(bytes: Option<&[u8]>, segments: usize) -> Fields {
    let mut entries = Distinct::default();
    let present = Term::constant(bytes.map(|bytes| entries.add(bytes)).is_some().into());
    let segments = vec![Field { present, ..Field::of(Term::constant(0)) }; segments];
    Fields { domain: Rc::new(Domain::Entries(entries)), display: Some(0), segments, internable: None }
}

/// The domain of a column of numbers, and each segment's positions in it.
fn numbers(located: &[Located], keys: &[Ranges]) -> (Rc<Domain>, Vec<Term>) {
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
    let step_of =
        |located: &Located| if located.column.min < located.column.max { located.column.step } else { 0 };
    let step = keyed().fold(0u64, |step, l| step.gcd(&step_of(l)).gcd(&l.column.min.abs_diff(min))).max(1);
    let fields = located.iter().map(|located| {
        let steps = Term::codes(located.chunk()).plus(-(located.column.first_code() as i64));
        let first = (i128::from(located.column.min) - i128::from(min)) / i128::from(step);
        steps.times((step_of(located) / step) as i64).plus(first as i64)
    });
    let scale = keyed().next().map_or(0, |located| located.column.scale());
    let count = u128::from(max.abs_diff(min) / step) + 1;
    (Rc::new(Domain::Numbers { min, step, count, scale }), fields.collect())
}

/// The display scale of all these values, if they have one.
pub(super) fn uniform_display(values: &[Bound]) -> Option<i64> {
    let first = &values.first()?.display;
    first.as_constant().filter(|_| values.iter().all(|value| value.display == *first))
}
