//! Finds the rows that come first in an order, without sorting.
//!
//! The device counts the rows in buckets of the first sort column. Leading buckets are taken until they
//! hold enough rows; one that holds far too many is divided again, by the same column or, once it is a
//! single value, by the next. Rows that turn out to be invisible are made up for by further buckets.

use super::binder::Binder;
use super::compile::Program;
use super::filter::Filter;
use super::formula::Formula;
use super::ranks::{Level, Ranking, Window};
use super::segment::{Located, Segment};
use super::tables::Tables;
use super::term::Term;
use crate::group_table::{Cell, GroupTable};
use crate::plan::Order;
use crate::program::Op;
use crate::{Error, Result};

const BUCKET_BITS: u32 = 10;
/// Fetching so many rows in vain costs less than dividing a bucket.
const SLACK: u64 = 24;

/// Runs programs, each given with the position of its segment.
pub trait Runner {
    type Error: From<Error>;

    /// The content of the table of groups.
    fn count(
        &mut self,
        programs: &[(usize, Program)],
        tables: &Tables,
        table: &GroupTable,
    ) -> std::result::Result<Vec<u64>, Self::Error>;

    /// Keeps the rows that are reported, or enough of them to include `enough` that are visible and
    /// decided. Gives how many such it has kept.
    fn take(
        &mut self,
        programs: &[(usize, Program)],
        tables: &Tables,
        enough: u64,
    ) -> std::result::Result<u64, Self::Error>;
}

struct Search<'a, 'b, R> {
    binder: &'a mut Binder<'b>,
    runner: &'a mut R,
    segments: &'a [&'a dyn Segment],
    levels: Vec<Level>,
    all_ties: bool,
    /// The rows that have been chosen and not yet taken, and their count.
    chosen: Vec<Formula>,
    chosen_rows: u64,
    /// How many more visible rows it takes, and how many have been invisible so far.
    needed: u64,
    missed: u64,
}

impl Binder<'_> {
    /// Has `runner` take the first `count` visible rows, few others, and all that cannot be decided.
    pub fn top_n<R: Runner>(
        &mut self,
        (order, count): (&Order, u64),
        segments: &[&dyn Segment],
        filters: &[&Filter],
        runner: &mut R,
    ) -> std::result::Result<(), R::Error> {
        let levels =
            order.keys.iter().enumerate().map(|(position, &key)| self.level(position, key, segments));
        let levels = levels.collect::<Result<Vec<_>>>()?;
        let (mut scope, mut undecided) = (Vec::new(), Vec::new());
        for (position, (&segment, filter)) in segments.iter().zip(filters).enumerate() {
            let unranked = order.keys.iter().map(|key| Located::new(segment, key.column).is_unknown());
            let recheck = Formula::join(false, unranked).or(filter.recheck.clone());
            scope.push(filter.possible.clone().and(recheck.clone().negated()));
            let rows =
                Filter { possible: filter.possible.clone().and(recheck), recheck: Formula::Constant(true) };
            if !rows.rejects_all() {
                undecided.push((position, self.selection(&rows)?));
            }
        }
        runner.take(&undecided, &self.tables, u64::MAX)?;
        let mut search = Search {
            binder: self,
            runner,
            segments,
            all_ties: order.all_ties,
            chosen: vec![Formula::Constant(false); segments.len()],
            chosen_rows: 0,
            needed: count,
            missed: 0,
            levels,
        };
        let Some(first) = search.levels.first() else { return search.take(scope, count).map(drop) };
        search.divide(0, first.whole(), &scope)?;
        search.take_chosen()
    }
}

impl<R: Runner> Search<'_, '_, R> {
    fn wanted(&self) -> u64 {
        self.needed.saturating_add(self.missed)
    }

    /// Chooses rows of `scope`, which all lie in `window`, from the first on, until no more are needed.
    fn divide(
        &mut self,
        level: usize,
        window: Window,
        scope: &[Formula],
    ) -> std::result::Result<(), R::Error> {
        let buckets = self.count(level, window, scope)?;
        let mut run = None::<Window>;
        for (bucket, rows) in buckets {
            if self.needed == 0 {
                break;
            }
            let fits = self.chosen_rows + rows <= self.wanted().saturating_add(self.wanted() / 4 + SLACK);
            if fits {
                run = Some(Window { low: run.map_or(bucket.low, |run| run.low), ..bucket });
                self.chosen_rows += rows;
                if self.chosen_rows < self.wanted() {
                    continue;
                }
            }
            self.choose(level, run.take(), scope)?;
            if fits {
                self.take_chosen()?;
                continue;
            }
            let inner = self.within(level, bucket, scope)?;
            let Level { key, .. } = self.levels[level];
            let inexact = key.rounded && bucket.low % 2 != 0 && bucket.low != self.levels[level].null_rank();
            match self.levels.get(level + 1).filter(|_| !inexact) {
                _ if bucket.low < bucket.high => self.divide(level, bucket, &inner)?,
                Some(next) => self.divide(level + 1, next.whole(), &inner)?,
                None => {
                    self.take_chosen()?;
                    self.take(inner, if self.all_ties || inexact { u64::MAX } else { self.needed })?;
                }
            }
        }
        Ok(self.choose(level, run, scope)?)
    }

    /// The buckets of `window` that have rows, in order, and how many each has. NULL has its own.
    fn count(
        &mut self,
        level: usize,
        window: Window,
        scope: &[Formula],
    ) -> std::result::Result<Vec<(Window, u64)>, R::Error> {
        let Level { key, rankings, bounds } = &self.levels[level];
        let (low, high) = (window.low.max(bounds.0), window.high.min(bounds.1));
        let shift = (i128::BITS - (high - low).leading_zeros()).saturating_sub(BUCKET_BITS);
        let null_slot = ((high - low) >> shift) as u32 + 1;
        let (tables, mut programs) = (&mut self.binder.tables, Vec::new());
        for (position, rows) in
            scope.iter().enumerate().filter(|(_, rows)| **rows != Formula::Constant(false))
        {
            let located = Located::new(self.segments[position], key.column);
            let rank = rankings[position].term(located, tables)?;
            let slot = rank.plus(-low as i64).binary(Op::ShiftRight, Term::constant(shift.into()));
            let slot = located.is_null().to_term(tables)?.choose(Term::constant(null_slot.into()), slot);
            let mut writer = Program::filtered(rows, &Formula::Constant(false), tables)?;
            writer.sink(Op::Slot, &slot, 0)?;
            writer.sink(Op::Count, &Term::constant(1), 0)?;
            programs.push((position, writer.finish()));
        }
        if programs.is_empty() {
            return Ok(Vec::new());
        }
        let table = GroupTable::direct(null_slot + 1, vec![Cell::Count]);
        let null = self.levels[level].null_rank();
        let bucket = |slot: u32| match low + (i128::from(slot) << shift) {
            _ if slot == null_slot => Window { low: null, high: null },
            low => Window { low, high: high.min(low + (1 << shift) - 1) },
        };
        let counts = self.runner.count(&programs, tables, &table)?;
        let mut buckets: Vec<_> =
            (0..table.slots).map(bucket).zip(counts).filter(|(_, rows)| *rows > 0).collect();
        buckets.sort_by_key(|(bucket, _)| bucket.low);
        Ok(buckets)
    }

    /// The rows of `scope` that lie in `window`.
    fn within(
        &mut self,
        level: usize,
        Window { low, high }: Window,
        scope: &[Formula],
    ) -> Result<Vec<Formula>> {
        let level = &self.levels[level];
        let null = Formula::Constant((low..=high).contains(&level.null_rank()));
        let narrowed = |((rows, &segment), ranking): ((&Formula, &&dyn Segment), &Ranking)| {
            let located = Located::new(segment, level.key.column);
            let inside = self.binder.ranked_within(located, ranking, Window { low, high })?;
            let inside = inside.or(located.is_null().and(null.clone()));
            Ok(rows.clone().and(inside))
        };
        scope.iter().zip(self.segments).zip(&level.rankings).map(narrowed).collect()
    }

    fn choose(&mut self, level: usize, window: Option<Window>, scope: &[Formula]) -> Result<()> {
        let Some(window) = window else { return Ok(()) };
        for (rows, chosen) in self.within(level, window, scope)?.into_iter().zip(&mut self.chosen) {
            *chosen = std::mem::replace(chosen, Formula::Constant(false)).either(rows);
        }
        Ok(())
    }

    fn take_chosen(&mut self) -> std::result::Result<(), R::Error> {
        let rows = std::mem::replace(&mut self.chosen, vec![Formula::Constant(false); self.segments.len()]);
        let visible = self.take(rows, u64::MAX)?;
        self.missed += std::mem::take(&mut self.chosen_rows).saturating_sub(visible);
        Ok(())
    }

    fn take(&mut self, rows: Vec<Formula>, enough: u64) -> std::result::Result<u64, R::Error> {
        if self.needed == 0 {
            return Ok(0);
        }
        let filters =
            rows.into_iter().map(Filter::exact).enumerate().filter(|(_, filter)| !filter.rejects_all());
        let programs = filters.map(|(position, filter)| Ok((position, self.binder.selection(&filter)?)));
        let programs = programs.collect::<Result<Vec<_>>>()?;
        let visible = self.runner.take(&programs, &self.binder.tables, enough)?;
        self.needed = self.needed.saturating_sub(visible);
        Ok(visible)
    }
}
