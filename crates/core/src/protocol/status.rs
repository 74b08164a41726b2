//! What a worker reports about its context.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::catalogue::Device;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Opened {
    pub device: Device,
    pub created_at: SystemTime,
    /// How long making it took, unless the kernels had to be built.
    pub opening_time: Option<Duration>,
    /// Whether the kernels have the shape for CPUs.
    pub for_cpu: bool,
    pub default_memory_limit: u64,
    pub worker_pid: u32,
    pub mode: Mode,
    /// As in [`Status`], when the client came.
    pub room: Option<u64>,
}

/// A build of the kernels that is under way.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Building {
    /// The platform's number and the device's.
    pub device: (u32, u32),
    pub elapsed: Duration,
    pub worker_pid: u32,
    pub mode: Mode,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub kernel_launches: u64,
    pub bytes_uploaded: u64,
    pub programs_built: u64,
    pub programs: Vec<BuiltProgram>,
    /// The bytes that there are for chunks, if the device has run out of memory below the limit.
    pub room: Option<u64>,
    pub usage: Usage,
}

/// Of a whole context, whoever uses it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub bytes_resident: u64,
    /// Device memory taken, in use or not.
    pub bytes_allocated: u64,
    pub kernel_launches: u64,
    /// Reads of a resident chunk, other than the first after its upload.
    pub cache_hits: u64,
    pub evictions: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    #[default]
    Backend,
    Shared,
}

impl Mode {
    pub fn name(self) -> &'static str {
        if self == Self::Backend { "backend" } else { "shared" }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Client {
    pub pid: u32,
    pub role: u32,
}

/// What a worker tells any backend that asks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerStatus {
    pub pid: u32,
    pub mode: Mode,
    /// Of a backend's own worker.
    pub owner: Option<Client>,
    pub clients: u32,
    pub device: Option<String>,
    pub usage: Usage,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BuiltProgram {
    pub name: String,
    pub options: String,
    pub kernels: Vec<String>,
    pub binary_bytes: u64,
    pub build_time: Duration,
    pub from_disk: bool,
    pub uses: u64,
}
