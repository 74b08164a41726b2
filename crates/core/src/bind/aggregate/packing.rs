//! Packs fields into the words of a key, as digits of mixed radix.
//!
//! A field is a number below its cardinality. One of more than 31 bits is split into several digits.

use smallvec::SmallVec;

use crate::bind::term::Term;
use crate::program::{KEY_WORD_RANGE, MAX_KEY_WORDS, Op};
use crate::{Error, Result};

const DIGIT_BITS: u32 = KEY_WORD_RANGE.ilog2();
const TOO_WIDE: Error = Error::TooLarge("the grouping columns are too wide");

/// Up to 31 bits of a field, from bit `shift` on.
#[derive(Debug, Clone, Copy)]
struct Digit {
    word: usize,
    weight: u32,
    radix: u32,
    shift: u32,
}

impl Digit {
    fn read(self, words: &[u32]) -> u32 {
        words[self.word] % KEY_WORD_RANGE as u32 / self.weight % self.radix
    }
}

/// Where one field is in a key.
#[derive(Debug, Clone, Default)]
pub(super) struct Digits(SmallVec<[Digit; 3]>);

impl Digits {
    pub fn read(&self, words: &[u32]) -> u64 {
        self.0.iter().map(|digit| u64::from(digit.read(words)) << digit.shift).sum()
    }

    /// Replaces the field in `words`.
    pub fn write(&self, field: u64, words: &mut [u32]) {
        for digit in &self.0 {
            let part = ((field >> digit.shift) % KEY_WORD_RANGE) as u32;
            words[digit.word] = words[digit.word] - digit.read(words) * digit.weight + part * digit.weight;
        }
    }

    /// The field as the device computes it, from the term of each word and the number of values that it takes.
    pub fn term(&self, word: impl Fn(usize) -> (Term, u64)) -> Term {
        self.0.iter().fold(Term::constant(0), |field, digit| {
            let (word, range) = word(digit.word);
            let mut part = word.binary(Op::Divide, Term::constant(digit.weight.into()));
            if u64::from(digit.weight) * u64::from(digit.radix) < range {
                part = part.binary(Op::Remainder, Term::constant(digit.radix.into()));
            }
            field.binary(Op::Add, part.times(1 << digit.shift))
        })
    }
}

/// 31 bits of a term, from bit `shift` on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Word {
    /// How many values it can take.
    pub range: u64,
    pub shift: u32,
    /// A term for each segment.
    pub terms: Vec<Term>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Packing {
    pub words: Vec<Word>,
    fields: Vec<(Vec<Term>, u128, Digits)>,
}

impl Packing {
    /// Adds a field, which has a term for each segment. One that repeats an earlier field takes no room.
    pub fn add(&mut self, terms: Vec<Term>, cardinality: u128) -> Result<Digits> {
        if let Some((.., digits)) = self.fields.iter().find(|old| old.1 == cardinality && old.0 == terms) {
            return Ok(digits.clone());
        }
        let mut last = u64::try_from(cardinality - 1).map_err(|_| TOO_WIDE)?;
        let (mut digits, mut shift) = (Digits::default(), 0);
        while last > 0 {
            digits.0.push(self.digit(&terms, last.min(KEY_WORD_RANGE - 1) + 1, shift));
            (last, shift) = (last >> DIGIT_BITS, shift + DIGIT_BITS);
        }
        self.fields.push((terms, cardinality, digits.clone()));
        if self.words.len() > MAX_KEY_WORDS as usize { Err(TOO_WIDE) } else { Ok(digits) }
    }

    /// Puts a digit in the first word that has room. Only a field's highest digit can share one.
    fn digit(&mut self, field: &[Term], radix: u64, shift: u32) -> Digit {
        let Some(number) = self.words.iter().position(|word| word.range * radix <= KEY_WORD_RANGE) else {
            self.words.push(Word { range: radix, shift, terms: field.into() });
            return Digit { word: self.words.len() - 1, weight: 1, radix: radix as u32, shift };
        };
        let word = &mut self.words[number];
        let shifted =
            |term: &Term, shift: u32| term.clone().binary(Op::ShiftRight, Term::constant(shift.into()));
        for (term, field) in word.terms.iter_mut().zip(field) {
            *term = shifted(term, word.shift).binary(Op::Add, shifted(field, shift).times(word.range as i64));
        }
        let weight = word.range as u32;
        (word.range, word.shift) = (word.range * radix, 0);
        Digit { word: number, weight, radix: radix as u32, shift }
    }
}
