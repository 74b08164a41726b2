//! Loads the kernels' program from the cache, or compiles it and stores it there.

use std::fs::File;
use std::path::Path;
use std::time::Instant;

use opencl_ext_core::protocol::catalogue::Device;
use opencl_ext_core::protocol::{BuiltProgram, Failure};
use opencl3::context::Context;
use opencl3::kernel::Kernel;
use opencl3::program::Program;

use crate::driver::{During, Result};
use crate::kernels::{self, KERNEL};
use crate::program_cache::{Entry, share_with_group};
use crate::shape::Shape;

/// The longest build log that is passed on.
const MAX_LOG_CHARS: usize = 16 << 10;

/// Tells `shape` what the program's kernels allow. False if they cannot run with the work-groups that they were built for.
pub fn fit(shape: &mut Shape, program: &Program, context: &Context) -> Result<bool> {
    let (device, mut largest_group, mut local_bytes) = (context.default_device(), usize::MAX, 0);
    for name in program.kernel_names().split(';') {
        let kernel = Kernel::create(program, name).during("clCreateKernel")?;
        let limits = kernel
            .get_work_group_size(device)
            .and_then(|size| Ok((size, kernel.get_local_mem_size(device)?)));
        let (size, bytes) = limits.during("clGetKernelWorkGroupInfo")?;
        (largest_group, local_bytes) = (largest_group.min(size), local_bytes.max(bytes));
    }
    Ok(shape.fit(largest_group, local_bytes))
}

pub struct Build<'a> {
    name: &'static str,
    source: String,
    options: String,
    cache: &'a Path,
    entry: Entry,
    started: Instant,
    /// The size of the binary, if it came from the cache.
    loaded_bytes: Option<usize>,
    /// Held while compiling, so that other workers wait for the result instead of compiling too.
    lock: Option<File>,
}

impl<'a> Build<'a> {
    pub fn new(shape: &Shape, device: &Device, platform_version: &str, cache: &'a Path) -> Self {
        let (source, options) = (kernels::source(shape.for_cpu()), shape.options());
        let [version, driver] =
            ["CL_DEVICE_VERSION", "CL_DRIVER_VERSION"].map(|name| device.text_of(name).unwrap_or(""));
        let entry = Entry::new(cache, &[&source, &options, &device.name, version, driver, platform_version]);
        let started = Instant::now();
        Self { name: shape.name(), source, options, cache, entry, started, loaded_bytes: None, lock: None }
    }

    /// Calls `compiling` as soon as it is known that the cache cannot serve at once.
    pub fn program(&mut self, context: &Context, compiling: impl FnOnce()) -> Result<Program> {
        if let Some(program) = self.load(context) {
            return Ok(program);
        }
        compiling();
        let lock = self.entry.lock().ok();
        if let Some(program) = self.load(context) {
            return Ok(program);
        }
        self.lock = lock;
        self.compile(context)
    }

    /// Stores a program that has been compiled. After a launch its binary has all that the driver compiled.
    pub fn finish(self, program: &Program) -> BuiltProgram {
        let binary_bytes = self.loaded_bytes.unwrap_or_else(|| {
            let binary = program.get_binaries().ok().and_then(|mut all| all.pop()).unwrap_or_default();
            if !binary.is_empty()
                && let Err(error) = self.entry.store(&binary)
            {
                eprintln!(
                    "opencl_ext worker: could not cache a program in {}: {error}",
                    self.cache.display()
                );
            }
            binary.len()
        });
        share_with_group(self.cache);
        BuiltProgram {
            name: self.name.into(),
            options: self.options,
            kernels: program.kernel_names().split(';').map(Into::into).collect(),
            binary_bytes: binary_bytes as u64,
            build_time: self.started.elapsed(),
            from_disk: self.loaded_bytes.is_some(),
            uses: 0,
        }
    }

    fn load(&mut self, context: &Context) -> Option<Program> {
        let binary = self.entry.load()?;
        let program = Program::create_and_build_from_binary(context, &[&binary], &self.options).ok()?;
        Kernel::create(&program, KERNEL).ok()?;
        self.loaded_bytes = Some(binary.len());
        Some(program)
    }

    fn compile(&self, context: &Context) -> Result<Program> {
        let mut program =
            Program::create_from_source(context, &self.source).during("clCreateProgramWithSource")?;
        if let Err(error) = program.build(context.devices(), &self.options) {
            let log = program.get_build_log(context.default_device()).unwrap_or_default();
            let log = format!("{error}: {}", log.trim()).chars().take(MAX_LOG_CHARS).collect();
            return Err(Failure::Build { log });
        }
        Ok(program)
    }
}
