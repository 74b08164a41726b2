//! Finds where a function of a key changes, with few calls of it.
//!
//! The function gives *samples*, and promises that if two keys have equal samples, so have all keys
//! between them. Each step's end is then found by a search that starts where the earlier steps suggest:
//! equal or repeating lengths, as of minutes or weekdays, cost two calls a step.

use foldhash::HashMap;

use crate::Result;
use crate::interrupt::Pace;
use crate::ranges::Ranges;

/// So many steps are found before their lengths are taken to predict how many there are.
const TRIAL_STEPS: usize = 32;

/// Some keys on a grid, numbered in rising order.
#[derive(Debug)]
pub struct Domain {
    /// The number and the key of each run's first.
    runs: Vec<(u64, i64)>,
    step: u64,
    last: u64,
}

impl Domain {
    /// The keys in `ranges` that differ from `anchor` by a multiple of `step`, if there are any.
    pub fn new(ranges: &Ranges, anchor: i64, step: u64) -> Option<Self> {
        let (anchor, stride) = (i128::from(anchor), i128::from(step));
        let (mut runs, mut count) = (Vec::new(), 0);
        for &(low, high) in ranges.as_slice() {
            let first = low + (anchor - low).rem_euclid(stride);
            if first <= high {
                runs.push((count as u64, first as i64));
                count += (high - first) / stride + 1;
            }
        }
        (count > 0).then(|| Self { runs, step, last: (count - 1) as u64 })
    }

    fn key(&self, number: u64) -> i64 {
        let (first, key) = self.runs[self.runs.partition_point(|run| run.0 <= number) - 1];
        key.wrapping_add_unsigned((number - first) * self.step)
    }

    /// The least and the greatest key.
    pub fn bounds(&self) -> (i64, i64) {
        (self.key(0), self.key(self.last))
    }

    /// The steps of a function that gives, with each sample, a key up to which it stays the same. Those keys are
    /// mostly `length` apart. `None` if that makes more than `limit` steps.
    pub fn known_steps<S>(
        &self,
        (limit, length): (u64, u64),
        mut sample: impl FnMut(i64) -> Result<(S, i64)>,
    ) -> Result<Option<Vec<(i64, S)>>> {
        let ends = self.runs.iter().skip(1).map(|run| run.0 - 1).chain([self.last]);
        let runs = self.runs.iter().zip(ends).map(|(&(_, low), end)| (low, self.key(end)));
        if runs.clone().map(|(low, high)| high.abs_diff(low) / length.max(self.step)).sum::<u64>() > limit {
            return Ok(None);
        }
        let (mut steps, mut end, mut pace) = (Vec::new(), i64::MIN, Pace::default());
        for (low, high) in runs {
            while let key =
                low.saturating_add_unsigned(end.max(low).abs_diff(low).next_multiple_of(self.step))
                && key <= high
            {
                let (found, next) = sample(pace.after(key))?;
                steps.push((key, found));
                end = next;
            }
        }
        Ok(Some(steps))
    }

    /// The first key of each step, with its sample. `None` if there are more than `limit` steps, or
    /// look to be from how far the first ones reach in the `position` of a key's number and the key.
    pub fn steps<S: PartialEq>(
        &self,
        limit: usize,
        position: impl Fn(u64, i64) -> f64,
        mut sample: impl FnMut(i64) -> Result<S>,
    ) -> Result<Option<Vec<(i64, S)>>> {
        let position = |number| position(number, self.key(number));
        let (origin, end) = (position(0), position(self.last));
        let (mut steps, mut next) = (Vec::new(), Some((0, sample(self.key(0))?)));
        // For each length, the one that last came after it.
        let (mut follower, mut length) = (HashMap::<u64, u64>::default(), 1);
        // A step that begins where a run does says nothing of how long steps are.
        let mut inner = 0;
        while let Some((start, current)) = next {
            inner += usize::from(self.runs.binary_search_by_key(&start, |run| run.0).is_err());
            let fits = || inner as f64 * (end - origin) <= limit as f64 * (position(start) - origin);
            if steps.len() == limit || (inner >= TRIAL_STEPS && !fits()) {
                return Ok(None);
            }
            let guess = follower.get(&length).copied().unwrap_or(length);
            next = self.first_change(start, &current, guess, &mut sample)?;
            if let Some((end, _)) = next {
                follower.insert(std::mem::replace(&mut length, end - start), end - start);
            }
            steps.push((self.key(start), current));
        }
        Ok(Some(steps))
    }

    /// The first number after `start` whose sample is not `own`. The search gallops away from the
    /// guess until it has passed the change, and then halves.
    fn first_change<S: PartialEq>(
        &self,
        start: u64,
        current: &S,
        guess: u64,
        sample: &mut impl FnMut(i64) -> Result<S>,
    ) -> Result<Option<(u64, S)>> {
        let (mut same, mut changed) = (start, None::<(u64, S)>);
        for stride in std::iter::once(guess).chain((0..).map(|doublings| 1 << 63.min(doublings))) {
            let at = match changed {
                None if same == self.last => break,
                None => same.saturating_add(stride).min(self.last),
                Some((other, _)) if other == same + 1 => break,
                Some((other, _)) => other - stride.min((other - same) / 2),
            };
            match sample(self.key(at))? {
                found if found == *current => same = at,
                found => changed = Some((at, found)),
            }
        }
        Ok(changed)
    }
}
