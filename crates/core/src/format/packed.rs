//! A dictionary as format 2 stores it: in blocks that can each be read alone.
//!
//! Within a block, an entry is the length of the prefix that it shares with the one before, and the rest of its
//! bytes. Where it pays, the blocks are then compressed with FSST, which replaces up to eight bytes by the code
//! of a *symbol*.

use std::ops::Range;

use fsst::{Compressor, ESCAPE_CODE};

use super::dictionary::Dictionary;
use super::ensure;
use super::span::Span;
use crate::interrupt::Pace;
use crate::value::MAX_INLINE_BYTES;
use crate::{Error, Result};

pub const BLOCK_ENTRIES: u32 = 16;
/// The most bytes that the entries of one dictionary may have together.
pub const MAX_BYTES: u32 = 128 << 20;
/// Choosing symbols takes some milliseconds, which a smaller dictionary does not repay.
const LEAST_COMPRESSED_BYTES: usize = 256 << 10;
const SAMPLE_BLOCKS: usize = 256;
/// A symbol is stored as its length and eight bytes.
const SYMBOL_BYTES: usize = 9;
const PROBLEM: &str = "a dictionary cannot be read";

fn front_coded(entries: &[&[u8]], out: &mut Vec<u8>) {
    let mut previous: &[u8] = &[];
    out.clear();
    for &entry in entries {
        let shared = previous.iter().zip(entry).take_while(|(a, b)| a == b).count();
        postcard::to_io(&(shared as u16, (entry.len() - shared) as u16), &mut *out)
            .expect("a vector takes any bytes");
        out.extend_from_slice(&entry[shared..]);
        previous = entry;
    }
}

/// A compressor for these entries, if it saves an eighth of a sample.
fn trained(entries: &[&[u8]], bytes: usize) -> Option<Compressor> {
    if bytes < LEAST_COMPRESSED_BYTES {
        return None;
    }
    let blocks = entries.chunks(BLOCK_ENTRIES as usize);
    let sample = blocks.clone().step_by(blocks.len().div_ceil(SAMPLE_BLOCKS)).map(|block| {
        let mut plain = Vec::new();
        front_coded(block, &mut plain);
        plain
    });
    let sample: Vec<_> = sample.collect();
    let compressor = Compressor::train(&sample.iter().map(Vec::as_slice).collect());
    let compressed: usize = sample.iter().map(|block| compressor.compress(block).len()).sum();
    let pays = compressed < sample.iter().map(Vec::len).sum::<usize>() / 8 * 7;
    (pays && compressor.n_symbols() > 0).then_some(compressor)
}

/// Appends the symbols, the end of each block, and the blocks. `bytes` is the length of all entries.
pub(super) fn encode(entries: &[&[u8]], bytes: usize, out: &mut Vec<u8>) {
    let compressor = trained(entries, bytes);
    out.push(compressor.as_ref().map_or(0, |compressor| compressor.n_symbols() as u8));
    if let Some(compressor) = &compressor {
        for (symbol, &len) in compressor.symbol_table().iter().zip(compressor.symbol_lengths()) {
            out.push(len);
            out.extend(symbol.to_u64().to_le_bytes());
        }
    }
    let (blocks, ends_at) = (entries.chunks(BLOCK_ENTRIES as usize), out.len());
    out.resize(ends_at + 4 * blocks.len(), 0);
    let (blocks_at, mut plain, mut pace) = (out.len(), Vec::new(), Pace::default());
    for (number, block) in blocks.enumerate() {
        front_coded(pace.after(block), &mut plain);
        match &compressor {
            Some(compressor) => out.extend(compressor.compress(&plain)),
            None => out.extend(&plain),
        }
        let end = (out.len() - blocks_at) as u32;
        out[ends_at + 4 * number..][..4].copy_from_slice(&end.to_le_bytes());
    }
}

/// What comes before the blocks, and is needed to read any of them.
#[derive(Debug)]
pub struct Preamble {
    entries: u32,
    symbols: Vec<([u8; 8], u8)>,
    /// Where each block starts within the dictionary, and where the last one ends.
    offsets: Vec<u32>,
}

impl Preamble {
    /// The part of a dictionary that is sure to include its preamble.
    pub fn span(dictionary: Span, entries: u32) -> Span {
        let most = 1 + usize::from(ESCAPE_CODE) * SYMBOL_BYTES + 4 * entries.div_ceil(BLOCK_ENTRIES) as usize;
        Span { len: dictionary.len.min(most as u32), ..dictionary }
    }

    /// `bytes` are the start of a dictionary of `len` bytes.
    pub fn decode(bytes: &[u8], entries: u32, len: u32) -> Result<Self> {
        let symbol_bytes = usize::from(*bytes.first().ok_or(Error::Damaged(PROBLEM))?) * SYMBOL_BYTES;
        let blocks_at = 1 + symbol_bytes + 4 * entries.div_ceil(BLOCK_ENTRIES) as usize;
        let (symbols, ends) = bytes.get(1..blocks_at).ok_or(Error::Damaged(PROBLEM))?.split_at(symbol_bytes);
        let symbols: Vec<_> = symbols
            .as_chunks::<SYMBOL_BYTES>()
            .0
            .iter()
            .map(|&[len, ref bytes @ ..]| (*bytes, len))
            .collect();
        let ends = ends.as_chunks().0.iter().map(|&end| u32::from_le_bytes(end));
        let offsets: Vec<_> =
            std::iter::once(0).chain(ends).map(|end| end.saturating_add(blocks_at as u32)).collect();
        let sound = symbols.iter().all(|(_, len)| (1..=8).contains(len))
            && offsets.is_sorted()
            && offsets.last() == Some(&len);
        ensure(sound, PROBLEM).map(|()| Self { entries, symbols, offsets })
    }

    pub fn memory(&self) -> usize {
        size_of_val(&self.symbols[..]) + size_of_val(&self.offsets[..])
    }

    /// Where a block is within the dictionary.
    pub fn block(&self, number: u32) -> Range<usize> {
        self.offsets[number as usize] as usize..self.offsets[number as usize + 1] as usize
    }

    /// The crate's own decoder trusts its input, which here may be damaged.
    fn decompress(&self, mut codes: &[u8], out: &mut Vec<u8>) -> Option<usize> {
        out.resize(out.len().max(8 * codes.len() + 8), 0);
        let mut len = 0;
        while let Some(&code) = codes.split_off_first() {
            if let Some((symbol, symbol_len)) = self.symbols.get(usize::from(code)) {
                out[len..len + 8].copy_from_slice(symbol);
                len += usize::from(*symbol_len);
            } else {
                out[len] = *codes.split_off_first().filter(|_| code == ESCAPE_CODE)?;
                len += 1;
            }
        }
        Some(len)
    }

    /// Calls `visit` with the key and the bytes of each entry of a block.
    pub fn visit_block(
        &self,
        (number, stored): (u32, &[u8]),
        Scratch { plain, entry }: &mut Scratch,
        mut visit: impl FnMut(u32, &[u8]),
    ) -> Result<()> {
        let mut rest = stored;
        if !self.symbols.is_empty() {
            let len = self.decompress(stored, plain).ok_or(Error::Damaged(PROBLEM))?;
            rest = &plain[..len];
        }
        entry.clear();
        for key in number * BLOCK_ENTRIES..self.entries.min((number + 1) * BLOCK_ENTRIES) {
            let ((shared, len), after): ((u16, u16), _) =
                postcard::take_from_bytes(rest).map_err(|_| Error::Damaged(PROBLEM))?;
            let (shared, len) = (usize::from(shared), usize::from(len));
            ensure(shared <= entry.len() && len <= after.len() && shared + len <= MAX_INLINE_BYTES, PROBLEM)?;
            entry.truncate(shared);
            entry.extend_from_slice(&after[..len]);
            rest = &after[len..];
            visit(key, entry);
        }
        ensure(rest.is_empty(), PROBLEM)
    }
}

/// Buffers that reading one block leaves for the next.
#[derive(Default)]
pub struct Scratch {
    plain: Vec<u8>,
    entry: Vec<u8>,
}

/// Reads a whole dictionary, whose entries must have `bytes` bytes together.
pub(super) fn decode(stored: &[u8], entries: u32, bytes: u32) -> Result<Dictionary> {
    let preamble = Preamble::decode(stored, entries, stored.len() as u32)?;
    let mut dictionary = Dictionary::with_capacity(entries as usize, (bytes as usize).min(16 * stored.len()));
    let (mut scratch, mut pace) = (Scratch::default(), Pace::default());
    for number in 0..entries.div_ceil(BLOCK_ENTRIES) {
        let block = &stored[preamble.block(pace.after(number))];
        preamble.visit_block((number, block), &mut scratch, |_, entry| dictionary.push(entry))?;
        ensure(dictionary.bytes() <= bytes as usize, PROBLEM)?;
    }
    ensure(dictionary.bytes() == bytes as usize, PROBLEM).map(|()| dictionary)
}
