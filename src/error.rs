//! Every failure of the index or the device, and the one place where each gets its SQLSTATE.

use opencl_ext_core::format::VERSION;
use opencl_ext_core::protocol::Failure;
use pgrx::PgSqlErrorCode as Code;

use crate::pg::report::Report;

pub const INSTALL_HINT: &str = "Install your device's OpenCL driver, or PoCL to use the CPU \
    (on Debian and Ubuntu: apt install ocl-icd-libopencl1 pocl-opencl-icd).";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Index(#[from] opencl_ext_core::Error),
    #[error(transparent)]
    Device(#[from] Failure),
    /// The worker could not be started, or stopped answering.
    #[error("the OpenCL worker {0}")]
    Worker(String),
    #[error("out of memory while starting the OpenCL worker")]
    NoMemoryForWorker,
    #[error("the OpenCL worker could not be started: no background worker slot is free")]
    NoSlotForWorker,
    #[error("the device failed a moment ago")]
    BackingOff,
    #[error("the OpenCL kernels are still being built")]
    Building,
    #[error("the device is not ready yet, and PostgreSQL is quicker than waiting for it")]
    Cold,
    #[error("an enclosing query is using the device")]
    InUse,
    #[error("the index is newer than the snapshot")]
    IndexTooNew,
    /// Under `old_snapshot_threshold`, VACUUM may have removed rows that the snapshot sees.
    #[error("snapshot too old")]
    SnapshotTooOld,
    #[error("the index kept changing while it was read")]
    MustRestart,
    #[error("the rows of a join do not fit in opencl.memory_limit")]
    NoRoom,
    /// This is no failure. An operator returns it to stop the operators below, and then catches it again.
    #[error("a join has given enough rows")]
    Enough,
}

pub type Result<T> = std::result::Result<T, Error>;

/// What a failure means for a query that PostgreSQL could also run by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Severity {
    /// Nothing is wrong: this query is beyond the device path.
    Limit,
    /// The device or its driver is out of order.
    Fault,
    /// Someone must act, so the query fails.
    Fatal,
}

impl Error {
    pub fn severity(&self) -> Severity {
        match self {
            Self::Index(opencl_ext_core::Error::TooLarge(_))
            | Self::Device(Failure::Full | Failure::Unsupported(_))
            | Self::BackingOff
            | Self::InUse
            | Self::Building
            | Self::Cold
            | Self::IndexTooNew
            | Self::SnapshotTooOld
            | Self::MustRestart
            | Self::NoRoom
            | Self::Enough => Severity::Limit,
            Self::Index(_) | Self::Device(Failure::NoMatch { .. }) => Severity::Fatal,
            Self::Device(_) | Self::Worker(_) | Self::NoMemoryForWorker | Self::NoSlotForWorker => {
                Severity::Fault
            }
        }
    }

    /// The report of this failure, met while using the index named `index`.
    pub fn report(&self, index: &str) -> Report {
        use opencl_ext_core::Error::{NoSpace, TooLarge, Version};
        const RETRY: &str = "The next query starts a new worker. The server log may say more.";
        let plain = |code| Report::new(code, self.to_string());
        match self {
            Self::Index(TooLarge(_)) => plain(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED),
            Self::Index(Version(found)) => Report::new(
                Code::ERRCODE_FEATURE_NOT_SUPPORTED,
                format!("index \"{index}\" has unknown format version {found}"),
            )
            .detail(format!("This release of opencl_ext reads format versions 1 to {VERSION}."))
            .hint("Install the release that wrote the index, or REINDEX it."),
            Self::Index(NoSpace(complaint)) => Report::new(
                Code::ERRCODE_DISK_FULL,
                format!("could not extend index \"{index}\" to mark its dead rows"),
            )
            .detail(format!("The server said: {complaint}."))
            .hint("Free some disk space, or drop the index."),
            Self::Index(damage) => corrupted(index, format!("{damage}.")),
            Self::MustRestart => plain(Code::ERRCODE_T_R_SERIALIZATION_FAILURE).hint("Run the query again."),
            Self::IndexTooNew => Report::new(
                Code::ERRCODE_T_R_SERIALIZATION_FAILURE,
                format!("index \"{index}\" is newer than this transaction's snapshot"),
            ),
            Self::InUse => plain(Code::ERRCODE_OBJECT_IN_USE),
            Self::NoMemoryForWorker => plain(Code::ERRCODE_OUT_OF_MEMORY),
            Self::SnapshotTooOld => plain(Code::ERRCODE_SNAPSHOT_TOO_OLD),
            Self::Device(Failure::NoMatch { devices, .. }) => plain(Code::ERRCODE_INVALID_PARAMETER_VALUE)
                .detail(format!("The devices are: {}.", devices.join("; ")))
                .hint("Set opencl.device to auto, gpu, cpu, platform:device, or part of a device's name."),
            Self::Device(Failure::NoLoader | Failure::NoDevice) => {
                plain(Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE).hint(INSTALL_HINT)
            }
            Self::Device(Failure::Build { log }) => plain(Code::ERRCODE_EXTERNAL_ROUTINE_EXCEPTION)
                .detail(log)
                .hint("Check that opencl.cache_directory is writable, update the driver, or choose another opencl.device."),
            Self::Device(Failure::Full) | Self::NoRoom | Self::Enough => plain(Code::ERRCODE_OUT_OF_MEMORY).hint("Raise opencl.memory_limit."),
            Self::Device(Failure::Unsupported(_)) => {
                plain(Code::ERRCODE_FEATURE_NOT_SUPPORTED).hint("Choose another opencl.device.")
            }
            Self::Device(_) | Self::Worker(_) | Self::NoSlotForWorker | Self::BackingOff | Self::Building | Self::Cold => {
                plain(Code::ERRCODE_EXTERNAL_ROUTINE_EXCEPTION).hint(RETRY)
            }
        }
    }
}

pub fn corrupted(index: &str, detail: String) -> Report {
    let (first, rest) = detail.split_at(detail.chars().next().map_or(0, char::len_utf8));
    Report::new(Code::ERRCODE_INDEX_CORRUPTED, format!("index \"{index}\" is corrupted"))
        .detail(first.to_uppercase() + rest)
        .hint("Please REINDEX it.")
}
