//! Starts a worker process, and sees to it that it is ended and reaped.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::Mode;
use pgrx::pg_sys;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};

use crate::settings;

static PROGRAM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/worker"));
/// How long to wait for a killed worker: briefly, or, since nobody can reap it later, at exit.
const TIMEOUT: Duration = Duration::from_millis(100);
const TIMEOUT_AT_EXIT: Duration = Duration::from_secs(5);
/// A debugger or a profiler may stop a worker briefly.
const LONGEST_STOP: Duration = Duration::from_secs(2);

thread_local! {
    /// Workers that have not been reaped, and whether each has been killed.
    static CHILDREN: RefCell<ManuallyDrop<Vec<(Pid, bool)>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
    static EXIT_HOOKED: Cell<bool> = const { Cell::new(false) };
}

pub struct Process {
    pid: Pid,
    /// What has become of it, once that is known.
    fate: Option<String>,
    stopped_at: Option<Instant>,
}

impl Process {
    /// `socket` becomes its standard input.
    pub fn start(mode: Mode, socket: OwnedFd, status: Option<&Path>) -> io::Result<Self> {
        reap_killed(Duration::ZERO);
        let installed = settings::worker_path();
        let embedded = installed.is_none().then(in_memory).transpose()?;
        let path = installed.unwrap_or_else(|| {
            format!("/proc/self/fd/{}", embedded.as_ref().map_or(0, File::as_raw_fd)).into()
        });
        // In a group of its own, because a cancel signals the backend's whole group.
        let mut command = Command::new(path);
        command
            .arg0("opencl_ext_worker")
            .arg(mode.name())
            .arg(settings::cache_directory())
            .args(status)
            .process_group(0);
        CHILDREN.with_borrow_mut(|children| children.reserve(1));
        let pid = Pid::from_child(&command.stdin(socket).stdout(io::stderr()).spawn()?);
        CHILDREN.with_borrow_mut(|children| children.push((pid, false)));
        if !EXIT_HOOKED.replace(true) {
            // SAFETY: the callback calls nothing of PostgreSQL's.
            unsafe { pg_sys::on_proc_exit(Some(at_exit), pg_sys::Datum::null()) };
        }
        Ok(Self { pid, fate: None, stopped_at: None })
    }

    pub fn pid(&self) -> u32 {
        self.pid.as_raw_pid() as u32
    }

    /// How it has ended, if it has.
    pub fn fate(&mut self) -> Option<&str> {
        let options = WaitOptions::NOHANG | WaitOptions::UNTRACED | WaitOptions::CONTINUED;
        if self.fate.is_none()
            && let Ok(Some((_, status))) = waitpid(Some(self.pid), options)
        {
            self.stopped_at = status.stopped().then(Instant::now);
            let exited = status.exit_status().map(|code| format!("exited with status {code}"));
            self.fate =
                exited.or(status.terminating_signal().map(|signal| format!("was ended by signal {signal}")));
            if self.fate.is_some() {
                CHILDREN.with_borrow_mut(|children| children.retain(|child| child.0 != self.pid));
            }
        }
        self.fate.as_deref()
    }

    /// Whether, as of the last look at its fate, it has been stopped for more than a moment.
    pub fn is_stopped(&self) -> bool {
        self.stopped_at.is_some_and(|since| since.elapsed() > LONGEST_STOP)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        kill(|pid| pid == self.pid);
        reap_killed(TIMEOUT);
    }
}

fn in_memory() -> io::Result<File> {
    // Kernels since 6.3 may want to be told that it will be run; older ones reject the flag.
    let create = |flags| memfd_create(c"opencl_ext_worker", MemfdFlags::CLOEXEC | flags);
    let mut file = File::from(create(MemfdFlags::EXEC).or_else(|_| create(MemfdFlags::empty()))?);
    file.write_all(PROGRAM)?;
    // A file that is open for writing cannot be run.
    File::open(format!("/proc/self/fd/{}", file.as_raw_fd()))
}

/// Only a child that has not been reaped is signalled, so its pid cannot be another process's.
fn kill(chosen: impl Fn(Pid) -> bool) {
    CHILDREN.with_borrow_mut(|children| {
        for (pid, killed) in children.iter_mut().filter(|(pid, _)| chosen(*pid)) {
            // The group has any compiler that a driver has started.
            let _ = kill_process_group(*pid, Signal::KILL).or_else(|_| kill_process(*pid, Signal::KILL));
            *killed = true;
        }
    });
}

fn reap_killed(timeout: Duration) {
    let start = Instant::now();
    CHILDREN.with_borrow_mut(|children| {
        loop {
            children.retain(|&(pid, killed)| {
                !killed || matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None))
            });
            if start.elapsed() >= timeout || children.iter().all(|child| !child.1) {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    });
}

/// Where the postmaster is process 1, it would take an orphan's death for a backend's crash.
extern "C-unwind" fn at_exit(_code: i32, _argument: pg_sys::Datum) {
    kill(|_| true);
    reap_killed(TIMEOUT_AT_EXIT);
}
