//! Keeps track of which bytes of the query's workspace are in use.

use std::cell::Cell;
use std::rc::Weak;

use opencl_ext_core::protocol::ALIGNMENT;
use opencl_ext_core::protocol::buffers::{BufferId, largest_within};
use opencl_ext_core::protocol::workspace::Step;

/// A workspace has its greatest size divided by a power of this. Few sizes let one query's buffer serve the next.
const GROWTH: u64 = 4;
const GROWTH_STEPS: u32 = 3;

/// Bytes of the workspace, which are free again once it is dropped.
#[derive(Debug)]
pub struct Block {
    pub address: u64,
    pub(super) len: Cell<u64>,
}

impl Block {
    /// Frees all but the first bytes.
    pub fn truncate(&self, bytes: u64) {
        self.len.set(self.len.get().min(padded(bytes)));
    }
}

pub fn padded(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(ALIGNMENT)
}

pub(super) struct Workspace {
    pub buffer: BufferId,
    pub bytes: u64,
    /// The size that it may grow to. The rest of the query's memory is for tables of groups.
    pub most: u64,
    /// In order of their addresses.
    pub blocks: Vec<Weak<Block>>,
    /// Steps that go along with the next task or launch, which spares a round trip.
    pub deferred: Vec<Step>,
    /// What the plan node had sent to the device before it took the workspace.
    pub sent_before: u64,
}

impl Workspace {
    /// The free ranges, one before each block and one after the last.
    pub fn gaps(&mut self) -> Vec<std::ops::Range<u64>> {
        self.blocks.retain(|block| block.strong_count() > 0);
        let (mut gaps, mut start) = (Vec::new(), 0);
        for block in self.blocks.iter().filter_map(Weak::upgrade) {
            gaps.push(std::mem::replace(&mut start, block.address + block.len.get())..block.address);
        }
        gaps.push(start..self.bytes);
        gaps
    }

    pub fn size_for(most: u64, bytes: u64) -> u64 {
        let sizes = (0..=GROWTH_STEPS).rev().map(|steps| largest_within(most / GROWTH.pow(steps)));
        sizes.into_iter().find(|&size| size >= bytes.max(1)).unwrap_or(most)
    }
}
