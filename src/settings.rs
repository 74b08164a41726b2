//! The `opencl.*` settings.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::time::Duration;

use opencl_ext_core::protocol::Mode;
use pgrx::guc::{GucContext, GucFlags, GucRegistry, GucSetting};

use crate::pg::text::readable;

const DEFAULT_IDLE_TIMEOUT: i32 = 600_000;

pub static ENABLED: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static EXPLAIN_DECLINED: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static FALLBACK: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static LOG_FALLBACKS: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static FOLLOW_CHANGES: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static SEAL_IN_BACKGROUND: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static AUTOPREWARM: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static MAX_CONTEXTS: GucSetting<i32> = GucSetting::<i32>::new(4);
static CONTEXT: GucSetting<Sharing> = GucSetting::<Sharing>::new(Sharing::Backend);
static IDLE_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(DEFAULT_IDLE_TIMEOUT);
static DEVICE: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c"auto"));
static MEMORY_LIMIT: GucSetting<i32> = GucSetting::<i32>::new(0);
static WORKER_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(60_000);
static BUILD_TIMEOUT: GucSetting<i32> = GucSetting::<i32>::new(600_000);
static WORKER_PATH: GucSetting<Option<CString>> = GucSetting::<Option<CString>>::new(Some(c""));
/// Base backups pass over names that begin with `pgsql_tmp`.
static CACHE_DIRECTORY: GucSetting<Option<CString>> =
    GucSetting::<Option<CString>>::new(Some(c"pgsql_tmp_opencl"));

#[derive(Clone, Copy, pgrx::PostgresGucEnum)]
enum Sharing {
    #[name = c"backend"]
    Backend,
    #[name = c"shared"]
    Shared,
}

pub fn define() {
    use GucContext::{Sighup, Suset, Userset};
    let plain = GucFlags::default();
    GucRegistry::define_bool_guc(
        c"opencl.enabled",
        c"Lets the planner use opencl indexes.",
        c"The cl_* functions use the device whatever this says.",
        &ENABLED,
        Userset,
        GucFlags::EXPLAIN,
    );
    GucRegistry::define_bool_guc(
        c"opencl.explain_declined",
        c"Gives a notice with the reason when a query does not use an opencl index.",
        c"",
        &EXPLAIN_DECLINED,
        Userset,
        plain,
    );
    GucRegistry::define_bool_guc(
        c"opencl.fallback",
        c"Finishes a query on PostgreSQL's own plan when the device fails.",
        c"When this is off, a device fault is an error.",
        &FALLBACK,
        Userset,
        plain,
    );
    GucRegistry::define_bool_guc(
        c"opencl.log_fallbacks",
        c"Logs the reason when a query that was planned for the device runs on PostgreSQL's own plan.",
        c"",
        &LOG_FALLBACKS,
        Suset,
        plain,
    );
    GucRegistry::define_bool_guc(
        c"opencl.follow_changes",
        c"Lets a background worker keep track of which rows of a changing table are visible.",
        c"When this is off, each query checks its rows on all pages that have changed since the last VACUUM.",
        &FOLLOW_CHANGES,
        Userset,
        plain,
    );
    GucRegistry::define_bool_guc(
        c"opencl.seal_in_background",
        c"Lets a background worker turn inserted rows into segments.",
        c"When this is off, the inserting statement does it.",
        &SEAL_IN_BACKGROUND,
        Userset,
        plain,
    );
    GucRegistry::define_string_guc(
        c"opencl.device",
        c"Chooses the OpenCL device.",
        c"One of auto, gpu, cpu, platform:device, or part of a device's name.",
        &DEVICE,
        Userset,
        plain,
    );
    GucRegistry::define_int_guc(
        c"opencl.memory_limit",
        c"Limits the device memory of each context.",
        c"Zero means a share of the device's memory: half for the first context, or an eighth where the host shares it.",
        &MEMORY_LIMIT,
        0,
        i32::MAX,
        Suset,
        GucFlags::UNIT_KB,
    );
    GucRegistry::define_int_guc(
        c"opencl.worker_timeout",
        c"Sets how long the OpenCL worker may take over one request before it counts as hung.",
        c"Zero means no limit.",
        &WORKER_TIMEOUT,
        0,
        i32::MAX,
        Suset,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_int_guc(
        c"opencl.build_timeout",
        c"Sets how long the OpenCL worker may take to build its kernels before it counts as hung.",
        c"Zero means no limit.",
        &BUILD_TIMEOUT,
        0,
        i32::MAX,
        Suset,
        GucFlags::UNIT_MS,
    );
    GucRegistry::define_string_guc(
        c"opencl.worker_path",
        c"Names an installed copy of the OpenCL worker.",
        c"When this is empty, the copy inside the extension's library is run from memory.",
        &WORKER_PATH,
        Suset,
        plain,
    );
    GucRegistry::define_string_guc(
        c"opencl.cache_directory",
        c"Names the folder for built OpenCL programs.",
        c"A relative path is within the data directory.",
        &CACHE_DIRECTORY,
        Suset,
        plain,
    );
    GucRegistry::define_enum_guc(
        c"opencl.context",
        c"Chooses between an OpenCL context of this backend's own and a shared one.",
        c"",
        &CONTEXT,
        Userset,
        plain,
    );
    GucRegistry::define_int_guc(
        c"opencl.max_contexts",
        c"Limits how many backends have an OpenCL context of their own.",
        c"The others use the shared one.",
        &MAX_CONTEXTS,
        0,
        4096,
        Sighup,
        plain,
    );
    GucRegistry::define_bool_guc(
        c"opencl.autoprewarm",
        c"Has a shared context load the indexes that it has served before a restart.",
        c"",
        &AUTOPREWARM,
        Sighup,
        plain,
    );
    GucRegistry::define_int_guc(
        c"opencl.idle_timeout",
        c"Sets how long an unused OpenCL context is kept.",
        c"Zero means until the backend ends.",
        &IDLE_TIMEOUT,
        0,
        i32::MAX,
        Suset,
        GucFlags::UNIT_MS,
    );
    crate::injection_points::define_settings();
    // SAFETY: the prefix is a static string.
    unsafe { pgrx::pg_sys::MarkGUCPrefixReserved(c"opencl".as_ptr()) };
}

pub fn device() -> String {
    DEVICE.get().map_or_else(String::new, |device| readable(device.to_bytes()))
}

pub fn mode() -> Mode {
    match CONTEXT.get() {
        Sharing::Backend => Mode::Backend,
        Sharing::Shared => Mode::Shared,
    }
}

/// Zero for none.
pub fn idle_timeout() -> Duration {
    Duration::from_millis(IDLE_TIMEOUT.get() as u64)
}

/// How long a table is followed after this backend's query. A follower outlives the backend, so there is always a limit.
pub fn follow_timeout() -> Duration {
    timeout(&IDLE_TIMEOUT).unwrap_or(Duration::from_millis(DEFAULT_IDLE_TIMEOUT as u64))
}

pub fn memory_limit() -> Option<u64> {
    Some(MEMORY_LIMIT.get() as u64 * 1024).filter(|&bytes| bytes > 0)
}

pub fn worker_timeout() -> Option<Duration> {
    timeout(&WORKER_TIMEOUT)
}

pub fn build_timeout() -> Option<Duration> {
    timeout(&BUILD_TIMEOUT)
}

fn timeout(milliseconds: &GucSetting<i32>) -> Option<Duration> {
    Some(Duration::from_millis(milliseconds.get() as u64)).filter(|timeout| !timeout.is_zero())
}

pub fn worker_path() -> Option<PathBuf> {
    Some(path(&WORKER_PATH)).filter(|path| !path.as_os_str().is_empty())
}

/// A backend's working directory is the data directory.
pub fn cache_directory() -> PathBuf {
    std::env::current_dir().unwrap_or_default().join(path(&CACHE_DIRECTORY))
}

fn path(setting: &GucSetting<Option<CString>>) -> PathBuf {
    OsString::from_vec(setting.get().unwrap_or_default().into_bytes()).into()
}

/// `maintenance_work_mem`, in bytes.
pub fn maintenance_memory() -> usize {
    // SAFETY: a backend has one thread.
    unsafe { pgrx::pg_sys::maintenance_work_mem as usize * 1024 }
}

/// `work_mem`, in bytes.
pub fn work_mem() -> usize {
    // SAFETY: a backend has one thread.
    (unsafe { pgrx::pg_sys::work_mem }) as usize * 1024
}

/// The most bytes for the groups that a backend merges, and again for the distinct values of the grouping keys.
/// With less than the floor, tables that have a few undecided rows would often leave the device.
pub fn backend_memory() -> usize {
    const FLOOR: usize = 32 << 20;
    // SAFETY: no precondition.
    FLOOR.max(unsafe { pgrx::pg_sys::get_hash_memory_limit() })
}

/// `enable_seqscan`.
pub fn allows_sequential_scans() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pgrx::pg_sys::enable_seqscan }
}

/// `max_parallel_workers_per_gather`.
pub fn parallel_workers() -> u64 {
    // SAFETY: a backend has one thread.
    unsafe { pgrx::pg_sys::max_parallel_workers_per_gather as u64 }
}

/// `effective_cache_size` or `shared_buffers`, whichever is greater, in pages.
pub fn cache_pages() -> f64 {
    // SAFETY: a backend has one thread.
    unsafe { pgrx::pg_sys::effective_cache_size.max(pgrx::pg_sys::NBuffers).into() }
}
