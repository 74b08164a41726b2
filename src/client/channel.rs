//! The backend's end of the socket and the shared region.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use memmap2::{MmapMut, UncheckedAdvice};
use opencl_ext_core::protocol::{MESSAGE_BYTES, REGION_BYTES, Request, Response, VERSION};
use pgrx::pg_sys;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, send, sendmsg};

use super::process::Process;
use crate::error::{Error, Result};
use crate::pg::check_for_interrupts;
use crate::settings;

/// How often a silent worker is looked at.
const WATCH_MILLISECONDS: std::ffi::c_long = 100;
/// This much of the region stays in memory between queries.
const KEPT_BYTES: usize = MESSAGE_BYTES + (32 << 20);

pub struct Channel {
    socket: UnixStream,
    region: MmapMut,
    /// Whether the region is the worker's.
    waiting: bool,
    process: Process,
}

impl Channel {
    pub fn start() -> Result<Self> {
        let start = || -> io::Result<Self> {
            let (socket, theirs) = UnixStream::pair()?;
            let memory = memfd_create(c"opencl_ext_region", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            ftruncate(&memory, REGION_BYTES as u64)?;
            fcntl_add_seals(&memory, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            // SAFETY: the size is sealed, and the worker writes only while `waiting` is set.
            let region = unsafe { MmapMut::map_mut(&memory)? };
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [memory.as_fd()]);
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
            sendmsg(&socket, &[IoSlice::new(&VERSION.to_le_bytes())], &mut control, SendFlags::NOSIGNAL)?;
            Ok(Self { socket, region, waiting: false, process: Process::start(theirs.into())? })
        };
        start().map_err(|error| Error::Worker(format!("could not be started: {error}")))
    }

    pub fn pid(&self) -> u32 {
        self.process.pid()
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.fate().is_some()
    }

    pub fn is_waiting(&self) -> bool {
        self.waiting
    }

    pub fn bulk(&mut self) -> &mut [u8] {
        assert!(!self.waiting, "the region is the worker's");
        &mut self.region[MESSAGE_BYTES..]
    }

    /// Gives back the memory that a large request has touched.
    pub fn trim(&mut self) {
        let mut resident = 0;
        // SAFETY: the page is within the region, and nobody is using what is discarded.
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
        let message = postcard::to_slice(request, &mut self.region[..MESSAGE_BYTES]);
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
        let message = &self.region[..MESSAGE_BYTES.min(u32::from_le_bytes(length) as usize)];
        postcard::from_bytes(message).map_err(|_| super::unexpected())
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
        if let Some(fate) = self.process.fate() {
            return Err(Error::Worker(fate.into()));
        }
        if self.process.is_stopped() {
            return Err(Error::Worker("was stopped".into()));
        }
        match settings::worker_timeout() {
            Some(limit) if since.elapsed() > limit => {
                Err(Error::Worker(format!("did not answer within {} ms", limit.as_millis())))
            }
            _ => Ok(()),
        }
    }

    /// A dying process closes its socket a moment before its status can be had.
    fn closed(&mut self) -> Error {
        let fate = (0..50).find_map(|_| {
            std::thread::sleep(Duration::from_millis(1));
            self.process.fate().map(String::from)
        });
        Error::Worker(fate.unwrap_or_else(|| "closed its connection".into()))
    }
}
