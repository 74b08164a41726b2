//! Finishes a build of the kernels that a backend leaves behind.
//!
//! A backend's own worker ends with it. If connections are shorter than the build, each would start the
//! build again and none finish it. So a background worker takes over, and stores the program in the cache.

use std::cell::Cell;
use std::ffi::c_int;

use pgrx::pg_sys::{self, Datum};

use super::channel::{Channel, failed_to_start};
use super::context::{Context, WaitLimit};
use super::helper::{self, Address};
use crate::error::Result;
use crate::pg::entry::enter;
use crate::pg::report::notice;
use crate::runtime_dir::{file_for_device, try_lock};

thread_local! {
    static UNFINISHED: Cell<Option<Address>> = const { Cell::new(None) };
    static EXIT_HOOKED: Cell<bool> = const { Cell::new(false) };
}

/// Notes the device that this backend's own worker is building for, or that it no longer is.
pub fn note_unfinished(device: Option<Address>) {
    UNFINISHED.set(device);
    if device.is_some() && !EXIT_HOOKED.replace(true) {
        // SAFETY: the callback runs while the backend still has its place in shared memory.
        unsafe { pg_sys::on_shmem_exit(Some(hand_over), Datum::null()) };
    }
}

unsafe extern "C-unwind" fn hand_over(_code: c_int, _argument: Datum) {
    if let Some(device) = UNFINISHED.take() {
        // SAFETY: PostgreSQL calls this.
        unsafe { enter(|| helper::start(c"opencl kernel build", c"opencl_kernel_build", device)) };
    }
}

/// # Safety
/// Only the postmaster's new background worker calls it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn opencl_kernel_build(argument: Datum) {
    let finish = |device| {
        if let Err(error) = build(helper::device_setting(device)) {
            notice(format!("the OpenCL kernels were not built: {error}")).log();
        }
    };
    // SAFETY: the caller's promise.
    unsafe { enter(|| helper::begin(argument).map(finish)) };
}

/// Makes a context for this value of `opencl.device` and ends it, unless another process is doing that.
pub fn build(device: String) -> Result<()> {
    let Some(_lock) =
        file_for_device("build", &device).and_then(|file| try_lock(&file)).map_err(failed_to_start)?
    else {
        return Ok(());
    };
    Context::open(Channel::start(None).map_err(failed_to_start)?, device)?.settle(WaitLimit::Unlimited)
}
