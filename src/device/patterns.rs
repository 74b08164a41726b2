//! Matches the entries of dictionaries against patterns. One that does not fit on the device goes through it in pieces.

use opencl_ext_core::Id;
use opencl_ext_core::bind::Segment;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::protocol::strings::Task;
use opencl_ext_core::protocol::{Chunk, Request};
use opencl_ext_core::strings::{Link, Patterns};

use super::dictionaries::dictionaries_of;
use super::handle::{Device, StreamedMatch};
use super::strings::Uploader;
use crate::error::Result;
use crate::index::Store;
use crate::index::segment::Source;
use crate::index::view::discard;

/// A launch reads at most so many bytes to match entries, which takes well under a second.
const GPU_MATCH_BYTES: u64 = 8 << 30;
const CPU_MATCH_BYTES: u64 = 256 << 20;
/// The most bytes of a piece of a dictionary.
const PIECE_BYTES: u64 = 8 << 20;
/// Each piece but the last has a multiple of this many entries, so that the pieces' bitmaps can be concatenated.
const PIECE_STEP: u32 = u64::BITS;

fn words(entries: u32) -> usize {
    entries.div_ceil(u64::BITS) as usize
}

impl Device<'_> {
    fn match_bytes(&self, patterns: &Patterns) -> u64 {
        (if self.is_cpu() { CPU_MATCH_BYTES } else { GPU_MATCH_BYTES }) / patterns.rereads()
    }

    /// The words of each dictionary's bitmap, one after another.
    fn match_batch(
        &mut self,
        (dictionaries, upload): (&[(Chunk, u32)], Uploader),
        patterns: &Patterns,
    ) -> Result<Vec<u64>> {
        let mut found = vec![0u64; dictionaries.iter().map(|&(_, entries)| words(entries)).sum()];
        let bytes: u64 = dictionaries.iter().map(|(chunk, _)| u64::from(chunk.len)).sum();
        let parts = bytes.div_ceil(self.match_bytes(patterns)).min(found.len() as u64 * 64) as u32;
        for part in 0..parts {
            let task = Task::Match { patterns: patterns.clone(), part, parts };
            self.run_on_dictionaries((dictionaries.into(), upload), task, |_| {})?;
            let given: &[u64] = bytemuck::cast_slice(self.context.bulk());
            found.iter_mut().zip(given).for_each(|(word, given)| *word |= given);
        }
        Ok(found)
    }

    /// Gives `each` the position of a dictionary and its entries that match, for all that fit on the device and all that
    /// the query has streamed before.
    pub fn match_entries(
        &mut self,
        links: &[Link],
        patterns: &Patterns,
        scanned: Option<&Store>,
        mut each: impl FnMut(usize, Bitmap),
    ) -> Result<()> {
        for known in self.streamed_matches.iter().filter(|known| known.patterns == *patterns) {
            let position = links.iter().position(|link| link.entries() == known.dictionary);
            position.into_iter().for_each(|position| each(position, known.entries.clone()));
        }
        for batch in self.batches(links, self.match_bytes(patterns)) {
            let dictionaries = dictionaries_of(&links[batch.clone()]);
            let upload = &mut |device: &mut Device, chunk| device.upload_shelved(chunk, scanned);
            let mut rest = &self.match_batch((&dictionaries, upload), patterns)?[..];
            for (position, (_, entries)) in batch.zip(dictionaries) {
                let bitmap_words = rest.split_off(..words(entries)).expect("they have been counted");
                each(position, Bitmap::from_words(bitmap_words));
            }
        }
        Ok(())
    }

    /// The entries that match in the dictionary of a segment's column. `None` if not even a few fit on the device.
    pub fn match_streamed(
        &mut self,
        (source, column, link): (Source, usize, &Link),
        patterns: &Patterns,
    ) -> Result<Option<Bitmap>> {
        let (all, room) = (link.column.entries(), PIECE_BYTES.min(self.resident_budget() / 2));
        let (mut found, mut first) = (Vec::new(), 0);
        let mut count = (u64::from(all) * room / 2 / u64::from(link.entries().len)).min(all.into()) as u32;
        while first < all {
            count = count.max(1).next_multiple_of(PIECE_STEP);
            let keys: Vec<_> = (first..all.min(first + count)).collect();
            let (piece, entries) = (source.entries(column, &keys)?, keys.len() as u32);
            let len = Dictionary::device_len(entries, piece.bytes() as u32);
            if len <= room && Bitmap::byte_len(entries) <= self.batch_bytes() {
                let chunk = Chunk { blob: Id::random(), len: len as u32, private: true, ..link.entries() };
                found.extend(self.match_piece((chunk, &piece), patterns)?);
                first += entries;
            } else if count > PIECE_STEP {
                count /= 2;
            } else {
                return Ok(None);
            }
        }
        let entries = Bitmap::from_words(&found);
        let (dictionary, patterns) = (link.entries(), patterns.clone());
        self.streamed_matches.push(StreamedMatch { dictionary, patterns, entries: entries.clone() });
        Ok(Some(entries))
    }

    fn match_piece(&mut self, (chunk, piece): (Chunk, &Dictionary), patterns: &Patterns) -> Result<Vec<u64>> {
        let upload = &mut |device: &mut Device, chunk: Chunk| {
            piece.write_for_device(&mut device.context.bulk()[..chunk.len as usize]);
            device.counters.bytes_streamed += u64::from(chunk.len);
            device.context.call(&Request::Upload { chunks: vec![chunk], owner: None }).map(drop)
        };
        // The piece is freed below, so that the next one evicts nothing. `discard` frees it if matching fails.
        discard(chunk.blob);
        let found = self.match_batch((&[(chunk, piece.len() as u32)], upload), patterns)?;
        self.context.forget(&[chunk.blob]).map(|()| found)
    }
}
