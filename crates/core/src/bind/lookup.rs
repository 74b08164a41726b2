//! Binds an expression of one column, which PostgreSQL evaluates and the device looks up.
//!
//! For a dictionary it is evaluated once for each entry. For numbers it is a step function, found once
//! for all segments over the keys that the query's other conditions leave.

use std::rc::Rc;

use num_integer::Integer;

use super::binder::{Binder, ScopedSegment};
use super::entries::partition_point;
use super::formula::Formula;
use super::images::{Image, Images};
use super::known::{Known, Steps};
use super::scalar::display_of;
use super::segment::{Located, Segment};
use super::term::{Chunk, Table, Term};
use crate::format::column::{Display, Meaning};
use crate::plan::Lookup;
use crate::program::Op;
use crate::ranges::Ranges;
use crate::steps::Domain;
use crate::value::{Class, Number, Value, power_of_ten};
use crate::{Error, Result};

/// How often PostgreSQL may evaluate the look-ups of one query. One that raises an error counts for
/// many, and one that leaves a long result for as many as its bytes make.
const MAX_EVALUATIONS: u64 = 1 << 21;
const ERROR_WEIGHT: u64 = 32;
const EVALUATION_BYTES: u64 = 64;
pub(super) const TOO_MANY: Error = Error::TooLarge("an expression has too many distinct values");
/// With more than one step in so many rows, it pays to learn which keys the segments really have.
const ROWS_PER_STEP: u64 = 256;
/// With more than one in so many, PostgreSQL's own plan is quicker.
const FEWEST_ROWS_PER_STEP: u64 = 8;
/// So many buckets of a known length cost as much as one step that is searched for.
const BUCKETS_PER_STEP: u64 = 8;
/// Searching for the end of a prefix takes as long as evaluating so many entries. So many are searched in any case.
const ENTRIES_PER_PREFIX: u64 = 64;
const MAX_PREFIXES: u64 = 256;
/// Beyond so many bytes of entries, an entry is evaluated again in each segment that has it.
const MAX_ENTRY_BYTES: usize = 64 << 20;
/// Steps that span up to so many keys are a table with an entry for each key.
const DENSE_KEYS: u64 = 1 << 14;

/// A look-up on one segment.
struct Parts {
    /// Steps, each for some of the rows that have a key.
    keyed: Vec<(Formula, Rc<Steps>)>,
    null: u32,
    /// The rows that none of these is for.
    left_out: Formula,
}

impl Binder<'_> {
    pub(super) fn known(&mut self, lookup: Lookup) -> &mut Known {
        self.lookups.entry(lookup.number).or_default()
    }

    /// The rows whose image is the one numbered `image`.
    pub(super) fn with_image(
        &mut self,
        lookup: Lookup,
        image: u32,
        segment: &dyn Segment,
    ) -> Result<Formula> {
        let (located, parts) = (Located::new(segment, lookup.column), self.parts(lookup, segment)?);
        let mut rows = located.is_null().and(Formula::Constant(parts.null == image));
        for (displayed, steps) in parts.keyed {
            rows = rows.or(displayed.and(self.in_set(located, &steps.keys_with(image))?));
        }
        Ok(rows.or(parts.left_out.and(Formula::Constant(image == Images::UNKNOWN))))
    }

    /// The number of each row's image, where that is known.
    pub(super) fn image(&mut self, lookup: Lookup, segment: &dyn Segment) -> Result<Term> {
        let (located, parts) = (Located::new(segment, lookup.column), self.parts(lookup, segment)?);
        let mut image = Term::constant(0);
        for (displayed, steps) in parts.keyed {
            let displayed = displayed.to_term(&mut self.tables)?;
            image = image.binary(Op::Add, self.stepped(located, &steps)?.binary(Op::Multiply, displayed));
        }
        Ok(located.is_null().to_term(&mut self.tables)?.choose(Term::constant(parts.null.into()), image))
    }

    fn stepped(&mut self, located: Located, steps: &Steps) -> Result<Term> {
        let (first, last) = (steps.step_of(located.column.min), steps.step_of(located.column.max));
        if first == last {
            return Ok(Term::constant(steps.images[first].into()));
        }
        // Keys outside the table are held to its ends.
        let (low, high) = (steps.starts[1] - 1, steps.starts[steps.starts.len() - 1]);
        if steps.tables.get().is_none() {
            let tables = if high.abs_diff(low) < DENSE_KEYS.max(2 * steps.starts.len() as u64) {
                let by_key: Vec<_> = (low..=high).map(|key| steps.images[steps.step_of(key)]).collect();
                (None, self.tables.add_numbers(&by_key)?)
            } else {
                (
                    Some(self.tables.add(bytemuck::cast_slice(&steps.starts))?),
                    self.tables.add_numbers(&steps.images)?,
                )
            };
            steps.tables.get_or_init(|| tables);
        }
        let &(starts, images) = steps.tables.get().expect("they have just been made");
        let mut key = located.key();
        let position = match starts {
            Some(starts) => {
                let within = Table { start: starts.start + first as u32 + 1, words: (last - first) as u32 };
                key.lookup(Op::Search, within).plus(first as i64)
            }
            None => {
                if located.column.min < low {
                    key = key.binary(Op::Greatest, Term::constant(low));
                }
                if located.column.max > high {
                    key = key.complement().binary(Op::Greatest, Term::constant(!high)).complement();
                }
                key.plus(low.wrapping_neg())
            }
        };
        Ok(position.lookup(Op::Map, images))
    }

    fn parts(&mut self, lookup: Lookup, segment: &dyn Segment) -> Result<Parts> {
        let located = Located::new(segment, lookup.column);
        let null = match self.known(lookup).null {
            Some(null) => null,
            None => self.evaluate(lookup, Value::Null, None)?,
        };
        self.known(lookup).null = Some(null);
        let mut parts = Parts { keyed: Vec::new(), null, left_out: located.is_unknown() };
        match located.column.meaning {
            _ if !located.column.has_keys(located.rows) => {}
            Meaning::Dictionary { .. } => {
                parts.keyed.push((Formula::Constant(true), self.entry_steps(lookup, segment)?))
            }
            Meaning::Numbers { scale, display: Display::Uniform(display) } => {
                parts.keyed.push((Formula::Constant(true), self.number_steps(lookup, scale, display)?))
            }
            // The result may depend on how a number is represented.
            Meaning::Numbers { scale, display: Display::PerRow(span) } => {
                let displayed = |low: u8, high: u8| {
                    Formula::codes(
                        Chunk::stored(span, 1),
                        u8::MAX.into(),
                        Ranges::between(low.into(), high.into()),
                    )
                };
                let least = scale.saturating_sub(18);
                for display in least..=scale {
                    parts
                        .keyed
                        .push((displayed(display, display), self.number_steps(lookup, scale, display)?));
                }
                parts.left_out =
                    parts.left_out.or(displayed(least, scale).negated().and(located.is_null().negated()));
            }
        }
        Ok(parts)
    }

    /// The number of a value's image.
    fn evaluate(
        &mut self,
        lookup: Lookup,
        value: Value,
        mut breakpoints: Option<&mut Vec<u8>>,
    ) -> Result<u32> {
        let image = self.host.image(lookup.number, value, breakpoints.as_deref_mut())?;
        self.record(lookup, image, breakpoints.map_or(0, |breakpoints| breakpoints.len()))
    }

    /// Charges an evaluation, which has left so many `bytes` besides its image, and numbers that.
    fn record(&mut self, lookup: Lookup, image: Image, bytes: usize) -> Result<u32> {
        self.evaluations += match &image {
            Image::Unknown => ERROR_WEIGHT,
            Image::Bytes(result) => 1 + (result.len() + bytes) as u64 / EVALUATION_BYTES,
            Image::Null | Image::Number(_) => 1 + bytes as u64 / EVALUATION_BYTES,
        };
        if self.evaluations > MAX_EVALUATIONS {
            Err(TOO_MANY)
        } else {
            Ok(self.known(lookup).images.number(image))
        }
    }

    fn entry_steps(&mut self, lookup: Lookup, segment: &dyn Segment) -> Result<Rc<Steps>> {
        crate::interrupt::check();
        let header = std::ptr::from_ref(segment.header());
        if let Some(steps) = self.known(lookup).segments.get(&header) {
            return Ok(steps.clone());
        }
        // An entry that no row needs takes the image of a neighbour.
        let steps = if let Some(delimited) = self.host.delimited(lookup.number) {
            self.delimited_steps((lookup, delimited), segment)?
        } else if self.host.reads_prefix(lookup.number) && segment.identity().is_some() {
            let keys = self.prefix_starts(lookup, segment)?;
            self.entry_images(lookup, segment, &keys)?
        } else {
            self.entry_images(lookup, segment, &self.prepared.needed(lookup.column, segment, None))?
        };
        let steps = Steps::new(steps);
        self.known(lookup).segments.insert(header, steps.clone());
        Ok(steps)
    }

    /// Each of these keys, with the image of its entry.
    pub(super) fn entry_images(
        &mut self,
        lookup: Lookup,
        segment: &dyn Segment,
        keys: &[u32],
    ) -> Result<Vec<(i64, u32)>> {
        let dictionary = segment.entries(lookup.column, keys)?;
        keys.iter()
            .zip(dictionary.entries())
            .map(|(&key, entry)| Ok((key.into(), self.entry_image(lookup, entry)?)))
            .collect()
    }

    pub(super) fn entry_image(&mut self, lookup: Lookup, entry: &[u8]) -> Result<u32> {
        if let Some(&image) = self.known(lookup).entries.get(entry) {
            return Ok(image);
        }
        let image = self.evaluate(lookup, Value::Bytes(entry), None)?;
        if self.entry_bytes < MAX_ENTRY_BYTES {
            self.entry_bytes += entry.len();
            self.known(lookup).entries.insert(entry.into(), image);
        }
        Ok(image)
    }

    /// The first key of each run of a sorted dictionary's entries that a look-up cannot tell apart.
    fn prefix_starts(&mut self, lookup: Lookup, segment: &dyn Segment) -> Result<Vec<u32>> {
        let (entries, mut starts, mut key) =
            (segment.header().columns[lookup.column].entries(), Vec::new(), 0);
        while key < entries {
            crate::interrupt::check();
            starts.push(key);
            if starts.len() as u64 > MAX_PREFIXES.max(u64::from(entries) / ENTRIES_PER_PREFIX) {
                return Ok(self.prepared.needed(lookup.column, segment, None));
            }
            let (first, block) = segment.entries_around(lookup.column, key)?;
            let entry = block.entry((key - first) as usize);
            key = match self.host.prefix(lookup.number, entry).map(|bytes| &entry[..bytes]) {
                Some(prefix) => partition_point(segment, lookup.column, |other| {
                    other < prefix || other.starts_with(prefix)
                })?
                .max(key + 1),
                None => key + 1,
            };
        }
        Ok(starts)
    }

    fn number_steps(&mut self, lookup: Lookup, scale: u8, display: u8) -> Result<Rc<Steps>> {
        if let Some(steps) = self.known(lookup).numbers.get(&(scale, display)) {
            return Ok(steps.clone());
        }
        let (rows, representation) = (self.rows_in_scope(), (scale, display));
        match self.search(lookup, representation, false, (rows / ROWS_PER_STEP).clamp(16, 1 << 18))? {
            Some(steps) => Ok(steps),
            None => {
                let limit = (rows / FEWEST_ROWS_PER_STEP).clamp(1 << 15, MAX_EVALUATIONS / 2);
                self.search(lookup, representation, true, limit)?.ok_or(TOO_MANY)
            }
        }
    }

    /// Whether a look-up has at most `limit` steps for the first numbers that it meets.
    pub(super) fn has_few_steps(&mut self, lookup: Lookup, limit: u64) -> Result<bool> {
        let mut all = self.scope.iter().map(|scoped| Located::new(&*scoped.segment, lookup.column));
        let Some(located) = all.find(|located| located.column.has_keys(located.rows)) else {
            return Ok(true);
        };
        let scale = located.column.scale();
        let display = display_of(located).as_constant().map_or(scale, |display| display as u8);
        Ok(self.search(lookup, (scale, display), false, limit)?.is_some())
    }

    /// Finds and keeps the steps for the numbers of one scale and display scale, unless they exceed `limit`.
    fn search(
        &mut self,
        lookup: Lookup,
        (scale, display): (u8, u8),
        clustered: bool,
        limit: u64,
    ) -> Result<Option<Rc<Steps>>> {
        let class = self.classes[lookup.column];
        let position = |number: u64, key| match class {
            Class::Float32 if !clustered => Number::integer(key).to_f32().into(),
            Class::Float64 if !clustered => Number::integer(key).to_f64(),
            _ => number as f64,
        };
        let Some(domain) = self.domain(lookup.column, scale, display, clustered)? else {
            return Ok(Some(
                self.known(lookup).numbers.entry((scale, display)).or_insert(Steps::new([])).clone(),
            ));
        };
        let steps = match self.host.bucket_length(lookup.number, domain.bounds()) {
            Some(length) => {
                let limit = (limit * BUCKETS_PER_STEP).min(MAX_EVALUATIONS / 2);
                let found = domain.known_steps((limit, length), |key| {
                    let (image, end) = self.host.bucket(lookup.number, key)?;
                    Ok((self.record(lookup, image, 0)?, end))
                })?;
                found.map(Steps::new)
            }
            None => {
                let found = domain.steps(limit as usize, position, |key| {
                    let (value, mut breakpoints) =
                        (Value::Number(Number { key, scale, display }), Vec::new());
                    Ok((self.evaluate(lookup, value, Some(&mut breakpoints))?, breakpoints))
                })?;
                found.map(|found| Steps::new(found.into_iter().map(|(key, (image, _))| (key, image))))
            }
        };
        self.known(lookup).numbers.extend(steps.clone().map(|steps| ((scale, display), steps)));
        Ok(steps)
    }

    /// The keys, so represented, that a row which passes the query's conditions may have in a column.
    fn domain(&self, column: usize, scale: u8, display: u8, clustered: bool) -> Result<Option<Domain>> {
        let (mut ranges, mut grid) = (Vec::new(), None::<(i64, u64)>);
        for ScopedSegment { segment, possible, .. } in &self.scope {
            let located = Located::new(&**segment, column);
            let stored = located.column;
            let (anchor, step) = match display_of(located).as_constant() {
                _ if stored.scale() != scale || !stored.has_keys(located.rows) => continue,
                Some(uniform) if uniform == display.into() => {
                    (stored.min, if stored.min < stored.max { stored.step } else { 0 })
                }
                None => match scale.checked_sub(display).and_then(power_of_ten) {
                    Some(step) => (0, step as u64),
                    None => continue,
                },
                Some(_) => continue,
            };
            grid = Some(grid.map_or((anchor, step), |(first, common)| {
                (first, common.gcd(&step).gcd(&first.abs_diff(anchor)))
            }));
            let mut keys = located.keys_in(possible);
            if clustered {
                keys = keys.intersection(&*segment.clusters(column)?);
            }
            ranges.extend(keys.as_slice());
        }
        Ok(grid.and_then(|(anchor, step)| Domain::new(&ranges.into_iter().collect(), anchor, step.max(1))))
    }
}
