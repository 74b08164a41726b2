//! The free pages that an index keeps so that VACUUM can delete its rows on a full disk.
//!
//! Nothing is overwritten in place, so deleting takes pages for a new mask and a new directory before it
//! frees the old ones. Inserts never use the reserve, and a seal or a merge is published only if it
//! leaves the reserve whole.

use super::directory::Entry;
use super::page::PAYLOAD;
use super::to_bytes;
use crate::bitmap::Bitmap;

/// The most bytes that a mask adds to its entry: its id and counts, and an extent for each page.
const MASK_BYTES: usize = 32;
const EXTENT_BYTES: usize = 6;

pub fn mask_pages(entry: &Entry) -> usize {
    Bitmap::byte_len(entry.rows).div_ceil(PAYLOAD)
}

/// The most pages that the directory of these segments can take, whatever is deleted from them.
pub fn directory_pages(entries: &[Entry]) -> usize {
    let bytes = |entry: &Entry| {
        to_bytes(&(&entry.blob, entry.header, entry.rows)).len()
            + MASK_BYTES
            + EXTENT_BYTES * mask_pages(entry)
    };
    entries.iter().map(bytes).sum::<usize>().div_ceil(PAYLOAD)
}

/// Room for each mask that is yet to be written, for a second copy of the largest, and for the directory
/// to grow and be copied. Deleting from one segment at a time never leaves less than this free.
pub fn reserve_pages(entries: &[Entry]) -> usize {
    let missing: usize = entries.iter().filter(|entry| entry.mask.is_none()).map(mask_pages).sum();
    let Some(largest) = entries.iter().map(mask_pages).max() else { return 0 };
    missing + largest + 2 * directory_pages(entries) - to_bytes(entries).len().div_ceil(PAYLOAD)
}
