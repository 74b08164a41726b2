//! The runtime directory, in which a server's backends and workers find each other.
//!
//! It is in the data directory, so it holds only plain files, with the permissions that PostgreSQL's own have: tools
//! that copy or rewind a cluster meet nothing unusual. Whatever must be counted or be unique is a file lock, which the
//! kernel frees however its holder ends. A *slot* is one of a limited number of such locks.

use std::fs::{self, File};
use std::hash::BuildHasher;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use opencl_ext_core::format::to_bytes;
use opencl_ext_core::protocol::WorkerStatus;
use opencl_ext_core::protocol::socket::connect;
use serde::{Deserialize, Serialize};

use crate::pg::background;
use crate::pg::storage::relation::database;
use crate::settings;

/// Within the data directory, which is the working directory. Base backups pass over this name.
const ROOT: &str = "pgsql_tmp_opencl_workers";
const STATUS: &str = "status";
const ACTIVITY: &str = "activity";
/// A worker that takes longer to describe itself is left out.
const STATUS_TIMEOUT: Duration = Duration::from_millis(200);

/// A digest of the worker's sources, which tells this library's workers from those of another build.
pub fn identity() -> u32 {
    const BUILT_WITH: u32 = include!(concat!(env!("OUT_DIR"), "/identity"));
    if crate::injection_points::guarded("same_build") { BUILT_WITH } else { !BUILT_WITH }
}

/// The folder of this run of the server. Making it removes those of earlier runs.
pub fn folder() -> io::Result<PathBuf> {
    // SAFETY: the postmaster sets it before it starts any backend.
    let current = Path::new(ROOT).join(unsafe { pgrx::pg_sys::PgStartTime }.to_string());
    if !current.exists() {
        fs::create_dir_all(&current)?;
        // Release 0.1 closed it to the group.
        fs::set_permissions(ROOT, fs::metadata(&current)?.permissions())?;
        fs::read_dir(ROOT)?
            .flatten()
            .filter(|entry| entry.path() != current)
            .for_each(|entry| _ = fs::remove_dir_all(entry.path()));
    }
    Ok(current)
}

/// A file of some kind that belongs to a value of `opencl.device`.
pub fn file_for_device(kind: &str, device: &str) -> io::Result<PathBuf> {
    let digest =
        foldhash::quality::FixedState::default().hash_one((identity(), device.trim().to_lowercase()));
    Ok(folder()?.join(format!("{kind}-{digest:016x}")))
}

/// The lock of that name, unless another process has it.
pub fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path.with_added_extension("lock"))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

/// The file that names the socket on which the holder of that lock describes itself.
pub fn status_file(path: &Path) -> PathBuf {
    path.with_added_extension(STATUS)
}

/// One of the `opencl.max_contexts` slots for a backend's own worker.
pub fn context_slot() -> io::Result<Option<(File, PathBuf)>> {
    Ok(lock_free_slot("slot", settings::MAX_CONTEXTS.get())?.map(|(lock, path)| (lock, status_file(&path))))
}

/// A slot for a follower or a sealer. Together they take at most half of `max_worker_processes`, so that parallel
/// queries and the shared worker have the rest.
pub fn helper_slot() -> io::Result<Option<(File, PathBuf)>> {
    lock_free_slot("helper", background::slots() / 2)
}

/// A slot for a loader. They take at most a quarter of `max_worker_processes`.
pub fn loader_slot() -> io::Result<Option<File>> {
    Ok(lock_free_slot("loader", (background::slots() / 4).max(1))?.map(|(lock, _)| lock))
}

/// One of the first `count` slots for a statement that falls back because the device is cold.
pub fn fallback_slot(count: i32) -> io::Result<Option<File>> {
    Ok(lock_free_slot("fallback", count)?.map(|(lock, _)| lock))
}

fn lock_free_slot(kind: &str, count: i32) -> io::Result<Option<(File, PathBuf)>> {
    let folder = folder()?;
    for number in 0..count {
        let path = folder.join(format!("{kind}-{number}"));
        if let Some(lock) = try_lock(&path)? {
            return Ok(Some((lock, path)));
        }
    }
    Ok(None)
}

fn files(extension: &str) -> io::Result<impl Iterator<Item = PathBuf>> {
    let paths = fs::read_dir(folder()?)?.flatten().map(|entry| entry.path());
    Ok(paths.filter(move |path| path.extension().is_some_and(|its| its == extension)))
}

/// A follower or a sealer.
#[derive(Serialize, Deserialize)]
pub struct Activity {
    pub pid: u32,
    pub database: u32,
    /// For a sealer, the tail that it is sealing. A follower is asked instead.
    pub sealing: Option<Lag>,
}

/// How far behind a follower or a sealer is.
#[derive(Serialize, Deserialize)]
pub struct Lag {
    pub bytes: u64,
    pub since: SystemTime,
}

/// Describes the holder of a slot, for as long as the returned file is open.
pub fn announce(slot: &Path, sealing: Option<Lag>) -> io::Result<File> {
    let activity = &Activity { pid: std::process::id(), database: database().to_u32(), sealing };
    let mut file = File::create(slot.with_added_extension(ACTIVITY))?;
    file.lock().and_then(|()| file.write_all(&to_bytes(activity))).map(|()| file)
}

pub fn announcements() -> io::Result<Vec<Activity>> {
    let is_held = |path: &PathBuf| File::open(path).is_ok_and(|file| file.try_lock_shared().is_err());
    Ok(files(ACTIVITY)?
        .filter(is_held)
        .filter_map(|path| postcard::from_bytes(&fs::read(path).ok()?).ok())
        .collect())
}

/// What each of the server's workers says of itself.
pub fn workers() -> io::Result<Vec<WorkerStatus>> {
    let ask = |path: PathBuf| {
        let (mut socket, mut bytes, start) = (connect(&path).ok()?, Vec::new(), Instant::now());
        while let Err(error) = socket.read_to_end(&mut bytes) {
            if error.kind() != io::ErrorKind::WouldBlock || start.elapsed() > STATUS_TIMEOUT {
                return None;
            }
            background::sleep(Duration::from_millis(1));
        }
        postcard::from_bytes(&bytes).ok()
    };
    Ok(files(STATUS)?.filter_map(ask).collect())
}
