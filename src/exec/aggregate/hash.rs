//! The hash aggregate: fills tables of groups within the memory limit, one partition of the keys after another.

use opencl_ext_core::bind::{Demand, Extraction, Fit, GroupSegment, Pass, Program, Segment, Sizes};
use opencl_ext_core::group_table::{GroupTable, SKETCH_REGISTERS, estimate_keys};
use opencl_ext_core::protocol::buffers::{BufferId, rounded};
use opencl_ext_core::protocol::{Failure, Sink};

use super::overlap::Overlap;
use super::source::AggregateSource;
use crate::device::{BufferMorsel, Device, Stored};
use crate::error::{Error, Result};
use crate::injection_points::pause;
use crate::pg::check_for_interrupts;

/// Finishing so many slots in the backend costs less than the launches of the operators above the groups.
const FEW_SLOTS: u32 = 512;
/// A device that cannot supply this much has no room for groups.
const LEAST_ROOM: u64 = 64 << 10;
/// What an aggregation sets aside for one above it, which cannot wait for memory.
const RESERVE_BYTES: u64 = 4 << 20;

pub const TOO_MANY_TO_REGROUP: opencl_ext_core::Error =
    opencl_ext_core::Error::TooLarge("PostgreSQL would have to regroup too many groups");

/// The buffers of one aggregation.
#[derive(Clone, Copy)]
pub struct Buffers {
    pub groups: BufferId,
    /// This buffer holds the sets of the DISTINCT aggregates, and afterwards the groups' columns.
    pub output: BufferId,
}

/// The groups of an aggregation, as columns in a buffer.
#[derive(Clone, Copy)]
pub struct Columns<'a> {
    pub table: Stored<'a>,
    pub buffer: BufferId,
    pub segments: &'a [GroupSegment],
}

impl<'a> Columns<'a> {
    pub fn morsel(&self, segment: usize, program: &'a Program) -> BufferMorsel<'a> {
        let segment = &self.segments[segment];
        let (first_slot, rows) = (segment.first_slot, segment.header().rows);
        BufferMorsel { program, first_slot, rows, columns: (self.buffer, segment.offset) }
    }
}

/// The rows that are aggregated.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    /// One for each part of the pass.
    Scans(&'a [&'a dyn AggregateSource]),
    /// The one part is the groups of another aggregation.
    Groups(Columns<'a>),
}

/// The groups of one partition.
pub enum Filled {
    Records(Vec<u64>),
    /// A table in a buffer, and the bytes that are left for an aggregation above it.
    Stored(GroupTable, u64),
}

pub struct HashAggregate<'a> {
    pass: &'a Pass,
    rows: Rows<'a>,
    /// How many columns the operators above will make of the groups, if there are any such operators.
    columns: Option<usize>,
    /// The bytes that its buffers may take, and how many more it leaves to an aggregation above.
    room: u64,
    spared: u64,
    /// The partitions that are left, once the first has been tried.
    pending: Option<Vec<Demand>>,
    /// Whether even a few groups must be left in a buffer.
    pub stays: bool,
    /// The aggregation gives up as soon as a sketch has counted clearly more groups than this.
    pub most_groups: u64,
}

impl<'a> HashAggregate<'a> {
    /// With `shares`, half of `room` is left to an aggregation above.
    pub fn new(pass: &'a Pass, rows: Rows<'a>, columns: Option<usize>, (room, shares): (u64, bool)) -> Self {
        let spared = if shares { room / 2 } else { 0 };
        Self {
            pass,
            rows,
            columns,
            room: room - spared,
            spared,
            pending: None,
            stays: false,
            most_groups: u64::MAX,
        }
    }

    pub fn buffers(&self) -> Buffers {
        let first = if let Rows::Scans(_) = self.rows { 0 } else { 2 };
        Buffers { groups: BufferId(first), output: BufferId(first + 1) }
    }

    fn pending(&mut self, device: &Device) -> &mut Vec<Demand> {
        // Only a table that overflows tells that there are more than `most_groups`.
        let is_generous = !device.is_cpu() && self.most_groups == u64::MAX;
        let first = || if is_generous { self.pass.generous_demand(self.room) } else { self.pass.demand() };
        self.pending.get_or_insert_with(|| vec![first()])
    }

    /// The next partition, which replaces the last. `None` after all.
    pub fn next(&mut self, device: &mut Device, mut overlap: Option<&mut Overlap>) -> Result<Option<Filled>> {
        while let Some(mut demand) = self.pending(device).pop() {
            check_for_interrupts();
            // The padding of the columns is less than this.
            let room = self.room - self.columns.map_or(0, |_| self.room / 16);
            // A GPU's work-items all wait for the longest search among them, so its tables are emptier.
            let spread = if device.is_cpu() { 2 } else { 3 };
            let sizes =
                match self.pass.fit(&demand, room, self.columns.map_or(0, Extraction::slot_bytes), spread)? {
                    Fit::Tables(sizes) => sizes,
                    Fit::Split(shares) => {
                        self.pending(device).extend(shares);
                        continue;
                    }
                };
            let is_inline = !self.stays
                && self.pass.tables.len() == 1
                && sizes.sets.is_empty()
                && overlap.is_none()
                && sizes.groups.bytes() <= device.inline_bytes()
                && (self.columns.is_none()
                    || (sizes.groups.slots <= FEW_SLOTS && demand.partition.count == 1));
            let taken = if is_inline { Some(0) } else { self.allocate(device, &sizes)? };
            let Some(taken) = taken else {
                self.pending(device).push(demand);
                continue;
            };
            match self.fill(device, &sizes, is_inline, overlap.as_deref_mut())? {
                Some((overflowed, counted)) => {
                    let groups = counted[0].saturating_mul(demand.partition.count.into());
                    if sizes.groups.is_hashed() && groups - groups / 8 > self.most_groups {
                        return Err(TOO_MANY_TO_REGROUP.into());
                    }
                    demand.correct(&sizes, overflowed, &counted);
                    self.pending(device).push(demand);
                }
                None if is_inline => {
                    return Ok(Some(Filled::Records(sizes.groups.records(device.groups(&sizes.groups)))));
                }
                None => return Ok(Some(Filled::Stored(sizes.groups, self.room + self.spared - taken))),
            }
        }
        Ok(None)
    }

    /// Gives the bytes that it has taken. If the device lacks them, it lowers the room for the next attempt.
    fn allocate(&mut self, device: &mut Device, sizes: &Sizes) -> Result<Option<u64>> {
        let Buffers { groups, output } = self.buffers();
        let columns = self.columns.map_or(0, |columns| Extraction::bytes(columns, sizes.groups.slots));
        let buffers = [(groups, sizes.groups.bytes()), (output, sizes.set_bytes().max(columns))];
        let bytes = buffers.iter().filter(|&&(_, bytes)| bytes > 0).map(|&(_, bytes)| rounded(bytes)).sum();
        let allocated = match self.rows {
            _ if bytes > self.room => Err(Failure::Full.into()),
            Rows::Scans(_) => device.allocate(&buffers, self.spared.min(RESERVE_BYTES)),
            Rows::Groups(_) => device.allocate_more(&buffers),
        };
        match allocated {
            Err(Error::Device(Failure::Full)) if self.room > LEAST_ROOM => {
                self.room = self.room.min(bytes) / 2
            }
            allocated => return allocated.map(|()| Some(bytes)),
        }
        Ok(None)
    }

    /// Runs over the rows once for each partition of the sets. If a hash table overflows, it gives those that
    /// have, and how many keys each has been offered.
    fn fill(
        &self,
        device: &mut Device,
        sizes: &Sizes,
        is_inline: bool,
        mut overlap: Option<&mut Overlap>,
    ) -> Result<Option<(u32, Vec<u64>)>> {
        let Buffers { groups, output } = self.buffers();
        let programs = self.pass.programs(&sizes.groups, false)?;
        let repeats =
            (sizes.set_passes() > 1).then(|| self.pass.programs(&sizes.groups, true)).transpose()?;
        // A run that finds no room for its chunks may have added some rows, so all start again.
        device.within_budget(|device, resident_bytes| {
            let mut sink = Sink {
                groups: sizes.groups.clone(),
                groups_buffer: (!is_inline).then_some(groups),
                sets: sizes.sets.clone(),
                output: (!sizes.sets.is_empty()).then_some(output),
                ..Sink::default()
            };
            for number in 0..sizes.set_passes() {
                sink.sets.iter_mut().for_each(|set| set.partition.number = number);
                let programs = repeats.as_ref().filter(|_| number > 0).unwrap_or(&programs);
                let overflow = self.run(device, programs, &mut sink, resident_bytes)?;
                pause("groups");
                if overflow.is_some() {
                    return Ok(overflow);
                }
                overlap
                    .as_mut()
                    .map(|overlap| overlap.find_values(device, &sink.sets, output))
                    .transpose()?;
            }
            Ok(None)
        })
    }

    fn run(
        &self,
        device: &mut Device,
        programs: &[Vec<Program>],
        sink: &mut Sink,
        resident_bytes: u64,
    ) -> Result<Option<(u32, Vec<u64>)>> {
        let (mut overflowed, mut registers) = (0, vec![0; sink.sketches() * SKETCH_REGISTERS]);
        device.counters.passes += 1;
        sink.keeps_sets = false;
        for (part, (programs, tables)) in programs.iter().zip(&self.pass.tables).enumerate() {
            overflowed |= match self.rows {
                Rows::Scans(inputs) => {
                    inputs[part].run(device, (programs, tables), sink, resident_bytes)?.overflowed
                }
                Rows::Groups(columns) => {
                    let morsels = programs
                        .iter()
                        .enumerate()
                        .map(|(segment, program)| columns.morsel(segment, program));
                    device
                        .run_on_buffers(&morsels.collect::<Vec<_>>(), columns.table, tables, sink)?
                        .overflowed
                }
            };
            registers.iter_mut().zip(device.sketches(sink)).for_each(|(held, &new)| *held = new.max(*held));
            (sink.keeps_groups, sink.keeps_sets) = (true, true);
        }
        Ok((overflowed != 0)
            .then(|| (overflowed, registers.chunks(SKETCH_REGISTERS).map(estimate_keys).collect())))
    }
}
