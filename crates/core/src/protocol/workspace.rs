//! The *workspace* is the one buffer in which a query keeps the inputs and results of its joins. The backend decides
//! where each array lies in it, so making one takes no request. All addresses are multiples of [`super::ALIGNMENT`].

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::buffers::BufferId;

/// Further equalities of a join are checked for each pair.
pub const MAX_JOIN_KEYS: usize = 4;
/// The most rows in an array. A kernel counts them in 32 bits, with room to spare for a hash table's slots.
pub const MAX_ROWS: u32 = 1 << 30;
/// How many numbers a task counts at most. They take the first [`super::ALIGNMENT`] bytes at its address `totals`.
pub const TOTALS: usize = 3;
/// The golden ratio in 64 bits. The high bits of its products with neighbouring keys are far apart.
pub const HASH_FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;

/// Codes of 1, 2, 4 or 8 bytes. Those of an array of width 0 are all 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Codes {
    pub address: u64,
    pub width: u8,
}

/// An array that stands for the numbers `base + step * code`, and below `first_code` for NULL.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct Numbers {
    pub address: u64,
    pub base: i64,
    pub step: i64,
    pub width: u32,
    pub first_code: u32,
}

impl Numbers {
    /// The numbers of rows, counted from 0 or from 1. With 1, code 0 is no row.
    pub fn rows(address: u64, first_code: u32) -> Self {
        Self { address, base: -i64::from(first_code), step: 1, width: 4, first_code }
    }
}

/// A bitmap in which a key has the bit `(key * factor + addend) >> shift`, in wrapping unsigned arithmetic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyBits {
    pub address: u64,
    pub factor: i64,
    pub addend: i64,
    pub shift: u8,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct JoinInput {
    pub keys: [Numbers; MAX_JOIN_KEYS],
    pub rows: u32,
    pub padding: u32,
}

/// The hash table of a join. One of the rows that have a key is its *head*, and the others are its *duplicates*.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(C)]
pub struct JoinTable {
    pub totals: u64,
    pub slots_at: u64,
    /// For each row, how many duplicates it has, and which row is its head. Both need `counts_duplicates`.
    pub duplicates_at: u64,
    pub heads_at: u64,
    /// In a dense table a key's slot is its distance from this one.
    pub first_key: i64,
    pub slots: u32,
    pub key_count: u32,
    pub is_dense: u32,
    pub counts_duplicates: u32,
}

/// The duplicates of all heads. `starts` has, for each head, where its own begin in `lists`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Duplicates {
    pub counts: u64,
    pub starts: u64,
    pub lists: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Copied {
    pub from: Codes,
    pub to: Codes,
    /// 1 makes room for NULL.
    pub addend: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Clear {
        address: u64,
        bytes: u64,
    },
    /// This and the next copy from and to the bulk area, at byte `at` of it.
    Write {
        address: u64,
        at: u32,
        bytes: u32,
    },
    Read {
        address: u64,
        at: u32,
        bytes: u32,
    },
    /// Takes over the first bytes of an outgrown workspace.
    Move {
        from: BufferId,
        bytes: u64,
    },
    /// Sets the keys' bits among `len`. It counts those that were clear, and finds the complement of the least code
    /// and the greatest code, both shifted right by `code_shift`.
    Filter {
        keys: Numbers,
        rows: u32,
        bits: KeyBits,
        len: u64,
        code_shift: u8,
    },
    /// Builds the table, and writes the head of each probing row to `found`, counted from 1. At the table's own totals it counts the
    /// duplicates, the rows that have a head, and the duplicates of those rows' heads.
    Match {
        table: JoinTable,
        build: Box<JoinInput>,
        probe: Box<JoinInput>,
        found: u64,
    },
    ListDuplicates {
        duplicates: Duplicates,
        heads: u64,
        rows: u32,
    },
    /// For the probing rows from `first` on, writes the two row numbers of each match. The second total counts the
    /// matches, and unless they fit in `capacity` the output means nothing.
    Pair {
        found: u64,
        first: u32,
        rows: u32,
        duplicates: Option<Duplicates>,
        build_rows: u32,
        out: [u64; 2],
        capacity: u32,
    },
    /// Copies the rows at some positions. No position gives code 0.
    Gather {
        positions: Numbers,
        rows: u32,
        from_rows: u32,
        columns: Vec<Copied>,
    },
    /// Sets the byte at each position to 1.
    Flag {
        positions: Numbers,
        rows: u32,
        flags: u64,
        flag_rows: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub steps: Vec<Step>,
    /// Where the steps count, if any does. They add to what is there.
    pub totals: Option<u64>,
}
