//! Turns the keys of a sort column into ranks, which all segments share and which rise in the wanted order.

use std::rc::Rc;

use super::binder::Binder;
use super::formula::Formula;
use super::segment::{Located, Segment};
use super::tables::Tables;
use super::term::{Chunk, Term};
use crate::format::dictionary::Distinct;
use crate::plan::SortKey;
use crate::ranges::Ranges;
use crate::strings::Derived;
use crate::value::{Class, power_of_ten};
use crate::{Error, Result};

/// The most distinct values that PostgreSQL sorts.
const MAX_ENTRIES: usize = 1 << 18;
const TOO_WIDE: Error = Error::TooLarge("a sort column's scales differ too much");

/// How one segment's keys become ranks.
pub(super) enum Ranking {
    Times(i128),
    /// The keys that matter, and the rank of each.
    Entries(Vec<u32>, Vec<u32>),
    /// The ranks of a chain, of which the last is given, times 1 or -1.
    Derived(Chunk, u64, i64),
    /// All values have rank 1, and only PostgreSQL can order them.
    Tied,
}

impl Ranking {
    pub fn term(&self, located: Located, tables: &mut Tables) -> Result<Term> {
        match self {
            Self::Times(factor) => Ok(located.key().times(*factor as i64)),
            Self::Entries(keys, ranks) => tables.sparse_map(located.key(), keys, ranks),
            Self::Derived(chunk, _, sign) => Ok(Term::codes(*chunk).times(*sign)),
            Self::Tied => Ok(Term::constant(1)),
        }
    }
}

pub(super) struct Level {
    pub key: SortKey,
    pub rankings: Vec<Ranking>,
    /// The least and the greatest rank.
    pub bounds: (i128, i128),
}

/// Ranks, with NULL as the one before or after all others.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub low: i128,
    pub high: i128,
}

impl Level {
    pub fn null_rank(&self) -> i128 {
        if self.key.nulls_first { self.bounds.0 - 1 } else { self.bounds.1 + 1 }
    }

    pub fn whole(&self) -> Window {
        Window { low: self.bounds.0.min(self.null_rank()), high: self.bounds.1.max(self.null_rank()) }
    }
}

impl Binder<'_> {
    pub(super) fn level(
        &mut self,
        position: usize,
        key: SortKey,
        segments: &[&dyn Segment],
    ) -> Result<Level> {
        if self.classes[key.column] == Class::Opaque {
            return self.entry_level(position, key, segments);
        }
        let columns = || segments.iter().map(|&segment| Located::new(segment, key.column));
        let scale = columns().map(|located| located.column.scale()).max().unwrap_or(0);
        let (mut rankings, mut ends) = (Vec::new(), Vec::new());
        for Located { column, rows } in columns() {
            let factor = power_of_ten(scale - column.scale()).ok_or(TOO_WIDE)?;
            let factor = i128::from(if key.descending { -factor } else { factor });
            if column.has_keys(rows) {
                ends.extend([column.min, column.max].map(|end| i128::from(end) * factor));
            }
            rankings.push(Ranking::Times(factor));
        }
        let bounds = ends.iter().min().copied().zip(ends.iter().max().copied()).unwrap_or((0, 0));
        if bounds.1 - bounds.0 > u64::MAX.into() {
            Err(TOO_WIDE)
        } else {
            Ok(Level { key, rankings, bounds })
        }
    }

    fn entry_level(&mut self, position: usize, key: SortKey, segments: &[&dyn Segment]) -> Result<Level> {
        let inexact = SortKey { rounded: true, ..key };
        if let Some(chain) =
            self.prepared.large_chain(key.column).filter(|_| self.host.sorts_bytewise(position))
        {
            let (derived, last) = (Derived::Ranks(self.tables.add_chain(chain)), chain.last_rank());
            let (sign, bounds) =
                if key.descending { (-1, (-i128::from(last), -1)) } else { (1, (1, last.into())) };
            let ranking = |segment: &&dyn Segment| {
                Ranking::Derived(
                    Chunk::derived(segment.header().columns[key.column].codes, derived),
                    last,
                    sign,
                )
            };
            return Ok(Level { key: inexact, rankings: segments.iter().map(ranking).collect(), bounds });
        }
        // A later sort key usually decides between few rows, which PostgreSQL sorts anyway.
        let needed: u64 =
            segments.iter().map(|&segment| self.prepared.count(key.column, segment, None)).sum();
        if position > 0 && needed > MAX_ENTRIES as u64 / 16 && self.prepared.large_chain(key.column).is_some()
        {
            return Ok(Level {
                key: inexact,
                rankings: segments.iter().map(|_| Ranking::Tied).collect(),
                bounds: (1, 1),
            });
        }
        let (mut all, mut positions) = (Distinct::default(), Vec::new());
        for &segment in segments {
            crate::interrupt::check();
            let keys = self.prepared.needed(key.column, segment, None);
            let entries =
                (keys.len() <= MAX_ENTRIES).then(|| segment.entries(key.column, &keys)).transpose()?;
            let found = entries
                .map(|entries| entries.entries().map(|entry| all.find_or_add(entry)).collect::<Vec<_>>());
            let found = found.filter(|_| all.len() <= MAX_ENTRIES && 2 * all.memory() <= self.memory);
            positions.push((
                keys,
                found.ok_or(Error::TooLarge("a sort column has too many distinct values for work_mem"))?,
            ));
        }
        let (last, ranks) =
            (all.len() as u32, self.host.ranks(position, &all.values.entries().collect::<Vec<_>>())?);
        let rank = |position: u32| {
            if key.descending { last - ranks[position as usize] } else { ranks[position as usize] }
        };
        let rankings = positions
            .into_iter()
            .map(|(keys, found)| Ranking::Entries(keys, found.into_iter().map(rank).collect()));
        Ok(Level { key, rankings: rankings.collect(), bounds: (0, last.into()) })
    }

    /// The rows that have a key whose rank is in a window.
    pub(super) fn ranked_within(
        &mut self,
        located: Located,
        ranking: &Ranking,
        Window { low, high }: Window,
    ) -> Result<Formula> {
        let scaled = |factor: i128| {
            let (low, high, factor) = if factor < 0 { (-high, -low, -factor) } else { (low, high, factor) };
            Ranges::between(-(-low).div_euclid(factor), high.div_euclid(factor))
        };
        match *ranking {
            Ranking::Times(factor) => self.in_set(located, &Rc::new(scaled(factor))),
            Ranking::Entries(ref keys, ref ranks) => {
                let inside =
                    keys.iter().zip(ranks).filter(|(_, rank)| (low..=high).contains(&(**rank).into()));
                self.with_entries(located, inside.map(|(&key, _)| key))
            }
            // A row without a key has rank 0 there.
            Ranking::Derived(chunk, last, sign) => Ok(Formula::codes(
                chunk,
                last,
                scaled(sign.into()).intersection(&Ranges::between(1, last.into())),
            )),
            Ranking::Tied => {
                Ok(located.is_null().negated().and(Formula::Constant((low..=high).contains(&1))))
            }
        }
    }
}
