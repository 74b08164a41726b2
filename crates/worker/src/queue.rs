//! What one request at a time uses to put commands on the device: the kernels, and their scratch buffers.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use opencl_ext_core::program::SelectionWord;
use opencl_ext_core::protocol::buffers::Region;
use opencl_ext_core::protocol::{ALIGNMENT, Budget, Failure, MAX_INLINE_BYTES, OUTCOME_BYTES, Ran, Run};
use opencl3::kernel::Kernel;
use opencl3::types::cl_mem;

use crate::arena::{Block, SLABS};
use crate::commands::{Commands, Scratch};
use crate::device::Device;
use crate::driver::{During, Result};
use crate::gather::Gatherer;
use crate::kernels::KERNEL;
use crate::launch::{BufferSizes, Launch, Placed, body_bytes, require};
use crate::pool::Buffers;
use crate::shape::Weight;
use crate::strings::Searcher;
use crate::workspace;

/// This many words of a selection are read along with their count, which spares most queries a second read.
const EARLY_WORDS: usize = 2048;
/// A scratch buffer larger than this is not kept for the next query.
const KEPT_SCRATCH_BYTES: u64 = 64 << 20;

/// The size of a run's `out`.
pub fn out_bytes(run: &Run) -> usize {
    run.sink.selection_at() + run.selection_capacity as usize * size_of::<SelectionWord>()
}

/// Reads the kernel's counters, with which `output` begins.
pub fn read_outcome(run: &Run, output: &[u8], kernel_time: Duration) -> Result<Ran> {
    let [selection, overflowed, appended, _]: [u32; 4] =
        bytemuck::pod_read_unaligned(&output[..OUTCOME_BYTES]);
    require(selection <= run.selection_capacity, "there is no room for the selection")?;
    Ok(Ran { selection, overflowed, appended, kernel_time })
}

pub struct Queue {
    pub commands: Commands,
    pub gatherer: Gatherer,
    pub searcher: Searcher,
    pub joiner: workspace::Kernels,
    kernel: Kernel,
    /// The blocks that running kernels read.
    reading: Vec<Arc<Block>>,
    work: Scratch,
    stream: Scratch,
    out: Scratch,
    /// That of its last run.
    pub memory_limit: u64,
}

impl Queue {
    pub fn new(device: &Device) -> Result<Self> {
        let (commands, gatherer) = (Commands::new(device)?, Gatherer::new(device)?);
        let kernel = Kernel::create(&device.program, KERNEL).during("clCreateKernel")?;
        let (searcher, joiner) = (Searcher::new(device)?, workspace::Kernels::new(device)?);
        let (reading, work, stream, out) = Default::default();
        Ok(Self {
            commands,
            gatherer,
            searcher,
            joiner,
            kernel,
            reading,
            work,
            stream,
            out,
            memory_limit: u64::MAX,
        })
    }

    pub fn free_scratch(&mut self) {
        (self.work, self.stream, self.out) = Default::default();
        self.gatherer.free_scratch();
        self.searcher.shrink(0);
    }

    pub fn scratch_bytes(&self) -> usize {
        self.work.bytes()
            + self.stream.bytes()
            + self.out.bytes()
            + self.gatherer.scratch_bytes()
            + self.searcher.scratch_bytes()
    }

    /// Before a series of runs: lets go of the last one's chunks, and of large scratch buffers.
    fn begin_series(&mut self, budget: Budget) -> Result<()> {
        self.settle()?;
        self.memory_limit = budget.limit;
        let out = budget.buffers.min(MAX_INLINE_BYTES) + budget.selection;
        for (scratch, allowed) in
            [(&mut self.work, budget.request), (&mut self.stream, budget.request), (&mut self.out, out)]
        {
            scratch.shrink(allowed.min(KEPT_SCRATCH_BYTES) as usize);
        }
        self.gatherer.shrink(budget.request as usize);
        self.searcher.shrink(budget.request as usize);
        Ok(())
    }

    /// Waits for the kernels that nobody has waited for, and lets go of their chunks.
    pub fn settle(&mut self) -> Result<()> {
        self.commands.settle().inspect(|()| self.reading.clear())
    }

    /// Launches the scan over the chunks in `blocks`, and puts what comes back in `bulk`.
    pub fn run(
        &mut self,
        device: &Device,
        run: &Run,
        (blocks, buffers): (Vec<Arc<Block>>, &Buffers),
        bulk: &mut [u8],
    ) -> Result<Ran> {
        if !run.resume {
            self.begin_series(run.budget)?;
        }
        if let Some(steps) = &run.prelude {
            let begun = self.joiner.begin((device, &mut self.commands), steps, buffers);
            begun.or_else(|error| self.settle().and(Err(error)))?;
        }
        let mut chunks: Vec<_> = blocks.iter().zip(&run.chunks).map(Placed::new).collect();
        let padded = |&len: &u32| u64::from(len).next_multiple_of(ALIGNMENT);
        let request = bulk.get(run.offset as usize..).unwrap_or_default();
        let streamed = request
            .get(body_bytes(run)..)
            .and_then(|rest| rest.get(..run.streamed.iter().map(padded).sum::<u64>() as usize));
        let streamed = streamed.ok_or_else(|| Failure::Refused("the streamed chunks are too long".into()))?;
        let (buffer, mut offset) = (self.stream.reserve(device, streamed.len())?, 0);
        for len in &run.streamed {
            chunks.push(Placed { buffer, offset, len: *len });
            offset += padded(len);
        }
        for &Region { buffer, offset, len } in &run.regions {
            let (buffer, size) = buffers.get(Some(buffer))?;
            let inside = offset.checked_add(padded(&len)).is_some_and(|end| end <= size);
            require(inside && offset.is_multiple_of(ALIGNMENT), "a region is out of bounds")?;
            chunks.push(Placed { buffer, offset, len });
        }
        let (groups, output) = (buffers.get(run.sink.groups_buffer)?, buffers.get(run.sink.output)?);
        let records = buffers.get(run.records.map(|(buffer, _)| buffer))?;
        let sizes = BufferSizes { groups: groups.1, output: output.1, records: records.1 };
        let launch = Launch::new(run, request, &chunks, sizes, &device.shape)?;
        self.reading.extend(blocks);
        // SAFETY: both outlive the copies: those are waited for before this function returns.
        let out = unsafe {
            let written = if streamed.is_empty() { Ok(()) } else { self.commands.write(buffer, 0, streamed) };
            let out =
                written.and_then(|()| self.enqueue(device, run, &launch, [groups.0, output.0, records.0]));
            out.or_else(|error| self.settle().and(Err(error)))?
        };
        if !run.has_result() {
            self.commands.flush()?;
            return Ok(Ran::default());
        }
        self.collect(run, out, bulk).or_else(|error| self.settle().and(Err(error)))
    }

    /// Runs a batch, fills `output`, and gives the kernel's time.
    ///
    /// # Safety
    /// The launch uses no buffer of a query, and `output` is as long as its members' outputs.
    pub unsafe fn run_batch(
        &mut self,
        device: &Device,
        budget: Budget,
        launch: &Launch,
        output: &mut [u8],
    ) -> Result<Duration> {
        self.begin_series(budget)?;
        let (work, out) =
            (self.work.reserve(device, launch.work.len() * 8)?, self.out.reserve(device, output.len())?);
        // SAFETY: the caller's promise, and all commands are waited for on each path.
        let launched = unsafe {
            self.commands
                .write(work, 0, bytemuck::cast_slice(&launch.work))
                .and_then(|()| self.commands.clear(out, output.len() as u64))
                .and_then(|()| {
                    self.launch(device, launch, [work, out, out, ptr::null_mut(), ptr::null_mut()])
                })
        };
        let read = launched.and_then(|()| self.commands.read(out, 0, output));
        read.and_then(|()| self.commands.check()).or_else(|error| self.settle().and(Err(error)))
    }

    /// Unless the run has a result, the request's memory is free again on return.
    ///
    /// # Safety
    /// `launch` must outlive the commands, and have been checked against these buffers.
    unsafe fn enqueue(
        &mut self,
        device: &Device,
        run: &Run,
        launch: &Launch,
        [groups, output, records]: [cl_mem; 3],
    ) -> Result<cl_mem> {
        let (sink, out_bytes) = (&run.sink, out_bytes(run));
        require(!run.resume || self.out.bytes() >= out_bytes, "there are no groups to go on with")?;
        let (work, out) =
            (self.work.reserve(device, launch.work.len() * 8)?, self.out.reserve(device, out_bytes)?);
        // SAFETY: the caller's promise.
        unsafe { self.commands.write(work, 0, bytemuck::cast_slice(&launch.work))? };
        if !run.has_result() {
            self.commands.end_borrowing()?;
        }
        // Going on, only the selection starts anew.
        self.commands.clear(out, if run.resume { size_of::<u32>() } else { sink.selection_at() } as u64)?;
        let set_bytes = if sink.keeps_sets { 0 } else { sink.sets.iter().map(|set| set.bytes()).sum() };
        let group_bytes = if sink.keeps_groups || groups.is_null() { 0 } else { sink.groups.bytes() };
        for (buffer, bytes) in [(groups, group_bytes), (output, set_bytes)] {
            if !run.resume && bytes > 0 {
                // SAFETY: the launch has been checked against the buffer, whose size is a multiple of the alignment.
                unsafe { self.gatherer.clear(device, &mut self.commands, buffer, bytes)? };
            }
        }
        let table = if groups.is_null() { out } else { groups };
        // SAFETY: the caller's promise, and `work` and `out` are large enough.
        unsafe { self.launch(device, launch, [work, out, table, output, records]).map(|()| out) }
    }

    /// # Safety
    /// The launch has been checked against these buffers, and against the chunks that its slabs hold.
    unsafe fn launch(
        &mut self,
        device: &Device,
        launch: &Launch,
        [work, out, table, output, records]: [cl_mem; 5],
    ) -> Result<()> {
        let slabs = launch.slabs.iter().copied().chain(std::iter::repeat(ptr::null_mut())).take(SLABS);
        let (kernel, groups) = (&self.kernel, (launch.work_groups * launch.members[0]) as usize);
        // SAFETY: the arguments have the kernel's types, and the caller's promise.
        unsafe {
            kernel.set_arg(0, &work).and(kernel.set_arg(1, &out)).during("clSetKernelArg")?;
            kernel.set_arg_local_buffer(2, launch.local_bytes).during("clSetKernelArg")?;
            for (buffer, number) in [table, output, records].into_iter().chain(slabs).zip(3..) {
                kernel.set_arg(number, &buffer).during("clSetKernelArg")?;
            }
            for (value, number) in launch.members.iter().zip(6 + SLABS as u32..) {
                kernel.set_arg(number, value).during("clSetKernelArg")?;
            }
            self.commands.launch(kernel, device.shape.grid(groups, Weight::Unknown))
        }
    }

    fn collect(&mut self, run: &Run, out: cl_mem, bulk: &mut [u8]) -> Result<Ran> {
        let (selection_at, word) = (run.sink.selection_at(), size_of::<SelectionWord>());
        let early = if run.finish {
            selection_at + EARLY_WORDS.min(run.selection_capacity as usize) * word
        } else {
            OUTCOME_BYTES
        };
        self.commands.read(out, 0, &mut bulk[..early])?;
        let kernel_time = self.commands.check()?;
        self.reading.clear();
        let ran = read_outcome(run, bulk, kernel_time)?;
        let (from, to) = (early.max(selection_at), selection_at + ran.selection as usize * word);
        if from < to {
            self.commands.read(out, from, &mut bulk[from..to])?;
        }
        Ok(ran)
    }
}
