//! The buffers in which a query keeps its intermediate results on the device.
//!
//! They last until the query releases them, leaves the device or dies. A query waits for memory only while
//! it has none, so the queries of a shared worker cannot deadlock.

use serde::{Deserialize, Serialize};

use crate::group_table::{GroupTable, KeySet};

pub const MAX_BUFFERS: usize = 8;
/// The most bytes of records or keys in one request or reply.
pub const MAX_BATCH_BYTES: usize = 2 << 20;
/// Where the records start in the bulk area.
pub const RECORDS_AT: usize = 8;
/// The answer for a key that a table lacks.
pub const NOT_FOUND: u32 = u32::MAX;

/// A number below [`MAX_BUFFERS`], which the query chooses.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct BufferId(pub u8);

/// The bytes that a buffer takes. There are few sizes, so that one query's buffer can serve the next.
pub fn rounded(bytes: u64) -> u64 {
    let bytes = bytes.max(1 << 10);
    bytes.next_multiple_of(1 << (bytes.ilog2() - 3))
}

/// The largest buffer that takes at most `bytes`.
pub fn largest_within(bytes: u64) -> u64 {
    if bytes < 1 << 10 { 0 } else { bytes >> (bytes.ilog2() - 3) << (bytes.ilog2() - 3) }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    /// Each replaces the buffer of that number, with undefined content. A size of 0 only frees it.
    pub buffers: Vec<(BufferId, u64)>,
    /// For the query's first request: how much memory to set aside at least.
    pub first: Option<u64>,
    pub budget: super::Budget,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub buffer: BufferId,
    pub offset: u64,
    pub len: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slots {
    Range {
        first: u32,
        count: u32,
    },
    /// So many numbers in the bulk area, all different but for [`NOT_FOUND`].
    Listed(u32),
}

/// Copies the groups in some slots of a table to the bulk area, as records in any order.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gather {
    pub table: GroupTable,
    pub buffer: BufferId,
    pub slots: Slots,
    /// The most records that are wanted.
    pub capacity: u32,
    /// Whether the slots count as empty afterwards.
    pub removes: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Searched {
    Groups(GroupTable),
    /// A set, and the byte at which it starts.
    Set(KeySet, u64),
}

/// Replaces the keys in the bulk area by the numbers of their slots in a hash table.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Find {
    pub table: Searched,
    pub buffer: BufferId,
    pub keys: u32,
}
