//! Keeps the worker from harming the server, and from outliving its backend.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, Signal};

/// Must run while there is no other thread and no descriptor of our own but `socket`.
pub fn detach(socket: &OwnedFd) -> io::Result<()> {
    close_inherited(socket.as_raw_fd())?;
    // This ends even a worker that is stopped, or stuck in its driver.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    // A driver's core file would land in the data directory, and can be gigabytes.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    // If memory runs out, losing the worker costs a query, and losing a backend restarts the server.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let _ = std::fs::write("/proc/self/comm", "opencl_worker");
    // A shared worker has a descriptor for each backend.
    let files = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    Ok(())
}

/// Ends the process when the backend closes `socket`, even while the driver is at work.
pub fn end_with(socket: &OwnedFd) -> io::Result<()> {
    let watched = socket.try_clone()?;
    std::thread::Builder::new().name("watchdog".into()).spawn(move || {
        while poll(&mut [PollFd::new(&watched, PollFlags::RDHUP)], None).is_err() {}
        exit(0)
    })?;
    Ok(())
}

/// The backend's files and its client's connection must not stay open here.
fn close_inherited(keep: i32) -> io::Result<()> {
    let names = std::fs::read_dir("/proc/self/fd")?.flatten();
    let descriptors: Vec<i32> = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    for descriptor in descriptors.into_iter().filter(|&descriptor| descriptor > 2 && descriptor != keep) {
        // SAFETY: nothing in this process owns these. The listing's own is closed already, and
        // closing it again fails harmlessly, since no other thread can have reused its number.
        unsafe { libc::close(descriptor) };
    }
    Ok(())
}

/// Ends the process without running the drivers' exit handlers, which can crash or hang.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no precondition.
    unsafe { libc::_exit(status) }
}

/// Debian's tools start a server with no `PATH`, and PoCL then cannot find the linker.
/// Must run while there is no other thread.
pub fn ensure_search_path() {
    if std::env::var_os("PATH").is_none() {
        // SAFETY: there is no other thread.
        unsafe { std::env::set_var("PATH", "/usr/local/bin:/usr/bin:/bin") };
    }
}

/// Gives drivers that need a cache folder one that the server can write, unless they have been told.
/// Must run while there is no other thread.
pub fn direct_driver_caches(directory: &std::path::Path) {
    for (variable, folder) in crate::program_cache::DRIVER_CACHES {
        let folder = directory.join(folder);
        if std::env::var_os(variable).is_none() && std::fs::create_dir_all(&folder).is_ok() {
            // SAFETY: there is no other thread.
            unsafe { std::env::set_var(variable, folder) };
        }
    }
}
