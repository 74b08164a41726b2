//! Statistics of one scan.

use std::time::Duration;

/// What EXPLAIN ANALYZE shows.
#[derive(Debug, Clone, Default)]
pub struct Counters {
    pub device: Option<String>,
    pub segments_scanned: u64,
    pub segments_skipped: u64,
    pub candidates: u64,
    pub rows_read: u64,
    pub rechecked: u64,
    pub heap_fetches: u64,
    /// The fetches that found a visible row.
    pub rows_fetched: u64,
    pub bytes_uploaded: u64,
    pub bytes_streamed: u64,
    /// The fewest resident bits of any sketched column. The next three fields count the rows of segments that
    /// the device held only in part.
    pub bits_resident: Option<u8>,
    pub rows_decided: u64,
    pub rows_undecided: u64,
    pub rows_refined: u64,
    pub kernel_time: Duration,
    pub retries: u64,
}
