//! Launches that read dictionaries. Each is answered like a run: with the chunks that are missing, or as done.

use serde::{Deserialize, Serialize};

use super::chunk::{Chunk, Owner};
use crate::strings::{LeadingFields, Patterns};

/// The most bytes that such a launch is given, and the most that it gives.
pub const MAX_BYTES: usize = 16 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Strings {
    /// Each with the number of its entries. An id counts through the entries of all.
    pub dictionaries: Vec<(Chunk, u32)>,
    pub task: Task,
    pub budget: super::Budget,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Task {
    /// Gives a bitmap of each dictionary's entries that match. It tries only one of so many equal `parts` of them.
    Match {
        patterns: Patterns,
        part: u32,
        parts: u32,
    },
    /// Gives a bitmap of the entries that start a run, in each dictionary.
    Runs(LeadingFields),
    /// The bulk area has `len` bytes of a dictionary of so many strings. For each resident dictionary it gives each
    /// string's key, or [`super::buffers::NOT_FOUND`].
    Locate {
        strings: u32,
        len: u32,
    },
    /// The bulk area has so many ids. It gives a word with the size of all their strings, a word for each with its
    /// start and length, and then the strings. Those are left out if they exceed `capacity`.
    Decode {
        ids: u32,
        capacity: u32,
    },
    Derive(Derivation),
}

/// Makes `target` resident. Its form says what it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Derivation {
    pub target: Chunk,
    pub owner: Option<Owner>,
    /// The position of the column's own dictionary, and how many of the first ones its entries are looked for in.
    pub dictionary: u32,
    pub searched: u32,
    pub codes: Chunk,
    pub width: u8,
    /// A row's key is `min + (code - first_code) * step`.
    pub first_code: u32,
    pub min: u32,
    pub step: u32,
}
