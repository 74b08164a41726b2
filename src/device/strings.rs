//! Runs the kernels that read dictionaries, in batches that fit the memory limit.

use std::ops::Range;

use opencl_ext_core::bind::Tables;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::protocol::strings::{Derivation, MAX_BYTES, Strings, Task};
use opencl_ext_core::protocol::{ALIGNMENT, Chunk, Failure, Reply, Request};
use opencl_ext_core::strings::{Chain, Link};
use opencl_ext_core::value::MAX_INLINE_BYTES;

use super::dictionaries::{dictionaries_of, link_of, searched_for};
use super::handle::Device;
use crate::client;
use crate::error::Result;
use crate::index::Store;
use crate::index::segment::Source;
use crate::pg::check_for_interrupts;

/// The room for each string at the first attempt to decode some.
const USUAL_BYTES: usize = 256;

pub(super) type Uploader<'a> = &'a mut dyn FnMut(&mut Device, Chunk) -> Result<()>;

impl Device<'_> {
    /// The most bytes that such a launch is given, and the most that it gives.
    pub(super) fn batch_bytes(&self) -> usize {
        (self.budget().request as usize / 2).min(MAX_BYTES)
    }

    /// Runs a task, whose input `write` puts in the bulk area. Its output is there afterwards.
    pub(super) fn run_task(
        &mut self,
        links: &[Link],
        task: Task,
        scanned: Option<&Store>,
        write: impl Fn(&mut [u8]),
    ) -> Result<()> {
        let upload = &mut |device: &mut Device, chunk| device.upload_shelved(chunk, scanned);
        self.run_on_dictionaries((dictionaries_of(links), upload), task, write)
    }

    /// Like [`Self::run_task`], for some dictionaries, each with its number of entries. `upload` supplies those that
    /// the device lacks.
    pub(super) fn run_on_dictionaries(
        &mut self,
        (dictionaries, upload): (Vec<(Chunk, u32)>, Uploader),
        task: Task,
        write: impl Fn(&mut [u8]),
    ) -> Result<()> {
        let mut chunks: Vec<_> = dictionaries.iter().map(|&(chunk, _)| chunk).collect();
        if let Task::Derive(derivation) = &task {
            chunks.push(derivation.codes);
        }
        let request = Request::Strings(Strings { dictionaries, task, budget: self.budget() });
        for _ in 0..=2 * chunks.len() {
            check_for_interrupts();
            write(self.context.bulk());
            match self.context.call(&request)? {
                Reply::Ran(ran) => {
                    self.counters.kernel_time += ran.kernel_time;
                    return Ok(());
                }
                Reply::Missing(missing) => {
                    self.decide_to_wait(&missing, &chunks, &[], &Tables::default())?;
                    for at in missing {
                        upload(self, *chunks.get(at as usize).ok_or_else(client::unexpected)?)?;
                    }
                }
                _ => return Err(client::unexpected()),
            }
        }
        Err(Failure::Full.into())
    }

    /// Has the device compute a chunk that one of the chains of `tables` names.
    pub(super) fn derive(&mut self, target: Chunk, source: Source, tables: &Tables) -> Result<()> {
        let target_link = link_of(source, target.start);
        let searched = searched_for(target, &target_link, tables)
            .map(|(chain, count)| &tables.chains[chain].links[..count]);
        let (searched, column) = (searched.unwrap_or_default(), target_link.column);
        let derivation = Derivation {
            target,
            owner: self.owner,
            dictionary: searched.len() as u32,
            searched: searched.len() as u32,
            codes: target_link.codes(),
            width: column.width,
            first_code: column.first_code() as u32,
            min: column.min as u32,
            step: column.step as u32,
        };
        self.run_task(&[searched, &[target_link]].concat(), Task::Derive(derivation), source.store, |_| {})
    }

    /// Splits dictionaries into batches of about `most` bytes that can be resident together. It leaves out one
    /// that cannot be even alone, or whose bitmap would not fit a reply.
    pub(super) fn batches(&self, links: &[Link], most: u64) -> Vec<Range<usize>> {
        let (room, mut batches) = (self.resident_budget() / 2, Vec::<Range<usize>>::new());
        let (mut held, mut given) = (0, 0);
        for (position, link) in links.iter().enumerate() {
            let (len, bits) =
                (u64::from(link.entries().len) + ALIGNMENT, Bitmap::byte_len(link.column.entries()));
            if len > room || bits > self.batch_bytes() {
                continue;
            }
            (held, given) = (held + len, given + bits);
            match batches.last_mut() {
                Some(last)
                    if last.end == position && held <= room.min(most) && given <= self.batch_bytes() =>
                {
                    last.end += 1
                }
                _ => {
                    batches.push(position..position + 1);
                    (held, given) = (len, bits);
                }
            }
        }
        batches
    }

    /// Gives `each` the position of a dictionary and the key that each string has in it, for all that fit on the device.
    pub fn locate_all(
        &mut self,
        links: &[Link],
        strings: &Dictionary,
        scanned: Option<&Store>,
        mut each: impl FnMut(usize, Vec<u32>),
    ) -> Result<()> {
        for batch in self.batches(links, u64::MAX) {
            let mut keys = vec![Vec::new(); batch.len()];
            self.locate(&links[batch.clone()], strings, scanned, |link, _, found| keys[link].extend(found))?;
            batch.zip(keys).for_each(|(position, keys)| each(position, keys));
        }
        Ok(())
    }

    /// Gives `each` the position of a dictionary, that of the first of some strings, and their keys in it.
    fn locate(
        &mut self,
        links: &[Link],
        strings: &Dictionary,
        scanned: Option<&Store>,
        mut each: impl FnMut(usize, usize, &[u32]),
    ) -> Result<()> {
        let (room, mut first) = (self.batch_bytes(), 0);
        while first < strings.len() {
            let mut bytes = 64;
            let fitting =
                (first..strings.len()).map(|at| strings.entry(at)).take(room / 4 / links.len()).take(1 << 16);
            let count = fitting.take_while(|string| {
                bytes += 4 + string.len();
                bytes <= room
            });
            let count = count.count().max(1);
            // No entry is longer, so what is cut off cannot change the answer.
            let cut = |at| strings.entry(at).get(..=MAX_INLINE_BYTES).unwrap_or(strings.entry(at));
            let batch: Dictionary = (first..first + count).map(cut).collect();
            let len = Dictionary::device_len(count as u32, batch.bytes() as u32) as u32;
            let task = Task::Locate { strings: count as u32, len };
            self.run_task(links, task, scanned, |bulk| batch.write_for_device(&mut bulk[..len as usize]))?;
            let keys: &[u32] = bytemuck::cast_slice(&self.context.bulk()[..4 * count * links.len()]);
            keys.chunks(count).enumerate().for_each(|(link, keys)| each(link, first, keys));
            first += count;
        }
        Ok(())
    }

    /// The id of each string that a chain has.
    pub fn ids(&mut self, chain: &Chain, strings: &Dictionary) -> Result<Vec<Option<u32>>> {
        let mut ids = vec![None; strings.len()];
        self.locate(&chain.links, strings, None, |link, first, keys| {
            for (id, &key) in ids[first..]
                .iter_mut()
                .zip(keys)
                .filter(|(_, key)| **key < chain.links[link].column.entries())
            {
                id.get_or_insert(chain.first_id(link) + key);
            }
        })?;
        Ok(ids)
    }

    /// The strings that have these ids.
    pub fn decode_ids(
        &mut self,
        chain: &Chain,
        mut ids: &[u32],
        scanned: Option<&Store>,
    ) -> Result<Dictionary> {
        let (room, mut strings, mut each) = (self.batch_bytes() / 2, Dictionary::default(), USUAL_BYTES);
        while !ids.is_empty() {
            let batch = &ids[..(room / each).clamp(1, ids.len())];
            let capacity = batch.len() * each;
            let task = Task::Decode { ids: batch.len() as u32, capacity: capacity as u32 };
            self.run_task(&chain.links, task, scanned, |bulk| {
                bulk[..size_of_val(batch)].copy_from_slice(bytemuck::cast_slice(batch))
            })?;
            let (spans, bytes) = self.context.bulk().split_at(8 * (1 + batch.len()));
            let spans: &[[u32; 2]] = bytemuck::cast_slice(spans);
            if spans[0][0] as usize > capacity {
                (each < MAX_INLINE_BYTES).then_some(()).ok_or_else(client::unexpected)?;
                each = (2 * each).max(spans[0][0] as usize / batch.len() + 8).min(MAX_INLINE_BYTES);
                continue;
            }
            for &[start, len] in &spans[1..] {
                strings.push(
                    bytes[..capacity]
                        .get(start as usize..start as usize + len as usize)
                        .ok_or_else(client::unexpected)?,
                );
            }
            ids = &ids[batch.len()..];
        }
        Ok(strings)
    }
}
