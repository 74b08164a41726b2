//! Dynamic background workers.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, RawFd};
use std::time::Duration;

use pgrx::pg_sys;

use super::compat;

const WAKING: u32 = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;

/// A background worker that this backend has asked for. The handle is in the current memory context.
pub struct Background(*mut pg_sys::BackgroundWorkerHandle);

fn put(field: &mut [c_char], text: &CStr) {
    field.iter_mut().zip(text.to_bytes()).for_each(|(character, &byte)| *character = byte as c_char);
}

fn description(name: &CStr, function: &CStr, argument: u64) -> pg_sys::BackgroundWorker {
    let mut worker = pg_sys::BackgroundWorker {
        bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as i32,
        bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_ConsistentState,
        bgw_restart_time: pg_sys::BGW_NEVER_RESTART,
        bgw_main_arg: argument.into(),
        ..Default::default()
    };
    put(&mut worker.bgw_name, name);
    put(&mut worker.bgw_type, name);
    put(&mut worker.bgw_library_name, c"opencl_ext");
    put(&mut worker.bgw_function_name, function);
    worker
}

/// Whether the postmaster is loading the library for `shared_preload_libraries`.
pub fn is_preloading() -> bool {
    // SAFETY: a process has one thread.
    unsafe { pg_sys::process_shared_preload_libraries_in_progress }
}

impl Background {
    /// Starts a worker that runs `function` of this library once. Returns `None` if there is no free slot.
    pub fn start(name: &CStr, function: &CStr, argument: u64) -> Option<Self> {
        let (mut worker, mut handle) = (description(name, function, argument), std::ptr::null_mut());
        // SAFETY: the description is complete, and its strings are short and end in zeros.
        unsafe { pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle) }.then_some(Self(handle))
    }

    /// Registers a worker that starts with the server. The library must be being preloaded.
    pub fn start_with_server(name: &CStr, function: &CStr) {
        // SAFETY: as above.
        unsafe { pg_sys::RegisterBackgroundWorker(&mut description(name, function, 0)) }
    }

    pub fn has_ended(&self) -> bool {
        // SAFETY: the handle is alive.
        unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) == pg_sys::BgwHandleStatus::BGWH_STOPPED }
    }
}

/// Sets up a background worker that has just started. It connects to no database, but appears in
/// `pg_stat_activity`.
pub fn initialize() {
    take_signals();
    // SAFETY: this is a background worker's start.
    unsafe { pg_sys::BackgroundWorkerInitializeConnection(std::ptr::null(), std::ptr::null(), 0) };
}

pub(super) fn take_signals() {
    // SAFETY: both handlers only set flags.
    unsafe {
        compat::on_signal(libc::SIGTERM, Some(compat::die));
        compat::on_signal(libc::SIGHUP, Some(compat::SignalHandlerForConfigReload));
        pg_sys::BackgroundWorkerUnblockSignals();
    }
}

/// Reads the configuration files again if the server has been told to.
pub fn reload_settings() {
    // SAFETY: only the signal's handler sets the flag, and the caller is in no transaction.
    unsafe {
        if (&raw const pg_sys::ConfigReloadPending).read_volatile() != 0 {
            (&raw mut pg_sys::ConfigReloadPending).write_volatile(0);
            pg_sys::ProcessConfigFile(pg_sys::GucContext::PGC_SIGHUP);
        }
    }
}

/// Truncates a file when this process ends, for whatever reason short of a crash.
pub fn empty_at_exit(file: File) {
    unsafe extern "C-unwind" fn empty(_code: c_int, descriptor: pg_sys::Datum) {
        // SAFETY: the descriptor has been given up to this callback, which runs once.
        let _ = unsafe { File::from_raw_fd(descriptor.value() as RawFd) }.set_len(0);
    }
    // SAFETY: the callback raises nothing.
    unsafe { pg_sys::before_shmem_exit(Some(empty), file.into_raw_fd().into()) }
}

/// Keeps PostgreSQL's cache of open files from using so many of the process's descriptors.
pub fn reserve_descriptors(count: usize) {
    // SAFETY: no precondition.
    (0..count).for_each(|_| unsafe { pg_sys::ReserveExternalFD() });
}

/// `max_worker_processes`.
pub fn slots() -> i32 {
    // SAFETY: it is set when the server starts.
    unsafe { pg_sys::max_worker_processes }
}

pub fn is_autovacuum() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_AUTOVAC_WORKER }
}

/// Sleeps for `duration`. A cancel, a shutdown or the postmaster's death ends the sleep early.
pub fn sleep(duration: Duration) {
    let (events, milliseconds) = (WAKING as i32, duration.as_millis() as _);
    // SAFETY: the latch is this process's.
    unsafe { pg_sys::WaitLatch(pg_sys::MyLatch, events, milliseconds, pg_sys::PG_WAIT_EXTENSION) };
    wake();
}

/// As [`sleep`], but it also ends when the socket can be read.
pub fn wait_to_read(socket: BorrowedFd, longest: Duration) {
    let (events, milliseconds) =
        ((WAKING | pg_sys::WL_SOCKET_READABLE) as i32, longest.as_micros().div_ceil(1000) as _);
    // SAFETY: the latch is this process's, and the socket is open.
    unsafe {
        pg_sys::WaitLatchOrSocket(
            pg_sys::MyLatch,
            events,
            socket.as_raw_fd(),
            milliseconds,
            pg_sys::PG_WAIT_EXTENSION,
        )
    };
    wake();
}

fn wake() {
    // SAFETY: the latch is this process's.
    unsafe { pg_sys::ResetLatch(pg_sys::MyLatch) };
    super::check_for_interrupts();
}
