//! This backend's worker, and the OpenCL context that it keeps.

mod channel;
mod meeting;
mod process;
mod shared;

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use opencl_ext_core::Id;
use opencl_ext_core::protocol::catalogue::{DeviceKind, Platform};
use opencl_ext_core::protocol::{
    Client, Failure, MIN_MEMORY_LIMIT, Mode, Opened, Reply, Request, Status, WorkerStatus,
};

use crate::error::{Error, Result, Severity};
use crate::pg::{privileges, statement};
use crate::settings;
use channel::Channel;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// How long to poll for a GPU's reply before sleeping: waking takes as long as a short kernel.
const EAGER: Duration = Duration::from_millis(2);

/// The settings that a context was made for.
#[derive(Default, PartialEq)]
struct Wanted {
    device: String,
    mode: Mode,
}

#[derive(Default)]
struct State {
    wanted: Wanted,
    context: Option<Context>,
    /// When the device last failed, and for how long planned queries then leave it alone.
    back_off: Option<(Instant, Duration)>,
    /// The statement that it failed in, which is not to fail a second time.
    failed_in: pgrx::pg_sys::TimestampTz,
}

thread_local! {
    // Never dropped: a backend can exit while this is borrowed. `process` ends the worker then.
    static STATE: ManuallyDrop<RefCell<State>> = ManuallyDrop::default();
}

fn with_state<T>(work: impl FnOnce(&mut State) -> T) -> T {
    STATE.with(|state| work(&mut state.borrow_mut()))
}

/// A worker, which has made its context or been asked to.
pub struct Context {
    channel: Channel,
    opened: Option<Opened>,
    new: bool,
    /// The indexes whose columns have been sent to it, for the planner's estimate.
    warm: foldhash::HashSet<pgrx::pg_sys::Oid>,
}

impl Context {
    /// Reaches a worker: one of this backend's own if that is wanted and the cap allows, else the shared one.
    fn start(Wanted { device, mode }: &Wanted) -> Result<Self> {
        let slot = if *mode == Mode::Backend { meeting::free_slot().map_err(failed_to_start)? } else { None };
        let (channel, device) = match slot {
            Some(slot) => (Channel::start(Some(slot)), device.clone()),
            None => shared::reach(device).map(|(socket, device)| (Channel::greet(socket, None), device))?,
        };
        let mut channel = channel.map_err(failed_to_start)?;
        channel.send(&Request::Open {
            device,
            client: Client { pid: std::process::id(), role: privileges::session_role().to_u32() },
        })?;
        Ok(Self { channel, opened: None, new: true, warm: Default::default() })
    }

    /// Waits for the reply to the last request, which a cancelled query may have left unread.
    fn settle(&mut self) -> Result<()> {
        if self.channel.is_waiting() {
            match self.channel.receive(Duration::ZERO)? {
                Ok(Reply::Opened(opened)) => {
                    self.channel.worker_pid = Some(self.opened.insert(opened).worker_pid)
                }
                Err(failure) if self.opened.is_none() => return Err(failure.into()),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn opened(&self) -> &Opened {
        self.opened.as_ref().expect("a context is used only once it is open")
    }

    pub fn memory_limit(&self) -> u64 {
        settings::memory_limit().unwrap_or(self.opened().default_memory_limit).max(MIN_MEMORY_LIMIT)
    }

    /// True the first time that it is asked.
    pub fn take_newness(&mut self) -> bool {
        std::mem::take(&mut self.new)
    }

    pub fn mark_warm(&mut self, index: pgrx::pg_sys::Oid) {
        self.warm.insert(index);
    }

    /// Where a request's data goes, and its reply's is found.
    pub fn bulk(&mut self) -> &mut [u8] {
        self.channel.bulk()
    }

    pub fn call(&mut self, request: &Request) -> Result<Reply> {
        self.channel.send(request)?;
        // Where many share a worker, or it computes on the CPU, polling would take a core that is needed.
        let eager = self.opened().device.kind == DeviceKind::Gpu && self.opened().mode == Mode::Backend;
        let response = self.channel.receive(if eager { EAGER } else { Duration::ZERO })?;
        // The device may have less room than the limit allows, which the next attempt must know.
        if matches!(response, Err(Failure::Full)) && !matches!(request, Request::Status) {
            let room = self.status()?.room;
            self.opened.iter_mut().for_each(|opened| opened.room = room);
        }
        Ok(response?)
    }

    pub fn forget(&mut self, blobs: &[Id]) -> Result<()> {
        blobs
            .chunks(1 << 16)
            .try_for_each(|blobs| self.call(&Request::Forget { blobs: blobs.into() }).map(drop))
    }

    pub fn status(&mut self) -> Result<Status> {
        if let Reply::Status(status) = self.call(&Request::Status)? { Ok(status) } else { Err(unexpected()) }
    }
}

pub fn unexpected() -> Error {
    Error::Worker("gave a reply that does not fit the request".into())
}

fn failed_to_start(error: std::io::Error) -> Error {
    Error::Worker(format!("could not be started: {error}"))
}

/// The context while a query uses it, until the query ends or fails.
struct InUse<'a>(&'a mut Context);

impl Drop for InUse<'_> {
    fn drop(&mut self) {
        self.0.channel.trim();
        self.0.channel.leave();
    }
}

impl State {
    /// Drops a context whose worker has ended, or given it up as idle. Else the worker now keeps it.
    fn enter(&mut self) {
        self.context.take_if(|context| !context.channel.enter());
    }

    /// After a fault the worker is let go, so that a later query gets a fresh one.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Context) -> Result<T>) -> Result<T> {
        let started = match &mut self.context {
            Some(context) => Ok(context),
            none => Context::start(&self.wanted).map(|context| none.insert(context)),
        };
        let result = started.and_then(|context| {
            let context = InUse(context);
            context.0.settle()?;
            work(context.0)
        });
        match &result {
            Ok(_) => self.back_off = None,
            Err(error) if error.severity() == Severity::Fault => {
                // A shared worker may have died of another's query, so its first death costs no pause.
                let opened = self.context.take().and_then(|context| context.opened);
                let first = if opened.is_some_and(|own| own.mode == Mode::Shared) {
                    Duration::ZERO
                } else {
                    FIRST_BACK_OFF
                };
                let pause = self
                    .back_off
                    .map_or(first, |(_, last)| (last * 2).clamp(FIRST_BACK_OFF, LONGEST_BACK_OFF));
                (self.back_off, self.failed_in) = (Some((Instant::now(), pause)), statement());
            }
            Err(_) => drop(self.context.take_if(|context| context.opened.is_none())),
        }
        result
    }
}

/// Runs `work` with the context, which is made if need be. `work` must not run SQL.
///
/// A query that has another way passes `optional`, and is refused for a while after a fault.
pub fn with_context<T>(optional: bool, work: impl FnOnce(&mut Context) -> Result<T>) -> Result<T> {
    with_state(|state| {
        let wanted = Wanted { device: settings::device(), mode: settings::mode() };
        if state.wanted != wanted {
            *state = State { wanted, ..State::default() };
        }
        let least = || if state.failed_in == statement() { FIRST_BACK_OFF } else { Duration::ZERO };
        if optional && state.back_off.is_some_and(|(since, pause)| since.elapsed() < pause.max(least())) {
            return Err(Error::BackingOff);
        }
        state.enter();
        state.attempt(work)
    })
}

/// Runs `work` if there is a context, for whichever device. One that fails meanwhile is gone too.
pub fn with_existing_context<T>(work: impl FnOnce(&mut Context) -> Result<T>) -> Result<Option<T>> {
    with_state(|state| {
        state.enter();
        match state.context.is_some().then(|| state.attempt(work)) {
            Some(Err(error)) if error.severity() == Severity::Fault => Ok(None),
            outcome => outcome.transpose(),
        }
    })
}

/// Ends the worker, and any back-off. False if there was none.
pub fn release() -> bool {
    with_state(|state| std::mem::take(state).context.is_some())
}

/// Whether there is a context, and whether it has seen this index.
pub fn warmth(index: pgrx::pg_sys::Oid) -> (bool, bool) {
    with_state(|state| {
        state.context.as_ref().map_or((false, false), |context| (true, context.warm.contains(&index)))
    })
}

pub fn workers() -> Result<Vec<WorkerStatus>> {
    meeting::workers().map_err(|error| Error::Worker(format!("list could not be read: {error}")))
}

/// Asks a worker of its own, so that listing devices leaves nothing behind and sees new drivers.
pub fn catalogue() -> Result<Vec<Platform>> {
    let mut channel = Channel::start(None).map_err(failed_to_start)?;
    channel.send(&Request::Catalogue)?;
    if let Reply::Catalogue(platforms) = channel.receive(Duration::ZERO)?? {
        Ok(platforms)
    } else {
        Err(unexpected())
    }
}
