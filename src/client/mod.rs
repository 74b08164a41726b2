//! This backend's worker, and the OpenCL context that it keeps.

mod builder;
mod channel;
mod context;
mod helper;
mod process;
mod profile;
mod shared;

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::Mode;
use opencl_ext_core::protocol::socket::{connect, loader_file};
use serde::{Deserialize, Serialize};

pub use builder::build;
pub use channel::{catalogue, unexpected};
pub use context::{Context, WaitLimit};
pub use helper::{AUTOPREWARM, start_autoprewarm};
pub use profile::{host_cores, profile};

use crate::error::{Error, Result, Severity};
use crate::pg::statement;
use crate::{runtime_dir, settings};
use channel::{Channel, failed_to_start};

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);

/// The settings that a context was made for.
#[derive(Default, PartialEq)]
struct Wanted {
    device: String,
    mode: Mode,
}

/// How a loader reaches a backend's own worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct WorkerAddress {
    socket: PathBuf,
    worker_pid: u32,
}

impl Wanted {
    fn current() -> Self {
        Self { device: settings::device(), mode: settings::mode() }
    }

    /// Reaches a worker: one of this backend's own if that is wanted and the cap allows, else the shared one. It gives
    /// [`Error::Cold`] rather than start a worker of a kind for which `may_start` is false.
    fn start(&self, may_start: impl Fn(Mode) -> bool) -> Result<(Context, Option<WorkerAddress>)> {
        let slot = if self.mode == Mode::Backend {
            runtime_dir::context_slot().map_err(failed_to_start)?
        } else {
            None
        };
        let Some(slot) = slot else {
            let running = shared::find_running(&self.device).map(Ok);
            let started = || may_start(Mode::Shared).then(|| shared::find_or_start(&self.device));
            let (socket, device) = running.or_else(started).ok_or(Error::Cold)??;
            return Ok((
                Context::open(Channel::greet(socket, None).map_err(failed_to_start)?, device)?,
                None,
            ));
        };
        may_start(Mode::Backend).then_some(()).ok_or(Error::Cold)?;
        let (socket, channel) = (loader_file(&slot.1), Channel::start(Some(slot)).map_err(failed_to_start)?);
        let worker_address = channel.own_pid().map(|worker_pid| WorkerAddress { socket, worker_pid });
        Ok((Context::open(channel, self.device.clone())?, worker_address))
    }
}

#[derive(Default)]
struct State {
    wanted: Wanted,
    context: Option<Context>,
    /// The address of the context's worker, if that is the backend's own.
    worker_address: Option<WorkerAddress>,
    /// When the device last failed, and for how long planned queries then leave it alone.
    back_off: Option<(Instant, Duration)>,
    /// The statement that it failed in, which is not to fail a second time.
    failed_in: pgrx::pg_sys::TimestampTz,
}

thread_local! {
    // Never dropped: a backend can exit while this is borrowed. `process` ends the worker then.
    static STATE: ManuallyDrop<RefCell<State>> = ManuallyDrop::default();
}

/// A built-in function that a query evaluates can reach a user's, and that can start another query.
fn with_state<T>(work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
    STATE.with(|state| work(&mut *state.try_borrow_mut().map_err(|_| Error::InUse)?))
}

/// The context while a query uses it, until the query ends or fails.
struct InUse<'a>(&'a mut Context);

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.channel.trim();
        self.0.channel.leave();
        let own_build = self.0.building.filter(|building| building.mode == Mode::Backend);
        builder::note_unfinished(own_build.map(|building| building.device));
    }
}

impl State {
    /// Drops a context whose worker has ended, or given it up as idle. Else the worker now keeps it.
    fn enter(&mut self) {
        let ended = self.context.take_if(|context| !context.channel.enter());
        // One that is given up as idle has answered first.
        ended
            .filter(|context| context.opened.is_none() && !context.channel.has_reply())
            .inspect(|_| note_failure(true));
    }

    fn follow_settings(&mut self) {
        let wanted = Wanted::current();
        if self.wanted != wanted {
            *self = Self { wanted, ..Self::default() };
        }
    }

    /// After a fault, only a query that starts a worker itself can tell whether that has passed.
    fn is_suspect(&self) -> bool {
        self.context.is_none() && (self.back_off.is_some() || has_failed())
    }

    fn start(&mut self, may_start: impl Fn(Mode) -> bool) -> Result<&mut Context> {
        if self.context.is_none() {
            let (context, worker_address) = self.wanted.start(may_start)?;
            (self.context, self.worker_address) = (Some(context), worker_address);
        }
        Ok(self.context.as_mut().expect("it has been started"))
    }

    /// After a fault the worker is let go, so that a later query gets a fresh one.
    fn attempt<T>(
        &mut self,
        wait_limit: WaitLimit,
        work: impl FnOnce(&mut Context) -> Result<T>,
    ) -> Result<T> {
        let is_suspect = self.is_suspect();
        let wait_limit = if is_suspect && wait_limit != WaitLimit::Unlimited {
            WaitLimit::Limited(Duration::MAX)
        } else {
            wait_limit
        };
        let result = self.start(|_| wait_limit.allows(profile().opening)).and_then(|context| {
            let context = InUse(context);
            context.0.settle(wait_limit)?;
            is_suspect.then(|| note_failure(false));
            work(context.0)
        });
        let result = match result {
            Err(Error::NoSlotForWorker) if wait_limit == WaitLimit::Crowded => Err(Error::Cold),
            result => result,
        };
        match &result {
            Ok(_) => self.back_off = None,
            Err(error) if error.severity() == Severity::Fault => {
                // A shared worker may have died of another's query, so its first death costs no pause.
                builder::note_unfinished(None);
                let opened = self.context.take().and_then(|context| context.opened);
                let first = if opened.is_some_and(|opened| opened.mode == Mode::Shared) {
                    Duration::ZERO
                } else {
                    FIRST_BACK_OFF
                };
                let pause = self
                    .back_off
                    .map_or(first, |(_, last)| (last * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF));
                (self.back_off, self.failed_in) = (Some((Instant::now(), pause)), statement());
            }
            Err(Error::Building | Error::Cold) => {}
            Err(_) => drop(self.context.take_if(|context| context.opened.is_none())),
        }
        result
    }
}

/// Runs `work` with the context, which is made if need be. `work` must not run SQL.
///
/// A query that has another way passes `optional`, and is refused for a while after a fault.
pub fn with_context<T>(
    optional: bool,
    wait_limit: WaitLimit,
    work: impl FnOnce(&mut Context) -> Result<T>,
) -> Result<T> {
    with_state(|state| {
        state.follow_settings();
        let least = || if state.failed_in == statement() { FIRST_BACK_OFF } else { Duration::ZERO };
        if optional && state.back_off.is_some_and(|(since, pause)| since.elapsed() < pause.max(least())) {
            return Err(Error::BackingOff);
        }
        state.enter();
        state.attempt(wait_limit, work)
    })
}

/// Runs `work` if there is an open context, for whichever device. One that fails meanwhile is gone too.
pub fn with_existing_context<T>(work: impl FnOnce(&mut Context) -> Result<T>) -> Result<Option<T>> {
    with_state(|state| {
        state.enter();
        match state.context.is_some().then(|| state.attempt(WaitLimit::Limited(Duration::MAX), work)) {
            Some(Err(Error::Building)) => Ok(None),
            Some(Err(error)) if error.severity() == Severity::Fault => Ok(None),
            outcome => outcome.transpose(),
        }
    })
}

/// Ends the worker, and any back-off. False if there was none.
pub fn release() -> bool {
    with_state(|state| Ok(std::mem::take(state).context.is_some())).unwrap_or(false)
}

/// Whether the session uses the shared context, or will.
pub fn is_shared() -> bool {
    let is_shared = |state: &mut State| Ok(state.context.is_some() && state.worker_address.is_none());
    settings::mode() == Mode::Shared || with_state(is_shared).unwrap_or(false)
}

/// Whether the session's context has been made.
pub fn is_open() -> bool {
    let is_open = |state: &mut State| {
        Ok(state.wanted == Wanted::current()
            && state.context.as_ref().is_some_and(|context| context.opened.is_some()))
    };
    with_state(is_open).unwrap_or(false)
}

/// Whether a query would get a context, or learn of a fault, without waiting for a worker to start.
pub fn is_ready() -> bool {
    let is_ready = |state: &mut State| {
        state.follow_settings();
        state.enter();
        if state.is_suspect() {
            return Ok(true);
        }
        let context = state.start(|_| false)?;
        let is_ready =
            context.opened.is_some() || context.is_worth_waiting(WaitLimit::Limited(Duration::ZERO));
        context.channel.leave();
        Ok(is_ready)
    };
    with_state(is_ready).unwrap_or(false)
}

/// Has a worker of this backend's own begin with its context, without waiting. `None` means that the session uses the shared
/// worker, which is left to the loader.
pub fn begin_opening() -> Result<Option<WorkerAddress>> {
    with_state(|state| {
        state.follow_settings();
        state.enter();
        match state.start(|mode| mode == Mode::Backend).map(|context| context.channel.leave()) {
            Ok(()) => Ok(state.worker_address.clone()),
            Err(Error::Cold) => Ok(None),
            Err(error) => {
                note_failure(true);
                Err(error)
            }
        }
    })
}

/// Makes another backend's context that of this process. It gives [`Error::Cold`] while the worker is not yet listening.
pub fn connect_to(worker_address: &WorkerAddress) -> Result<()> {
    let pid = rustix::process::Pid::from_raw(worker_address.worker_pid as i32);
    pid.filter(|&pid| rustix::process::test_kill_process(pid).is_ok())
        .ok_or(Error::Worker("has ended".into()))?;
    let is_that_worker =
        |socket: &_| rustix::net::sockopt::socket_peercred(socket).is_ok_and(|peer| Some(peer.pid) == pid);
    let socket = connect(&worker_address.socket).ok().filter(is_that_worker).ok_or(Error::Cold)?;
    let context = Context::open(Channel::greet(socket, None).map_err(failed_to_start)?, settings::device())?;
    with_state(|state| {
        *state = State { wanted: Wanted::current(), context: Some(context), ..State::default() };
        Ok(())
    })
}

/// Whether there is a worker at the other end, ready or not.
pub fn has_worker() -> bool {
    with_state(|state| Ok(state.context.is_some())).unwrap_or(false)
}

const FAILED: &str = "failed";

/// Notes whether the device has failed to open in the background. Queries then wait for it themselves, and report why it fails.
pub fn note_failure(has_failed: bool) {
    let _ = runtime_dir::file_for_device(FAILED, &settings::device())
        .and_then(|file| if has_failed { std::fs::write(file, "") } else { std::fs::remove_file(file) });
}

fn has_failed() -> bool {
    runtime_dir::file_for_device(FAILED, &settings::device()).is_ok_and(|file| file.exists())
}
