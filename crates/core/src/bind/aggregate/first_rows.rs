//! Finds the rows that come first in each group.
//!
//! Each row gets a *score*, which is above 0 and is the higher the earlier the row comes. Each pass lowers a threshold for
//! every group to the next score that the group has, and in the end the rows that reach their group's threshold are selected.

use super::follow_up::{FollowUp, Run};
use super::part::{Inputs, Part};
use super::pass::Pass;
use crate::Error;
use crate::bind::aggregate::Accumulated;
use crate::bind::compile::Program;
use crate::bind::formula::Formula;
use crate::bind::scalar::Bound;
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::group_table::Cell;
use crate::plan::{AggregateFunction, FirstRows};
use crate::program::Op;

/// No score is greater. Numbers that are further apart lose their last two bits, which only selects a few more rows.
const TOP_SCORE: i64 = (1 << 62) + 2;
/// If more rows are wanted, and half of all, a sequential scan is quicker.
const MANY_ROWS: u64 = 100_000;

fn scores(inputs: &Inputs, FirstRows { descending, nulls_first, .. }: FirstRows) -> Vec<Term> {
    let bounds = inputs.values.iter().map(|value| (value.low as i64, value.high as i64));
    let (low, high) = match inputs.values.iter().any(|value| value.float) {
        true => (i64::MIN, i64::MAX),
        false => bounds.reduce(|(a, b), (c, d)| (a.min(c), b.max(d))).unwrap_or_default(),
    };
    let shift = Term::constant(if high.abs_diff(low) >> 62 == 0 { 0 } else { 2 });
    let score = |(value, present): (&Bound, &Term)| {
        let key = value.sortable();
        let distance = if descending { key.plus(low.wrapping_neg()) } else { key.times(-1).plus(high) };
        let of_null = Term::constant(if nulls_first { TOP_SCORE } else { 1 });
        present.clone().choose(distance.binary(Op::ShiftRight, shift.clone()).plus(2), of_null)
    };
    inputs.values.iter().zip(&inputs.present).map(score).collect()
}

impl Part {
    /// A program for each segment that reports the first rows among the decided ones, and their tables. `None` if there are no
    /// such rows.
    pub fn first_rows<E: From<Error>>(
        &self,
        first: FirstRows,
        run: Run<E>,
    ) -> Result<Option<(Vec<Program>, Tables)>, E> {
        let (scores, always) =
            (scores(&self.aggregates[0], first), vec![Term::constant(1); self.filters.len()]);
        let bound = |term: &Term| Bound {
            term: term.clone(),
            high: TOP_SCORE.into(),
            present: Formula::Constant(true),
            ..Bound::integer(1)
        };
        let (function, values) = (AggregateFunction::Max, scores.iter().map(bound).collect());
        let aggregates = vec![Inputs { function, values, present: always.clone(), argument: None }];
        let pass = Pass::alone(&Self { aggregates, ..self.clone() }, false, false)?;
        let records = run(&pass)?;
        let groups = pass.layout.undecoded(&records);
        if groups.clone().count() as u64 * first.count > MANY_ROWS.max(self.rows / 2) {
            return Err(Error::TooLarge("most rows are among the first of their group").into());
        }
        let (mut thresholds, digits) = (Vec::new(), pass.digits(groups.clone()));
        for group in groups {
            let Some(Accumulated::Exact { key, .. }) = group.aggregate(0)?.1 else {
                unreachable!("each row has a score")
            };
            thresholds.push(if group.rows() <= first.count { 0 } else { key as u64 });
        }
        if thresholds.is_empty() {
            return Ok(None);
        }
        let below = |thresholds: &[u64]| {
            let mut follow_up = FollowUp::new(&pass, (&digits, thresholds.len()), &always)?;
            let (scores, limits) =
                (follow_up.hold(scores.iter().cloned())?, follow_up.value(|group| thresholds[group])?);
            let is_below = scores
                .iter()
                .zip(limits)
                .map(|(score, limit)| score.clone().binary(Op::Less, limit))
                .collect();
            Ok::<(_, _, Vec<Term>), Error>((follow_up, scores, is_below))
        };
        for _ in 1..first.count {
            if thresholds.iter().all(|&threshold| threshold == 0) {
                break;
            }
            let (follow_up, scores, is_below) = below(&thresholds)?;
            let (mut cells, entries, key) =
                (follow_up.cells(), follow_up.entries.clone(), follow_up.number.clone());
            let lower = scores
                .into_iter()
                .zip(is_below)
                .map(|(score, is_below)| score.binary(Op::Multiply, is_below));
            let next = cells.cell(Cell::Max, lower.collect(), None);
            let follow_up = follow_up.finish(key, entries.len() as u64, cells)?;
            for group in follow_up.layout.groups(&run(&follow_up)?) {
                thresholds[entries[group.field(0) as usize]] = group.record[next];
            }
        }
        let (follow_up, _, is_below) = below(&thresholds)?;
        Ok(Some(follow_up.selection(is_below.into_iter().map(Term::inverted))?))
    }
}
