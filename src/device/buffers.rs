//! The query's buffers: taking them, running programs on them, and reading tables of groups back.

use opencl_ext_core::bind::{Program, Tables};
use opencl_ext_core::group_table::GroupTable;
use opencl_ext_core::protocol::buffers::{
    Allocation, BufferId, Find, Gather, MAX_BATCH_BYTES, RECORDS_AT, Region, Searched, Slots, rounded,
};
use opencl_ext_core::protocol::{Failure, Reply, Request, Sink};

use super::handle::Device;
use super::launch::{Inputs, MorselSlice};
use super::run::Outcome;
use crate::client;
use crate::error::Result;
use crate::pg::check_for_interrupts;

/// Takes some records, and may use the device meanwhile.
pub type EachBatch<'a> = &'a mut dyn FnMut(&mut Device, &[u64]) -> Result<()>;

/// A table of groups in a buffer.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub table: &'a GroupTable,
    pub buffer: BufferId,
}

/// A program, and the slots of a table that are its rows.
pub struct BufferMorsel<'a> {
    pub program: &'a Program,
    pub first_slot: u32,
    pub rows: u32,
    /// The buffer, and the byte within it, from which the program's chunks are counted.
    pub columns: (BufferId, u64),
}

impl Device<'_> {
    /// Gives up all buffers, and waits for its turn to take these. `reserve` more bytes are set aside for later.
    /// A query that has a workspace keeps that, and so cannot wait.
    pub fn allocate(&mut self, buffers: &[(BufferId, u64)], reserve: u64) -> Result<()> {
        let bytes =
            buffers.iter().filter(|&&(_, bytes)| bytes > 0).map(|&(_, bytes)| rounded(bytes)).sum::<u64>();
        self.counters.buffer_bytes = self.counters.buffer_bytes.max(bytes);
        if self.workspace.is_some() {
            self.group_bytes = bytes;
            return self.allocate_more(buffers);
        }
        while !self.try_allocate(buffers, Some(bytes + reserve))? {
            check_for_interrupts();
        }
        Ok(())
    }

    /// Takes further buffers, or replaces some. It cannot wait, since others may be waiting for those it has.
    pub fn allocate_more(&mut self, buffers: &[(BufferId, u64)]) -> Result<()> {
        if self.try_allocate(buffers, None)? { Ok(()) } else { Err(Failure::Full.into()) }
    }

    /// Frees the buffers of groups, unless they are too small to keep the workspace from growing.
    pub fn free_large(&mut self, buffers: &[BufferId]) -> Result<()> {
        let is_large = self.group_bytes > self.budget().buffers / 4;
        if is_large {
            self.allocate(&buffers.iter().map(|&buffer| (buffer, 0)).collect::<Vec<_>>(), 0)
        } else {
            Ok(())
        }
    }

    pub(super) fn try_allocate(&mut self, buffers: &[(BufferId, u64)], first: Option<u64>) -> Result<bool> {
        self.has_buffers = true;
        let allocation = Allocation { buffers: buffers.into(), first, budget: self.budget() };
        Ok(self.context.call(&Request::Allocate(allocation))? == Reply::Done)
    }

    pub(super) fn release(&mut self) -> Result<()> {
        if std::mem::take(&mut self.has_buffers) {
            self.context.call(&Request::Release).map(drop)
        } else {
            Ok(())
        }
    }

    /// Runs programs that read the slots of `records`, or columns that have been made of them.
    pub fn run_on_buffers(
        &mut self,
        morsels: &[BufferMorsel],
        records: Stored,
        tables: &Tables,
        sink: &Sink,
    ) -> Result<Outcome> {
        let mut launches = self.launches(morsels.iter().map(|morsel| morsel.program), tables, sink)?;
        let slice = |(number, morsel): (usize, &BufferMorsel<'_>)| {
            let (buffer, offset) = morsel.columns;
            let regions = morsel.program.chunks.iter().map(|chunk| chunk.span);
            let regions =
                regions.map(|span| Region { buffer, offset: offset + u64::from(span.start), len: span.len });
            MorselSlice {
                morsel: number,
                instructions: morsel.program.instructions.clone().into(),
                rows: morsel.rows,
                reports: morsel.program.reports(),
                inputs: Inputs::Buffered {
                    regions: regions.collect(),
                    first_record: morsel.first_slot,
                    excluded: None,
                },
            }
        };
        let mut slices: Vec<_> = morsels.iter().enumerate().map(slice).collect();
        launches.make_room(slices.iter().map(|slice| u64::from(slice.selection_words())).sum());
        launches.template.records = Some((records.buffer, records.table.slot_words() as u32 * 8));
        self.run_slices(&mut launches, &mut slices, true, true).map(|()| launches.outcome)
    }

    /// How many things of this size go in one request or reply.
    fn batch_size(&self, bytes: usize) -> usize {
        (MAX_BATCH_BYTES.min(self.budget().request as usize / 2) / bytes).max(1)
    }

    /// Gives how many groups the slots have. If `capacity` is enough, `each` gets their records.
    fn gather(&mut self, request: Gather, each: EachBatch) -> Result<u32> {
        let (capacity, record_words) = (request.capacity, request.table.record_words());
        let Reply::Gathered { records, kernel_time } = self.context.call(&Request::Gather(request))? else {
            return Err(client::unexpected());
        };
        self.counters.kernel_time += kernel_time;
        if (1..=capacity).contains(&records) {
            let bytes = &self.context.bulk()[RECORDS_AT..][..records as usize * record_words * 8];
            let batch = bytemuck::cast_slice(bytes).to_vec();
            each(self, &batch)?;
        }
        Ok(records)
    }

    /// Gives `each` the records of all groups, in batches.
    pub fn gather_all(&mut self, Stored { table, buffer }: Stored, each: EachBatch) -> Result<()> {
        let capacity = self.batch_size(table.record_words() * 8).min(table.slots as usize) as u32;
        let (mut first, mut step) = (0, table.slots.min(4 * capacity));
        while first < table.slots {
            check_for_interrupts();
            let count = step.min(table.slots - first);
            let slots = Slots::Range { first, count };
            let found =
                self.gather(Gather { table: table.clone(), buffer, slots, capacity, removes: false }, each)?;
            first += if found <= capacity { count } else { 0 };
            // The next range should fill most of a batch.
            let fitting = u64::from(count) * u64::from(capacity) / u64::from(found.max(1)) * 3 / 4;
            step = fitting.clamp(capacity.into(), table.slots.into()) as u32;
        }
        Ok(())
    }

    /// Gives `each` the records of the groups in some slots, in batches. With `removes`, those groups leave the table.
    pub fn gather_slots(
        &mut self,
        Stored { table, buffer }: Stored,
        (slots, removes): (&[u32], bool),
        each: EachBatch,
    ) -> Result<()> {
        for batch in slots.chunks(self.batch_size(table.record_words() * 8)) {
            check_for_interrupts();
            self.context.bulk()[..size_of_val(batch)].copy_from_slice(bytemuck::cast_slice(batch));
            let (slots, capacity) = (Slots::Listed(batch.len() as u32), batch.len() as u32);
            self.gather(Gather { table: table.clone(), buffer, slots, capacity, removes }, each)?;
        }
        Ok(())
    }

    /// The slot of each key in a hash table, or [`opencl_ext_core::protocol::buffers::NOT_FOUND`].
    pub fn find(&mut self, table: &Searched, buffer: BufferId, keys: &[u32]) -> Result<Vec<u32>> {
        let key_words = match table {
            Searched::Groups(groups) => groups.key_words,
            Searched::Set(set, _) => set.key_words,
        } as usize;
        let mut slots = Vec::new();
        for batch in keys.chunks(self.batch_size(key_words * 4) * key_words) {
            check_for_interrupts();
            self.context.bulk()[..size_of_val(batch)].copy_from_slice(bytemuck::cast_slice(batch));
            let keys = batch.len() / key_words;
            self.context.call(&Request::Find(Find { table: table.clone(), buffer, keys: keys as u32 }))?;
            slots.extend_from_slice(bytemuck::cast_slice(&self.context.bulk()[..keys * 4]));
        }
        Ok(slots)
    }
}
