//! The OpenCL context, with the program and the chunks that it keeps between queries.

use std::path::Path;
use std::time::{Instant, SystemTime};

use opencl_ext_core::protocol::catalogue::Device;
use opencl_ext_core::protocol::{BuiltProgram, Chunk, Failure, Mode, Opened, Usage, choice};
use opencl3::kernel::Kernel;
use opencl3::program::Program;
use parking_lot::{Condvar, Mutex};

use crate::arena::Arena;
use crate::driver::{During, Result};
use crate::kernels::{KERNEL, Shape};
use crate::queue::Queue;
use crate::{catalogue, program_cache};

/// The longest build log that is passed on.
const MAX_LOG_CHARS: usize = 16 << 10;

/// Requests are short, so a few at once keep the device busy, and none waits long behind another.
const CONCURRENT_REQUESTS: u64 = 4;

pub struct Context {
    pub opened: Opened,
    pub shape: Shape,
    pub arena: Mutex<Arena>,
    /// Signalled, with the arena's lock, when chunks have been uploaded or their claims given up.
    pub uploaded: Condvar,
    idle_queues: Mutex<Vec<Queue>>,
    /// How many requests have had their turn, how many have asked for one, and the signal of a change.
    turns: (Mutex<(u64, u64)>, Condvar),
    pub built: BuiltProgram,
    pub program: Program,
    pub handle: opencl3::context::Context,
}

impl Context {
    pub fn open(wanted: &str, cache: &Path, mode: Mode) -> Result<Self> {
        let platforms = catalogue::enumerate()?;
        let devices: Vec<_> = platforms.iter().flat_map(|(platform, _)| &platform.devices).collect();
        let device = choice::choose(wanted, &devices)?;
        let (platform, ids) = &platforms[device.platform as usize];
        let handle = opencl3::context::Context::from_device(&ids[device.number as usize].into());
        let handle = handle.during("clCreateContext")?;
        let shape = Shape::of(device);
        let (program, built) =
            build(&handle, &shape, device, platform.version.as_deref().unwrap_or(""), cache)?;
        let memory = device.number_of("CL_DEVICE_GLOBAL_MEM_SIZE").unwrap_or(0);
        // Memory that the device shares with the host is the server's too.
        let shared = device.flag_of("CL_DEVICE_HOST_UNIFIED_MEMORY") == Some(true);
        let default_memory_limit = memory / if shared { 8 } else { 2 };
        let arena = Mutex::new(Arena::new(device.number_of("CL_DEVICE_MAX_MEM_ALLOC_SIZE").unwrap_or(0)));
        let opened = Opened {
            device: device.clone(),
            created_at: SystemTime::now(),
            default_memory_limit,
            worker_pid: std::process::id(),
            mode,
            room: None,
        };
        let (uploaded, idle_queues, turns) = Default::default();
        Ok(Self { opened, shape, arena, uploaded, idle_queues, turns, built, program, handle })
    }

    pub fn usage(&self) -> Usage {
        let scratch: usize = self.idle_queues.lock().iter().map(Queue::scratch_bytes).sum();
        let usage = self.arena.lock().usage();
        Usage { bytes_allocated: usage.bytes_allocated + scratch as u64, ..usage }
    }

    pub fn release_claims(&self, chunks: &mut Vec<Chunk>) {
        if !chunks.is_empty() {
            let mut arena = self.arena.lock();
            chunks.drain(..).for_each(|chunk| _ = arena.claimed.remove(&chunk));
            self.uploaded.notify_all();
        }
    }

    /// Waits, first come first served, until the device has room for one more request.
    pub fn turn(&self) -> Turn<'_> {
        let (counts, changed) = &self.turns;
        let mut counts = counts.lock();
        let ticket = counts.1;
        counts.1 += 1;
        changed.wait_while(&mut counts, |(ended, _)| ticket >= *ended + CONCURRENT_REQUESTS);
        Turn(self)
    }

    pub fn take_queue(&self) -> Result<Queue> {
        let idle = self.idle_queues.lock().pop();
        idle.map_or_else(|| Queue::new(self), Ok)
    }

    pub fn return_queue(&self, mut queue: Queue) -> Result<()> {
        queue.settle()?;
        let mut idle = self.idle_queues.lock();
        if (idle.len() as u64) < CONCURRENT_REQUESTS {
            idle.push(queue);
        }
        Ok(())
    }
}

pub struct Turn<'a>(&'a Context);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.turns.0.lock().0 += 1;
        self.0.turns.1.notify_all();
    }
}

fn build(
    context: &opencl3::context::Context,
    shape: &Shape,
    device: &Device,
    platform_version: &str,
    cache: &Path,
) -> Result<(Program, BuiltProgram)> {
    let start = Instant::now();
    let (source, options) = (shape.source(), shape.options());
    let [version, driver] =
        ["CL_DEVICE_VERSION", "CL_DRIVER_VERSION"].map(|name| device.text_of(name).unwrap_or(""));
    let entry = program_cache::Entry::new(
        cache,
        &[&source, &options, &device.name, version, driver, platform_version],
    );
    let stored = entry.load().and_then(|binary| {
        let program = Program::create_and_build_from_binary(context, &[&binary], &options).ok()?;
        Kernel::create(&program, KERNEL).is_ok().then_some((program, binary))
    });
    let from_disk = stored.is_some();
    let (program, binary) = match stored {
        Some(stored) => stored,
        None => {
            let program = compile(context, &source, &options)?;
            let binary = program.get_binaries().ok().and_then(|mut all| all.pop()).unwrap_or_default();
            if !binary.is_empty()
                && let Err(error) = entry.store(&binary)
            {
                eprintln!("opencl_ext worker: could not cache a program in {}: {error}", cache.display());
            }
            (program, binary)
        }
    };
    let built = BuiltProgram {
        name: shape.name().into(),
        options,
        kernels: program.kernel_names().split(';').map(Into::into).collect(),
        binary_bytes: binary.len() as u64,
        build_time: start.elapsed(),
        from_disk,
        uses: 0,
    };
    Ok((program, built))
}

fn compile(context: &opencl3::context::Context, source: &str, options: &str) -> Result<Program> {
    let mut program = Program::create_from_source(context, source).during("clCreateProgramWithSource")?;
    if let Err(error) = program.build(context.devices(), options) {
        let log = program.get_build_log(context.default_device()).unwrap_or_default();
        return Err(Failure::Build {
            log: format!("{error}: {}", log.trim()).chars().take(MAX_LOG_CHARS).collect(),
        });
    }
    Ok(program)
}
