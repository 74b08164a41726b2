//! Makes the context in a thread of its own, so that the worker answers while a slow compiler runs.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::{Building, Failure, Mode};
use parking_lot::{Condvar, Mutex};

use crate::context::Context;
use crate::driver::Result;
use crate::share;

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
    /// The file that names the worker's status socket, if it counts as one of the server's contexts.
    status: Option<PathBuf>,
    phase: Mutex<Phase>,
    changed: Condvar,
    outcome: OnceLock<Result<Context>>,
}

impl Opening {
    pub fn new(mode: Mode, cache: PathBuf, status: Option<PathBuf>) -> Self {
        Self {
            mode,
            cache,
            status,
            phase: Mutex::default(),
            changed: Condvar::new(),
            outcome: OnceLock::new(),
        }
    }

    /// Starts to make the context for `device`. False if that has been done already.
    pub fn start(&'static self, device: &str, contexts: u32) -> Result<bool> {
        let (mut phase, device) = (self.phase.lock(), device.to_owned());
        if !matches!(*phase, Phase::Unasked) {
            return Ok(false);
        }
        let thread = std::thread::Builder::new().name("open".into()).stack_size(STACK_BYTES);
        thread
            .spawn(move || self.open(&device, contexts))
            .map_err(|error| Failure::Refused(error.to_string()))?;
        *phase = Phase::Connecting;
        Ok(true)
    }

    fn open(&self, wanted: &str, contexts: u32) {
        let start = Instant::now();
        let mut outcome = Context::open(wanted, &self.cache, self.mode, |device, patience| {
            *self.phase.lock() = Phase::Building { device, since: Instant::now(), patience };
            self.changed.notify_all();
        });
        if let Ok(Context { opened, built, .. }) = &mut outcome {
            let usual = opened.default_memory_limit;
            // On a full disk the context goes on unnoted.
            let share = self
                .status
                .as_ref()
                .and_then(|status| share::claim(status, &opened.device, usual, contexts).ok());
            opened.default_memory_limit = share.unwrap_or(usual);
            opened.opening_time = built.from_disk.then(|| start.elapsed());
        }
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
