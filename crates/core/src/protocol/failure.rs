//! Why a worker could not do what it was asked.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Failure {
    #[error("no OpenCL loader library was found")]
    NoLoader,
    #[error("no usable OpenCL device was found")]
    NoDevice,
    /// `devices` describes each device that there is.
    #[error("no usable OpenCL device matches \"{wanted}\"")]
    NoMatch { wanted: String, devices: Vec<String> },
    #[error("the OpenCL kernels could not be built")]
    Build { log: String },
    #[error("the OpenCL driver failed in {call}: {error}")]
    Driver { call: String, error: String },
    /// The chunks of one run do not fit in the memory limit together, or the device has no room for a buffer.
    #[error("the query does not fit in device memory")]
    Full,
    #[error("the device lacks {0}")]
    Unsupported(String),
    #[error("the OpenCL worker refused a request: {0}")]
    Refused(String),
}
