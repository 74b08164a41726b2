//! Numbers some integers in rising order, in a form that the host and the device can both search.

use crate::bitmap::ones;
use crate::interrupt::Pace;

/// Keys are kept as bits while those take no more room than this, or than the keys themselves.
const SMALL_WORDS: u64 = 1 << 17;

/// A set of integers, which numbers them from 1 in rising order.
#[derive(Debug)]
pub struct Numbering {
    /// The least and the greatest key.
    pub bounds: Option<(i64, i64)>,
    /// Whether `words` has a word for each 32 integers from the least key on: a bit for each, and in
    /// its high half the count of all earlier keys. Otherwise it has the keys.
    pub dense: bool,
    pub words: Vec<u64>,
    len: usize,
}

impl Numbering {
    /// `keys` may repeat.
    pub fn new(keys: &[i64]) -> Self {
        let bounds = keys.iter().min().copied().zip(keys.iter().max().copied());
        let (first, span) = bounds.map_or((0, 0), |(low, high)| (low, high.abs_diff(low)));
        if span / 32 >= SMALL_WORDS.max(keys.len() as u64) {
            let mut sorted = keys.to_vec();
            let mut pace = Pace::default();
            sorted.sort_unstable_by_key(|&key| pace.after(key));
            sorted.dedup();
            return Self { bounds, dense: false, len: sorted.len(), words: bytemuck::cast_vec(sorted) };
        }
        let (mut words, mut len) = (vec![0u64; span as usize / 32 + 1], 0);
        for offset in keys.iter().map(|key| key.abs_diff(first)) {
            words[offset as usize / 32] |= 1 << (offset % 32);
        }
        for word in &mut words {
            (*word, len) = (*word | (len as u64) << 32, len + word.count_ones() as usize);
        }
        Self { bounds, dense: true, words, len }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The number of `key`, or 0 if it is absent.
    #[inline]
    pub fn number(&self, key: i64) -> u32 {
        if !self.dense {
            let found = bytemuck::cast_slice::<_, i64>(&self.words).binary_search(&key);
            return found.map_or(0, |position| position as u32 + 1);
        }
        let offset = key.wrapping_sub(self.bounds.map_or(0, |(low, _)| low)) as u64;
        let word = self.words.get((offset / 32) as usize).copied().unwrap_or(0);
        let own_and_earlier = (word as u32) << (31 - offset % 32);
        (own_and_earlier >> 31) * ((word >> 32) as u32 + own_and_earlier.count_ones())
    }

    /// The keys, in rising order.
    pub fn keys(&self) -> Vec<i64> {
        let Some((first, _)) = self.bounds.filter(|_| self.dense) else {
            return if self.dense { Vec::new() } else { bytemuck::cast_slice(&self.words).to_vec() };
        };
        let offsets =
            |(&word, at): (&u64, i64)| ones(word & 0xffff_ffff).map(move |bit| at * 32 + i64::from(bit));
        self.words.iter().zip(0..).flat_map(offsets).map(|offset| first + offset).collect()
    }
}
