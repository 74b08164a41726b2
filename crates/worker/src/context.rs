//! The OpenCL context, with the program and the chunks that it keeps between queries.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use opencl_ext_core::group_table::{Cell, GroupTable, MAX_PROBES};
use opencl_ext_core::protocol::buffers::{Allocation, BufferId, Find, Gather, Searched, Slots};
use opencl_ext_core::protocol::catalogue::DeviceKind;
use opencl_ext_core::protocol::{
    Budget, BuiltProgram, Chunk, Extent, Failure, MIN_MEMORY_LIMIT, Mode, Opened, Ran, Run, Sink, Usage,
    choice,
};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::error_codes::{CL_MEM_OBJECT_ALLOCATION_FAILURE, ClError};
use parking_lot::{Condvar, Mutex};

use crate::arena::{Arena, Block};
use crate::batch::{self, Member};
use crate::catalogue;
use crate::device::Device;
use crate::driver::{During, Result};
use crate::pool::{Buffers, Pool};
use crate::program::{Build, fit};
use crate::queue::{Queue, read_outcome};
use crate::shape::Shape;
use crate::turns::{CONCURRENT_REQUESTS, Turns};

/// How long a client waits for a stored program before it is told that the kernels are being built.
const LOAD_PATIENCE: Duration = Duration::from_secs(2);

pub struct Context {
    pub opened: Opened,
    pub arena: Mutex<Arena>,
    pub pool: Arc<Pool>,
    /// Signalled, with the arena's lock, when chunks have been uploaded or their claims given up.
    pub uploaded: Condvar,
    idle_queues: Mutex<Vec<Queue>>,
    pub turns: Turns<Member, batch::Output>,
    pub built: BuiltProgram,
    pub device: Device,
}

impl Context {
    /// Calls `building` with the device's numbers, and how long it is worth waiting, when only the
    /// compiler's work is left.
    pub fn open(
        wanted: &str,
        cache: &Path,
        mode: Mode,
        building: impl Fn((u32, u32), Duration),
    ) -> Result<Self> {
        let platforms = catalogue::enumerate()?;
        let devices: Vec<_> = platforms.iter().flat_map(|(platform, _)| &platform.devices).collect();
        let device = choice::choose(wanted, &devices)?;
        let (platform, ids) = &platforms[device.platform as usize];
        let handle = opencl3::context::Context::from_device(&ids[device.number as usize].into());
        let handle = handle.during("clCreateContext")?;
        let mut shape = Shape::of(device);
        // NVIDIA's timers double the time of a small request. Where the device is one client's, the host's clock does as well.
        let has_timers = !shape.is_dedicated_gpu() || mode == Mode::Shared;
        let command_queue =
            CommandQueue::create_default(&handle, if has_timers { CL_QUEUE_PROFILING_ENABLE } else { 0 });
        let command_queue = Arc::new(command_queue.during("clCreateCommandQueue")?);
        building((device.platform, device.number), LOAD_PATIENCE);
        let (build, program) = loop {
            let mut build = Build::new(&shape, device, platform.version.as_deref().unwrap_or(""), cache);
            let program =
                build.program(&handle, || building((device.platform, device.number), Duration::ZERO))?;
            if fit(&mut shape, &program, &handle)? {
                break (build, program);
            }
            // It is stored all the same, so that the next worker learns the limits without a build.
            build.finish(&program);
        };
        let memory = device.number_of("CL_DEVICE_GLOBAL_MEM_SIZE").unwrap_or(0);
        // Memory that the device shares with the host is the server's too.
        let shared = device.flag_of("CL_DEVICE_HOST_UNIFIED_MEMORY") == Some(true);
        let default_memory_limit = memory / if shared { 8 } else { 2 };
        let arena = Mutex::new(Arena::new(device.number_of("CL_DEVICE_MAX_MEM_ALLOC_SIZE").unwrap_or(0)));
        let opened = Opened {
            device: device.clone(),
            created_at: SystemTime::now(),
            opening_time: None,
            for_cpu: shape.for_cpu(),
            default_memory_limit,
            worker_pid: std::process::id(),
            mode,
            room: None,
        };
        let (pool, uploaded, idle_queues, turns, built) = Default::default();
        let is_cpu = device.kind == DeviceKind::Cpu;
        let device = Device { shape, is_cpu, command_queue, has_timers, program, context: handle };
        let context = Self { opened, arena, pool, uploaded, idle_queues, turns, built, device };
        context.launch_once()?;
        Ok(Self { built: build.finish(&context.device.program), ..context })
    }

    /// Some drivers, such as PoCL, leave much of their compiling to a kernel's first launch.
    fn launch_once(&self) -> Result<()> {
        let mut words = [0u64; 512];
        let (buffer, budget, bulk) =
            (BufferId(0), Budget::new(MIN_MEMORY_LIMIT), bytemuck::cast_slice_mut(&mut words));
        let table = GroupTable { key_words: 1, ..GroupTable::direct(MAX_PROBES, vec![Cell::Count]) };
        let mut buffers = Buffers::new(self.pool.clone());
        let allocation = Allocation { buffers: vec![(buffer, table.bytes())], first: Some(0), budget };
        // A device with no room for this is out of order, not just too small for one query.
        match buffers.allocate(&self.device, &allocation) {
            Err(Failure::Full) => Err(ClError(CL_MEM_OBJECT_ALLOCATION_FAILURE)).during("clCreateBuffer"),
            allocated => allocated,
        }?;
        let run = Run {
            programs: vec![Extent { rows: 1, instructions: 0, first_record: 0 }],
            sink: Sink { groups_buffer: Some(buffer), ..Sink::inline(table.clone()) },
            finish: true,
            ..Run::default()
        };
        let find = Find { table: Searched::Groups(table.clone()), buffer, keys: 1 };
        let gather = Gather { table, buffer, slots: Slots::Listed(1), capacity: 1, removes: false };
        let (mut queue, memory) = (self.take_queue()?, buffers.get(Some(buffer))?);
        let launched = queue
            .run(&self.device, &run, (Vec::new(), &buffers), bulk)
            .and_then(|_| queue.gatherer.find((&self.device, &mut queue.commands), &find, memory, bulk))
            .and_then(|_| queue.gatherer.gather((&self.device, &mut queue.commands), &gather, memory, bulk));
        self.return_queue(queue).and(launched)?;
        buffers.release();
        self.pool.trim(0);
        Ok(())
    }

    pub fn usage(&self) -> Usage {
        let scratch: usize = self.idle_queues.lock().iter().map(Queue::scratch_bytes).sum();
        let usage = self.arena.lock().usage();
        Usage { bytes_allocated: usage.bytes_allocated + scratch as u64 + self.pool.bytes(), ..usage }
    }

    pub fn release_claims(&self, chunks: &mut Vec<Chunk>) {
        if !chunks.is_empty() {
            let mut arena = self.arena.lock();
            chunks.drain(..).for_each(|chunk| _ = arena.claimed.remove(&chunk));
            self.uploaded.notify_all();
        }
    }

    /// Runs a scan that [`batch::admits`] allows over the chunks in `blocks`, and puts what comes back in `bulk`.
    pub fn run_in_batch(&self, run: &Run, blocks: Vec<Arc<Block>>, bulk: &mut [u8]) -> Result<Ran> {
        let member = Member::new(&self.device, run, blocks, bulk)?;
        let joins = |batch: &[Member], next: &Member| next.can_join(batch, &self.device, run.budget);
        let launch = |mut batch: Vec<Member>| {
            let mut queue = self.take_queue()?;
            let outputs = batch::launch(&self.device, &mut queue, run.budget, &mut batch);
            self.return_queue(queue).and(outputs)
        };
        let (output, kernel_time) = self.turns.combine(member, joins, |batch| {
            let count = batch.len();
            launch(batch).unwrap_or_else(|failure| vec![Err(failure); count])
        })?;
        bulk[..output.len()].copy_from_slice(&output);
        read_outcome(run, bulk, kernel_time)
    }

    pub fn take_queue(&self) -> Result<Queue> {
        let idle = self.idle_queues.lock().pop();
        idle.map_or_else(|| Queue::new(&self.device), Ok)
    }

    pub fn return_queue(&self, mut queue: Queue) -> Result<()> {
        queue.settle()?;
        // The memory limit has room for the scratch buffers of only one queue.
        let is_over =
            |queue: &Queue| self.usage().bytes_allocated + queue.scratch_bytes() as u64 > queue.memory_limit;
        if is_over(&queue) {
            self.idle_queues.lock().iter_mut().for_each(Queue::free_scratch);
            // Its scratch may still have the size of an earlier table of groups, whose share the pool now uses.
            if is_over(&queue) {
                queue.free_scratch();
            }
        }
        let mut idle = self.idle_queues.lock();
        if idle.len() < CONCURRENT_REQUESTS {
            idle.push(queue);
        }
        Ok(())
    }
}
