//! The row addresses that a snapshot sees.

use crate::bitmap::Bitmap;
use crate::format::tids::{Stretch, TidMap};

/// A heap page of 8 kB has at most 291 rows, whose offsets count from 1.
const PAGE_WORDS: usize = 5;

/// A bit for each offset of one heap page.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Offsets([u64; PAGE_WORDS]);

impl Offsets {
    /// No row can have a greater offset.
    pub const LAST: u16 = 64 * PAGE_WORDS as u16 - 1;

    pub fn insert(&mut self, offset: u16) {
        self.0[usize::from(offset / 64)] |= 1 << (offset % 64);
    }

    /// A bit for each row of the stretch.
    pub fn of(&self, stretch: Stretch) -> u64 {
        bits_of(&self.0, stretch)
    }
}

fn bits_of(page: &[u64], stretch: Stretch) -> u64 {
    let offset = stretch.first.offset;
    page.get(usize::from(offset / 64)).map_or(0, |word| word >> (offset % 64) & stretch.all())
}

/// The addresses at which a HOT chain with a visible member starts. Whatever is absent is invisible, so an index
/// entry that is newer than the set needs no care.
#[derive(Debug, Default)]
pub struct VisibleSet {
    /// The number of words for each block, which is as many as the fullest page needs.
    stride: usize,
    words: Vec<u64>,
}

impl VisibleSet {
    fn page(&self, block: u32) -> &[u64] {
        let start = block as usize * self.stride;
        self.words.get(start..start + self.stride).unwrap_or_default()
    }

    fn page_mut(&mut self, block: u32, words: usize) -> &mut [u64] {
        if words > self.stride {
            let pages = self.words.chunks(self.stride.max(1));
            let widened = pages.flat_map(|page| page.iter().copied().chain([0; PAGE_WORDS]).take(words));
            (self.words, self.stride) = (widened.collect(), words);
        }
        let start = block as usize * self.stride;
        if self.words.len() < start + self.stride {
            self.words.resize(start + self.stride, 0);
        }
        &mut self.words[start..start + self.stride]
    }

    /// No block from this one on has an address.
    pub fn blocks(&self) -> u32 {
        (self.words.len() / self.stride.max(1)) as u32
    }

    pub fn replace_page(&mut self, block: u32, Offsets(offsets): Offsets) {
        let words = offsets.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        if words > 0 || !self.page(block).is_empty() {
            let page = self.page_mut(block, words);
            page.copy_from_slice(&offsets[..page.len()]);
        }
    }

    /// Adds the rows of a segment that are not deleted, and that lie in a table of so many blocks.
    pub fn add_rows(&mut self, tids: &TidMap, deleted: Option<&Bitmap>, blocks: u32) {
        let is_possible =
            |stretch: &Stretch| stretch.first.block < blocks && stretch.first.offset <= Offsets::LAST;
        for stretch in tids.stretches().filter(is_possible) {
            let (word, shift) = (usize::from(stretch.first.offset / 64), stretch.first.offset % 64);
            self.page_mut(stretch.first.block, word + 1)[word] |= stretch.without(deleted) << shift;
        }
    }

    /// The rows of a segment that are neither in the set nor deleted.
    pub fn missing_rows(&self, tids: &TidMap, deleted: Option<&Bitmap>) -> Bitmap {
        let mut missing = Bitmap::new(tids.rows());
        for stretch in tids.stretches() {
            let visible = bits_of(self.page(stretch.first.block), stretch);
            missing.set_word(stretch.row, stretch.without(deleted) & !visible);
        }
        missing
    }
}
