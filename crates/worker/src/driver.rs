//! Errors of the OpenCL driver.

use opencl_ext_core::protocol::Failure;
use opencl3::error_codes::{ClError, error_text};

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
