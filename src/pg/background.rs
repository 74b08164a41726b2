//! Dynamic background workers.

use std::ffi::{CStr, c_char};
use std::time::Duration;

use pgrx::pg_sys;

unsafe extern "C-unwind" {
    fn die(signal: std::ffi::c_int);
}

/// A background worker that this backend has asked for. The handle is in the current memory context.
pub struct Background(*mut pg_sys::BackgroundWorkerHandle);

fn put(field: &mut [c_char], text: &CStr) {
    field.iter_mut().zip(text.to_bytes()).for_each(|(character, &byte)| *character = byte as c_char);
}

impl Background {
    /// Starts a worker that runs `function` of this library once. Returns `None` if there is no free slot.
    pub fn start(name: &CStr, function: &CStr, argument: u64) -> Option<Self> {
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
        let mut handle = std::ptr::null_mut();
        // SAFETY: the description is complete, and its strings are short and end in zeros.
        unsafe { pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle) }.then_some(Self(handle))
    }

    pub fn has_ended(&self) -> bool {
        // SAFETY: the handle is alive.
        unsafe { pg_sys::GetBackgroundWorkerPid(self.0, &mut 0) == pg_sys::BgwHandleStatus::BGWH_STOPPED }
    }
}

/// Sets up a background worker that has just started. It connects to no database, but appears in
/// `pg_stat_activity`.
pub fn initialize() {
    // SAFETY: this is a background worker's start. `die` only sets flags, which `sleep` acts on.
    unsafe {
        super::compat::on_signal(libc::SIGTERM, die);
        pg_sys::BackgroundWorkerUnblockSignals();
        pg_sys::BackgroundWorkerInitializeConnection(std::ptr::null(), std::ptr::null(), 0);
    }
}

pub fn is_autovacuum() -> bool {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::MyBackendType == pg_sys::BackendType::B_AUTOVAC_WORKER }
}

/// Sleeps for `duration`. A cancel, a shutdown or the postmaster's death ends the sleep early.
pub fn sleep(duration: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the latch is this process's.
    unsafe {
        pg_sys::WaitLatch(
            pg_sys::MyLatch,
            events as i32,
            duration.as_millis() as _,
            pg_sys::PG_WAIT_EXTENSION,
        );
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    super::check_for_interrupts();
}
