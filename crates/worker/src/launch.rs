//! Checks a run, and lays it out as `kernels/layout.cl` describes. What passes here cannot make a
//! kernel read or write out of bounds.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::group_table::{Cell, GroupTable, KeySet, MAX_PROBES, MAX_SETS, Partition};
use opencl_ext_core::live::hidden::list_buckets;
use opencl_ext_core::program::{
    Instruction, KEY_SHIFT, MAX_KEY_WORDS, Op, SelectionWord, Source, TEMPORARIES,
};
use opencl_ext_core::protocol::{
    Chunk, Extent, Failure, MAX_INLINE_BYTES, MAX_RUN_PROGRAMS, MAX_RUN_ROWS, OUTCOME_BYTES, Run, Sink,
};
use opencl_ext_core::sketch::plane_bytes;

use opencl3::memory::ClMem;
use opencl3::types::cl_mem;

use crate::arena::{Block, SLABS};
use crate::driver::Result;
use crate::shape::Shape;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    tiles: u32,
    programs: u32,
    slots: u32,
    cells: u32,
    slot_words: u32,
    replicas: u32,
    cached: u32,
    sketches: u32,
    output_rows: u32,
    filter_words: u32,
    work_groups: u32,
    sharers: u32,
    scatter: u32,
    selection_capacity: u32,
    record_bytes: u32,
    hashed_at: u32,
    folds_at: u32,
    instructions_at: u32,
    tables_at: u32,
    groups_at: u32,
    sketches_at: u32,
    selection_at: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct HashTable {
    first: u64,
    slots: u32,
    pub key_words: u32,
    stride: u32,
    partition: u32,
    partitions: u32,
    padding: u32,
}

impl HashTable {
    /// The keys of a table that starts at this byte of its buffer.
    pub fn of_groups(table: &GroupTable, start: u64) -> Self {
        let first = start / 4 + 2 * table.cells.len() as u64;
        Self::new(first, table.slots, table.key_words, 2 * table.slot_words() as u32, table.partition)
    }

    pub fn of_set(set: &KeySet, start: u64) -> Self {
        Self::new(start / 4, set.slots, set.key_words, KeySet::stride(set.key_words), set.partition)
    }

    fn new(first: u64, slots: u32, key_words: u32, stride: u32, partition: Partition) -> Self {
        let Partition { number: partition, count: partitions } = partition;
        Self { first, slots, key_words, stride, partition, partitions, padding: 0 }
    }
}

/// The sizes of the query's buffers that a run names; 0 for those that it does not.
#[derive(Clone, Copy, Default)]
pub struct BufferSizes {
    pub groups: u64,
    pub output: u64,
    pub records: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Program {
    rows: u32,
    first_tile: u32,
    end_tile: u32,
    first: u32,
    prefilter_end: u32,
    end: u32,
    approximate: u32,
    first_record: u32,
}

/// Where on the device a chunk is.
pub struct Placed {
    pub buffer: cl_mem,
    pub offset: u64,
    pub len: u32,
}

impl Placed {
    pub fn new((block, chunk): (&Arc<Block>, &Chunk)) -> Self {
        Self { buffer: block.slab.buffer.get(), offset: block.range.start, len: chunk.len }
    }
}

pub struct Launch {
    /// The `work` buffer.
    pub work: Vec<u64>,
    pub slabs: Vec<cl_mem>,
    /// The work-groups of each member.
    pub work_groups: u32,
    pub local_bytes: usize,
    /// How many scans it runs, and the words from one's part of `work` and of `out` to the next one's.
    pub members: [u32; 3],
}

pub fn require(holds: bool, problem: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Failure::Refused(problem.into())) }
}

fn instruction_words(run: &Run) -> usize {
    run.programs.iter().map(|extent| extent.instructions as usize * size_of::<Instruction>() / 8).sum()
}

/// The bytes of instructions and tables, after which the streamed chunks begin.
pub fn body_bytes(run: &Run) -> usize {
    (instruction_words(run) + run.table_words as usize) * 8
}

impl Launch {
    /// `chunks` are the run's resident chunks, then its streamed ones, and then its regions.
    pub fn new(run: &Run, bulk: &[u8], chunks: &[Placed], sizes: BufferSizes, shape: &Shape) -> Result<Self> {
        check_sink(&run.sink, sizes)?;
        require((1..=MAX_RUN_PROGRAMS).contains(&run.programs.len()), "too many or too few programs")?;
        require(
            u64::from(run.selection_capacity)
                <= MAX_RUN_ROWS / u64::from(SelectionWord::ROWS) + MAX_RUN_PROGRAMS as u64,
            "the selection is too large",
        )?;

        let (instruction_words, groups) = (instruction_words(run), &run.sink.groups);
        let body = bulk.get(..body_bytes(run));
        let body = body.ok_or_else(|| Failure::Refused("the programs are too long".into()))?;

        let groups_at = if run.sink.groups_buffer.is_some() { 0 } else { OUTCOME_BYTES };
        let mut hashed = vec![HashTable::of_groups(groups, groups_at as u64)];
        run.sink.sets.iter().fold(0, |start, set| {
            hashed.push(HashTable::of_set(set, start));
            start + set.bytes()
        });
        let hashed_at = (size_of::<Header>() + run.programs.len() * size_of::<Program>()) / 8;
        let folds_at = hashed_at + size_of_val(&hashed[..]) / 8;
        let instructions_at = (folds_at + groups.cells.len().div_ceil(8)).next_multiple_of(4);
        let body = bytemuck::try_cast_slice(body)
            .map_err(|_| Failure::Refused("the programs are not aligned".into()))?;
        let mut work = [&vec![0u64; instructions_at], body].concat();
        let (front, back) = work.split_at_mut(instructions_at);
        let instructions: &mut [Instruction] = bytemuck::cast_slice_mut(&mut back[..instruction_words]);
        let (header, front) = bytemuck::cast_slice_mut::<_, u8>(front).split_at_mut(size_of::<Header>());
        let (programs, front) = front.split_at_mut(run.programs.len() * size_of::<Program>());
        let (hash_tables, folds) = front.split_at_mut(size_of_val(&hashed[..]));
        hash_tables.copy_from_slice(bytemuck::cast_slice(&hashed));

        let (mut slabs, mut tiles, mut first) = (Vec::new(), 0, 0);
        for (program, extent) in
            bytemuck::cast_slice_mut::<_, Program>(programs).iter_mut().zip(&run.programs)
        {
            let (rows, end) = (extent.rows, first + extent.instructions);
            require((1..=MAX_ROWS).contains(&rows), "a segment has too many or too few rows")?;
            let body = &mut instructions[first as usize..end as usize];
            let prefilter = body
                .iter()
                .take_while(|i| Op::ALL.get(usize::from(i.op)).is_some_and(|op| op.is_prefilter()))
                .count();
            for (position, instruction) in body.iter_mut().enumerate() {
                check(instruction, position < prefilter, extent, run, (chunks, sizes), shape)?;
                if let Some(chunk) = instruction.chunk().map(|number| &chunks[number]) {
                    (instruction.slab, instruction.address) =
                        (slab_number(&mut slabs, chunk.buffer)?, chunk.offset);
                }
            }
            let approximate = body[..prefilter]
                .iter()
                .any(|i| i.source == Source::Planes as u8 || i.op == Op::RefineAll as u8)
                .into();
            let end_tile = tiles + rows.div_ceil(shape.tile_rows());
            *program = Program {
                rows,
                first_tile: tiles,
                end_tile,
                first,
                prefilter_end: first + prefilter as u32,
                end,
                approximate,
                first_record: extent.first_record,
            };
            (tiles, first) = (end_tile, end);
        }
        for (fold, cell) in folds.iter_mut().zip(&groups.cells) {
            *fold = cell.op().unwrap_or(Op::Load) as u8;
        }
        let (replicas, cached) = (shape.replicas(&run.sink), shape.cached_slots(&run.sink));
        header.copy_from_slice(bytemuck::bytes_of(&Header {
            tiles,
            programs: run.programs.len() as u32,
            slots: groups.slots,
            cells: groups.cells.len() as u32,
            slot_words: groups.slot_words() as u32,
            replicas,
            cached,
            sketches: run.sink.sketches() as u32,
            output_rows: run.sink.output_rows,
            filter_words: (sizes.records / 4).min(u32::MAX.into()) as u32,
            work_groups: shape.work_groups(tiles),
            sharers: shape.sharers(tiles),
            scatter: shape.scatter(tiles),
            selection_capacity: run.selection_capacity,
            record_bytes: run.records.map_or(0, |(_, bytes)| bytes),
            hashed_at: hashed_at as u32,
            folds_at: folds_at as u32,
            instructions_at: instructions_at as u32,
            tables_at: (instructions_at + instruction_words) as u32,
            groups_at: (groups_at / 8) as u32,
            sketches_at: (run.sink.sketches_at() / 8) as u32,
            selection_at: (run.sink.selection_at() / 8) as u32,
        }));
        let local_slots = (groups.slots * replicas + cached) as usize;
        let local_bytes =
            (local_slots * groups.cells.len() * 8 + cached as usize * 4 + run.sink.sketch_bytes()).max(8);
        Ok(Self { work, slabs, work_groups: shape.work_groups(tiles), local_bytes, members: [1, 0, 0] })
    }

    /// One launch that runs all of these, with their outputs `out_stride` bytes apart.
    pub fn merge(members: Vec<&mut Self>, out_stride: usize) -> Result<Self> {
        let stride = members.iter().map(|member| member.work.len()).max().unwrap_or(0).next_multiple_of(4);
        let counts = [members.len(), stride, out_stride / 8].map(|count| count as u32);
        let mut merged =
            Self { work: Vec::new(), slabs: Vec::new(), work_groups: 0, local_bytes: 0, members: counts };
        for member in members {
            let slabs = member.slabs.iter().map(|&slab| slab_number(&mut merged.slabs, slab));
            let numbers = slabs.collect::<Result<Vec<_>>>()?;
            for instruction in member.instructions().iter_mut().filter(|each| each.chunk().is_some()) {
                instruction.slab = numbers[usize::from(instruction.slab)];
            }
            merged.work.resize(merged.work.len().next_multiple_of(stride), 0);
            merged.work.extend(&member.work);
            merged.work_groups = merged.work_groups.max(member.work_groups);
            merged.local_bytes = merged.local_bytes.max(member.local_bytes);
        }
        Ok(merged)
    }

    fn instructions(&mut self) -> &mut [Instruction] {
        let header: Header =
            bytemuck::pod_read_unaligned(&bytemuck::cast_slice(&self.work)[..size_of::<Header>()]);
        bytemuck::cast_slice_mut(&mut self.work[header.instructions_at as usize..header.tables_at as usize])
    }
}

pub fn slab_number(slabs: &mut Vec<cl_mem>, slab: cl_mem) -> Result<u8> {
    let number = slabs.iter().position(|&known| known == slab).unwrap_or_else(|| {
        slabs.push(slab);
        slabs.len() - 1
    });
    require(number < SLABS, "the chunks lie in too many buffers").map(|()| number as u8)
}

/// `room` is the size of the buffer that the table is in.
pub fn check_groups(groups: &GroupTable, room: u64) -> Result<()> {
    let paired =
        |(at, cell): (usize, &Cell)| *cell != Cell::Sum || groups.cells.get(at + 1) == Some(&Cell::SumHigh);
    let sound = groups.key_words <= MAX_KEY_WORDS
        && groups.bytes() <= room.min(GroupTable::MAX_BYTES)
        && (groups.slots > 0 || groups.cells.is_empty())
        && (!groups.is_hashed() || groups.slots >= MAX_PROBES)
        && groups.cells.iter().enumerate().all(paired);
    require(sound, "the table of groups is impossible")
}

/// `room` is what its buffer has from its start on.
pub fn check_set(set: &KeySet, room: u64) -> Result<()> {
    let sound = (1..=MAX_KEY_WORDS).contains(&set.key_words)
        && (MAX_PROBES..=KeySet::MAX_SLOTS).contains(&set.slots)
        && set.bytes() <= room;
    require(sound, "a set is impossible")
}

fn check_sink(sink: &Sink, sizes: BufferSizes) -> Result<()> {
    check_groups(&sink.groups, if sink.groups_buffer.is_some() { sizes.groups } else { MAX_INLINE_BYTES })?;
    require(sink.sets.len() <= MAX_SETS, "there are too many sets")?;
    let mut room = sizes.output;
    sink.sets.iter().try_for_each(|set| check_set(set, room).map(|()| room -= set.bytes()))
}

fn check(
    instruction: &Instruction,
    in_prefilter: bool,
    &Extent { rows, first_record, .. }: &Extent,
    run: &Run,
    (chunks, sizes): (&[Placed], BufferSizes),
    shape: &Shape,
) -> Result<()> {
    let decoded =
        Op::ALL.get(usize::from(instruction.op)).zip(Source::ALL.get(usize::from(instruction.source)));
    let (&op, &source) = decoded.ok_or_else(|| Failure::Refused("an unknown instruction".into()))?;
    if op.needs_doubles() && !shape.doubles {
        return Err(Failure::Unsupported("double precision".into()));
    }
    if op.needs_wide_atomics() && !shape.wide_atomics {
        return Err(Failure::Unsupported("64-bit atomics".into()));
    }
    let (address, argument) = (instruction.address, instruction.argument);
    let in_bounds = match (source, source.row_bits()) {
        (Source::Planes, _) => {
            let bits = instruction.bits;
            (1..=64).contains(&bits)
                && chunks.get(address as usize).is_some_and(|c| c.len >= plane_bytes(rows, bits))
        }
        (_, Some(bits)) => {
            chunks.get(address as usize).is_some_and(|c| u64::from(c.len) * 8 >= u64::from(rows) * bits)
        }
        (Source::Table, _) => {
            address.checked_add(argument.into()).is_some_and(|end| end <= run.table_words.into())
        }
        (Source::Temporary, _) => address < TEMPORARIES.into(),
        (Source::Field4 | Source::Field8, _) => {
            let width = if source == Source::Field4 { 4 } else { 8 };
            let record = run.records.map_or(0, |(_, bytes)| u64::from(bytes));
            record.is_multiple_of(8)
                && address.is_multiple_of(width)
                && address < record
                && first_record.checked_add(rows).is_some_and(|end| u64::from(end) * record <= sizes.records)
        }
        (Source::Output, _) => {
            let rows = if argument == 0 { rows } else { run.sink.output_rows };
            let bytes = u64::from(rows) * u64::from(instruction.bits / 8);
            matches!(instruction.bits, 8 | 16 | 32 | 64)
                && address.is_multiple_of(8)
                && address.checked_add(bytes).is_some_and(|end| end <= sizes.output)
        }
        _ => true,
    };
    let suits = match op {
        Op::Exclude => source == Source::Bits || (source == Source::Table && argument >= rows.div_ceil(64)),
        Op::ExcludeListed => source == Source::Table && 2 * argument as usize > list_buckets(rows),
        Op::RangeOr | Op::RangeAnd => {
            source == Source::Planes || source.row_bits().is_some_and(|bits| bits >= 8)
        }
        Op::TestBit | Op::Search | Op::Map | Op::Rank | Op::Find => source == Source::Table,
        Op::Store => argument < TEMPORARIES,
        Op::Member => source.row_bits().is_some_and(|bits| bits >= 8) && sizes.records > 0,
        // A row's slot is its position in the output, so there can be no groups.
        Op::Append => run.sink.groups.slots == 0 && run.sink.sets.is_empty(),
        Op::Write => {
            source == Source::Output
                && (argument == 0 || (run.sink.groups.slots == 0 && run.sink.output_rows > 0))
        }
        Op::Key => argument % KEY_SHIFT < MAX_KEY_WORDS && argument / KEY_SHIFT < 64,
        Op::Probe => run.sink.groups.is_hashed(),
        Op::Distinct => (argument as usize) < run.sink.sets.len(),
        Op::Mark | Op::Count | Op::NarrowSum | Op::Sum | Op::NarrowMax | Op::Max | Op::FloatSum => {
            run.sink.groups.cells.get(argument as usize).is_some_and(|cell| cell.op() == Some(op))
        }
        _ => true,
    };
    require(in_bounds && suits && op.is_prefilter() == in_prefilter, "an instruction is out of bounds")
}
