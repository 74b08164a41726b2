//! The shares of a context's memory limit.

use serde::{Deserialize, Serialize};

/// The most rows in one launch. Their selection fits in the bulk area, and the launch is short enough not to
/// hold up another.
pub const MAX_RUN_ROWS: u64 = 1 << 26;
pub const MIN_MEMORY_LIMIT: u64 = 1 << 20;

/// How a context's memory limit is shared out, in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub limit: u64,
    pub chunks: u64,
    /// The buffers of all queries together.
    pub buffers: u64,
    /// The part of those that a query's workspace may take.
    pub workspace: u64,
    pub selection: u64,
    /// Programs, tables and streamed chunks.
    pub request: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self::with_buffers(limit, limit / 8, limit / 16)
    }

    /// The shares while a join has borrowed from the chunks.
    pub fn lending(limit: u64) -> Self {
        Self::with_buffers(limit, limit / 16 * 9, limit / 8 * 3)
    }

    fn with_buffers(limit: u64, buffers: u64, workspace: u64) -> Self {
        let (selection, request) = ((limit / 16).min(MAX_RUN_ROWS / 2), (limit / 32).min(128 << 20));
        // Streamed chunks and programs are in buffers of their own, each of which may reach `request`.
        Self {
            chunks: limit.saturating_sub(buffers + selection + 2 * request + (64 << 10)),
            limit,
            buffers,
            workspace,
            selection,
            request,
        }
    }
}
