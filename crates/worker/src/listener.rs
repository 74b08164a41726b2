//! The sockets on which a worker listens.

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use opencl_ext_core::protocol::socket;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::server::Server;
use crate::session;

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Serves each backend that connects in a thread of its own, until none has for a while.
pub fn accept(server: &'static Server, listener: UnixListener) -> io::Result<()> {
    let listener = server.listener.get_or_init(|| listener);
    loop {
        if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&TICK)).unwrap_or(0) == 0 {
            if server.is_unwanted() {
                return Ok(());
            }
            continue;
        }
        // The session that retired it is about to end the process.
        while server.is_retired() {
            std::thread::park();
        }
        // A client that cannot be served sees its connection closed; the others go on.
        if let Err(error) =
            socket::accept(listener).and_then(|peer| peer.map_or(Ok(()), |peer| admit(server, peer)))
        {
            eprintln!("opencl_ext worker: could not accept a backend: {error}");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// Lets loaders use a backend's own context.
pub fn admit_loaders(server: &'static Server, status: &Path) -> io::Result<()> {
    let listener = socket::listen(&socket::loader_file(status))?;
    let serve = move || {
        loop {
            let _ = socket::accept(&listener).map(|peer| peer.map(|peer| admit(server, peer)));
        }
    };
    std::thread::Builder::new().name("loaders".into()).spawn(serve).map(drop)
}

fn admit(server: &'static Server, socket: UnixStream) -> io::Result<()> {
    server.note_arrival();
    let spawned = std::thread::Builder::new().name("session".into()).spawn(move || {
        // An error here is the client's: it went away, or spoke out of turn.
        let _ = session::serve(socket, server, false);
        server.note_departure();
    });
    spawned.map(drop).inspect_err(|_| server.note_departure())
}

/// Tells whoever connects to the socket that `path` will name what this worker is doing.
pub fn report_on(server: &'static Server, path: &Path) -> io::Result<()> {
    // The file belongs to a lock that has passed to this worker.
    let listener = socket::listen(path)?;
    let report = move || {
        loop {
            if let Ok(Some(mut peer)) = socket::accept(&listener) {
                let _ = peer.write_all(&opencl_ext_core::format::to_bytes(&server.status()));
            }
        }
    };
    std::thread::Builder::new().name("status".into()).spawn(report).map(drop)
}
