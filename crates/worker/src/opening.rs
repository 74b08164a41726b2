//! Makes the context in a thread of its own, so that the worker answers while a slow compiler runs.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::{Building, Failure, Mode};
use parking_lot::{Condvar, Mutex};

use crate::context::Context;
use crate::driver::Result;

/// A driver's compiler runs on this stack.
const STACK_BYTES: usize = 16 << 20;

#[derive(Default)]
enum Phase {
    #[default]
    Unasked,
    /// The driver is listing its devices and making its context, which clients wait for.
    Connecting,
    /// Clients wait until `patience` has passed.
    Building { device: (u32, u32), since: Instant, patience: Duration },
}

pub enum Progress<'a> {
    Ready(&'a Context),
    Building(Building),
}

pub struct Opening {
    mode: Mode,
    cache: PathBuf,
    phase: Mutex<Phase>,
    changed: Condvar,
    outcome: OnceLock<Result<Context>>,
}

impl Opening {
    pub fn new(mode: Mode, cache: PathBuf) -> Self {
        Self { mode, cache, phase: Mutex::default(), changed: Condvar::new(), outcome: OnceLock::new() }
    }

    /// Starts to make the context for `device`. False if that has been done already.
    pub fn start(&'static self, device: &str) -> Result<bool> {
        let (mut phase, device) = (self.phase.lock(), device.to_owned());
        if !matches!(*phase, Phase::Unasked) {
            return Ok(false);
        }
        let thread = std::thread::Builder::new().name("open".into()).stack_size(STACK_BYTES);
        thread.spawn(move || self.open(&device)).map_err(|error| Failure::Refused(error.to_string()))?;
        *phase = Phase::Connecting;
        Ok(true)
    }

    fn open(&self, wanted: &str) {
        let outcome = Context::open(wanted, &self.cache, self.mode, |device, patience| {
            *self.phase.lock() = Phase::Building { device, since: Instant::now(), patience };
            self.changed.notify_all();
        });
        let _phase = self.phase.lock();
        self.outcome.get_or_init(|| outcome);
        self.changed.notify_all();
    }

    /// Waits for the context, but not for the compiler.
    pub fn progress(&self) -> Result<Progress<'_>> {
        let mut phase = self.phase.lock();
        loop {
            match (self.outcome.get(), &*phase) {
                (Some(outcome), _) => return outcome.as_ref().map(Progress::Ready).map_err(Clone::clone),
                (None, &Phase::Building { device, since, patience }) if since.elapsed() >= patience => {
                    let (elapsed, worker_pid) = (since.elapsed(), std::process::id());
                    return Ok(Progress::Building(Building { device, elapsed, worker_pid, mode: self.mode }));
                }
                (None, &Phase::Building { since, patience, .. }) => {
                    self.changed.wait_until(&mut phase, since + patience);
                }
                (None, _) => self.changed.wait(&mut phase),
            }
        }
    }

    pub fn context(&self) -> Option<&Context> {
        self.outcome.get()?.as_ref().ok()
    }

    /// A worker does not count as idle meanwhile.
    pub fn is_under_way(&self) -> bool {
        !matches!(*self.phase.lock(), Phase::Unasked) && self.outcome.get().is_none()
    }
}
