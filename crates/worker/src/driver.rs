//! Errors of the OpenCL driver.

use opencl_ext_core::protocol::Failure;
use opencl3::error_codes::{ClError, error_text};
use opencl3::event::{CL_COMPLETE, Event};

pub type Result<T> = std::result::Result<T, Failure>;

pub trait During<T> {
    /// Names the OpenCL call that gave this result.
    fn during(self, call: &str) -> Result<T>;
}

impl<T, E: Into<ClError>> During<T> for std::result::Result<T, E> {
    fn during(self, call: &str) -> Result<T> {
        self.map_err(|error| {
            let ClError(code) = error.into();
            Failure::Driver { call: call.into(), error: format!("{} ({code})", error_text(code)) }
        })
    }
}

/// Waits for a command, and gives the error that it ended with, if it did. `clFinish` and blocking calls
/// do not report the failures of earlier commands; only their events do.
pub fn outcome(event: &Event) -> std::result::Result<(), ClError> {
    let mut status = event.command_execution_status()?.0;
    if status > CL_COMPLETE {
        let waited = event.wait();
        status = event.command_execution_status()?.0;
        if status >= CL_COMPLETE {
            return waited;
        }
    }
    if status < CL_COMPLETE { Err(ClError(status)) } else { Ok(()) }
}
