//! A connection to a worker, and the requests that go over it.

use std::time::{Duration, Instant};

use opencl_ext_core::Id;
use opencl_ext_core::protocol::catalogue::DeviceKind;
use opencl_ext_core::protocol::{
    Building, Client, Failure, MIN_MEMORY_LIMIT, Mode, Opened, Reply, Request, Status,
};

use super::channel::{Channel, unexpected};
use super::profile::{learn, profile};
use super::shared;
use crate::error::{Error, Result};
use crate::pg::background;
use crate::pg::executor::privileges;
use crate::settings;

/// How long to poll for a GPU's reply before sleeping: waking takes as long as a short kernel.
const EAGER: Duration = Duration::from_millis(2);
/// How often a query that waits for a build asks after it.
const BUILD_POLL: Duration = Duration::from_millis(10);

/// How long a query may wait to hear whether a shared worker is ready.
const GREETING: Duration = Duration::from_millis(5);

/// How long a query may wait for the device to become ready.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitLimit {
    Unlimited,
    /// The query waits at most this long, and never for a build of the kernels.
    Limited(Duration),
    /// Too many other queries are falling back. This one waits for all but a build of the kernels. It is no fault
    /// if their parallel plans have every background worker slot: the device is then still cold.
    Crowded,
}

impl WaitLimit {
    pub fn allows(self, wait: Duration) -> bool {
        !matches!(self, Self::Limited(most) if most < wait)
    }
}

/// A worker, which has made its context or been asked to.
pub struct Context {
    pub(super) channel: Channel,
    /// The request that makes the context, which is repeated while the kernels are being built.
    open: Request,
    pub(super) opened: Option<Opened>,
    /// What the worker last said of its build, until the context is open.
    pub(super) building: Option<Building>,
    asked_at: Instant,
    new: bool,
    /// The indexes that this backend has used it for.
    used: foldhash::HashSet<pgrx::pg_sys::Oid>,
}

impl Context {
    /// Asks the worker at the other end of `channel` for a context on `device`.
    pub(super) fn open(mut channel: Channel, device: String) -> Result<Self> {
        let client = Client { pid: std::process::id(), role: privileges::session_role().to_u32() };
        let open = Request::Open { device, client, contexts: settings::MAX_CONTEXTS.get() as u32 + 1 };
        channel.send(&open)?;
        Ok(Self {
            channel,
            open,
            opened: None,
            building: None,
            asked_at: Instant::now(),
            new: true,
            used: Default::default(),
        })
    }

    /// Waits until the context is open, and has no reply that a cancelled query has left unread. Where
    /// that would take too long, it gives [`Error::Cold`] or [`Error::Building`].
    pub(super) fn settle(&mut self, wait_limit: WaitLimit) -> Result<()> {
        // A reply that has been waiting may be out of date.
        let mut is_stale = self.channel.is_waiting()
            && self.opened.is_none()
            && self.channel.is_answered_within(Duration::ZERO);
        while self.opened.is_none() {
            if !self.channel.is_waiting() {
                self.channel.send(&self.open)?;
            } else if !self.is_worth_waiting(wait_limit) {
                return Err(Error::Cold);
            }
            match self.channel.receive(Duration::ZERO)?? {
                Reply::Opened(opened) => {
                    self.channel.worker_pid = Some(opened.worker_pid);
                    learn(&opened);
                    (self.opened, self.building) = (Some(opened), None);
                }
                Reply::Building(_) if std::mem::take(&mut is_stale) => {}
                Reply::Building(building) => {
                    self.await_build(building, wait_limit == WaitLimit::Unlimited)?
                }
                _ => return Err(unexpected()),
            }
        }
        if self.channel.is_waiting() {
            let _abandoned = self.channel.receive(Duration::ZERO)?;
        }
        Ok(())
    }

    /// Whether the first reply is likely to come in time. A worker that hangs must be waited for at last, or nobody would notice.
    pub(super) fn is_worth_waiting(&self, wait_limit: WaitLimit) -> bool {
        let (opening, elapsed) = (profile().opening, self.asked_at.elapsed());
        let is_shared = self.channel.own_pid().is_none();
        let greeting = if is_shared { GREETING.saturating_sub(elapsed) } else { Duration::ZERO };
        !self.channel.is_waiting()
            || wait_limit.allows(opening.saturating_sub(elapsed).max(opening / 4))
            || settings::worker_timeout().is_some_and(|limit| elapsed > limit)
            || self.channel.is_answered_within(greeting)
            // Where many connect at once the reply is late, and their fallbacks would take the cores that it needs.
            || (is_shared && shared::is_open(&settings::device()))
    }

    fn await_build(&mut self, building: Building, may_wait: bool) -> Result<()> {
        (self.channel.worker_pid, self.building) = (Some(building.worker_pid), Some(building));
        if let Some(limit) = settings::build_timeout().filter(|&limit| building.elapsed > limit) {
            self.channel.kill_worker();
            return Err(Error::Worker(format!("did not build its kernels within {} ms", limit.as_millis())));
        }
        if !may_wait {
            return Err(Error::Building);
        }
        background::sleep(BUILD_POLL);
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

    pub fn has_used(&self, index: pgrx::pg_sys::Oid) -> bool {
        self.used.contains(&index)
    }

    /// True the first time for each index.
    pub fn note_use(&mut self, index: pgrx::pg_sys::Oid) -> bool {
        self.used.insert(index)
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
