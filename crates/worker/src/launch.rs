//! Checks a run, and lays it out as `kernels/layout.cl` describes. What passes here cannot make a
//! kernel read or write out of bounds.

use bytemuck::{Pod, Zeroable};
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::program::{Cell, GroupTable, Hit, Instruction, MAX_KEY_WORDS, Op, Source, TEMPORARIES};
use opencl_ext_core::protocol::{
    Failure, MAX_GROUP_BYTES, MAX_RUN_PROGRAMS, MAX_RUN_ROWS, OUTCOME_BYTES, Run,
};
use opencl_ext_core::sketch::plane_bytes;

use opencl3::types::cl_mem;

use crate::arena::SLABS;
use crate::driver::Result;
use crate::kernels::Shape;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    tiles: u32,
    programs: u32,
    slots: u32,
    key_words: u32,
    cells: u32,
    replicas: u32,
    hit_capacity: u32,
    folds_at: u32,
    instructions_at: u32,
    tables_at: u32,
    keys_at: u32,
    hits_at: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Program {
    rows: u32,
    first_tile: u32,
    end_tile: u32,
    first: u32,
    sieve_end: u32,
    end: u32,
    approximate: u32,
    padding: u32,
}

/// Where on the device a chunk is.
pub struct Placed {
    pub buffer: cl_mem,
    pub offset: u64,
    pub len: u32,
}

pub struct Launch {
    /// The `work` buffer.
    pub work: Vec<u64>,
    pub slabs: Vec<cl_mem>,
    pub work_groups: u32,
    pub local_bytes: usize,
}

fn require(holds: bool, problem: &str) -> Result<()> {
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
    /// `chunks` are the run's resident chunks, and then its streamed ones.
    pub fn new(run: &Run, bulk: &[u8], chunks: &[Placed], shape: &Shape) -> Result<Self> {
        check_groups(&run.groups)?;
        require((1..=MAX_RUN_PROGRAMS).contains(&run.programs.len()), "too many or too few programs")?;
        require(
            u64::from(run.hit_capacity) <= MAX_RUN_ROWS / u64::from(Hit::ROWS) + MAX_RUN_PROGRAMS as u64,
            "too many hits",
        )?;

        let (instruction_words, groups) = (instruction_words(run), &run.groups);
        let body = bulk.get(..body_bytes(run));
        let body = body.ok_or_else(|| Failure::Refused("the programs are too long".into()))?;

        let folds_at = (size_of::<Header>() + run.programs.len() * size_of::<Program>()) / 8;
        let instructions_at = (folds_at + groups.cells.len().div_ceil(8)).next_multiple_of(4);
        let mut work = vec![0u64; instructions_at + body.len() / 8];
        let (front, back) = work.split_at_mut(instructions_at);
        bytemuck::cast_slice_mut(back).copy_from_slice(body);
        let instructions: &mut [Instruction] = bytemuck::cast_slice_mut(&mut back[..instruction_words]);
        let (header, front) = bytemuck::cast_slice_mut::<_, u8>(front).split_at_mut(size_of::<Header>());
        let (programs, folds) = front.split_at_mut(run.programs.len() * size_of::<Program>());

        let (mut slabs, mut tiles, mut first) = (Vec::new(), 0, 0);
        for (program, extent) in
            bytemuck::cast_slice_mut::<_, Program>(programs).iter_mut().zip(&run.programs)
        {
            let (rows, end) = (extent.rows, first + extent.instructions);
            require((1..=MAX_ROWS).contains(&rows), "a segment has too many or too few rows")?;
            let own = &mut instructions[first as usize..end as usize];
            let sieve = own
                .iter()
                .take_while(|i| Op::ALL.get(usize::from(i.op)).is_some_and(|op| op.is_sieve()))
                .count();
            for (place, instruction) in own.iter_mut().enumerate() {
                check(instruction, place < sieve, rows, run, chunks, shape)?;
                if let Some(chunk) = instruction.chunk().map(|number| &chunks[number]) {
                    (instruction.slab, instruction.place) =
                        (slab_number(&mut slabs, chunk.buffer)?, chunk.offset);
                }
            }
            let approximate = own[..sieve]
                .iter()
                .any(|i| i.source == Source::Planes as u8 || i.op == Op::RefineAll as u8)
                .into();
            let end_tile = tiles + rows.div_ceil(shape.tile_rows());
            *program = Program {
                rows,
                first_tile: tiles,
                end_tile,
                first,
                sieve_end: first + sieve as u32,
                end,
                approximate,
                padding: 0,
            };
            (tiles, first) = (end_tile, end);
        }
        for (fold, cell) in folds.iter_mut().zip(&groups.cells) {
            *fold = cell.op().unwrap_or(Op::Load) as u8;
        }
        let replicas = shape.replicas(groups);
        header.copy_from_slice(bytemuck::bytes_of(&Header {
            tiles,
            programs: run.programs.len() as u32,
            slots: groups.slots,
            key_words: groups.key_words,
            cells: groups.cells.len() as u32,
            replicas,
            hit_capacity: run.hit_capacity,
            folds_at: folds_at as u32,
            instructions_at: instructions_at as u32,
            tables_at: (instructions_at + instruction_words) as u32,
            keys_at: ((OUTCOME_BYTES + groups.cell_bytes()) / 8) as u32,
            hits_at: ((OUTCOME_BYTES + groups.bytes()) / 8) as u32,
        }));
        let local_bytes = (groups.cell_bytes() * replicas as usize).max(8);
        Ok(Self { work, slabs, work_groups: shape.work_groups(tiles), local_bytes })
    }
}

fn slab_number(slabs: &mut Vec<cl_mem>, slab: cl_mem) -> Result<u8> {
    let number = slabs.iter().position(|&own| own == slab).unwrap_or_else(|| {
        slabs.push(slab);
        slabs.len() - 1
    });
    require(number < SLABS, "the chunks lie in too many buffers").map(|()| number as u8)
}

fn check_groups(groups: &GroupTable) -> Result<()> {
    let hashed = groups.key_words > 0;
    let paired =
        |(at, cell): (usize, &Cell)| *cell != Cell::Sum || groups.cells.get(at + 1) == Some(&Cell::SumHigh);
    let sound = groups.key_words <= MAX_KEY_WORDS
        && groups.bytes() <= MAX_GROUP_BYTES
        && (groups.slots > 0 || groups.cells.is_empty())
        && (!hashed || groups.slots.is_power_of_two())
        && groups.cells.iter().enumerate().all(paired);
    require(sound, "the table of groups is impossible")
}

fn check(
    instruction: &Instruction,
    in_sieve: bool,
    rows: u32,
    run: &Run,
    chunks: &[Placed],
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
    let (place, argument) = (instruction.place, instruction.argument);
    let in_bounds = match (source, source.row_bits()) {
        (Source::Planes, _) => {
            let bits = instruction.bits;
            (1..=64).contains(&bits)
                && chunks.get(place as usize).is_some_and(|c| c.len >= plane_bytes(rows, bits))
        }
        (_, Some(bits)) => {
            chunks.get(place as usize).is_some_and(|c| u64::from(c.len) * 8 >= u64::from(rows) * bits)
        }
        (Source::Table, _) => {
            place.checked_add(argument.into()).is_some_and(|end| end <= run.table_words.into())
        }
        (Source::Temporary, _) => place < TEMPORARIES.into(),
        _ => true,
    };
    let suits = match op {
        Op::Exclude => source == Source::Bits || (source == Source::Table && argument >= rows.div_ceil(64)),
        Op::RangeOr | Op::RangeAnd => {
            source == Source::Planes || source.row_bits().is_some_and(|bits| bits >= 8)
        }
        Op::TestBit | Op::Search | Op::Map | Op::Rank | Op::Find => source == Source::Table,
        Op::Store => argument < TEMPORARIES,
        Op::Key => argument < run.groups.key_words,
        Op::Probe => run.groups.key_words > 0,
        Op::Count | Op::Sum | Op::Max | Op::FloatSum => {
            run.groups.cells.get(argument as usize).is_some_and(|cell| cell.op() == Some(op))
        }
        _ => true,
    };
    require(in_bounds && suits && op.is_sieve() == in_sieve, "an instruction is out of bounds")
}
