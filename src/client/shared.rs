//! The shared worker of a device: how a backend finds or starts it, and the background worker that
//! owns it. That owner never loads a driver; it is there to reap the worker, and to end it with the
//! server.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opencl_ext_core::format::to_bytes;
use opencl_ext_core::protocol::Mode;
use opencl_ext_core::protocol::choice::choose;
use opencl_ext_core::protocol::socket::{connect, listen, share_file};
use pgrx::pg_sys;

use super::channel::{catalogue, failed_to_start};
use super::helper::{self, Address};
use super::process::Process;
use crate::error::{Error, Result};
use crate::pg::background::{self, Background};
use crate::pg::entry::enter;
use crate::pg::report::notice;
use crate::runtime_dir::{file_for_device, folder, identity, status_file, try_lock};
use crate::settings;

const CHOICE: &str = "choice";
const POLL: Duration = Duration::from_millis(2);
const WATCH: Duration = Duration::from_millis(100);

/// The file that names the socket of a device's worker. A worker that has outlived its library serves only
/// the backends that still run that library.
fn socket_file(folder: &Path, address: Address) -> PathBuf {
    folder.join(format!("{:08x}-device-{}-{}", identity(), address.0, address.1))
}

/// The device that a file records as chosen.
fn chosen(choice: &Path) -> Option<Address> {
    postcard::from_bytes(&std::fs::read(choice).ok()?).ok()
}

/// That device, and a connection to its worker.
fn follow(folder: &Path, choice: &Path) -> Option<(Address, Option<UnixStream>)> {
    let address = chosen(choice)?;
    Some((address, connect(&socket_file(folder, address)).ok()))
}

/// As [`find_or_start`], if that worker is running.
pub fn find_running(wanted: &str) -> Option<(UnixStream, String)> {
    let (address, socket) = follow(&folder().ok()?, &file_for_device(CHOICE, wanted).ok()?)?;
    Some((socket?, helper::device_setting(address)))
}

/// Whether the shared worker of a device has its context, and so answers a new client as quickly as any request.
pub fn is_open(wanted: &str) -> bool {
    let share = || {
        let address = chosen(&file_for_device(CHOICE, wanted).ok()?)?;
        std::fs::File::open(share_file(&status_file(&socket_file(&folder().ok()?, address)))).ok()
    };
    share().is_some_and(|file| file.try_lock_shared().is_err())
}

/// A connection to the worker of the device that `wanted` means, and that device as `platform:device`.
pub fn find_or_start(wanted: &str) -> Result<(UnixStream, String)> {
    // Listing the devices takes a tenth of a second, so what each value means is kept in a file.
    let folder = folder().map_err(failed_to_start)?;
    let (choice, start) = (file_for_device(CHOICE, wanted).map_err(failed_to_start)?, Instant::now());
    let (mut lock, mut owner) = (None, None::<Background>);
    loop {
        match follow(&folder, &choice) {
            Some((address, Some(socket))) => return Ok((socket, helper::device_setting(address))),
            _ if lock.is_none() => {
                lock = try_lock(&folder.join("start")).map_err(failed_to_start)?;
                if lock.is_some() {
                    continue;
                }
            }
            None => {
                let platforms = catalogue()?;
                let device = choose(
                    wanted,
                    &platforms.iter().flat_map(|platform| &platform.devices).collect::<Vec<_>>(),
                )?;
                std::fs::write(&choice, to_bytes(&(device.platform, device.number)))
                    .map_err(failed_to_start)?;
                continue;
            }
            Some((address, None)) if owner.is_none() => {
                let started = helper::start(c"opencl shared worker", c"opencl_shared_worker", address);
                owner = Some(started.ok_or(Error::NoSlotForWorker)?);
            }
            Some(_) if owner.as_ref().is_some_and(Background::has_ended) => {
                return Err(Error::Worker("ended at once".into()));
            }
            Some(_) => {}
        }
        if settings::worker_timeout().is_some_and(|limit| start.elapsed() > limit) {
            return Err(Error::Worker("did not start in time".into()));
        }
        background::sleep(POLL);
    }
}

/// # Safety
/// Only the postmaster's new background worker calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn opencl_shared_worker(argument: pg_sys::Datum) {
    let serve = |address| {
        if let Err(error) = folder().and_then(|folder| supervise_worker(socket_file(&folder, address))) {
            notice(format!("the shared OpenCL worker could not be started: {error}")).log();
        }
    };
    // SAFETY: the caller's promise.
    unsafe { enter(|| helper::begin(argument).map(serve)) };
}

fn supervise_worker(path: PathBuf) -> io::Result<()> {
    // The last owner may not yet have noticed that its worker has ended.
    let _lock = loop {
        match try_lock(&path)? {
            Some(lock) => break lock,
            None if connect(&path).is_ok() => return Ok(()),
            None => background::sleep(POLL),
        }
    };
    let mut worker = Process::start(Mode::Shared, listen(&path)?.into(), Some(&status_file(&path)))?;
    helper::start_autoprewarm();
    while worker.fate().is_none() && !worker.is_stopped() {
        background::sleep(WATCH);
    }
    match worker.fate().unwrap_or("was stopped") {
        "exited with status 0" => {}
        fate => notice(format!("the shared OpenCL worker {fate}")).log(),
    }
    Ok(())
}
