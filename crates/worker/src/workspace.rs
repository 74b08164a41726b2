//! Checks and launches the kernels of `kernels/join.cl`.

use bytemuck::Pod;
use opencl_ext_core::protocol::buffers::BufferId;
use opencl_ext_core::protocol::workspace::{
    Codes, Duplicates, JoinInput, JoinTable, MAX_JOIN_KEYS, MAX_ROWS, Numbers, Step, TOTALS, Task,
};
use opencl_ext_core::protocol::{ALIGNMENT, Failure, Reply};
use opencl3::kernel::Kernel;
use opencl3::types::cl_mem;

use crate::commands::Commands;
use crate::device::Device;
use crate::driver::{During, Result};
use crate::launch::require;
use crate::pool::Buffers;
use crate::shape::Weight;

/// A work-item of a GPU takes so many rows, which spreads the cost of adding up its work-group's counts.
const GPU_SHARE: u32 = 8;
const OUT_OF_BOUNDS: &str = "an array is out of the workspace's bounds";

pub struct Kernels {
    clear: Kernel,
    filter: Kernel,
    build: Kernel,
    probe: Kernel,
    place: Kernel,
    list: Kernel,
    pair: Kernel,
    gather: Kernel,
    flag: Kernel,
}

/// A kernel whose arguments are being set, one after another.
struct Call<'a> {
    kernel: &'a Kernel,
    next: u32,
    outcome: Result<()>,
}

impl Call<'_> {
    fn with(self, argument: impl Pod) -> Self {
        // SAFETY: the driver copies the value and checks its size. No argument that is set here is a buffer.
        let set = || unsafe { self.kernel.set_arg(self.next, &argument) }.during("clSetKernelArg");
        Self { outcome: self.outcome.clone().and_then(|()| set()), next: self.next + 1, ..self }
    }
}

/// All kernels take the workspace and a work-item's share first.
fn call(kernel: &Kernel) -> Call<'_> {
    Call { kernel, next: 2, outcome: Ok(()) }
}

struct Workspace<'a> {
    device: &'a Device,
    commands: &'a mut Commands,
    buffer: cl_mem,
    bytes: u64,
    totals: Option<u64>,
}

impl Workspace<'_> {
    /// Gives back an address, if so many bytes from there on are in the workspace.
    fn span(&self, address: u64, bytes: u64) -> Result<u64> {
        let end = bytes.checked_next_multiple_of(ALIGNMENT).and_then(|bytes| address.checked_add(bytes));
        let is_inside = address.is_multiple_of(ALIGNMENT) && end.is_some_and(|end| end <= self.bytes);
        require(is_inside, OUT_OF_BOUNDS).map(|()| address)
    }

    fn array(&self, address: u64, width: u32, rows: u32) -> Result<u64> {
        require(matches!(width, 0 | 1 | 2 | 4 | 8) && rows <= 2 * MAX_ROWS, "an array is impossible")?;
        self.span(address, u64::from(rows) * u64::from(width))
    }

    fn words(&self, address: u64, rows: u32) -> Result<u64> {
        self.array(address, 4, rows)
    }

    fn codes(&self, Codes { address, width }: Codes, rows: u32) -> Result<u64> {
        self.array(address, width.into(), rows)
    }

    fn numbers(&self, numbers: Numbers, rows: u32) -> Result<Numbers> {
        self.array(numbers.address, numbers.width, rows).map(|_| numbers)
    }

    fn input(&self, input: &JoinInput) -> Result<JoinInput> {
        input.keys.iter().try_for_each(|&keys| self.numbers(keys, input.rows).map(drop)).map(|()| *input)
    }

    fn table(&self, table: JoinTable, rows: u32) -> Result<JoinTable> {
        let counted = if table.counts_duplicates == 0 { 0 } else { rows };
        self.words(table.duplicates_at, counted).and(self.words(table.heads_at, counted))?;
        self.words(table.slots_at, table.slots)?;
        require(table.key_count as usize <= MAX_JOIN_KEYS, "a join has too many keys")?;
        self.span(table.totals, ALIGNMENT).map(|_| table)
    }

    fn totals(&self) -> Result<u64> {
        self.span(self.totals.unwrap_or(u64::MAX), ALIGNMENT)
    }

    /// # Safety
    /// The call has all its kernel's arguments, and with them the kernel stays in the workspace for so many rows.
    unsafe fn launch(&mut self, call: Call, rows: u32) -> Result<()> {
        call.outcome?;
        let (grid, share) = self.device.shape.spread(rows.into(), GPU_SHARE, Weight::Light);
        // SAFETY: the caller's promise.
        unsafe {
            call.kernel
                .set_arg(0, &self.buffer)
                .and(call.kernel.set_arg(1, &share))
                .during("clSetKernelArg")?;
            self.commands.launch(call.kernel, grid)
        }
    }
}

impl Kernels {
    pub fn new(device: &Device) -> Result<Self> {
        let kernel = |name| Kernel::create(&device.program, name).during("clCreateKernel");
        Ok(Self {
            clear: kernel("clear_space")?,
            filter: kernel("filter_keys")?,
            build: kernel("build_table")?,
            probe: kernel("probe_table")?,
            place: kernel("place_duplicates")?,
            list: kernel("list_duplicates")?,
            pair: kernel("write_pairs")?,
            gather: kernel("gather_codes")?,
            flag: kernel("flag_rows")?,
        })
    }

    /// All commands have ended when it returns.
    pub fn run(
        &self,
        (device, commands): (&Device, &mut Commands),
        task: &Task,
        ((buffer, bytes), buffers): ((cl_mem, u64), &Buffers),
        bulk: &mut [u8],
    ) -> Result<Reply> {
        let mut space = Workspace { device, commands, buffer, bytes, totals: task.totals };
        let mut totals = [0; TOTALS];
        let ran = task.steps.iter().try_for_each(|step| self.step(&mut space, step, buffers, bulk)).and_then(
            |()| {
                let Some(address) = task.totals.map(|_| space.totals()).transpose()? else { return Ok(()) };
                space.commands.read(buffer, address as usize, bytemuck::cast_slice_mut(&mut totals))
            },
        );
        let kernel_time =
            ran.and_then(|()| commands.check()).or_else(|error| commands.settle().and(Err(error)))?;
        Ok(Reply::Totals(totals, kernel_time))
    }

    /// Begins steps that neither count nor use the bulk area.
    pub fn begin(
        &self,
        (device, commands): (&Device, &mut Commands),
        (buffer, steps): &(BufferId, Vec<Step>),
        buffers: &Buffers,
    ) -> Result<()> {
        let (buffer, bytes) = buffers.get(Some(*buffer))?;
        let mut space = Workspace { device, commands, buffer, bytes, totals: None };
        steps.iter().try_for_each(|step| self.step(&mut space, step, buffers, &mut []))
    }

    fn step(&self, space: &mut Workspace, step: &Step, buffers: &Buffers, bulk: &mut [u8]) -> Result<()> {
        let in_bulk = |at: u32, bytes: u32| at as usize..at as usize + bytes as usize;
        let too_long = || Failure::Refused("a copy is too long".into());
        // SAFETY: each call has its kernel's arguments in order. Every array is checked on its way into one, for the
        // rows that the kernel reaches; the kernels themselves check what they read from arrays.
        unsafe {
            match *step {
                Step::Clear { address, bytes } => {
                    let (address, vectors) = (space.span(address, bytes)?, bytes.div_ceil(16));
                    require(vectors <= 2 * u64::from(MAX_ROWS), OUT_OF_BOUNDS)?;
                    space.launch(call(&self.clear).with(address).with(vectors as u32), vectors as u32)
                }
                Step::Write { address, at, bytes } => {
                    let (address, from) = (space.span(address, bytes.into())?, bulk.get(in_bulk(at, bytes)));
                    let written =
                        space.commands.write(space.buffer, address as usize, from.ok_or_else(too_long)?);
                    written.and(space.commands.end_borrowing())
                }
                Step::Read { address, at, bytes } => {
                    let (address, to) =
                        (space.span(address, bytes.into())?, bulk.get_mut(in_bulk(at, bytes)));
                    space.commands.read(space.buffer, address as usize, to.ok_or_else(too_long)?)
                }
                Step::Move { from, bytes } => {
                    let (from, size) = buffers.get(Some(from))?;
                    require(
                        from != space.buffer && (1..=size.min(space.bytes)).contains(&bytes),
                        OUT_OF_BOUNDS,
                    )?;
                    space.commands.copy((from, 0), (space.buffer, 0), bytes as usize)
                }
                Step::Filter { keys, rows, bits, len, code_shift } => {
                    let call =
                        call(&self.filter).with(space.numbers(keys, rows)?).with(rows).with(space.totals()?);
                    let call = call.with(space.span(bits.address, len.div_ceil(8))?).with(len);
                    let call = call.with(bits.factor).with(bits.addend).with(u32::from(bits.shift));
                    space.launch(call.with(u32::from(code_shift)), rows)
                }
                Step::Match { table, ref build, ref probe, found } => {
                    let (table, build, probe) =
                        (space.table(table, build.rows)?, space.input(build)?, space.input(probe)?);
                    space.launch(call(&self.build).with(table).with(build), build.rows)?;
                    let call = call(&self.probe).with(table).with(build).with(probe);
                    space.launch(call.with(space.words(found, probe.rows)?), probe.rows)
                }
                Step::ListDuplicates { duplicates, heads, rows } => {
                    let [counts, starts, lists] = arrays_of(space, Some(duplicates), rows)?;
                    space.launch(
                        call(&self.place).with(space.totals()?).with(counts).with(starts).with(rows),
                        rows,
                    )?;
                    let call = call(&self.list).with(space.words(heads, rows)?).with(starts).with(lists);
                    space.launch(call.with(rows), rows)
                }
                Step::Pair { found, first, rows, duplicates, build_rows, out, capacity } => {
                    let [counts, starts, lists] = arrays_of(space, duplicates, build_rows)?;
                    let call = call(&self.pair)
                        .with(space.totals()?)
                        .with(space.words(found, first.saturating_add(rows))?);
                    let call = call.with(first).with(rows).with(counts).with(starts).with(lists);
                    let call = call.with(u32::from(duplicates.is_some())).with(build_rows);
                    let call = call.with(space.words(out[0], capacity)?).with(space.words(out[1], capacity)?);
                    space.launch(call.with(capacity), rows)
                }
                Step::Gather { positions, rows, from_rows, ref columns } => {
                    columns.iter().try_for_each(|column| {
                        require(column.to.width > 0, "an array is impossible")?;
                        let call = call(&self.gather)
                            .with(space.numbers(positions, rows)?)
                            .with(rows)
                            .with(from_rows);
                        let call = call
                            .with(space.codes(column.from, from_rows)?)
                            .with(u32::from(column.from.width));
                        let call = call.with(space.codes(column.to, rows)?).with(u32::from(column.to.width));
                        space.launch(call.with(column.addend), rows)
                    })
                }
                Step::Flag { positions, rows, flags, flag_rows } => {
                    let call = call(&self.flag).with(space.numbers(positions, rows)?).with(rows);
                    space.launch(call.with(space.array(flags, 1, flag_rows)?).with(flag_rows), rows)
                }
            }
        }
    }
}

fn arrays_of(space: &Workspace, duplicates: Option<Duplicates>, rows: u32) -> Result<[u64; 3]> {
    let Some(Duplicates { counts, starts, lists }) = duplicates else { return Ok([0; 3]) };
    Ok([space.words(counts, rows)?, space.words(starts, rows)?, space.words(lists, rows)?])
}
