//! The unit in which data is resident on a device.

use serde::{Deserialize, Serialize};

use crate::Id;

/// Chunks start on a multiple of this and are padded to one: the widest vector that a kernel loads.
pub const ALIGNMENT: u64 = 128;

/// Immutable bytes that a device can hold: a part of a blob.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chunk {
    pub blob: Id,
    pub start: u32,
    pub len: u32,
    /// If not 0, it is a sketch of that part in so many bits, and `len` is the sketch's.
    pub bits: u8,
    pub form: Form,
    /// Whether only this backend knows the blob, so that it can go when the backend does.
    pub private: bool,
}

/// What a chunk is of the column whose codes start there (see [`crate::strings`]), or of the whole segment.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    Stored,
    /// Its dictionary, as [`crate::format::dictionary::Dictionary::write_for_device`] gives it.
    Entries,
    /// The device computes this and the next two. An id names the dictionaries that they depend on.
    Lengths {
        characters: bool,
    },
    Ids(Id),
    Ranks(Id),
    /// A [`crate::live::hidden::Mask`].
    Hidden(Id),
}

/// The index that a chunk came from. It serves to release memory, never to find a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Owner {
    pub database: u32,
    pub index: u32,
    pub file: (u32, u32),
}
