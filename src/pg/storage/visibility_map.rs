//! Reads a table's visibility map in bulk.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use opencl_ext_core::bitmap::ones;
use opencl_ext_core::live::writers::Blocks;
use pgrx::pg_sys;

use super::relation::Relation;

const WORDS_PER_PAGE: u32 = (pg_sys::BLCKSZ - 24) / 8;
/// A block has two bits, of which the lower says that it is all-visible.
const BLOCKS_PER_WORD: u32 = 32;
const BLOCKS_PER_PAGE: u32 = WORDS_PER_PAGE * BLOCKS_PER_WORD;
/// Most of a map is all-visible, so this many words are tested together.
const RUN_WORDS: u32 = 32;
const ALL_VISIBLE: u64 = 0x5555_5555_5555_5555;

/// The blocks below `end` that are not marked all-visible, in sorted ranges.
pub fn not_all_visible_blocks(table: Relation, end: u32) -> Vec<Range<u32>> {
    let mut blocks = Blocks::default();
    // The map is read without a lock, as an index-only scan reads it. The fences keep these reads
    // after those of the index's entries and before the second look at its deletions.
    fence(Ordering::SeqCst);
    for first in (0..end).step_by(BLOCKS_PER_PAGE as usize) {
        visit_page(table, first..end, |start, bits| ones(bits).for_each(|bit| blocks.add(start + bit / 2)));
    }
    fence(Ordering::SeqCst);
    blocks.0
}

/// Whether more than `few` of the table's blocks are not marked all-visible.
pub fn has_many_not_all_visible(table: Relation, few: u32) -> bool {
    let (end, mut count) = (table.blocks(), 0);
    let exceeds = |first| {
        visit_page(table, first..end, |_, bits| count += bits.count_ones());
        count > few
    };
    end > few && (0..end).step_by(BLOCKS_PER_PAGE as usize).any(exceeds)
}

/// Reads the page of the map that starts with the first of `blocks`. For each word in which some of them are not
/// all-visible, `visit` gets the word's first block, and the lower bit of each of those.
fn visit_page(table: Relation, blocks: Range<u32>, mut visit: impl FnMut(u32, u64)) {
    let mut buffer = pg_sys::InvalidBuffer as pg_sys::Buffer;
    // SAFETY: the table is open. The call pins the map's page, if there is one.
    let words = unsafe {
        pg_sys::visibilitymap_get_status(table.raw(), blocks.start, &mut buffer);
        let exists = buffer != pg_sys::InvalidBuffer as pg_sys::Buffer;
        exists.then(|| pg_sys::PageGetContents(pg_sys::BufferGetPage(buffer)).cast::<u64>())
    };
    // SAFETY: each word that is asked for is aligned and within the pinned page.
    let word = |at: u32| words.map_or(0, |words| unsafe { words.add(at as usize).read_volatile() });
    let end = WORDS_PER_PAGE.min((blocks.len() as u32).div_ceil(BLOCKS_PER_WORD));
    for first in (0..end).step_by(RUN_WORDS as usize) {
        if first + RUN_WORDS <= end
            && (0..RUN_WORDS).fold(ALL_VISIBLE, |all, at| all & word(first + at)) == ALL_VISIBLE
        {
            continue;
        }
        for at in first..end.min(first + RUN_WORDS) {
            let (start, bits) = (blocks.start + at * BLOCKS_PER_WORD, !word(at) & ALL_VISIBLE);
            if bits != 0 {
                visit(start, bits & u64::MAX >> (2 * BLOCKS_PER_WORD.saturating_sub(blocks.end - start)));
            }
        }
    }
    if words.is_some() {
        // SAFETY: the buffer is pinned.
        unsafe { pg_sys::ReleaseBuffer(buffer) };
    }
}
