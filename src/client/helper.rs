//! Background workers that each look after one device.

use std::ffi::CStr;

use pgrx::pg_sys::Datum;

use crate::pg::background::{self, Background};
use crate::pg::report::notice;
use crate::runtime_dir::identity;

/// The name and the function of a background worker.
pub const AUTOPREWARM: (&CStr, &CStr) = (c"opencl autoprewarm", c"opencl_autoprewarm");

/// A device's platform and number.
pub type Address = (u32, u32);

/// The value of `opencl.device` that means just this device.
pub fn device_setting((platform, device): Address) -> String {
    format!("{platform}:{device}")
}

/// `None` if there is no free slot.
pub fn start(name: &CStr, function: &CStr, (platform, device): Address) -> Option<Background> {
    Background::start(
        name,
        function,
        u64::from(identity()) << 32 | u64::from(platform) << 16 | u64::from(device),
    )
}

/// The first thing that such a worker does. Gives its device, unless the library has been replaced since
/// the backend that asked for it was started.
pub fn begin(argument: Datum) -> Option<Address> {
    background::initialize();
    let (wanted, address) = ((argument.value() >> 32) as u32, argument.value() as u32);
    if wanted != identity() {
        notice(
            "a session that has loaded another build of opencl_ext must reconnect to use the shared worker",
        )
        .log();
        return None;
    }
    Some((address >> 16, address & 0xffff))
}

/// Starts the worker that loads the shared contexts' former indexes, if `opencl.autoprewarm` asks for that.
pub fn start_autoprewarm() {
    crate::settings::AUTOPREWARM.get().then(|| Background::start(AUTOPREWARM.0, AUTOPREWARM.1, 0));
}
