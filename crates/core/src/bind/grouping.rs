//! Gives the groups of several segments one numbering, so that the device can merge them.
//!
//! Each grouping column yields a *field*, a number below its cardinality; so does its display
//! scale. Fields are packed into key words as digits of mixed radix.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use num_integer::Integer;

use super::formula::Formula;
use super::scalar::display_of;
use super::tables::Tables;
use super::term::Term;
use super::{Located, Segment};
use crate::format::column::Meaning;
use crate::program::{KEY_WORD_RANGE, MAX_KEY_WORDS, Op};
use crate::value::{Class, MAX_SCALE, Number, Value};
use crate::{Error, Result};

const MAX_ENTRY_BYTES: usize = 256 << 20;
const DIGIT_BITS: u32 = KEY_WORD_RANGE.ilog2();

#[derive(Debug)]
enum Domain {
    Numbers { min: i64, step: u64, scale: u8, display: Option<u8> },
    Entries(IndexSet<Box<[u8]>, RandomState>),
}

#[derive(Debug)]
struct Key {
    domain: Domain,
    /// Whether field 0 is NULL.
    nullable: bool,
    value: Vec<Digit>,
    display: Vec<Digit>,
}

/// Up to 31 bits of a field, from bit `shift` on.
#[derive(Debug, Clone, Copy)]
struct Digit {
    word: usize,
    weight: u32,
    radix: u32,
    shift: u32,
}

#[derive(Debug, Default)]
pub(super) struct Grouping {
    keys: Vec<Key>,
    /// How many values each key word can take.
    pub ranges: Vec<u64>,
}

/// One segment's key words, and the rows whose group is not known.
pub(super) struct Keyed {
    pub words: Vec<Term>,
    pub doubt: Formula,
}

impl Grouping {
    /// Adds a grouping column, and its fields to the key words in `keyed` of each segment.
    pub fn add(
        &mut self,
        (column, class): (usize, Class),
        segments: &[&dyn Segment],
        keyed: &mut [Keyed],
        tables: &mut Tables,
    ) -> Result<()> {
        let located: Vec<_> = segments.iter().map(|&segment| Located::new(segment, column)).collect();
        let (domain, values, fields) =
            if class == Class::Opaque { entries(column, segments, tables)? } else { numbers(&located) };
        let nullable = located.iter().any(|located| located.column.nulls > 0);
        let value = self.digits(values.max(1) + u128::from(nullable))?;
        let mixed = matches!(domain, Domain::Numbers { display: None, .. });
        let display = self.digits(if !mixed {
            1
        } else if class == Class::Exact {
            u128::from(MAX_SCALE) + 1
        } else {
            2
        })?;
        for ((located, field), keyed) in located.into_iter().zip(fields).zip(keyed) {
            let present = located.is_null().negated().to_term(tables)?;
            keyed.words.resize(self.ranges.len(), Term::constant(0));
            place(
                &value,
                field.plus(nullable.into()).binary(Op::Multiply, present.clone()),
                &mut keyed.words,
            );
            place(&display, display_of(located).binary(Op::Multiply, present), &mut keyed.words);
            keyed.doubt = keyed.doubt.clone().or(located.is_unknown());
        }
        self.keys.push(Key { domain, nullable, value, display });
        Ok(())
    }

    fn digits(&mut self, cardinality: u128) -> Result<Vec<Digit>> {
        const TOO_WIDE: Error = Error::TooLarge("the grouping columns are too wide");
        let (mut digits, mut last, mut shift) =
            (Vec::new(), u64::try_from(cardinality - 1).map_err(|_| TOO_WIDE)?, 0);
        while last > 0 {
            let radix = last.min(KEY_WORD_RANGE - 1) + 1;
            if self.ranges.last().is_none_or(|range| range * radix > KEY_WORD_RANGE) {
                self.ranges.push(1);
            }
            let word = self.ranges.len() - 1;
            digits.push(Digit { word, weight: self.ranges[word] as u32, radix: radix as u32, shift });
            self.ranges[word] *= radix;
            (last, shift) = (last >> DIGIT_BITS, shift + DIGIT_BITS);
        }
        if self.ranges.len() > MAX_KEY_WORDS as usize { Err(TOO_WIDE) } else { Ok(digits) }
    }

    /// Whether two different keys always differ in value, and not only in display.
    pub fn displays_are_uniform(&self) -> bool {
        self.keys.iter().all(|key| key.display.is_empty())
    }

    /// The value of the grouping column numbered `key` in the group with these key words.
    pub fn value(&self, key: usize, words: &[u32]) -> Result<Value<'_>> {
        let key = &self.keys[key];
        let field = |digits: &[Digit]| -> u64 {
            digits.iter().map(|d| u64::from(words[d.word] / d.weight % d.radix) << d.shift).sum()
        };
        let Some(place) = field(&key.value).checked_sub(key.nullable.into()) else { return Ok(Value::Null) };
        Ok(match &key.domain {
            Domain::Numbers { min, step, scale, display } => Value::Number(Number {
                key: min.wrapping_add_unsigned(place.wrapping_mul(*step)),
                scale: *scale,
                display: display.unwrap_or_else(|| field(&key.display) as u8),
            }),
            Domain::Entries(entries) => Value::Bytes(
                entries.get_index(place as usize).ok_or(Error::Damaged("a code is out of range"))?,
            ),
        })
    }
}

fn place(digits: &[Digit], field: Term, words: &mut [Term]) {
    for digit in digits {
        let mut part = field.clone();
        if digits.len() > 1 {
            part = part.binary(Op::ShiftRight, Term::constant(digit.shift.into()));
            part = part.binary(Op::And, Term::constant(KEY_WORD_RANGE as i64 - 1));
        }
        words[digit.word] = words[digit.word].clone().binary(Op::Add, part.times(digit.weight.into()));
    }
}

/// The domain of a column of numbers, how many values it has, and each segment's place in it.
fn numbers(located: &[Located]) -> (Domain, u128, Vec<Term>) {
    let keyed = || located.iter().filter(|located| located.column.has_keys(located.rows));
    let min = keyed().map(|located| located.column.min).min().unwrap_or(0);
    let max = keyed().map(|located| located.column.max).max().unwrap_or(0);
    let own_step =
        |located: &Located| if located.column.min < located.column.max { located.column.step } else { 0 };
    let step = keyed().fold(0u64, |step, l| step.gcd(&own_step(l)).gcd(&l.column.min.abs_diff(min))).max(1);
    let mut displays = keyed().map(|&located| display_of(located).as_constant());
    let first = displays.next().unwrap_or(Some(0));
    let display = first.filter(|_| displays.all(|display| display == first)).map(|display| display as u8);
    let fields = located.iter().map(|located| {
        let steps = Term::codes(located.chunk()).plus(-(located.column.first_code() as i64));
        steps.times((own_step(located) / step) as i64).plus((located.column.min.abs_diff(min) / step) as i64)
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
    tables: &mut Tables,
) -> Result<(Domain, u128, Vec<Term>)> {
    let (mut all, mut bytes, mut fields) = (IndexSet::<Box<[u8]>, RandomState>::default(), 0, Vec::new());
    for &segment in segments {
        let located = Located::new(segment, column);
        debug_assert!(matches!(located.column.meaning, Meaning::Dictionary { .. }));
        let dictionary = segment.dictionary(column)?;
        let images = dictionary.entries().map(|entry| {
            all.get_index_of(entry).unwrap_or_else(|| {
                bytes += entry.len() + 64;
                all.insert_full(entry.into()).0
            }) as u32
        });
        let images: Vec<u32> = images.collect();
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
