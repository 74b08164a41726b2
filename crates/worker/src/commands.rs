//! One client's copies, fills and kernels, each of which is checked for failure.

use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::ALIGNMENT;
use opencl3::command_queue::{self as cl, CommandQueue};
use opencl3::error_codes::ClError;
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::Kernel;
use opencl3::memory::{Buffer, CL_MAP_READ, CL_MAP_WRITE, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, CL_NON_BLOCKING, cl_event, cl_mem};

use crate::arena::Block;
use crate::device::Device;
use crate::driver::{During, Result, outcome};
use crate::slices::Grid;

const WRITE: &str = "clEnqueueWriteBuffer";
const FILL: &str = "clEnqueueFillBuffer";
const COPY: &str = "clEnqueueCopyBuffer";
const LAUNCH: &str = "clEnqueueNDRangeKernel";
const SCRATCH_STEP: usize = 16 << 10;
const STAGE_BYTES: usize = 2 << 20;

/// A GPU copies so many zeros sooner than it starts the kernel that would fill a buffer with them.
static ZEROS: [u8; 64 << 10] = [0; _];

/// Host memory that copies go through. It is pinned, which makes them several times faster.
struct Stage {
    memory: &'static mut [u8],
    /// How many bytes copies may still be reading, and the last of those copies.
    used: usize,
    busy: Option<Event>,
    _buffer: Buffer<u8>,
}

/// A device buffer that grows as needed.
#[derive(Default)]
pub struct Scratch(Option<(Buffer<u8>, usize)>);

impl Scratch {
    pub fn reserve(&mut self, device: &Device, bytes: usize) -> Result<cl_mem> {
        if self.bytes() < bytes {
            self.0 = None;
            let bytes = bytes.next_multiple_of(SCRATCH_STEP);
            self.0 = Some((create(device, CL_MEM_READ_WRITE, bytes)?, bytes));
        }
        Ok(self.0.as_ref().map_or(ptr::null_mut(), |(buffer, _)| buffer.get()))
    }

    /// Frees it if it is larger than `bytes` would make it.
    pub fn shrink(&mut self, bytes: usize) {
        self.0.take_if(|(_, held)| *held > bytes + SCRATCH_STEP);
    }

    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, bytes)| *bytes)
    }
}

fn create(device: &Device, flags: u64, bytes: usize) -> Result<Buffer<u8>> {
    // SAFETY: no host pointer is given.
    unsafe { Buffer::create(&device.context, flags, bytes, ptr::null_mut()) }.during("clCreateBuffer")
}

/// Waits for a kernel, and gives its time.
fn kernel_time(kernel: &Event) -> Result<Duration> {
    outcome(kernel).during(LAUNCH)?;
    // The times are not worth failing for.
    let (start, end) = (kernel.profiling_command_start(), kernel.profiling_command_end());
    Ok(Duration::from_nanos(end.and_then(|end| Ok(end.saturating_sub(start?))).unwrap_or(0)))
}

/// Waits for each command, also after one has failed. `clFinish` would not do: PoCL's returns only once the queue is empty,
/// which a shared queue need never be.
fn wait_for<'a>(commands: impl Iterator<Item = (&'a Event, &'static str)>) -> Result<()> {
    let mut waited = Ok(());
    for (event, call) in commands {
        waited = waited.and(outcome(event).during(call));
    }
    waited
}

pub struct Commands {
    queue: Arc<CommandQueue>,
    /// Two that take turns, or none where the device's memory is the host's.
    stages: Vec<Stage>,
    /// Whether a copy may still be reading its caller's memory.
    borrowing: bool,
    /// The copies and fills whose outcome has not been checked, with the calls that began them.
    unchecked: Vec<(Event, &'static str)>,
    /// The kernels whose end has not been seen.
    kernels: Vec<Event>,
    has_timers: bool,
    /// Since when those kernels have been under way, which stands for their time where the driver has no timers.
    launched: Option<Instant>,
}

impl Commands {
    pub fn new(device: &Device) -> Result<Self> {
        let queue = device.command_queue.clone();
        let stage = |_| {
            let buffer = create(device, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR, STAGE_BYTES)?;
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
            Ok(Stage { memory, used: 0, busy: None, _buffer: buffer })
        };
        let stages = (0..if device.is_cpu { 0 } else { 2 }).map(stage).collect::<Result<_>>()?;
        let (borrowing, unchecked, kernels, launched) = Default::default();
        Ok(Self { queue, stages, borrowing, unchecked, kernels, has_timers: device.has_timers, launched })
    }

    /// Fills each block with its bytes, and waits until that is done.
    pub fn upload<'a>(&mut self, mut pieces: impl Iterator<Item = (&'a Block, &'a [u8])>) -> Result<()> {
        // SAFETY: the bytes outlive this function, which waits for the copies on every path.
        let sent = pieces.try_for_each(|(block, bytes)| unsafe {
            self.write(block.slab.buffer.get(), block.range.start as usize, bytes)
        });
        sent.and(self.check_copies())
    }

    /// The copies and fills whose outcome has not been checked, staged or not.
    fn copies(&self) -> impl Iterator<Item = (&Event, &'static str)> {
        let staged = self.stages.iter().filter_map(|stage| Some((stage.busy.as_ref()?, WRITE)));
        self.unchecked.iter().map(|(event, call)| (event, *call)).chain(staged)
    }

    /// Waits for all of this client's commands.
    fn wait(&self) -> Result<()> {
        wait_for(self.copies().chain(self.kernels.iter().map(|kernel| (kernel, LAUNCH))))
    }

    /// Waits for all copies and fills so far, and fails if one of them has.
    fn check_copies(&mut self) -> Result<()> {
        let waited = wait_for(self.copies());
        self.unchecked.clear();
        self.stages.iter_mut().for_each(|stage| (stage.busy, stage.used) = (None, 0));
        waited
    }

    /// The copies and fills that have not ended. Fails if one has failed: PoCL would wait for it for ever.
    fn pending_copies(&self) -> Result<Vec<cl_event>> {
        let mut pending = Vec::new();
        for (event, call) in self.copies() {
            match event.command_execution_status().during(call)?.0 {
                CL_COMPLETE => {}
                error @ ..0 => return Err(ClError(error)).during(call),
                _ => pending.push(event.get()),
            }
        }
        Ok(pending)
    }

    /// Waits for all commands so far, fails if one of them has, and gives the kernels' time.
    pub fn check(&mut self) -> Result<Duration> {
        self.check_copies()?;
        self.borrowing = false;
        if self.has_timers {
            return self.kernels.drain(..).map(|kernel| kernel_time(&kernel)).sum();
        }
        self.kernels.drain(..).try_for_each(|kernel| outcome(&kernel)).during(LAUNCH)?;
        Ok(self.launched.take().map_or(Duration::ZERO, |launched| launched.elapsed()))
    }

    /// Waits for the commands that nobody has waited for.
    pub fn settle(&mut self) -> Result<()> {
        self.wait().and(self.check().map(drop))
    }

    /// Waits until no copy is reading its caller's memory.
    pub fn end_borrowing(&mut self) -> Result<()> {
        if self.borrowing { self.wait() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.queue.flush().during("clFlush")
    }

    /// Fills the first `bytes` of a buffer with zeros.
    pub fn clear(&mut self, buffer: cl_mem, bytes: u64) -> Result<()> {
        if let Some(zeros) = ZEROS.get(..bytes as usize).filter(|_| !self.stages.is_empty()) {
            // SAFETY: the bytes are static.
            return unsafe { self.write(buffer, 0, zeros) };
        }
        // Some drivers fill a pattern at a time, so it is as long as the size allows.
        let (zeros, pattern) = ([0u64; 16], 1 << bytes.trailing_zeros().min(7));
        // SAFETY: the driver copies the pattern and checks the range.
        let event = unsafe {
            let zeros = zeros.as_ptr().cast();
            cl::enqueue_fill_buffer(
                self.queue.get(),
                buffer,
                zeros,
                pattern,
                0,
                bytes as usize,
                0,
                ptr::null(),
            )
        };
        self.unchecked.push((Event::new(event.during(FILL)?), FILL));
        Ok(())
    }

    /// Copies between two buffers, each given with an offset.
    pub fn copy(&mut self, from: (cl_mem, usize), to: (cl_mem, usize), bytes: usize) -> Result<()> {
        // SAFETY: the driver checks both ranges.
        let event = unsafe {
            cl::enqueue_copy_buffer(self.queue.get(), from.0, to.0, from.1, to.1, bytes, 0, ptr::null())
        };
        self.unchecked.push((Event::new(event.during(COPY)?), COPY));
        self.flush()
    }

    /// Copies `bytes` to a scratch buffer, and gives that.
    pub fn send(&mut self, device: &Device, scratch: &mut Scratch, bytes: &[u8]) -> Result<cl_mem> {
        let buffer = scratch.reserve(device, bytes.len())?;
        // SAFETY: the copy is waited for, also if it has failed.
        unsafe { self.write(buffer, 0, bytes) }.and(self.end_borrowing()).map(|()| buffer)
    }

    /// # Safety
    /// The kernel's arguments are set, and it stays within their buffers.
    pub unsafe fn launch(&mut self, kernel: &Kernel, grid: Grid) -> Result<()> {
        let mut slice = grid.first();
        loop {
            // After a failed copy it would run whatever the buffer held before, and write anywhere.
            let copies = self.pending_copies()?;
            let (offset, items) = (slice.start * grid.group_size, slice.len() * grid.group_size);
            // SAFETY: the caller's promise.
            let event = unsafe {
                self.queue.enqueue_nd_range_kernel(
                    kernel.get(),
                    1,
                    &offset,
                    &items,
                    &grid.group_size,
                    &copies,
                )
            };
            let event = self.kernels.push_mut(event.during(LAUNCH)?);
            self.launched.get_or_insert_with(Instant::now);
            if slice.end == grid.groups {
                return Ok(());
            }
            slice = grid.after(&slice, kernel_time(event)?);
        }
    }

    /// # Safety
    /// `bytes` must outlive the command.
    pub unsafe fn write(&mut self, buffer: cl_mem, offset: usize, bytes: &[u8]) -> Result<()> {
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
            let stage = self.stage_for(piece.len())?;
            let staged = &mut stage.memory[stage.used..][..piece.len()];
            staged.copy_from_slice(piece);
            stage.used += piece.len().next_multiple_of(ALIGNMENT as usize);
            let earlier = stage.busy.replace(start(offset + number * STAGE_BYTES, staged)?);
            self.unchecked.extend(earlier.map(|event| (event, WRITE)));
            if bytes.len() >= STAGE_BYTES / 4 {
                self.queue.flush().during("clFlush")?;
            }
        }
        Ok(())
    }

    pub fn read(&mut self, buffer: cl_mem, offset: usize, into: &mut [u8]) -> Result<()> {
        let queue = self.queue.get();
        let fetch = |offset, into: &mut [u8]| {
            // SAFETY: the copy is waited for. A blocking call might keep other threads from the command queue.
            let event = unsafe {
                cl::enqueue_read_buffer(
                    queue,
                    buffer,
                    CL_NON_BLOCKING,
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

    /// A stage that has room for so many bytes. If the current one has not, it waits for the other.
    fn stage_for(&mut self, bytes: usize) -> Result<&mut Stage> {
        if self.stages[0].used + bytes > STAGE_BYTES {
            self.stages.rotate_left(1);
            self.stages[0].busy.take().map_or(Ok(()), |event| outcome(&event)).during(WRITE)?;
            self.stages[0].used = 0;
        }
        Ok(&mut self.stages[0])
    }
}
