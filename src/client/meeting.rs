//! The folder in which a server's backends and workers find each other.
//!
//! It is in the data directory, so it holds only plain files, with the permissions that PostgreSQL's own
//! have: tools that copy or rewind a cluster meet nothing unusual. Whatever must be counted or be unique is
//! a file lock, which the kernel frees however its holder ends.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use opencl_ext_core::protocol::WorkerStatus;
use opencl_ext_core::protocol::socket::connect;

use crate::pg::background;
use crate::settings;

/// Within the data directory, which is the working directory. Base backups pass over this name.
const ROOT: &str = "pgsql_tmp_opencl_workers";
const STATUS: &str = "status";
/// A worker that takes longer to describe itself is left out.
const STATUS_PATIENCE: Duration = Duration::from_millis(200);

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

/// One of the `opencl.max_contexts` places for a backend's own worker.
pub fn free_slot() -> io::Result<Option<(File, PathBuf)>> {
    let folder = folder()?;
    for number in 0..settings::MAX_CONTEXTS.get() {
        let path = folder.join(format!("slot-{number}"));
        if let Some(lock) = try_lock(&path)? {
            return Ok(Some((lock, status_file(&path))));
        }
    }
    Ok(None)
}

/// What each of the server's workers says of itself.
pub fn workers() -> io::Result<Vec<WorkerStatus>> {
    let ask = |path: PathBuf| {
        let (mut socket, mut bytes, start) = (connect(&path).ok()?, Vec::new(), Instant::now());
        while let Err(error) = socket.read_to_end(&mut bytes) {
            if error.kind() != io::ErrorKind::WouldBlock || start.elapsed() > STATUS_PATIENCE {
                return None;
            }
            background::sleep(Duration::from_millis(1));
        }
        postcard::from_bytes(&bytes).ok()
    };
    let paths = fs::read_dir(folder()?)?.flatten().map(|entry| entry.path());
    Ok(paths
        .filter(|path| path.extension().is_some_and(|extension| extension == STATUS))
        .filter_map(ask)
        .collect())
}
