//! What all sessions of a worker share, and the sockets on which it listens.

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::{Client, Mode, WorkerStatus, socket};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{Shutdown, shutdown};

use crate::context::Context;
use crate::opening::Opening;
use crate::session;

/// How long a shared worker waits for its first client.
const FIRST_CLIENT: Duration = Duration::from_secs(60);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Server {
    pub mode: Mode,
    pub opening: Opening,
    clients: Mutex<Clients>,
    listener: OnceLock<UnixListener>,
    retired: AtomicBool,
}

struct Clients {
    count: u32,
    /// In a backend's own worker, that backend.
    owner: Option<Client>,
    /// When to end if nobody has come; `None` for never.
    deadline: Option<Instant>,
}

impl Server {
    pub fn new(mode: Mode, cache: PathBuf, status: Option<PathBuf>) -> Self {
        let clients =
            Mutex::new(Clients { count: 0, owner: None, deadline: Some(Instant::now() + FIRST_CLIENT) });
        let (listener, retired) = Default::default();
        Self { mode, opening: Opening::new(mode, cache, status), clients, listener, retired }
    }

    /// Notes whose worker this is.
    pub fn introduce(&self, client: Client) {
        self.clients.lock().owner = Some(client);
    }

    /// Serves each backend that connects in a thread of its own, until none has for a while.
    pub fn accept(&'static self, listener: UnixListener) -> io::Result<()> {
        let listener = self.listener.get_or_init(|| listener);
        loop {
            if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&TICK)).unwrap_or(0) == 0 {
                let clients = self.clients.lock();
                let overdue = clients.deadline.is_some_and(|deadline| deadline < Instant::now());
                if clients.count == 0 && overdue && !self.opening.is_under_way() {
                    return Ok(());
                }
                continue;
            }
            // The session that retired it is about to end the process.
            while self.is_retired() {
                std::thread::park();
            }
            // A client that cannot be served sees its connection closed; the others go on.
            if let Err(error) =
                socket::accept(listener).and_then(|peer| peer.map_or(Ok(()), |peer| self.admit(peer)))
            {
                eprintln!("opencl_ext worker: could not accept a backend: {error}");
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    /// Lets loaders use a backend's own context.
    pub fn admit_loaders(&'static self, status: &Path) -> io::Result<()> {
        let listener = socket::listen(&socket::loader_file(status))?;
        let admit = move || {
            loop {
                let _ = socket::accept(&listener).map(|peer| peer.map(|peer| self.admit(peer)));
            }
        };
        std::thread::Builder::new().name("loaders".into()).spawn(admit).map(drop)
    }

    fn admit(&'static self, socket: UnixStream) -> io::Result<()> {
        self.clients.lock().count += 1;
        let spawned = std::thread::Builder::new().name("session".into()).spawn(move || {
            // An error here is the client's: it went away, or spoke out of turn.
            let _ = session::serve(socket, self, false);
            self.clients.lock().count -= 1;
        });
        spawned.map(drop).inspect_err(|_| self.clients.lock().count -= 1)
    }

    /// Refuses new backends, so that one which hears of a fault and tries again starts another worker.
    pub fn retire(&self) {
        self.retired.store(true, SeqCst);
        let _ = self.listener.get().map(|listener| shutdown(listener, Shutdown::Read));
    }

    pub fn is_retired(&self) -> bool {
        self.retired.load(SeqCst)
    }

    /// Notes until when a departing session would have kept the context; `None` for ever.
    pub fn linger(&self, deadline: Option<Instant>) {
        self.clients.lock().deadline = deadline;
    }

    /// Tells whoever connects to the socket that `path` will name what this worker is doing.
    pub fn report_on(&'static self, path: &Path) -> io::Result<()> {
        // The file belongs to a lock that has passed to this worker.
        let listener = socket::listen(path)?;
        let report = move || {
            loop {
                if let Ok(Some(mut peer)) = socket::accept(&listener) {
                    let _ = peer.write_all(&opencl_ext_core::format::to_bytes(&self.status()));
                }
            }
        };
        std::thread::Builder::new().name("status".into()).spawn(report).map(drop)
    }

    fn status(&self) -> WorkerStatus {
        let context = self.opening.context();
        let (device, usage) = (
            context.map(|context| context.opened.device.description()),
            context.map(Context::usage).unwrap_or_default(),
        );
        let clients = self.clients.lock();
        let count = if self.mode == Mode::Backend { 1 } else { clients.count };
        WorkerStatus {
            pid: std::process::id(),
            mode: self.mode,
            owner: clients.owner,
            clients: count,
            device,
            usage,
        }
    }
}
