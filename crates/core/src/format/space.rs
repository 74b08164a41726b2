//! Lists of pages, and which pages are free.

use serde::{Deserialize, Serialize};

use crate::ranges::Ranges;

/// Blocks in a given order, as runs of (first block, count).
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extents(Vec<(u32, u32)>);

impl Extents {
    pub fn len(&self) -> usize {
        self.0.iter().map(|run| run.1 as usize).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn blocks(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(first, count)| first..first + count)
    }

    /// The block at `position`.
    pub fn get(&self, mut position: usize) -> Option<u32> {
        self.0.iter().find_map(|&(first, count)| match position.checked_sub(count as usize) {
            None => Some(first + position as u32),
            Some(rest) => {
                position = rest;
                None
            }
        })
    }

    pub fn push(&mut self, block: u32) {
        match self.0.last_mut() {
            Some((first, count)) if *first + *count == block => *count += 1,
            _ => self.0.push((block, 1)),
        }
    }

    pub fn pop_first(&mut self) -> Option<u32> {
        let (first, count) = *self.0.first()?;
        if count == 1 {
            self.0.remove(0);
        } else {
            self.0[0] = (first + 1, count - 1);
        }
        Some(first)
    }

    /// Those of its blocks that `other` has too, in the same order.
    pub fn intersection(&self, other: &Self) -> Self {
        let bounds = |&(first, count): &(u32, u32)| (i128::from(first), i128::from(first + count - 1));
        let other: Ranges = other.0.iter().map(bounds).collect();
        let shared = self.0.iter().map(bounds).flat_map(|(low, high)| {
            other.touching(low, high).iter().map(move |range| (range.0.max(low), range.1.min(high)))
        });
        Self(shared.map(|(low, high)| (low as u32, (high - low + 1) as u32)).collect())
    }

    pub(super) fn keep_runs(&mut self, runs: usize) {
        self.0.truncate(runs);
    }

    /// One more than the highest block.
    pub fn end(&self) -> u32 {
        self.0.iter().map(|(first, count)| first + count).max().unwrap_or(0)
    }

    pub(super) fn is_sound(&self) -> bool {
        self.0.iter().all(|&(first, count)| first > 0 && count > 0 && first.checked_add(count).is_some())
    }

    /// The blocks below `blocks` that none of `used` holds, lowest first. Free space is derived and
    /// never stored, so the pages that a crash or a cancel orphans are free again by themselves.
    pub fn free<'a>(blocks: u32, used: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut runs: Vec<_> = used.into_iter().flat_map(|extents| &extents.0).copied().collect();
        runs.push((blocks, 0));
        runs.sort_unstable();
        let mut free = Self::default();
        let mut next = 1;
        for (first, count) in runs {
            if next < first.min(blocks) {
                free.0.push((next, first.min(blocks) - next));
            }
            next = next.max(first + count);
        }
        free
    }
}

impl FromIterator<u32> for Extents {
    fn from_iter<I: IntoIterator<Item = u32>>(blocks: I) -> Self {
        let mut extents = Self::default();
        blocks.into_iter().for_each(|block| extents.push(block));
        extents
    }
}
