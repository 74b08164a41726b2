//! The sockets on which workers listen.
//!
//! A socket file in the data directory would outlast the server, and pg_rewind fails halfway on one. So a
//! socket has a random name in Linux's abstract namespace, and a plain file holds that name. An abstract
//! socket has no permissions, so each end checks that the other runs as the same user.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType, recvmsg, sendmsg, socket_with,
    sockopt,
};

use crate::Id;

/// Listens on a new socket, and writes its name to `path`. The caller holds the lock for that path.
pub fn listen(path: &Path) -> io::Result<UnixListener> {
    let (name, draft) = (format!("opencl_ext-{}", Id::random()), path.with_added_extension("new"));
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    fs::write(&draft, name)?;
    fs::rename(draft, path).map(|()| listener)
}

/// The file that names the socket on which a backend's own worker lets a loader in, given that of its status.
pub fn loader_file(status: &Path) -> PathBuf {
    status.with_extension("loaders")
}

/// The file in which a worker notes its share of the device's memory, given that of its status. The worker locks it from
/// when its context is open until it ends.
pub fn share_file(status: &Path) -> PathBuf {
    status.with_extension(SHARE_EXTENSION)
}

pub const SHARE_EXTENSION: &str = "share";

/// The next connection, unless it is another user's.
pub fn accept(listener: &UnixListener) -> io::Result<Option<UnixStream>> {
    Ok(of_same_user(listener.accept()?.0).ok())
}

/// Connects to the socket that `path` names. It never waits, even for a listener that has stopped accepting.
pub fn connect(path: &Path) -> io::Result<UnixStream> {
    let address = SocketAddrUnix::new_abstract_name(&fs::read(path)?)?;
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None)?;
    rustix::net::connect(&socket, &address)?;
    // Anyone may take the name of a worker that has ended.
    of_same_user(socket.into())
}

/// Sends an open file. It never waits.
pub fn send_file(socket: &UnixStream, file: &File) -> io::Result<()> {
    let (mut space, files) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[io::IoSlice::new(&[0])], &mut control, SendFlags::NOSIGNAL | SendFlags::DONTWAIT)?;
    Ok(())
}

pub fn receive_file(socket: &UnixStream) -> io::Result<File> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [io::IoSliceMut::new(&mut [0])], &mut control, RecvFlags::CMSG_CLOEXEC)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.map(File::from).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

fn of_same_user(socket: UnixStream) -> io::Result<UnixStream> {
    let same = sockopt::socket_peercred(&socket)?.uid == rustix::process::geteuid();
    if same { Ok(socket) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}
