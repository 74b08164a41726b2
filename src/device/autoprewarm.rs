//! `opencl.autoprewarm`: a background worker that has the indexes in [`super::prewarm_list`] loaded again after a
//! restart.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use pgrx::pg_sys::{Datum, Oid};

use super::loader;
use super::prewarm_list::{file, folder};
use crate::client::{self, AUTOPREWARM};
use crate::pg::background::{self, Background};
use crate::pg::entry::enter;
use crate::pg::{database_worker, shared_memory};
use crate::{runtime_dir, settings};

const POLL: Duration = Duration::from_millis(20);

/// Starts the worker with the server if the library is preloaded, and otherwise with the first backend that loads it.
pub fn init() {
    if !settings::AUTOPREWARM.get() {
        return;
    }
    if background::is_preloading() {
        Background::start_with_server(AUTOPREWARM.0, AUTOPREWARM.1);
    } else if shared_memory::word(c"opencl_autoprewarm").is_ok_and(|word| word.swap(1, SeqCst) == 0) {
        client::start_autoprewarm();
    }
}

/// # Safety
/// Only the postmaster's new background worker calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn opencl_autoprewarm(_argument: Datum) {
    // SAFETY: the caller's promise.
    unsafe { enter(reload) };
}

fn reload() -> Option<()> {
    background::initialize();
    let _lock = runtime_dir::try_lock(&runtime_dir::folder().ok()?.join("autoprewarm")).ok()??;
    let mut jobs = BTreeMap::<(u32, String), Vec<Oid>>::new();
    for path in fs::read_dir(folder()).ok()?.flatten().map(|entry| entry.path()) {
        let read = || {
            let (database, index) = path.file_name()?.to_str()?.split_once('-')?;
            Some(((database.parse().ok()?, fs::read_to_string(&path).ok()?), index.parse::<u32>().ok()?))
        };
        read().into_iter().for_each(|(job, index)| jobs.entry(job).or_default().push(index.into()));
    }
    for ((database, device), mut indexes) in jobs {
        if !database_worker::has_database(database.into()) {
            indexes.iter().for_each(|&index| _ = fs::remove_file(file(database.into(), index)));
            continue;
        }
        // If not all fit, the newest partitions are the likeliest to be read.
        indexes.sort_by_key(|index| std::cmp::Reverse(index.to_u32()));
        while runtime_dir::loader_slot().ok()?.is_none() {
            background::sleep(POLL);
        }
        let loader = loader::start_for_indexes(database.into(), device, &indexes)?;
        while !loader.has_ended() {
            background::sleep(POLL);
        }
    }
    Some(())
}
