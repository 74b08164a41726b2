//! The shared worker of a device: how a backend finds or starts it, and the background worker that
//! owns it. That owner never loads a driver; it is there to reap the worker, and to end it with the
//! server.

use std::hash::BuildHasher;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::Mode;
use opencl_ext_core::protocol::choice::choose;
use pgrx::{pg_guard, pg_sys};

use super::meeting::{connect, folder, status_socket, try_lock};
use super::process::{Process, identity};
use super::{catalogue, failed_to_start};
use crate::error::{Error, Result};
use crate::pg::background::{self, Background};
use crate::settings;

const POLL: Duration = Duration::from_millis(2);
const WATCH: Duration = Duration::from_millis(100);

/// A device's platform and number.
type Address = (u32, u32);

/// A worker that has outlived its library thereby serves only the backends that still run that library.
fn socket_name((platform, device): Address) -> String {
    format!("{:08x}-device-{platform}-{device}", identity())
}

/// The device that a link leads to, and a connection to its worker.
fn follow(link: &Path) -> Option<(Address, Option<UnixStream>)> {
    let target = std::fs::read_link(link).ok()?;
    let (platform, device) = target.to_str()?.split_once("-device-")?.1.split_once('-')?;
    Some(((platform.parse().ok()?, device.parse().ok()?), connect(link).ok()))
}

/// A connection to the worker of the device that `wanted` means, and that device as `platform:device`.
pub fn reach(wanted: &str) -> Result<(UnixStream, String)> {
    // Listing the devices takes a tenth of a second, so what each value means is kept as a link.
    let digest =
        foldhash::quality::FixedState::default().hash_one((identity(), wanted.trim().to_lowercase()));
    let folder = folder().map_err(failed_to_start)?;
    let (link, start) = (folder.join(format!("choice-{digest:016x}")), Instant::now());
    let (mut lock, mut owner) = (None, None::<Background>);
    loop {
        match follow(&link) {
            Some(((platform, device), Some(socket))) => return Ok((socket, format!("{platform}:{device}"))),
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
                std::os::unix::fs::symlink(socket_name((device.platform, device.number)), &link)
                    .map_err(failed_to_start)?;
                continue;
            }
            Some(((platform, device), None)) if owner.is_none() => {
                let argument = u64::from(identity()) << 32 | u64::from(platform) << 16 | u64::from(device);
                let started = Background::start(c"opencl shared worker", c"opencl_shared_worker", argument);
                owner =
                    Some(started.ok_or_else(|| {
                        failed_to_start(io::Error::other("no background worker slot is free"))
                    })?);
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

#[pg_guard]
#[unsafe(no_mangle)]
pub extern "C-unwind" fn opencl_shared_worker(argument: pg_sys::Datum) {
    background::initialize();
    let (wanted, address) = ((argument.value() >> 32) as u32, argument.value() as u32);
    let address = (address >> 16, address & 0xffff);
    if wanted != identity() {
        pgrx::log!(
            "a session that has loaded another build of opencl_ext must reconnect to use the shared worker"
        );
    } else if let Err(error) = folder().and_then(|folder| own(folder.join(socket_name(address)))) {
        pgrx::log!("the shared OpenCL worker could not be started: {error}");
    }
}

fn own(path: PathBuf) -> io::Result<()> {
    // The last owner may not yet have noticed that its worker has ended.
    let _lock = loop {
        match try_lock(&path)? {
            Some(lock) => break lock,
            None if connect(&path).is_ok() => return Ok(()),
            None => background::sleep(POLL),
        }
    };
    let _ = std::fs::remove_file(&path);
    let mut worker =
        Process::start(Mode::Shared, UnixListener::bind(&path)?.into(), Some(&status_socket(&path)))?;
    while worker.fate().is_none() && !worker.is_stopped() {
        background::sleep(WATCH);
    }
    match worker.fate().unwrap_or("was stopped") {
        "exited with status 0" => {}
        fate => pgrx::log!("the shared OpenCL worker {fate}"),
    }
    Ok(())
}
