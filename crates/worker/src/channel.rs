//! The worker's end of the socket and the shared region.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use opencl_ext_core::protocol::presence::Presence;
use opencl_ext_core::protocol::{MESSAGE_BYTES, PRESENCE_AT, REGION_BYTES, Request, Response};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recv, recvmsg};

const IDENTITY: u32 = include!(concat!(env!("OUT_DIR"), "/identity"));

/// How often a backend that has buffers is looked at. A cancelled query does not release them itself.
const WATCH: Duration = Duration::from_millis(20);

pub struct Channel {
    socket: UnixStream,
    region: MmapMut,
    /// It counts this worker against `opencl.max_contexts`.
    _lock: Option<OwnedFd>,
}

impl Channel {
    /// Takes the backend's greeting: the identity that it expects, and the region.
    pub fn accept(socket: UnixStream) -> io::Result<Self> {
        let mut identity = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&socket, &mut [IoSliceMut::new(&mut identity)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if u32::from_le_bytes(identity) != IDENTITY {
            return Err(io::Error::other("this program belongs to another build of the extension"));
        }
        let mut descriptors = control.drain().flat_map(|message| match message {
            RecvAncillaryMessage::ScmRights(descriptors) => descriptors.collect(),
            _ => Vec::new(),
        });
        let (descriptor, lock) = (descriptors.next(), descriptors.next());
        // SAFETY: the backend has sealed the region's size, and touches it only between our reply
        // and its next request.
        let region =
            unsafe { MmapMut::map_mut(&descriptor.ok_or_else(|| io::Error::other("no region was sent"))?)? };
        if region.len() != REGION_BYTES {
            return Err(io::Error::other("the region has the wrong size"));
        }
        Ok(Self { socket, region, _lock: lock })
    }

    /// Polls for a request for a while, because waking a sleeping core takes as long as a short kernel.
    pub fn spin(&self, patience: Duration) {
        let start = Instant::now();
        while start.elapsed() < patience
            && recv(&self.socket, &mut [0; 4], RecvFlags::PEEK | RecvFlags::DONTWAIT).is_err()
        {
            std::thread::yield_now();
        }
    }

    /// The next request, or `None` once the backend has gone, or has been idle for too long since `last_use`
    /// and the worker is not `busy`.
    pub fn request(&mut self, last_use: Instant, busy: impl Fn() -> bool) -> io::Result<Option<Request>> {
        let mut length = [0; 4];
        while let Some(deadline) = self.deadline(last_use) {
            // A backend that is at work is looked at again shortly.
            let patience = deadline.saturating_duration_since(Instant::now()).max(Duration::from_millis(10));
            match poll(
                &mut [PollFd::new(&self.socket, PollFlags::IN)],
                Timespec::try_from(patience).ok().as_ref(),
            ) {
                Ok(1..) => break,
                Ok(0) if !busy() && self.presence().close() => return Ok(None),
                _ => {}
            }
        }
        if self.socket.read_exact(&mut length).is_err() {
            return Ok(None);
        }
        let message = &self.region[..PRESENCE_AT.min(u32::from_le_bytes(length) as usize)];
        postcard::from_bytes(message).map(Some).map_err(io::Error::other)
    }

    /// Waits for the next request. False as soon as the backend's query has left the device instead.
    pub fn stays(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        while self.presence().is_busy() {
            if let Ok(1..) = poll(&mut socket, Timespec::try_from(WATCH).ok().as_ref()) {
                return true;
            }
        }
        false
    }

    fn presence(&self) -> &Presence {
        // SAFETY: the place is aligned and within the region, and is only ever used atomically.
        unsafe { &*self.region.as_ptr().add(PRESENCE_AT).cast() }
    }

    /// When the session counts as idle; `None` for never.
    pub fn deadline(&self, last_use: Instant) -> Option<Instant> {
        Some(self.presence().idle_timeout())
            .filter(|timeout| !timeout.is_zero())
            .map(|timeout| last_use + timeout)
    }

    pub fn bulk(&mut self) -> &mut [u8] {
        &mut self.region[MESSAGE_BYTES..]
    }

    pub fn reply(&mut self, response: &Response) -> io::Result<()> {
        let length =
            postcard::to_slice(response, &mut self.region[..PRESENCE_AT]).map_err(io::Error::other)?.len();
        // A backend that has gone needs no reply; the next read notices.
        let _ = self.socket.write_all(&(length as u32).to_le_bytes());
        Ok(())
    }
}
