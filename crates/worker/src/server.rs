//! What all sessions of a worker share, and the sockets on which it listens.

use std::io::{self, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::{Client, Mode, WorkerStatus};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::context::Context;
use crate::driver::Result;
use crate::session;

/// How long a shared worker waits for its first client.
const FIRST_CLIENT: Duration = Duration::from_secs(60);
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Server {
    pub mode: Mode,
    cache: PathBuf,
    context: OnceLock<Result<Context>>,
    clients: Mutex<Clients>,
}

struct Clients {
    count: u32,
    /// In a backend's own worker, that backend.
    owner: Option<Client>,
    /// When to end if nobody has come; `None` for never.
    deadline: Option<Instant>,
}

impl Server {
    pub fn new(mode: Mode, cache: PathBuf) -> Self {
        let clients =
            Mutex::new(Clients { count: 0, owner: None, deadline: Some(Instant::now() + FIRST_CLIENT) });
        Self { mode, cache, context: OnceLock::new(), clients }
    }

    /// The context, and whether it was made for this client.
    pub fn open(&self, device: &str, client: Client) -> Result<(&Context, bool)> {
        self.clients.lock().owner = (self.mode == Mode::Backend).then_some(client);
        let mut made = false;
        let context = self.context.get_or_init(|| {
            made = true;
            Context::open(device, &self.cache, self.mode)
        });
        context.as_ref().map(|context| (context, made)).map_err(Clone::clone)
    }

    /// Serves each backend that connects in a thread of its own, until none has for a while.
    pub fn accept(&'static self, listener: &UnixListener) -> io::Result<()> {
        loop {
            if poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&TICK)).unwrap_or(0) == 0 {
                let clients = self.clients.lock();
                if clients.count == 0 && clients.deadline.is_some_and(|deadline| deadline < Instant::now()) {
                    return Ok(());
                }
                continue;
            }
            // A client that cannot be served sees its connection closed; the others go on.
            if let Err(error) = listener.accept().and_then(|(socket, _)| self.admit(socket)) {
                eprintln!("opencl_ext worker: could not accept a backend: {error}");
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    fn admit(&'static self, socket: UnixStream) -> io::Result<()> {
        self.clients.lock().count += 1;
        let spawned = std::thread::Builder::new().name("session".into()).spawn(move || {
            // An error here is the client's: it went away, or spoke out of turn.
            let _ = session::serve(socket, self);
            self.clients.lock().count -= 1;
        });
        spawned.map(drop).inspect_err(|_| self.clients.lock().count -= 1)
    }

    /// Notes until when a departing session would have kept the context; `None` for ever.
    pub fn linger(&self, deadline: Option<Instant>) {
        self.clients.lock().deadline = deadline;
    }

    /// Tells whoever connects to `path` what this worker is doing.
    pub fn report_on(&'static self, path: &Path) -> io::Result<()> {
        // The name belongs to a lock that has passed to this worker.
        let _ = std::fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        let report = move || {
            for mut socket in listener.incoming().flatten() {
                let _ = socket.write_all(&opencl_ext_core::format::to_bytes(&self.status()));
            }
        };
        std::thread::Builder::new().name("status".into()).spawn(report).map(drop)
    }

    fn status(&self) -> WorkerStatus {
        let context = self.context.get().and_then(|context| context.as_ref().ok());
        let (device, usage) = (
            context.map(|own| own.opened.device.description()),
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
