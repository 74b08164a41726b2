//! What all sessions of a worker share.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::{Client, Mode, WorkerStatus};
use parking_lot::Mutex;
use rustix::net::{Shutdown, shutdown};

use crate::context::Context;
use crate::opening::Opening;

/// How long a shared worker waits for its first client.
const FIRST_CLIENT: Duration = Duration::from_secs(60);

pub struct Server {
    pub mode: Mode,
    pub opening: Opening,
    clients: Mutex<Clients>,
    pub listener: OnceLock<UnixListener>,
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

    pub fn note_arrival(&self) {
        self.clients.lock().count += 1;
    }

    pub fn note_departure(&self) {
        self.clients.lock().count -= 1;
    }

    /// Whether it has had no client for as long as it was to wait for one.
    pub fn is_unwanted(&self) -> bool {
        let clients = self.clients.lock();
        let overdue = clients.deadline.is_some_and(|deadline| deadline < Instant::now());
        clients.count == 0 && overdue && !self.opening.is_under_way()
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

    pub fn status(&self) -> WorkerStatus {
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
