//! Finds the values at some ranks in each group, by a radix selection.
//!
//! A *window* is the values of one group that share their leading bits. Each pass counts the rows of every window by the
//! next few bits, and the buckets that hold a wanted rank become the windows of the next pass. A bucket whose least and
//! greatest value agree needs no further pass.

use std::ops::Range;

use super::fields::uniform_display;
use super::follow_up::{FollowUp, Run, inputs_of};
use super::layout::{Accumulated, Group};
use super::listing::Digit;
use super::part::Part;
use super::pass::Pass;
use crate::Error;
use crate::bind::scalar::Bound;
use crate::bind::term::Term;
use crate::group_table::Cell;
use crate::program::Op;
use crate::value::Number;

/// A pass has about so many buckets in all, and from `1 << FEWEST_BITS` to `1 << MOST_BITS` for each window.
const BUCKETS: u64 = 1 << 16;
const FEWEST_BITS: u32 = 4;
const MOST_BITS: u32 = 12;

/// The ranks that are wanted in each group.
#[derive(Debug, Clone, Copy)]
pub struct Ranks<'a> {
    /// From 0 for the least value to 1 for the greatest, in rising order.
    pub fractions: &'a [f64],
    /// The most values that a group has elsewhere. They can shift each rank by as much.
    pub margin: u64,
    /// The most samples and windows that there may be.
    pub limit: usize,
}

impl Ranks<'_> {
    /// Whether one is among these ranks of `count` values. A neighbour on each side allows for any way of rounding.
    fn are_among(&self, ranks: Range<u64>, count: u64) -> bool {
        let (slack, rank) = (self.margin.saturating_add(1), |fraction: &f64| fraction * (count - 1) as f64);
        let is_before = |fraction: &f64| (rank(fraction).ceil() as u64).saturating_add(slack) < ranks.start;
        let next = self.fractions.get(self.fractions.partition_point(is_before));
        next.is_some_and(|fraction| (rank(fraction) as u64).saturating_sub(slack) < ranks.end)
    }
}

/// Stands for `rows` rows of one group. If a wanted rank falls among those rows, they all have `value`. Otherwise
/// `value` is only on the same side of each wanted rank as their values are.
#[derive(Debug, Clone, Copy)]
pub struct Sample {
    pub group: usize,
    pub value: Accumulated<'static>,
    pub rows: u64,
}

#[derive(Clone, Copy)]
struct Window {
    group: usize,
    prefix: u64,
    first_rank: u64,
    rows: u64,
}

struct Selection<'a> {
    ranks: Ranks<'a>,
    /// For each segment: the input, its distance from `least`, and whether it is there.
    values: Vec<Bound>,
    positions: Vec<Term>,
    present: Vec<Term>,
    least: i64,
    /// How many bits a position has, and how many of them follow a window's prefix.
    bits: u32,
    shift: u32,
    /// How many values each group has.
    counts: Vec<u64>,
    samples: Vec<Sample>,
}

fn key_of(accumulated: Accumulated) -> i64 {
    match accumulated {
        Accumulated::Exact { key, .. } => key as i64,
        Accumulated::Float(value) => Number::from_f64(value).key,
        Accumulated::Argument(_) => unreachable!("the values are numbers"),
    }
}

impl Pass {
    /// Samples for each of this pass's groups. Its aggregates are the minimum and the maximum of the values.
    pub fn quantiles<E: From<Error>>(
        &self,
        (parts, groups): (&[&Part], &[Group]),
        ranks: Ranks,
        run: Run<E>,
    ) -> Result<Vec<Sample>, E> {
        let (mut counts, mut windows, mut least, mut greatest) = (Vec::new(), Vec::new(), i64::MAX, i64::MIN);
        for (number, group) in groups.iter().enumerate() {
            let ((rows, low), (_, high)) = (group.aggregate(0)?, group.aggregate(1)?);
            counts.push(rows);
            if let Some((low, high)) = low.zip(high) {
                (least, greatest) = (least.min(key_of(low)), greatest.max(key_of(high)));
                windows.push(Window { group: number, prefix: 0, first_rank: 0, rows });
            }
        }
        let (values, present) = inputs_of(parts, 0);
        let position = |value: &Bound| value.sortable().plus(least.wrapping_neg());
        let (positions, bits) =
            (values.iter().map(position).collect(), greatest.abs_diff(least).max(1).ilog2() + 1);
        let mut selection = Selection {
            ranks,
            values,
            positions,
            present,
            least,
            bits,
            shift: bits,
            counts,
            samples: Vec::new(),
        };
        while !windows.is_empty() {
            if selection.samples.len() + windows.len() > ranks.limit {
                return Err(Error::TooLarge("the values of a percentile exceed work_mem").into());
            }
            let digits = self.digits(windows.iter().map(|window| groups[window.group]));
            windows = selection.divide((self, digits), &windows, run)?;
        }
        Ok(selection.samples)
    }
}

impl Selection<'_> {
    /// How many bits the next pass takes.
    fn width(&self, windows: &[Window]) -> u32 {
        let (count, rows) = (windows.len() as u64, windows.iter().map(|window| window.rows).sum::<u64>());
        let most = (BUCKETS / count).min(4 * rows / count).max(1).ilog2().clamp(FEWEST_BITS, MOST_BITS);
        // The passes that are left share the bits evenly.
        self.shift.div_ceil(self.shift.div_ceil(most))
    }

    /// Runs one pass, and gives the windows for the next. `digits` are those of the windows' groups.
    fn divide<E: From<Error>>(
        &mut self,
        (first, mut digits): (&Pass, Vec<Digit>),
        windows: &[Window],
        run: Run<E>,
    ) -> Result<Vec<Window>, E> {
        let shifted =
            |term: &Term, shift: u32| term.clone().binary(Op::ShiftRight, Term::constant(shift.into()));
        let (is_first, width) = (self.shift == self.bits, self.width(windows));
        if !is_first {
            let terms: Vec<_> = self.positions.iter().map(|position| shifted(position, self.shift)).collect();
            let prefixes: Vec<_> = windows.iter().map(|window| window.prefix).collect();
            digits.extend(Digit::split(&terms, self.bits - self.shift, &prefixes));
        }
        self.shift -= width;
        let mut follow_up = FollowUp::new(first, (&digits, windows.len()), &self.present)?;
        let (positions, mut cells) = (follow_up.hold(self.positions.iter().cloned())?, follow_up.cells());
        // The first pass has all rows, and is quicker if it only counts them.
        let ends = (!is_first && self.shift > 0).then(|| {
            let complements = positions.iter().map(|position| position.clone().complement()).collect();
            [complements, positions.clone()].map(|terms| cells.cell(Cell::Max, terms, None))
        });
        let uniform = uniform_display(&self.values);
        let displays = || self.values.iter().map(|value| value.display.clone()).collect();
        let display = uniform.is_none().then(|| cells.cell(Cell::NarrowMax, displays(), None));
        let key = |(number, position): (&Term, &Term)| {
            let bucket = shifted(position, self.shift).binary(Op::And, Term::constant((1 << width) - 1));
            number.clone().times(1 << width).binary(Op::Add, bucket)
        };
        let (key, entries) =
            (follow_up.number.iter().zip(&positions).map(key).collect(), follow_up.entries.clone());
        let pass = follow_up.finish(key, (windows.len() as u64) << width, cells)?;
        let records = run(&pass)?;
        let mut buckets: Vec<_> =
            pass.layout.groups(&records).map(|bucket| (bucket.field(0), bucket)).collect();
        buckets.sort_unstable_by_key(|&(key, _)| key);

        let mut next = Vec::new();
        for buckets in buckets.chunk_by(|a, b| a.0 >> width == b.0 >> width) {
            crate::interrupt::check();
            let Window { group, prefix, mut first_rank, .. } =
                windows[entries[(buckets[0].0 >> width) as usize]];
            let mut is_skipping = false;
            for &(key, bucket) in buckets {
                let (prefix, rows) = ((prefix << width) | (key % (1 << width)), bucket.rows());
                let is_wanted = self.ranks.are_among(first_rank..first_rank + rows, self.counts[group]);
                let only = match ends {
                    Some([low, high]) => {
                        Some(bucket.record[high]).filter(|&high| high == !bucket.record[low])
                    }
                    None => (self.shift == 0).then_some(prefix),
                };
                match (is_wanted, only, self.samples.last_mut()) {
                    (false, _, Some(last)) if is_skipping => last.rows += rows,
                    (false, ..) => self.add(group, prefix << self.shift, None, rows),
                    (true, Some(position), _) => self.add(
                        group,
                        position,
                        display.map(|cell| bucket.record[cell] as i64).or(uniform),
                        rows,
                    ),
                    (true, None, _) => next.push(Window { group, prefix, first_rank, rows }),
                }
                (first_rank, is_skipping) = (first_rank + rows, !is_wanted);
            }
        }
        Ok(next)
    }

    fn add(&mut self, group: usize, position: u64, display: Option<i64>, rows: u64) {
        let (key, scale) = (self.least.wrapping_add_unsigned(position), self.values[0].scale);
        let value = match self.values.iter().any(|value| value.float) {
            true => Accumulated::Float(Number::integer(key).to_f64()),
            false => {
                Accumulated::Exact { key: key.into(), scale, display: display.unwrap_or(scale.into()) as u16 }
            }
        };
        self.samples.push(Sample { group, value, rows });
    }
}
