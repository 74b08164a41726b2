//! Transport and residency: runs bound programs on the device, and decides what the device holds.

pub mod autoprewarm;
mod buffers;
mod columns;
mod counters;
mod launch;
pub mod loader;
mod morsel;
mod patterns;
mod prewarm_list;
mod readiness;
mod recent;
pub mod residence;
mod run;
mod runs;
mod strings;
mod upload;
mod workspace;

use std::rc::Rc;

use opencl_ext_core::bind::Room;
use opencl_ext_core::protocol::{Budget, Failure, MAX_INLINE_BYTES, Mode, Owner, Reply, Request};
use pgrx::pg_sys::Oid;

pub use buffers::{BufferMorsel, EachBatch, Stored};
pub use columns::IndexColumns;
pub use counters::{Actual, Counters};
pub use morsel::Morsel;
pub use readiness::Alternative;
pub use run::Outcome;
pub use strings::large_dictionary;
pub use upload::{Loaded, Shelved};
pub use workspace::{Block, padded};

use crate::client::{self, Context, WaitLimit};
use crate::error::{Error, Result};
use crate::index::view::take_gone;
use crate::index::{ALL_BITS, Index};
use crate::pg::storage::relation::{database, file_of};

/// The device, for the length of one query's work on it.
pub struct Device<'a> {
    pub context: &'a mut Context,
    pub counters: &'a mut Counters,
    /// The index's `device_bits` for each column; empty where there is no index.
    bits: Vec<u8>,
    owner: Option<Owner>,
    /// If set, rows that need refining are only counted here.
    pub unrefined: Option<u64>,
    /// The segments whose dictionaries the query may need.
    pub shelf: Rc<[Shelved]>,
    /// Whether the query has buffers.
    has_buffers: bool,
    /// The bytes of those that are for groups.
    group_bytes: u64,
    workspace: Option<workspace::Workspace>,
    budget: Budget,
    /// The entries that patterns have matched, in dictionaries that do not fit. A partitioned join asks again.
    streamed_matches: Vec<patterns::StreamedMatch>,
    /// The query's other way, with how long it may wait for its columns, and whether it has chosen to.
    alternative: Option<(&'a Alternative<'a>, WaitLimit)>,
    awaits_columns: bool,
}

/// Runs `work` on the device. A query without an `alternative` waits for it, however long that takes.
pub fn with_device<T>(
    alternative: Option<&Alternative>,
    counters: &mut Counters,
    work: impl FnOnce(&mut Device) -> Result<T>,
) -> Result<T> {
    let wait_limit = alternative.map_or(WaitLimit::Unlimited, Alternative::wait_limit);
    let unopened = alternative.filter(|_| !client::is_open());
    let for_context =
        unopened.map_or(Ok(wait_limit), |other_way| other_way.wait_limit_for_context(wait_limit))?;
    let (mut has_context, mut has_waited) = (false, unopened.is_some());
    let outcome = client::with_context(alternative.is_some(), for_context, |context| {
        has_context = true;
        let mut device = Device {
            alternative: alternative.map(|other_way| (other_way, wait_limit)),
            ..Device::new(context, counters)
        };
        let result = work(&mut device);
        has_waited |= device.awaits_columns;
        // After a failure the worker frees the buffers by itself, once it sees that the query has left.
        let result = result.and_then(|result| device.release().map(|()| result));
        // This comes after the work, because reading an index is what discovers the blobs that are gone.
        result.and_then(|result| release_gone(context).map(|()| result))
    });
    match (alternative, &outcome) {
        (Some(alternative), Ok(_)) if has_waited => alternative.note_wait(),
        (Some(alternative), Err(Error::Cold | Error::Building)) => {
            alternative.note_fallback();
            (!has_context).then(|| loader::want((alternative.columns)(), Vec::new(), alternative.penalty));
        }
        _ => {}
    }
    outcome
}

fn owner(index: Oid, (tablespace, file): (Oid, Oid)) -> Owner {
    Owner { database: database().to_u32(), index: index.to_u32(), file: (tablespace.to_u32(), file.to_u32()) }
}

/// Has the device drop what no index has any more.
pub fn release_gone(context: &mut Context) -> Result<()> {
    let (blobs, invalidated) = take_gone();
    context.forget(&blobs)?;
    // A shared worker also holds indexes that only backends now gone have read.
    if context.opened().mode == Mode::Shared && (context.take_newness() || invalidated) {
        let Reply::Owners(mut owners) = context.call(&Request::Owners { database: database().to_u32() })?
        else {
            return Err(client::unexpected());
        };
        owners.retain(|known| {
            file_of(known.index.into()).is_none_or(|file| owner(known.index.into(), file) != *known)
        });
        if !owners.is_empty() {
            context.call(&Request::Disown { owners })?;
        }
    }
    Ok(())
}

impl<'a> Device<'a> {
    fn new(context: &'a mut Context, counters: &'a mut Counters) -> Self {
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
    fn resident_budget(&self) -> u64 {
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
