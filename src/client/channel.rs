//! The backend's end of the socket and the shared region.

use std::fs::File;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use memmap2::{MmapMut, UncheckedAdvice};
use opencl_ext_core::protocol::catalogue::Platform;
use opencl_ext_core::protocol::presence::Presence;
use opencl_ext_core::protocol::{MESSAGE_BYTES, Mode, PRESENCE_AT, REGION_BYTES, Reply, Request, Response};
use pgrx::pg_sys;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, send, sendmsg};
use rustix::process::{Pid, Signal, kill_process};

use super::process::Process;
use crate::error::{Error, Result};
use crate::pg::check_for_interrupts;
use crate::runtime_dir::identity;
use crate::settings;

/// How often a silent worker is looked at.
const WATCH_MILLISECONDS: std::ffi::c_long = 100;
/// This much of the region stays in memory between queries.
const KEPT_BYTES: usize = MESSAGE_BYTES + (32 << 20);

pub struct Channel {
    socket: UnixStream,
    region: MmapMut,
    /// Whether a reply is due.
    waiting: bool,
    /// `None` for a shared worker.
    process: Option<Process>,
    /// Known once the worker has answered.
    pub worker_pid: Option<u32>,
}

impl Channel {
    /// Starts a worker of this backend's own. `slot` is a lock for it to hold, and the file for its status socket.
    pub fn start(slot: Option<(File, PathBuf)>) -> io::Result<Self> {
        let ((socket, theirs), (lock, status)) = (UnixStream::pair()?, slot.unzip());
        let mut channel = Self::greet(socket, lock)?;
        channel.process = Some(Process::start(Mode::Backend, theirs.into(), status.as_deref())?);
        Ok(channel)
    }

    /// Sends the region to the worker at the other end of `socket`.
    pub fn greet(socket: UnixStream, lock: Option<File>) -> io::Result<Self> {
        let memory = memfd_create(c"opencl_ext_region", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&memory, REGION_BYTES as u64)?;
        fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        // SAFETY: the size is sealed, and the worker writes only while `waiting` is set.
        let region = unsafe { MmapMut::map_mut(&memory)? };
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let descriptors: Vec<_> =
            std::iter::once(memory.as_fd()).chain(lock.as_ref().map(File::as_fd)).collect();
        let (mut control, channel) = (
            SendAncillaryBuffer::new(&mut space),
            Self { socket, region, waiting: false, process: None, worker_pid: None },
        );
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        channel.enter();
        sendmsg(
            &channel.socket,
            &[IoSlice::new(&identity().to_le_bytes())],
            &mut control,
            SendFlags::NOSIGNAL,
        )?;
        Ok(channel)
    }

    fn presence(&self) -> &Presence {
        // SAFETY: the place is aligned and within the region, and is only ever used atomically.
        unsafe { &*self.region.as_ptr().add(PRESENCE_AT).cast() }
    }

    /// Keeps the worker from closing the session until [`Self::leave`]. False if it has gone already.
    pub fn enter(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        self.presence().enter(settings::idle_timeout())
            && !matches!(poll(&mut socket, Some(&Timespec::default())), Ok(1..))
    }

    pub fn leave(&self) {
        self.presence().leave();
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting
    }

    /// Whether the reply that is due comes within a short time.
    pub fn is_answered_within(&self, time: Duration) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        matches!(poll(&mut socket, Timespec::try_from(time).ok().as_ref()), Ok(1..))
    }

    pub fn has_reply(&self) -> bool {
        matches!(recv(&self.socket, &mut [0; 4], RecvFlags::PEEK | RecvFlags::DONTWAIT), Ok((1.., _)))
    }

    /// The process of a backend's own worker.
    pub fn own_pid(&self) -> Option<u32> {
        self.process.as_ref().map(Process::pid)
    }

    pub fn bulk(&mut self) -> &mut [u8] {
        assert!(!self.waiting, "the region is the worker's");
        &mut self.region[MESSAGE_BYTES..]
    }

    /// Gives back the memory that a large request has touched.
    pub fn trim(&mut self) {
        let mut resident = 0;
        // SAFETY: the page is within the region, and no answer depends on what is discarded.
        unsafe {
            if !self.waiting
                && libc::mincore(self.region.as_mut_ptr().add(KEPT_BYTES).cast(), 1, &mut resident) == 0
                && resident & 1 != 0
            {
                let _ = self.region.unchecked_advise_range(
                    UncheckedAdvice::Remove,
                    KEPT_BYTES,
                    REGION_BYTES - KEPT_BYTES,
                );
            }
        }
    }

    pub fn send(&mut self, request: &Request) -> Result<()> {
        assert!(!self.waiting, "the region is the worker's");
        let message = postcard::to_slice(request, &mut self.region[..PRESENCE_AT]);
        let length =
            message.map_err(|_| opencl_ext_core::Error::TooLarge("the request is too large"))?.len() as u32;
        self.waiting = true;
        // If the worker has gone, waiting for its reply finds out how.
        while send(&self.socket, &length.to_le_bytes(), SendFlags::NOSIGNAL | SendFlags::DONTWAIT)
            == Err(Errno::INTR)
        {}
        Ok(())
    }

    /// Waits for the reply; a cancel leaves it to be read later. It polls for `eager` before it sleeps.
    pub fn receive(&mut self, eager: Duration) -> Result<Response> {
        let (start, mut length) = (Instant::now(), [0; 4]);
        loop {
            match recv(&self.socket, &mut length, RecvFlags::DONTWAIT) {
                Ok((4, _)) => break,
                Err(Errno::AGAIN | Errno::INTR) if start.elapsed() < eager => std::thread::yield_now(),
                Err(Errno::AGAIN | Errno::INTR) => self.wait(start)?,
                _ => return Err(self.closed()),
            }
        }
        self.waiting = false;
        let message = &self.region[..PRESENCE_AT.min(u32::from_le_bytes(length) as usize)];
        postcard::from_bytes(message).map_err(|_| unexpected())
    }

    fn wait(&mut self, since: Instant) -> Result<()> {
        let events = pg_sys::WL_LATCH_SET
            | pg_sys::WL_SOCKET_READABLE
            | pg_sys::WL_TIMEOUT
            | pg_sys::WL_EXIT_ON_PM_DEATH;
        // SAFETY: the latch is this backend's, and the socket is open.
        let happened = unsafe {
            let socket = self.socket.as_raw_fd();
            let happened = pg_sys::WaitLatchOrSocket(
                pg_sys::MyLatch,
                events as i32,
                socket,
                WATCH_MILLISECONDS,
                pg_sys::PG_WAIT_EXTENSION,
            );
            pg_sys::ResetLatch(pg_sys::MyLatch);
            happened as u32
        };
        check_for_interrupts();
        if happened & pg_sys::WL_SOCKET_READABLE != 0 {
            return Ok(());
        }
        if let Some(fate) = self.process.as_mut().and_then(Process::fate) {
            return Err(Error::Worker(fate.into()));
        }
        if self.process.as_ref().is_some_and(Process::is_stopped) {
            return Err(Error::Worker("was stopped".into()));
        }
        match settings::worker_timeout() {
            Some(limit) if since.elapsed() > limit => {
                self.kill_worker();
                Err(Error::Worker(format!("did not answer within {} ms", limit.as_millis())))
            }
            _ => Ok(()),
        }
    }

    /// A shared worker that hangs is of use to nobody. Its socket is open, so the pid is still its.
    pub fn kill_worker(&self) {
        if let Some(pid) = self.worker_pid.and_then(|pid| Pid::from_raw(pid as i32)) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    /// A dying process closes its socket a moment before its status can be had.
    fn closed(&mut self) -> Error {
        let fate = (0..if self.process.is_some() { 50 } else { 0 }).find_map(|_| {
            std::thread::sleep(Duration::from_millis(1));
            self.process.as_mut()?.fate().map(String::from)
        });
        Error::Worker(fate.unwrap_or_else(|| "closed its connection".into()))
    }
}

pub fn unexpected() -> Error {
    Error::Worker("gave a reply that does not fit the request".into())
}

pub fn failed_to_start(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::OutOfMemory => Error::NoMemoryForWorker,
        _ => Error::Worker(format!("could not be started: {error}")),
    }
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
