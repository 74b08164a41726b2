//! A command queue, which one client has at a time: copies and launches.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use opencl_ext_core::program::Hit;
use opencl_ext_core::protocol::catalogue::DeviceKind;
use opencl_ext_core::protocol::{ALIGNMENT, Budget, Chunk, Failure, OUTCOME_BYTES, Ran, Run};
use opencl3::command_queue::{self as cl, CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::ClError;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_event, cl_mem};

use crate::arena::{Block, SLABS};
use crate::context::Context;
use crate::driver::{During, Result, outcome};
use crate::kernels::KERNEL;
use crate::launch::{Launch, Placed, body_bytes};

const WRITE: &str = "clEnqueueWriteBuffer";
const FILL: &str = "clEnqueueFillBuffer";
const SCRATCH_STEP: usize = 16 << 10;
const STAGE_BYTES: usize = 2 << 20;
/// This many hits are read along with their count, which spares most queries a second read.
const EARLY_HITS: usize = 2048;
/// A scratch buffer larger than this is not kept for the next query.
const KEPT_SCRATCH_BYTES: usize = 64 << 20;

/// Host memory that copies go through. It is pinned, which makes them several times faster.
struct Stage {
    memory: &'static mut [u8],
    /// The copy that still reads it.
    busy: Option<Event>,
    _buffer: Buffer<u8>,
}

/// A device buffer that grows as needed.
#[derive(Default)]
struct Scratch(Option<(Buffer<u8>, usize)>);

impl Scratch {
    fn reserve(&mut self, context: &Context, bytes: usize) -> Result<cl_mem> {
        if self.bytes() < bytes {
            self.0 = None;
            let bytes = bytes.next_multiple_of(SCRATCH_STEP);
            self.0 = Some((create(context, CL_MEM_READ_WRITE, bytes)?, bytes));
        }
        Ok(self.0.as_ref().map_or(ptr::null_mut(), |(buffer, _)| buffer.get()))
    }

    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, bytes)| *bytes)
    }
}

fn create(context: &Context, flags: u64, bytes: usize) -> Result<Buffer<u8>> {
    // SAFETY: no host pointer is given.
    unsafe { Buffer::create(&context.handle, flags, bytes, ptr::null_mut()) }.during("clCreateBuffer")
}

pub struct Queue {
    queue: CommandQueue,
    kernel: Kernel,
    /// Two that take turns, or none where the device's memory is the host's.
    stages: Vec<Stage>,
    /// Whether a copy may still be reading its caller's memory.
    borrowing: bool,
    /// The copies and fills whose outcome has not been checked, with the calls that began them.
    unchecked: Vec<(Event, &'static str)>,
    /// The kernels whose end has not been seen, and the blocks that they read.
    kernels: Vec<Event>,
    reading: Vec<Arc<Block>>,
    work: Scratch,
    stream: Scratch,
    out: Scratch,
}

impl Queue {
    pub fn new(context: &Context) -> Result<Self> {
        let queue = CommandQueue::create_default(&context.handle, CL_QUEUE_PROFILING_ENABLE)
            .during("clCreateCommandQueue")?;
        let kernel = Kernel::create(&context.program, KERNEL).during("clCreateKernel")?;
        let stage = |_| {
            let buffer = create(context, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, STAGE_BYTES)?;
            let mut mapped = ptr::null_mut();
            // SAFETY: the blocking call maps the whole buffer, which is kept beside the slice and
            // never unmapped.
            let memory = unsafe {
                let flags = CL_MAP_READ | CL_MAP_WRITE;
                queue
                    .enqueue_map_buffer(&buffer, CL_BLOCKING, flags, 0, STAGE_BYTES, &mut mapped, &[])
                    .and_then(|event| outcome(&event))
                    .during("clEnqueueMapBuffer")?;
                std::slice::from_raw_parts_mut(mapped.cast(), STAGE_BYTES)
            };
            Ok(Stage { memory, busy: None, _buffer: buffer })
        };
        let stages = (0..if context.opened.device.kind == DeviceKind::Cpu { 0 } else { 2 })
            .map(stage)
            .collect::<Result<_>>()?;
        let (borrowing, unchecked, kernels, reading, work, stream, out) = Default::default();
        Ok(Self { queue, kernel, stages, borrowing, unchecked, kernels, reading, work, stream, out })
    }

    pub fn scratch_bytes(&self) -> usize {
        self.work.bytes() + self.stream.bytes() + self.out.bytes()
    }

    /// Fills each block with its bytes, and waits until that is done.
    pub fn upload<'a>(&mut self, mut pieces: impl Iterator<Item = (&'a Block, &'a [u8])>) -> Result<()> {
        // SAFETY: the bytes outlive this function, which waits for the queue on every path.
        let sent = pieces.try_for_each(|(block, bytes)| unsafe {
            self.write(block.slab.buffer.get(), block.range.start as usize, bytes)
        });
        self.queue.finish().during("clFinish").and(sent).and_then(|()| self.check_copies())
    }

    /// Waits for all copies and fills so far, and fails if one of them has.
    fn check_copies(&mut self) -> Result<()> {
        let staged = self.stages.iter_mut().filter_map(|stage| Some((stage.busy.take()?, WRITE)));
        self.unchecked.extend(staged);
        self.unchecked.drain(..).try_for_each(|(event, call)| outcome(&event).during(call))
    }

    /// The copies and fills that have not ended. Fails if one has failed: PoCL would wait for it for ever.
    fn pending_copies(&self) -> Result<Vec<cl_event>> {
        let staged = self.stages.iter().filter_map(|stage| Some((stage.busy.as_ref()?, WRITE)));
        let mut pending = Vec::new();
        for (event, call) in self.unchecked.iter().map(|(event, call)| (event, *call)).chain(staged) {
            match event.command_execution_status().during(call)?.0 {
                CL_COMPLETE => {}
                error @ ..0 => return Err(ClError(error)).during(call),
                _ => pending.push(event.get()),
            }
        }
        Ok(pending)
    }

    /// Waits for all commands so far, fails if one of them has, and gives the kernels' time.
    fn check_commands(&mut self) -> Result<Duration> {
        self.check_copies()?;
        let nanoseconds = |kernel: Event| {
            outcome(&kernel).during("clEnqueueNDRangeKernel")?;
            // The times are not worth failing for.
            let (start, end) = (kernel.profiling_command_start(), kernel.profiling_command_end());
            Ok(end.and_then(|end| Ok(end.saturating_sub(start?))).unwrap_or(0))
        };
        self.kernels.drain(..).map(nanoseconds).sum::<Result<u64>>().map(Duration::from_nanos)
    }

    /// Before a series of runs: lets go of the last one's chunks, and of large scratch buffers.
    fn begin_series(&mut self, budget: Budget) -> Result<()> {
        self.settle()?;
        let scratch = [&mut self.work, &mut self.stream, &mut self.out];
        for (scratch, allowed) in
            scratch.into_iter().zip([budget.request, budget.request, budget.groups + budget.hits])
        {
            scratch.0.take_if(|(_, bytes)| *bytes > KEPT_SCRATCH_BYTES.min(allowed as usize + SCRATCH_STEP));
        }
        Ok(())
    }

    /// Waits for the kernels that nobody has waited for, and lets go of their chunks.
    pub fn settle(&mut self) -> Result<()> {
        if !self.kernels.is_empty() || !self.unchecked.is_empty() || !self.reading.is_empty() {
            self.queue.finish().during("clFinish")?;
        }
        (self.reading, self.borrowing) = Default::default();
        self.check_commands().map(drop)
    }

    /// Launches the kernel over the chunks in `blocks`, and puts the groups, if they are wanted, and
    /// the hits in `bulk`.
    pub fn run(
        &mut self,
        context: &Context,
        run: &Run,
        blocks: Vec<Arc<Block>>,
        bulk: &mut [u8],
    ) -> Result<Ran> {
        if !run.resume {
            self.begin_series(Budget::new(run.memory_limit))?;
        }
        let placed = |(block, chunk): (&Arc<Block>, &Chunk)| Placed {
            buffer: block.slab.buffer.get(),
            offset: block.range.start,
            len: chunk.len,
        };
        let mut chunks: Vec<_> = blocks.iter().zip(&run.chunks).map(placed).collect();
        let padded = |&len: &u32| u64::from(len).next_multiple_of(ALIGNMENT);
        let request = bulk.get(run.offset as usize..).unwrap_or_default();
        let streamed = request
            .get(body_bytes(run)..)
            .and_then(|rest| rest.get(..run.streamed.iter().map(padded).sum::<u64>() as usize));
        let streamed = streamed.ok_or_else(|| Failure::Refused("the streamed chunks are too long".into()))?;
        let (buffer, mut offset) = (self.stream.reserve(context, streamed.len())?, 0);
        for len in &run.streamed {
            chunks.push(Placed { buffer, offset, len: *len });
            offset += padded(len);
        }
        let launch = Launch::new(run, request, &chunks, &context.shape)?;
        self.reading.extend(blocks);
        let waits = run.has_result();
        // SAFETY: both outlive the copies: those are waited for before this function returns.
        let out = unsafe {
            let written = if streamed.is_empty() { Ok(()) } else { self.write(buffer, 0, streamed) };
            let out = written.and_then(|()| self.enqueue(context, run, &launch, waits));
            out.or_else(|error| self.settle().and(Err(error)))?
        };
        if !waits {
            self.queue.flush().during("clFlush")?;
            return Ok(Ran::default());
        }
        self.collect(run, out, bulk).or_else(|error| self.settle().and(Err(error)))
    }

    /// Unless the caller `waits`, the request's memory is free again on return.
    ///
    /// # Safety
    /// `launch` must outlive the commands.
    unsafe fn enqueue(
        &mut self,
        context: &Context,
        run: &Run,
        launch: &Launch,
        waits: bool,
    ) -> Result<cl_mem> {
        let zeroed = OUTCOME_BYTES + run.groups.bytes();
        let out_bytes = zeroed + run.hit_capacity as usize * size_of::<Hit>();
        if run.resume && self.out.bytes() < out_bytes {
            return Err(Failure::Refused("there are no groups to go on with".into()));
        }
        let (work, out) =
            (self.work.reserve(context, launch.work.len() * 8)?, self.out.reserve(context, out_bytes)?);
        let (zero, size) = (0u32, context.shape.group_size as usize);
        // SAFETY: the buffers are large enough, the arguments have the kernel's types, and the launch
        // has been checked against the chunks that its slabs hold.
        unsafe {
            self.write(work, 0, bytemuck::cast_slice(&launch.work))?;
            if !waits && self.borrowing {
                self.queue.finish().during("clFinish")?;
            }
            // Going on, only the count of hits starts anew.
            let zeroed = if run.resume { size_of::<u32>() } else { zeroed };
            let filled = cl::enqueue_fill_buffer(
                self.queue.get(),
                out,
                (&raw const zero).cast(),
                size_of::<u32>(),
                0,
                zeroed,
                0,
                ptr::null(),
            );
            self.unchecked.push((Event::new(filled.during(FILL)?), FILL));
            self.kernel.set_arg(0, &work).and(self.kernel.set_arg(1, &out)).during("clSetKernelArg")?;
            self.kernel.set_arg_local_buffer(2, launch.local_bytes).during("clSetKernelArg")?;
            for number in 0..SLABS {
                let slab = launch.slabs.get(number).copied().unwrap_or(ptr::null_mut());
                self.kernel.set_arg(3 + number as u32, &slab).during("clSetKernelArg")?;
            }
            let items = launch.work_groups as usize * size;
            // After a failed copy it would run whatever the buffer held before, and write anywhere.
            let copies = self.pending_copies()?;
            let event =
                self.queue.enqueue_nd_range_kernel(self.kernel.get(), 1, ptr::null(), &items, &size, &copies);
            self.kernels.push(event.during("clEnqueueNDRangeKernel")?);
            Ok(out)
        }
    }

    fn collect(&mut self, run: &Run, out: cl_mem, bulk: &mut [u8]) -> Result<Ran> {
        let (table, hit) = (run.groups.bytes(), size_of::<Hit>());
        let early = if run.finish { table + EARLY_HITS.min(run.hit_capacity as usize) * hit } else { 0 };
        self.read(out, 0, &mut bulk[..OUTCOME_BYTES + early])?;
        let kernel_time = self.check_commands()?;
        (self.reading, self.borrowing) = Default::default();
        let [hits, overflowed]: [u32; 2] = bytemuck::pod_read_unaligned(&bulk[..OUTCOME_BYTES]);
        if hits > run.hit_capacity {
            return Err(Failure::Refused("there is no room for the hits".into()));
        }
        let (from, to) = (OUTCOME_BYTES + early.max(table), OUTCOME_BYTES + table + hits as usize * hit);
        if from < to {
            self.read(out, from, &mut bulk[from..to])?;
        }
        Ok(Ran { hits, overflowed: overflowed != 0, kernel_time })
    }

    /// # Safety
    /// `bytes` must outlive the command.
    unsafe fn write(&mut self, buffer: cl_mem, offset: usize, bytes: &[u8]) -> Result<()> {
        let queue = self.queue.get();
        let start = |offset, from: &[u8]| {
            // SAFETY: `from` is the caller's, or a stage that is left alone until the event.
            let event = unsafe {
                cl::enqueue_write_buffer(
                    queue,
                    buffer,
                    CL_NON_BLOCKING,
                    offset,
                    from.len(),
                    from.as_ptr().cast(),
                    0,
                    ptr::null(),
                )
            };
            event.map(Event::new).during(WRITE)
        };
        if self.stages.is_empty() {
            self.borrowing = true;
            return start(offset, bytes).map(|event| self.unchecked.push((event, WRITE)));
        }
        for (number, piece) in bytes.chunks(STAGE_BYTES).enumerate() {
            let stage = self.next_stage()?;
            stage.memory[..piece.len()].copy_from_slice(piece);
            stage.busy = Some(start(offset + number * STAGE_BYTES, &stage.memory[..piece.len()])?);
            if bytes.len() >= STAGE_BYTES / 4 {
                self.queue.flush().during("clFlush")?;
            }
        }
        Ok(())
    }

    fn read(&mut self, buffer: cl_mem, offset: usize, into: &mut [u8]) -> Result<()> {
        let queue = self.queue.get();
        let fetch = |offset, into: &mut [u8]| {
            // SAFETY: the call returns only when `into` has been filled.
            let event = unsafe {
                cl::enqueue_read_buffer(
                    queue,
                    buffer,
                    CL_BLOCKING,
                    offset,
                    into.len(),
                    into.as_mut_ptr().cast(),
                    0,
                    ptr::null(),
                )
            };
            event.map_err(ClError).and_then(|event| outcome(&Event::new(event))).during("clEnqueueReadBuffer")
        };
        // The queue is in order, so a read may land in a stage that an earlier write still uses.
        let Some(stage) = self.stages.first_mut() else { return fetch(offset, into) };
        for (number, piece) in into.chunks_mut(STAGE_BYTES).enumerate() {
            fetch(offset + number * STAGE_BYTES, &mut stage.memory[..piece.len()])?;
            piece.copy_from_slice(&stage.memory[..piece.len()]);
        }
        Ok(())
    }

    fn next_stage(&mut self) -> Result<&mut Stage> {
        self.stages.rotate_left(1);
        let stage = &mut self.stages[0];
        stage.busy.take().map_or(Ok(()), |event| outcome(&event)).during(WRITE)?;
        Ok(stage)
    }
}
