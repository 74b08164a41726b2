//! Hands out the groups that may be among the first by an aggregate, so that the rest are never finished.
//!
//! Groups are ranked by a double near the aggregate's value. Those within a margin of the last one
//! that is needed go out too, and PostgreSQL's sort settles their order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use opencl_ext_core::bind::{Folded, Groups};
use opencl_ext_core::value::Number;
use serde::{Deserialize, Serialize};

use crate::eval::accumulator::Kind;

/// Wider than any rounding of a result, that to single precision included.
const RELATIVE_MARGIN: f64 = 1e-6;
const ABSOLUTE_MARGIN: f64 = 1e-37;

/// A key or a call that groups are sorted by.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Ranking {
    /// Its place among the keys, or among the calls.
    pub place: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

pub struct TopGroups {
    /// The key of each group's score, and its number.
    waiting: BinaryHeap<Reverse<(i64, usize)>>,
    needed: u64,
    /// The score of the last group that was needed.
    last: f64,
}

impl TopGroups {
    pub fn new(groups: &Groups, ranking: Ranking, kind: Kind, needed: u64) -> Self {
        let score = |group| {
            let (count, folded) = groups.measure(group, ranking.place);
            let value = match folded {
                _ if kind == Kind::Count => count as f64,
                None if ranking.nulls_first => return f64::NEG_INFINITY,
                None => return f64::INFINITY,
                Some(Folded::Exact { key, .. }) => key as f64,
                Some(Folded::Float(value)) if value.is_nan() => f64::INFINITY,
                Some(Folded::Float(value)) => value,
            };
            let value = if kind == Kind::Average { value / count as f64 } else { value };
            if ranking.descending { -value } else { value }
        };
        let waiting = (0..groups.len()).map(|group| Reverse((Number::from_f64(score(group)).key, group)));
        Self { waiting: waiting.collect(), needed, last: f64::NEG_INFINITY }
    }

    pub fn next(&mut self) -> Option<usize> {
        let Reverse((key, group)) = self.waiting.pop()?;
        let score = Number::integer(key).to_f64();
        if self.needed > 0 {
            self.last = score;
        }
        let margin = self.last.abs().min(f64::MAX) * RELATIVE_MARGIN + ABSOLUTE_MARGIN;
        (score <= self.last + margin).then_some(group)
    }

    /// Says that the last group has gone into the result.
    pub fn count_last(&mut self) {
        self.needed = self.needed.saturating_sub(1);
    }
}
