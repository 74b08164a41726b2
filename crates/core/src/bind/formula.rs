//! A truth value for each row of one segment, simplified while it is built.

use std::rc::Rc;

use super::tables::Tables;
use super::term::{Chunk, Term};
use crate::program::{MAX_INSTRUCTIONS, Op};
use crate::protocol::workspace::KeyBits;
use crate::ranges::Ranges;
use crate::{Error, Result};

/// Up to this many ranges are tested one by one; more go through a table.
pub const FEW_RANGES: usize = 8;

/// The rows whose code is in `set`, which is neither empty nor all of `0..=last`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Codes {
    pub chunk: Chunk,
    pub last: u64,
    pub set: Ranges,
}

/// The rows whose code has its bit in a key filter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Member {
    pub chunk: Chunk,
    /// The bitmap of the keys. It is looked up by a row's code instead of its key.
    pub bits: KeyBits,
    pub zero_passes: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Formula {
    Constant(bool),
    Codes(Codes),
    /// A term that is 0 or 1.
    Term(Term),
    /// Only the prefilter can run it, so it must stay one of the outermost conjuncts.
    Member(Member),
    /// AND if `all`, else OR, of two or more parts.
    Join {
        all: bool,
        parts: Vec<Formula>,
    },
}

/// Refuses two formulas that no program could hold, before a further level of nesting repeats them.
pub fn check_size(a: &Formula, b: &Formula) -> Result<()> {
    let fits = a.size() + b.size() <= MAX_INSTRUCTIONS;
    if fits { Ok(()) } else { Err(Error::TooLarge("the query needs too many instructions")) }
}

impl Formula {
    pub fn codes(chunk: Chunk, last: u64, set: Ranges) -> Self {
        match set.touching(0, last.into()) {
            [] => Self::Constant(false),
            [(..=0, high)] if *high >= last.into() => Self::Constant(true),
            _ => Self::Codes(Codes { chunk, last, set }),
        }
    }

    #[inline]
    pub fn and(self, other: Self) -> Self {
        self.with(true, other)
    }

    #[inline]
    pub fn or(self, other: Self) -> Self {
        self.with(false, other)
    }

    /// The OR of two, with the conjuncts that they share kept outside, where the prefilter can run them.
    pub fn either(self, other: Self) -> Self {
        let (first, others) = (self.conjuncts(), other.conjuncts());
        let rest = |parts: &[Self], others: &[Self]| {
            Self::join(true, parts.iter().filter(|part| !others.contains(part)).cloned())
        };
        let shared = first.iter().filter(|part| others.contains(part)).cloned();
        Self::join(true, shared).and(rest(first, others).or(rest(others, first)))
    }

    /// The join of two, of which one is usually a constant.
    #[inline]
    pub fn with(self, all: bool, other: Self) -> Self {
        match (self, other) {
            (Self::Constant(truth), other) | (other, Self::Constant(truth)) => {
                if truth == all {
                    other
                } else {
                    Self::Constant(truth)
                }
            }
            (Self::Join { all: same, mut parts }, part @ (Self::Codes(_) | Self::Term(_))) if same == all => {
                if Self::add_part(&mut parts, all, part) {
                    Self::joined(all, parts)
                } else {
                    Self::Constant(!all)
                }
            }
            (a, b) => Self::join(all, [a, b]),
        }
    }

    pub fn join(all: bool, formulas: impl IntoIterator<Item = Self>) -> Self {
        let (formulas, mut parts) = (formulas.into_iter(), Vec::new());
        let count = formulas.size_hint().0;
        for formula in formulas {
            if !matches!(formula, Self::Constant(_)) && parts.capacity() == 0 {
                parts.reserve(count);
            }
            let undecided = match formula {
                Self::Join { all: same, parts: inner } if same == all => {
                    inner.into_iter().all(|part| Self::add_part(&mut parts, all, part))
                }
                part => Self::add_part(&mut parts, all, part),
            };
            if !undecided {
                return Self::Constant(!all);
            }
        }
        Self::joined(all, parts)
    }

    fn joined(all: bool, mut parts: Vec<Self>) -> Self {
        match parts.len() {
            0 => Self::Constant(all),
            1 => parts.remove(0),
            _ => Self::Join { all, parts },
        }
    }

    /// Adds to the parts of a join, merging sets of one chunk. False if the part settles the join.
    fn add_part(parts: &mut Vec<Self>, all: bool, mut part: Self) -> bool {
        if let Self::Codes(new) = &part
            && let Some(at) =
                parts.iter().position(|old| matches!(old, Self::Codes(old) if old.chunk == new.chunk))
            && let Self::Codes(old) = parts.remove(at)
        {
            let set = if all { old.set.intersection(&new.set) } else { old.set.union(&new.set) };
            part = Self::codes(old.chunk, old.last, set);
        }
        match part {
            Self::Constant(truth) => return truth == all,
            Self::Term(_) if parts.contains(&part) => {}
            part => parts.push(part),
        }
        true
    }

    pub fn negated(self) -> Self {
        match self {
            Self::Constant(truth) => Self::Constant(!truth),
            Self::Codes(Codes { chunk, last, set }) => {
                Self::codes(chunk, last, set.complement(0, last.into()))
            }
            Self::Term(term) => Self::Term(term.inverted()),
            Self::Member(_) => unreachable!("a key filter is a conjunct"),
            Self::Join { all, parts } => {
                Self::Join { all: !all, parts: parts.into_iter().map(Self::negated).collect() }
            }
        }
    }

    /// How many sets and terms it has.
    pub fn size(&self) -> usize {
        if let Self::Join { parts, .. } = self { parts.iter().map(Self::size).sum() } else { 1 }
    }

    /// The parts that must all hold.
    pub fn conjuncts(&self) -> &[Self] {
        match self {
            Self::Constant(true) => &[],
            Self::Join { all: true, parts } => parts,
            single => std::slice::from_ref(single),
        }
    }

    pub fn to_term(&self, tables: &mut Tables) -> Result<Term> {
        let chain = |op, terms: Vec<Term>| terms.into_iter().reduce(|a, b| a.binary(op, b));
        let term = match self {
            Self::Constant(truth) => Some(Term::constant((*truth).into())),
            Self::Term(term) => Some(term.clone()),
            Self::Member(_) => unreachable!("a key filter is a conjunct"),
            Self::Codes(Codes { chunk, set, .. }) if set.as_slice().len() <= FEW_RANGES => {
                let test = |&(low, high): &(i128, i128)| {
                    Term::codes(*chunk).in_range(low as i64, (high - low) as u64)
                };
                chain(Op::Or, set.as_slice().iter().map(test).collect())
            }
            Self::Codes(Codes { chunk, set, .. }) => {
                // Codes are unsigned and a table's keys are signed.
                let shift = i128::from(i64::MIN);
                let keys = set.as_slice().iter().map(|(low, high)| (low + shift, high + shift)).collect();
                Some(tables.member(Term::codes(*chunk).plus(i64::MIN), &Rc::new(keys))?)
            }
            Self::Join { all, parts } => {
                let terms = parts.iter().map(|part| part.to_term(tables)).collect::<Result<_>>()?;
                chain(if *all { Op::And } else { Op::Or }, terms)
            }
        };
        Ok(term.expect("sets and joins are not empty"))
    }
}
