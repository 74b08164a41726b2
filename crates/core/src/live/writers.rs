//! Transactions, and the heap blocks that they have changed.

use std::io;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::board::{Board, Post, Reader};

/// A writer's further blocks are posted apart, so that they are not written out again in each round.
const MOST_RECENT: usize = 256;
/// A writer with more such posts is taken to have changed every block.
const MOST_POSTS: usize = 1 << 14;

/// The transactions that a snapshot takes to be running. Their ids have their epochs, so they never wrap around.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Running {
    /// This one and all later ones.
    pub xmax: u64,
    /// The earlier ones, sorted.
    pub xip: Vec<u64>,
}

impl Running {
    fn contains(&self, xid: u64) -> bool {
        xid >= self.xmax || self.xip.binary_search(&xid).is_ok()
    }

    /// Whether all that has ended for `other` has ended for this snapshot too.
    pub fn covers(&self, other: &Self) -> bool {
        self.xmax >= other.xmax && self.xip.iter().all(|&xid| other.contains(xid))
    }

    /// The transactions that have ended for this snapshot, but not for `earlier`.
    pub fn ended_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = u64> + 'a {
        earlier.xip.iter().copied().chain(earlier.xmax..self.xmax).filter(|&xid| !self.contains(xid))
    }
}

/// Heap blocks. They may repeat and overlap until they are [`Self::sorted`].
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blocks(pub Vec<Range<u32>>);

impl Blocks {
    pub fn add(&mut self, block: u32) {
        match self.0.last_mut() {
            Some(last) if (last.start..=last.end).contains(&block) => last.end = last.end.max(block + 1),
            _ => self.0.push(block..block + 1),
        }
    }

    /// Sorts the ranges, and merges those that touch.
    pub fn sorted(mut self) -> Self {
        self.0.sort_by_key(|range| range.start);
        self.0.dedup_by(|next, range| {
            let touches = next.start <= range.end;
            if touches {
                range.end = range.end.max(next.end);
            }
            touches
        });
        self
    }

    /// Leaves out the blocks from `end` on.
    pub fn below(mut self, end: u32) -> Self {
        self.0.retain_mut(|range| {
            range.end = range.end.min(end);
            range.start < range.end
        });
        self
    }

    /// The blocks from `start` on.
    pub fn starting_at(&self, start: u32) -> Self {
        Self(
            self.0
                .iter()
                .map(|range| range.start.max(start)..range.end)
                .filter(|range| !range.is_empty())
                .collect(),
        )
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.len() as u64).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> {
        self.0.iter().cloned().flatten()
    }
}

/// Whose change a page has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Author {
    /// A transaction that has inserted, deleted or moved a row.
    Transaction(u32),
    /// One that has made a HOT update. That changes what is visible at the row's address only for the transaction itself.
    HotUpdate(u32),
    /// The change is of an unknown kind, so any snapshot may see it.
    Unknown,
}

/// The blocks of one table that an author has changed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Changed {
    pub recent: Blocks,
    /// More [`Blocks`].
    pub posted: Vec<Post>,
    is_everywhere: bool,
}

impl Changed {
    pub fn absorb(&mut self, other: Self) {
        self.recent.0.extend(other.recent.0);
        self.posted.extend(other.posted);
        self.is_everywhere |= other.is_everywhere;
    }

    /// Keeps the record small.
    pub fn spill(&mut self, board: &mut Board) -> io::Result<()> {
        if self.is_everywhere || self.posted.len() > MOST_POSTS {
            board.retire(std::mem::take(self).posted);
            self.is_everywhere = true;
        } else if self.recent.0.len() > MOST_RECENT {
            self.posted.push(board.post(&std::mem::take(&mut self.recent).sorted())?);
        }
        Ok(())
    }

    /// Adds all its blocks to `blocks`. `None` if some are no longer on the board.
    pub fn add_to(&self, blocks: &mut Blocks, board: &Reader) -> Option<()> {
        blocks.0.extend(self.recent.0.iter().cloned().chain(self.is_everywhere.then_some(0..u32::MAX)));
        self.posted.iter().try_for_each(|&post| board.get(post).map(|Blocks(more)| blocks.0.extend(more)))
    }
}
