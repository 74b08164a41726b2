//! Gives the groups of several segments one numbering, so that the device can merge them.
//!
//! Each key yields a *field*, a number below its cardinality; so does its display
//! scale. Fields are packed into key words as digits of mixed radix.

use super::fields::{Domain, Fields};
use super::formula::Formula;
use super::tables::Tables;
use super::term::Term;
use crate::program::{KEY_WORD_RANGE, MAX_KEY_WORDS, Op};
use crate::value::{Number, Value};
use crate::{Error, Result};

const DIGIT_BITS: u32 = KEY_WORD_RANGE.ilog2();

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
    /// Adds a key, and its fields to the key words in `keyed` of each segment.
    pub fn add(&mut self, fields: Fields, keyed: &mut [Keyed], tables: &mut Tables) -> Result<()> {
        let Fields { domain, values, displays, segments } = fields;
        let nullable = segments.iter().any(|field| field.present != Formula::Constant(true));
        let (value, display) = (self.digits(values.max(1) + u128::from(nullable))?, self.digits(displays)?);
        for (field, keyed) in segments.into_iter().zip(keyed) {
            let present = field.present.to_term(tables)?;
            keyed.words.resize(self.ranges.len(), Term::constant(0));
            place(
                &value,
                field.value.plus(nullable.into()).binary(Op::Multiply, present.clone()),
                &mut keyed.words,
            );
            place(&display, field.display.binary(Op::Multiply, present), &mut keyed.words);
            keyed.doubt = keyed.doubt.clone().or(field.doubt);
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
        self.keys.iter().all(|key| match &key.domain {
            Domain::Images(images) => images.displays_are_uniform(),
            _ => key.display.is_empty(),
        })
    }

    /// The value of the grouping column numbered `key` in the group with these key words.
    pub fn value(&self, key: usize, words: &[u32]) -> Result<Value<'_>> {
        const OUT_OF_RANGE: Error = Error::Damaged("a code is out of range");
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
            Domain::Entries(entries) => Value::Bytes(entries.get_index(place as usize).ok_or(OUT_OF_RANGE)?),
            Domain::Images(images) => images.value(place as usize + 1).ok_or(OUT_OF_RANGE)?,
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
