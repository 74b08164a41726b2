//! A launch of the scan, and what comes back from it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budget::Budget;
use super::buffers::{BufferId, Region};
use super::chunk::Chunk;
use super::workspace;
use crate::group_table::{GroupTable, KeySet, SKETCH_REGISTERS};

/// A table of groups up to this size needs no buffer, and comes back whole with its launch's reply.
pub const MAX_INLINE_BYTES: u64 = 512 << 10;
pub const MAX_RUN_PROGRAMS: usize = 1 << 12;
/// The kernel's counters, at the start of its output.
pub const OUTCOME_BYTES: usize = 16;

/// One launch. The bulk area holds all programs' instructions, the tables, and the streamed chunks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub budget: Budget,
    /// A workspace, and steps on it that come first, even if the rest is refused. They neither count nor use the bulk area.
    pub prelude: Option<(BufferId, Vec<workspace::Step>)>,
    pub chunks: Vec<Chunk>,
    /// The lengths of chunks that come with the request, and are numbered after the resident ones.
    pub streamed: Vec<u32>,
    /// Chunks in the query's buffers, which are numbered last.
    pub regions: Vec<Region>,
    pub programs: Vec<Extent>,
    pub table_words: u32,
    pub sink: Sink,
    /// The table whose slots are the rows, and their size in bytes; or else the workspace, and 0.
    pub records: Option<(BufferId, u32)>,
    /// Room for words of the selection. It and `sink` are the same in all runs that share a table of groups.
    pub selection_capacity: u32,
    /// Whether to go on with the last run's groups, and whether to send the groups back. A run that
    /// is to send back nothing is answered before its kernel ends, so the backend can ready the next.
    pub resume: bool,
    pub finish: bool,
    /// Whether no run will go on with these groups.
    pub last: bool,
    /// Where in the bulk area its data begins. A run with no result and no resident chunk is answered
    /// before its data has been read, so the next must use the area's other half. The worker checks a
    /// copy of the instructions, so data that is overwritten after a cancel does no harm.
    pub offset: u32,
}

/// Where the rows of a launch go, other than into its selection.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub groups: GroupTable,
    /// Without one, the groups come back with the reply.
    pub groups_buffer: Option<BufferId>,
    pub sets: Vec<KeySet>,
    /// It holds the sets, one after another, or else the columns that are written.
    pub output: Option<BufferId>,
    /// How many rows the columns have room for, if rows are appended to them.
    pub output_rows: u32,
    /// Whether the buffers still hold groups, or sets, that are to be added to.
    pub keeps_groups: bool,
    pub keeps_sets: bool,
}

impl Sink {
    pub fn inline(groups: GroupTable) -> Self {
        Self { groups, ..Self::default() }
    }

    /// The bytes of groups that come back with the reply.
    pub fn inline_bytes(&self) -> usize {
        if self.groups_buffer.is_some() { 0 } else { self.groups.bytes() as usize }
    }

    /// How many sketches it needs: one for the groups and one for each set, if any is a hash table.
    pub fn sketches(&self) -> usize {
        if self.groups.is_hashed() || !self.sets.is_empty() { 1 + self.sets.len() } else { 0 }
    }

    pub fn sketch_bytes(&self) -> usize {
        self.sketches() * SKETCH_REGISTERS * size_of::<u32>()
    }

    /// Where the sketches are in the kernel's output, after its counters and the inline groups.
    pub fn sketches_at(&self) -> usize {
        OUTCOME_BYTES + self.inline_bytes()
    }

    /// Where the selection is, which comes last.
    pub fn selection_at(&self) -> usize {
        self.sketches_at() + self.sketch_bytes()
    }
}

impl Run {
    pub fn has_result(&self) -> bool {
        self.finish || self.selection_capacity > 0
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Extent {
    pub rows: u32,
    pub instructions: u32,
    /// The record that is its row 0.
    pub first_record: u32,
}

/// The bulk area holds the kernel's output, as [`Sink`] lays it out. Unless the run was to finish, only the
/// selection has been read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ran {
    pub selection: u32,
    /// A bit for each hash table that had no room for a key: the groups, and then each set. Their sketches
    /// are complete all the same, once the last run has ended.
    pub overflowed: u32,
    /// How many rows the runs have appended so far, with those that had no room.
    pub appended: u32,
    pub kernel_time: Duration,
}
