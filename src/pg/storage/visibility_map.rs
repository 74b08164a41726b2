//! Reads a table's visibility map in bulk.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use pgrx::pg_sys;

use super::relation::Relation;

const WORDS_PER_PAGE: u32 = (pg_sys::BLCKSZ - 24) / 8;
/// A block has two bits, of which the lower says that it is all-visible.
const BLOCKS_PER_WORD: u32 = 32;
const ALL_VISIBLE: u64 = 0x5555_5555_5555_5555;

/// The blocks below `end` that are not marked all-visible, in sorted ranges.
pub fn not_all_visible_blocks(table: Relation, end: u32) -> Vec<Range<u32>> {
    let mut ranges: Vec<Range<u32>> = Vec::new();
    let mut add = |start: u32, count: u32| {
        let stop = start.saturating_add(count).min(end);
        match ranges.last_mut() {
            Some(last) if last.end == start => last.end = stop,
            _ if start < stop => ranges.push(start..stop),
            _ => {}
        }
    };
    // The map is read without a lock, as an index-only scan reads it. The fences keep these reads
    // after those of the index's entries and before the second look at its deletions.
    fence(Ordering::SeqCst);
    for first in (0..end).step_by((WORDS_PER_PAGE * BLOCKS_PER_WORD) as usize) {
        let mut buffer = pg_sys::InvalidBuffer as pg_sys::Buffer;
        // SAFETY: the table is open. The call pins the map's page, if there is one.
        unsafe { pg_sys::visibilitymap_get_status(table.raw(), first, &mut buffer) };
        if buffer == pg_sys::InvalidBuffer as pg_sys::Buffer {
            add(first, WORDS_PER_PAGE * BLOCKS_PER_WORD);
            continue;
        }
        // SAFETY: the buffer is pinned.
        let words = unsafe { pg_sys::PageGetContents(pg_sys::BufferGetPage(buffer)) }.cast::<u64>();
        for at in 0..WORDS_PER_PAGE.min((end - first).div_ceil(BLOCKS_PER_WORD)) {
            // SAFETY: the word is aligned and within the pinned page.
            let not_all_visible = !unsafe { words.add(at as usize).read_volatile() } & ALL_VISIBLE;
            if not_all_visible != 0 {
                opencl_ext_core::bitmap::ones(not_all_visible)
                    .for_each(|bit| add(first + at * BLOCKS_PER_WORD + bit / 2, 1));
            }
        }
        // SAFETY: the buffer is pinned.
        unsafe { pg_sys::ReleaseBuffer(buffer) };
    }
    fence(Ordering::SeqCst);
    ranges
}
