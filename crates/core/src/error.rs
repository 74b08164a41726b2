//! The errors of the core.

/// Why an index could not be read or written, or a query not be bound to it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Stored bytes are not what the format allows.
    #[error("{0}")]
    Damaged(&'static str),
    /// A page belongs to something else: it was reused under the reader, or else it is damage.
    #[error("block {0} does not carry the expected stamp")]
    Stamp(u32),
    #[error("block {0} fails its checksum")]
    Checksum(u32),
    #[error("format version {0} is unknown")]
    Version(u32),
    /// The index's file could not grow, for the reason that the operating system gave.
    #[error("{0}")]
    NoSpace(String),
    /// The query is beyond a limit of the device path.
    #[error("{0}")]
    TooLarge(&'static str),
}

pub type Result<T> = std::result::Result<T, Error>;
