//! A query's hold on the device, and its shares of the memory. Each kind of request adds its methods in a file of its own.

use std::rc::Rc;

use opencl_ext_core::bind::Room;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::protocol::Chunk;
use opencl_ext_core::protocol::{Budget, Failure, MAX_INLINE_BYTES, Mode, Owner};
use opencl_ext_core::strings::Patterns;
use pgrx::pg_sys::Oid;

use super::alternative::Alternative;
use super::blocks::Workspace;
use super::counters::Counters;
use super::prewarm_list;
use crate::client::{Context, WaitLimit};
use crate::error::{Error, Result};
use crate::index::view::View;
use crate::index::{ALL_BITS, Index, OpenIndex};
use crate::pg::storage::relation::database;

/// The device, for the length of one query's work on it.
pub struct Device<'a> {
    pub context: &'a mut Context,
    pub counters: &'a mut Counters,
    /// The index's `device_bits` for each column; empty where there is no index.
    pub(super) bits: Vec<u8>,
    pub(super) owner: Option<Owner>,
    /// If set, rows that need refining are only counted here.
    pub unrefined: Option<u64>,
    /// The segments whose dictionaries the query may need.
    pub shelf: Rc<[Shelved]>,
    /// Whether the query has buffers.
    pub(super) has_buffers: bool,
    /// The bytes of those that are for groups.
    pub(super) group_bytes: u64,
    pub(super) workspace: Option<Workspace>,
    pub(super) budget: Budget,
    /// The entries that patterns have matched, in dictionaries that do not fit. A partitioned join asks again.
    pub(super) streamed_matches: Vec<StreamedMatch>,
    /// The query's other way, with how long it may wait for its columns, and whether it has chosen to.
    pub(super) alternative: Option<(&'a Alternative<'a>, WaitLimit)>,
    pub(super) awaits_columns: bool,
}

/// The segments of an index.
pub struct Shelved {
    pub view: View,
    /// `None` for the index that is being scanned.
    pub index: Option<Rc<OpenIndex>>,
}

/// The outcome for a dictionary that has been streamed.
pub(super) struct StreamedMatch {
    pub dictionary: Chunk,
    pub patterns: Patterns,
    pub entries: Bitmap,
}

pub(super) fn owner(index: Oid, (tablespace, file): (Oid, Oid)) -> Owner {
    Owner { database: database().to_u32(), index: index.to_u32(), file: (tablespace.to_u32(), file.to_u32()) }
}

impl<'a> Device<'a> {
    pub(super) fn new(context: &'a mut Context, counters: &'a mut Counters) -> Self {
        counters.device.get_or_insert_with(|| context.opened().device.description());
        let (bits, owner, unrefined, shelf) = Default::default();
        Self {
            budget: Budget::new(context.memory_limit()),
            streamed_matches: Vec::new(),
            context,
            counters,
            bits,
            owner,
            unrefined,
            shelf,
            has_buffers: false,
            group_bytes: 0,
            workspace: None,
            alternative: None,
            awaits_columns: false,
        }
    }

    /// The same device, for work that is charged to other counters. Buffers stay with `self`.
    pub fn charging<'b>(&'b mut self, counters: &'b mut Counters) -> Device<'b> {
        Device {
            bits: self.bits.clone(),
            owner: self.owner,
            budget: self.budget,
            shelf: self.shelf.clone(),
            alternative: self.alternative,
            ..Device::new(self.context, counters)
        }
    }

    /// Prepares for a query on `index`.
    pub fn turn_to(&mut self, index: &Index) {
        if self.context.note_use(index.relation().oid()) && self.context.opened().mode == Mode::Shared {
            prewarm_list::remember(index.relation());
        }
        self.bits = index.device_bits();
        self.owner = Some(owner(index.relation().oid(), index.relation().file()));
    }

    /// Prepares for rows that no index holds.
    pub fn turn_away(&mut self) {
        (self.bits, self.owner) = Default::default();
    }

    /// The bytes that the query's tables of groups may take.
    pub fn room_for_groups(&self) -> u64 {
        self.budget().buffers - self.workspace.as_ref().map_or(0, |workspace| workspace.most)
    }

    pub fn is_cpu(&self) -> bool {
        self.context.opened().for_cpu
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    /// The most bytes of a table of groups that comes back with its launch.
    pub fn inline_bytes(&self) -> u64 {
        self.room_for_groups().min(MAX_INLINE_BYTES)
    }

    /// Returns the bytes that a query may make resident. That is less than the arena's size, because chunks
    /// leave gaps in it.
    pub(super) fn resident_budget(&self) -> u64 {
        self.budget().chunks.min(self.context.opened().room.unwrap_or(u64::MAX)) / 16 * 15
    }

    /// What there is for numbering strings in a query of these columns. The numbers exist only on the device, so
    /// there is nothing if some rows may have to be streamed.
    pub fn room(&self, mut columns: impl Iterator<Item = usize>) -> Room {
        let is_sketched = columns.any(|column| self.bits.get(column).is_none_or(|&bits| bits < ALL_BITS));
        // Large chunks leave large gaps.
        Room {
            resident: if is_sketched { 0 } else { self.resident_budget() / 4 * 3 },
            scratch: self.budget().request,
        }
    }

    /// Runs `work` with the bytes that it may make resident, and again with fewer while they do not fit.
    pub fn within_budget<T>(&mut self, mut work: impl FnMut(&mut Self, u64) -> Result<T>) -> Result<T> {
        // The worker empties a full arena, so the same budget gets a second try.
        for eighths in [8, 8, 6, 3] {
            match work(self, self.resident_budget() / 8 * eighths) {
                Err(Error::Device(Failure::Full)) => {}
                outcome => return outcome,
            }
        }
        work(self, 0)
    }
}
