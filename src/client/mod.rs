//! This backend's worker, and the OpenCL context that it keeps.

mod channel;
mod process;

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use opencl_ext_core::Id;
use opencl_ext_core::protocol::catalogue::{DeviceKind, Platform};
use opencl_ext_core::protocol::{MIN_MEMORY_LIMIT, Opened, Reply, Request, Status};

use crate::error::{Error, Result, Severity};
use crate::settings;
use channel::Channel;

const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// How long to poll for a GPU's reply before sleeping: waking takes as long as a short kernel.
const EAGER: Duration = Duration::from_millis(2);

#[derive(Default)]
struct State {
    /// The value of `opencl.device` that the rest is about.
    wanted: String,
    context: Option<Context>,
    /// When the device last failed, and for how long planned queries then leave it alone.
    back_off: Option<(Instant, Duration)>,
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
    /// The indexes whose columns have been sent to it, for the planner's estimate.
    warm: foldhash::HashSet<pgrx::pg_sys::Oid>,
}

impl Context {
    fn start(device: String) -> Result<Self> {
        let mut channel = Channel::start()?;
        channel.send(&Request::Open { device })?;
        Ok(Self { channel, opened: None, warm: Default::default() })
    }

    /// Waits for the reply to the last request, which a cancelled query may have left unread.
    fn settle(&mut self) -> Result<()> {
        if self.channel.is_waiting() {
            match self.channel.receive(Duration::ZERO)? {
                Ok(Reply::Opened(opened)) => self.opened = Some(opened),
                Err(failure) if self.opened.is_none() => return Err(failure.into()),
                _ => {}
            }
        }
        Ok(())
    }

    pub fn opened(&self) -> &Opened {
        self.opened.as_ref().expect("a context is used only once it is open")
    }

    pub fn worker_pid(&self) -> u32 {
        self.channel.pid()
    }

    pub fn memory_limit(&self) -> u64 {
        settings::memory_limit().unwrap_or(self.opened().default_memory_limit).max(MIN_MEMORY_LIMIT)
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
        let on_gpu = self.opened().device.kind == DeviceKind::Gpu;
        Ok(self.channel.receive(if on_gpu { EAGER } else { Duration::ZERO })??)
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

impl State {
    /// Drops a context that is for another device, or whose worker has ended since the last query.
    fn review(&mut self) {
        let wanted = settings::device();
        if self.wanted != wanted {
            *self = Self { wanted, ..Self::default() };
        }
        self.context.take_if(|context| context.channel.has_ended());
    }

    /// After a fault the worker is ended, so that a later query gets a fresh one.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Context) -> Result<T>) -> Result<T> {
        let started = match &mut self.context {
            Some(context) => Ok(context),
            none => Context::start(self.wanted.clone()).map(|context| none.insert(context)),
        };
        let result = started.and_then(|context| {
            context.settle()?;
            let result = work(context);
            context.channel.trim();
            result
        });
        match &result {
            Ok(_) => self.back_off = None,
            Err(error) if error.severity() == Severity::Fault => {
                let pause =
                    self.back_off.map_or(FIRST_BACK_OFF, |(_, last)| (last * 2).min(LONGEST_BACK_OFF));
                (self.context, self.back_off) = (None, Some((Instant::now(), pause)));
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
        state.review();
        if optional && state.back_off.is_some_and(|(since, pause)| since.elapsed() < pause) {
            return Err(Error::BackingOff);
        }
        state.attempt(work)
    })
}

/// Runs `work` if there is a context, for whichever device.
pub fn with_existing_context<T>(work: impl FnOnce(&mut Context) -> Result<T>) -> Result<Option<T>> {
    with_state(|state| {
        state.context.take_if(|context| context.channel.has_ended());
        if state.context.is_some() { state.attempt(work).map(Some) } else { Ok(None) }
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

/// Asks a worker of its own, so that listing devices leaves nothing behind and sees new drivers.
pub fn catalogue() -> Result<Vec<Platform>> {
    let mut channel = Channel::start()?;
    channel.send(&Request::Catalogue)?;
    if let Reply::Catalogue(platforms) = channel.receive(Duration::ZERO)?? {
        Ok(platforms)
    } else {
        Err(unexpected())
    }
}
