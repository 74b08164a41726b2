//! Lets a later pass look up each row's group in a list, which the host has made of some groups of an earlier pass.

use std::rc::Rc;

use super::domain::Domain;
use super::fields::{Field, Fields};
use super::layout::Group;
use super::packing::Word;
use super::part::Part;
use super::pass::Pass;
use crate::Result;
use crate::bind::formula::Formula;
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::numbering::Numbering;
use crate::program::{KEY_WORD_RANGE, Op};

/// A bitmap of up to so many words is sent in place of a list of fewer numbers, since it needs no search.
const SMALL_BITMAP: usize = 1 << 12;

/// A number of at most 31 bits that each row has, and each entry of the list.
pub(super) struct Digit {
    /// For each segment, the term that computes a row's digit.
    pub terms: Vec<Term>,
    pub range: u64,
    /// The digit of each entry of the list.
    pub values: Vec<u64>,
}

impl Digit {
    /// The digits of a number of so many `bits`, the highest first.
    pub fn split(terms: &[Term], bits: u32, values: &[u64]) -> Vec<Self> {
        let width = KEY_WORD_RANGE.ilog2();
        let digit = |shift: u32| {
            let is_masked = bits - shift > width;
            Self {
                terms: terms.iter().map(|term| bits_of(term, shift, is_masked)).collect(),
                range: 1 << width.min(bits - shift),
                values: values.iter().map(|value| (value >> shift) % KEY_WORD_RANGE).collect(),
            }
        };
        (0..bits).step_by(width as usize).rev().map(digit).collect()
    }
}

fn bits_of(term: &Term, shift: u32, is_masked: bool) -> Term {
    let shifted = term.clone().binary(Op::ShiftRight, Term::constant(shift.into()));
    if is_masked { shifted.binary(Op::And, Term::constant(KEY_WORD_RANGE as i64 - 1)) } else { shifted }
}

impl Pass {
    /// The digits that tell these groups of the pass apart from all others.
    pub(super) fn digits<'a>(&self, groups: impl Iterator<Item = Group<'a>> + Clone) -> Vec<Digit> {
        let digit = |(number, Word { range, shift, terms }): (usize, &Word)| {
            let word =
                |group: Group| bytemuck::cast_slice::<_, u32>(&group.record[self.layout.cells..])[number];
            Digit {
                terms: terms.iter().map(|term| bits_of(term, *shift, *range == KEY_WORD_RANGE)).collect(),
                range: *range,
                values: groups.clone().map(|group| u64::from(word(group)) % KEY_WORD_RANGE).collect(),
            }
        };
        self.words.iter().enumerate().map(digit).collect()
    }

    /// Makes further parts of `parts`, which have this pass's segments. They get a first key, which is the class that the host
    /// has given a row's group, and lose the rows of the groups that are not listed. At least one is.
    pub fn classified(&self, mut parts: Vec<Part>, listed: &[(Group, u32)]) -> Result<Vec<Part>> {
        let mut listing = Listing::new(self);
        let (found, numbers) =
            listing.find(&self.digits(listed.iter().map(|&(group, _)| group)), listed.len())?;
        let mut classes = vec![0u32; (listed.len() + 1).next_multiple_of(2)];
        numbers.into_iter().zip(listed).for_each(|(number, (_, class))| classes[number as usize] = class + 1);
        let words = bytemuck::pod_collect_to_vec(&classes);
        let mut terms = listing.look_up(found.into_iter(), Op::Map, &words)?.into_iter();
        let count = classes.into_iter().max().unwrap_or(1).into();
        let domain = Rc::new(Domain::Numbers { min: 0, step: 1, count, scale: 0 });
        for (part, tables) in parts.iter_mut().zip(listing.tables) {
            let mut segments = Vec::new();
            for (filter, class) in part.filters.iter_mut().zip(&mut terms) {
                let is_listed = Formula::Term(class.clone().binary(Op::Greater, Term::constant(0)));
                filter.possible = filter.possible.clone().and(is_listed);
                segments.push(Field {
                    value: class.plus(-1),
                    display: Term::constant(0),
                    present: Term::constant(1),
                });
            }
            part.keys
                .insert(0, Fields { domain: domain.clone(), display: Some(0), segments, internable: None });
            part.tables = tables;
        }
        Ok(parts)
    }
}

/// The tables of a pass's parts, to which it adds its lists.
pub(super) struct Listing {
    pub tables: Vec<Tables>,
    /// The part of each segment.
    pub parts: Vec<usize>,
}

impl Listing {
    pub fn new(pass: &Pass) -> Self {
        let parts =
            pass.starts.iter().enumerate().flat_map(|(part, starts)| std::iter::repeat_n(part, starts.len()));
        Self { tables: pass.tables.clone(), parts: parts.collect() }
    }

    /// Numbers the entries from 1, and each row as its entry or with 0. Each look-up takes as many digits as fit a key.
    pub fn find(&mut self, mut digits: &[Digit], count: usize) -> Result<(Vec<Term>, Vec<i64>)> {
        let (mut terms, mut codes) = (vec![Term::constant(1); self.parts.len()], vec![1i64; count]);
        let mut range = 2u64;
        while !digits.is_empty() {
            while let Some(digit) = digits.first()
                && let Some(wider) = range.checked_mul(digit.range).filter(|&wider| wider <= 1 << 63)
            {
                for (term, digit_term) in terms.iter_mut().zip(&digit.terms) {
                    *term = term.clone().times(digit.range as i64).binary(Op::Add, digit_term.clone());
                }
                for (code, &value) in codes.iter_mut().zip(&digit.values) {
                    *code = *code * digit.range as i64 + value as i64;
                }
                (range, digits) = (wider, &digits[1..]);
            }
            let numbering = Numbering::new(&codes);
            let (op, least, words) = match numbering.bounds {
                Some((least, _)) if numbering.dense && numbering.words.len() <= SMALL_BITMAP.max(count) => {
                    (Op::Rank, least, numbering.words.clone())
                }
                _ => (Op::Find, 0, bytemuck::cast_vec(numbering.keys())),
            };
            terms = self.look_up(terms.into_iter().map(|term| term.plus(-least)), op, &words)?;
            codes.iter_mut().for_each(|code| *code = numbering.number(*code).into());
            range = numbering.len() as u64 + 1;
        }
        Ok((terms, codes))
    }

    pub fn look_up(&mut self, keys: impl Iterator<Item = Term>, op: Op, words: &[u64]) -> Result<Vec<Term>> {
        let tables = self.tables.iter_mut().map(|tables| tables.add(words)).collect::<Result<Vec<_>>>()?;
        Ok(keys.zip(&self.parts).map(|(key, &part)| key.lookup(op, tables[part])).collect())
    }
}
