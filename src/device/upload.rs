//! Makes chunks resident: uploads those that the index has, and has the device derive the others.

use std::time::Instant;

use opencl_ext_core::bind::Tables;
use opencl_ext_core::protocol::{ALIGNMENT, Chunk, Form, Reply, Request};

use super::handle::{Device, Shelved, owner};
use super::launch::MAX_BATCH_CHUNKS;
use crate::client;
use crate::error::Result;
use crate::index::Store;
use crate::index::segment::Source;
use crate::index::view::discard;

/// Uploads go through this much of the region at a time, which then stays in the cache.
const UPLOAD_BYTES: usize = 8 << 20;

/// The size of some resident chunks.
#[derive(Clone, Copy, Default)]
pub struct Loaded {
    pub bytes: u64,
    /// The bytes that the chunks take with their padding.
    room: u64,
}

impl Loaded {
    fn with(self, chunk: &Chunk) -> Self {
        let bytes = u64::from(chunk.len);
        Self { bytes: self.bytes + bytes, room: self.room + bytes.next_multiple_of(ALIGNMENT) }
    }
}

impl Device<'_> {
    /// Makes chunks resident, as many as the memory limit takes beside those of `before`, and gives the size of all.
    pub fn load(&mut self, wanted: &[(Chunk, Source)], tables: &Tables, before: Loaded) -> Result<Loaded> {
        self.within_budget(|device, budget| device.load_within(wanted, tables, before, budget))
    }

    fn load_within(
        &mut self,
        wanted: &[(Chunk, Source)],
        tables: &Tables,
        before: Loaded,
        most: u64,
    ) -> Result<Loaded> {
        let (budget, mut loaded) = (self.budget(), before);
        let fitting = wanted.iter().copied().take_while(|(chunk, _)| {
            loaded = loaded.with(chunk);
            loaded.room <= most
        });
        let (chunks, owners): (Vec<_>, Vec<_>) = fitting.unzip();
        for (chunks, owners) in chunks.chunks(MAX_BATCH_CHUNKS).zip(owners.chunks(MAX_BATCH_CHUNKS)) {
            for _ in 0..=chunks.len() {
                match self.context.call(&Request::Reserve { chunks: chunks.into(), budget })? {
                    Reply::Missing(missing) if missing.is_empty() => break,
                    Reply::Missing(missing) => self.supply(&missing, chunks, owners, tables)?,
                    _ => return Err(client::unexpected()),
                }
            }
        }
        self.context.call(&Request::Reserve { chunks: Vec::new(), budget })?;
        Ok(chunks.iter().fold(before, Loaded::with))
    }

    /// Supplies the chunks at the positions that are `missing`.
    pub(super) fn supply(
        &mut self,
        missing: &[u32],
        all: &[Chunk],
        owners: &[Source],
        tables: &Tables,
    ) -> Result<()> {
        self.decide_to_wait(missing, all, owners, tables)?;
        let missing = missing.iter().map(|&at| Some((*all.get(at as usize)?, *owners.get(at as usize)?)));
        let missing = missing.collect::<Option<Vec<_>>>().ok_or_else(client::unexpected)?;
        let (stored, derived): (Vec<_>, Vec<_>) = missing
            .into_iter()
            .partition(|(chunk, _)| matches!(chunk.form, Form::Stored | Form::Entries | Form::Hidden(_)));
        self.upload(&stored)?;
        derived.into_iter().try_for_each(|(chunk, source)| self.derive(chunk, source, tables))
    }

    /// Uploads a chunk of a segment on the shelf. `scanned` is the store of the index that is being scanned.
    pub(super) fn upload_shelved(&mut self, chunk: Chunk, scanned: Option<&Store>) -> Result<()> {
        let shelf = self.shelf.clone();
        let mut segments =
            shelf.iter().flat_map(|shelved| shelved.view.segments().map(move |segment| (shelved, segment)));
        let (Shelved { view, index }, segment) = segments
            .find(|(_, segment)| segment.id() == chunk.blob)
            .expect("a chain's segments are on the shelf");
        let Some(index) = index.as_ref().map(|index| index.get()) else {
            return self.upload(&[(chunk, Source { segment, store: scanned })]);
        };
        let scanned = self.owner.replace(owner(index.relation().oid(), index.relation().file()));
        let uploaded = self.upload(&[(chunk, index.source(segment))]);
        self.owner = scanned;
        index.judged(view, uploaded)
    }

    fn upload(&mut self, missing: &[(Chunk, Source)]) -> Result<()> {
        let (mut chunks, mut used, start) = (Vec::new(), 0, Instant::now());
        for (number, &(chunk, source)) in missing.iter().enumerate() {
            opencl_ext_core::interrupt::check();
            source.read_into(chunk, &mut self.context.bulk()[used..][..chunk.len as usize])?;
            chunks.push(chunk);
            if source.store.is_none() {
                discard(chunk.blob);
            }
            used += chunk.len as usize;
            if used >= UPLOAD_BYTES || number + 1 == missing.len() {
                self.context
                    .call(&Request::Upload { chunks: std::mem::take(&mut chunks), owner: self.owner })?;
                self.counters.bytes_uploaded += std::mem::take(&mut used) as u64;
            }
        }
        self.counters.upload_time += start.elapsed();
        Ok(())
    }
}
