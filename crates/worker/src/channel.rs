//! The worker's end of the socket and the shared region.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use memmap2::MmapMut;
use opencl_ext_core::protocol::{MESSAGE_BYTES, REGION_BYTES, Request, Response, VERSION};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recv, recvmsg};

pub struct Channel {
    socket: UnixStream,
    region: MmapMut,
}

impl Channel {
    /// Takes the backend's greeting: its protocol version and the region.
    pub fn accept(socket: UnixStream) -> io::Result<Self> {
        let mut version = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        recvmsg(&socket, &mut [IoSliceMut::new(&mut version)], &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if u32::from_le_bytes(version) != VERSION {
            return Err(io::Error::other("this program belongs to another release of the extension"));
        }
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        // SAFETY: the backend has sealed the region's size, and touches it only between our reply
        // and its next request.
        let region =
            unsafe { MmapMut::map_mut(&descriptor.ok_or_else(|| io::Error::other("no region was sent"))?)? };
        if region.len() != REGION_BYTES {
            return Err(io::Error::other("the region has the wrong size"));
        }
        Ok(Self { socket, region })
    }

    /// The next request, or `None` once the backend has gone. For `eager` it polls before it sleeps,
    /// because waking a sleeping core takes as long as a short kernel.
    pub fn request(&mut self, eager: Duration) -> io::Result<Option<Request>> {
        let (mut length, start) = ([0; 4], Instant::now());
        while start.elapsed() < eager
            && recv(&self.socket, &mut length, RecvFlags::PEEK | RecvFlags::DONTWAIT).is_err()
        {
            std::thread::yield_now();
        }
        if self.socket.read_exact(&mut length).is_err() {
            return Ok(None);
        }
        let message = &self.region[..MESSAGE_BYTES.min(u32::from_le_bytes(length) as usize)];
        postcard::from_bytes(message).map(Some).map_err(io::Error::other)
    }

    pub fn bulk(&mut self) -> &mut [u8] {
        &mut self.region[MESSAGE_BYTES..]
    }

    pub fn reply(&mut self, response: &Response) -> io::Result<()> {
        let length =
            postcard::to_slice(response, &mut self.region[..MESSAGE_BYTES]).map_err(io::Error::other)?.len();
        // A backend that has gone needs no reply; the next read notices.
        let _ = self.socket.write_all(&(length as u32).to_le_bytes());
        Ok(())
    }
}
