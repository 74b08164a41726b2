//! Sealing the tail, merging segments and deleting rows.
//!
//! These exclude each other through one heavyweight lock, so none can publish as live a row that
//! another has just removed. Readers and inserters never wait for it. Each step writes its blobs to
//! free pages and then publishes them in one record, so a crash or a cancel leaves only free pages.

use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::directory::{Entry, META_BLOCK, Meta};
use opencl_ext_core::format::merge::{Effort, next_merge};
use opencl_ext_core::format::page::PAYLOAD;
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::format::tail::decode_entries;
use opencl_ext_core::format::tids::{Tid, TidMap};
use opencl_ext_core::{Id, Result};

use super::store::meta_of;
use super::tail::restock;
use super::{Index, Store};
use crate::pg::page::Locked;
use crate::{hooks, settings};

/// Proof that the maintenance lock is held.
pub struct Maintainer<'a> {
    pub(super) index: &'a Index,
    pub(super) store: &'a Store,
}

/// The index as only its maintainer can see it: nobody else changes the segments or takes free pages.
pub struct Layout {
    pub meta: Meta,
    pub entries: Vec<Entry>,
    pub tail: Extents,
    pub free: Extents,
    pub blocks: u32,
}

impl Index {
    pub fn maintain<T>(&self, work: impl FnOnce(&Maintainer) -> T) -> T {
        let maintainer = Maintainer { index: self, store: &self.store };
        if !hooks::guarded("maintenance_lock") {
            return work(&maintainer);
        }
        self.relation()
            .with_page_lock(true, || work(&maintainer))
            .expect("a lock that is waited for is taken")
    }

    /// Does nothing if another maintainer is at work.
    pub fn try_maintain(&self, work: impl FnOnce(&Maintainer) -> Result<()>) -> Result<()> {
        let maintainer = Maintainer { index: self, store: &self.store };
        self.relation().with_page_lock(false, || work(&maintainer)).unwrap_or(Ok(()))
    }
}

impl Maintainer<'_> {
    pub fn layout(&self) -> Result<Layout> {
        // Inserters lengthen the relation only under the metapage's lock, so the two agree.
        self.store.check_exists(META_BLOCK)?;
        let page = Locked::shared(self.store.relation, META_BLOCK);
        let (meta, blocks) = (meta_of(&page)?, self.store.relation.blocks());
        drop(page);
        let (entries, tail) = (self.store.entries(&meta)?, self.store.tail_blocks(&meta)?);
        let blobs = entries.iter().flat_map(Entry::blobs).chain(&meta.directory).map(|blob| &blob.pages);
        let free = Extents::free(blocks, blobs.chain([&tail, &meta.spare]));
        Ok(Layout { meta, entries, tail, free, blocks })
    }

    fn builder(&self) -> Builder {
        Builder::new(&self.index.classes, settings::maintenance_memory())
    }

    /// Turns all that the tail holds into segments.
    pub fn seal(&self) -> Result<()> {
        let closed = self.store.close_tail(false)?;
        if closed.tail_pages() == 1 {
            return Ok(());
        }
        let Layout { mut entries, mut free, .. } = self.layout()?;
        let (mut builder, mut sealed) = (self.builder(), Vec::new());
        let mut flush = |builder: &mut Builder| {
            entries.extend(builder.finish().map(|image| self.store.write_segment(&image, &mut free)))
        };
        self.store.walk_tail(&closed, closed.tail_first, closed.tail_last.ordinal, |page, payload| {
            if builder.is_full() || builder.rows() > MAX_ROWS - PAYLOAD as u32 {
                flush(&mut builder);
            }
            sealed.push(page.block);
            decode_entries(payload, &mut builder)
        })?;
        flush(&mut builder);
        hooks::pause("seal");
        self.store.publish(&entries, &mut free, |meta, free| {
            meta.tail_first = closed.tail_last;
            restock(meta, sealed.into_iter().chain(free.blocks()));
        })
    }

    /// Rewrites small and wasteful segments, as far as `effort` goes.
    pub fn merge(&self, effort: Effort) -> Result<()> {
        let mut builder = self.builder();
        loop {
            let Layout { mut entries, mut free, .. } = self.layout()?;
            let Some(chosen) = next_merge(&entries, builder.row_limit(), effort) else { return Ok(()) };
            for entry in chosen.iter().map(|&place| &entries[place]) {
                let (header, deleted) =
                    (self.store.header(entry, &self.index.classes)?, self.store.mask(entry)?);
                builder.push_segment(
                    &header,
                    &self.store.read(&entry.blob, entry.blob.whole())?,
                    deleted.as_ref(),
                )?;
            }
            chosen.iter().rev().for_each(|&place| drop(entries.remove(place)));
            let merged = builder.finish().map(|image| self.store.write_segment(&image, &mut free));
            entries.splice(chosen[0]..chosen[0], merged);
            hooks::pause("merge");
            self.store.publish(&entries, &mut free, |_, _| {})?;
            // One merge at a time keeps an inserter's stall short.
            if effort == Effort::Insert {
                return Ok(());
            }
        }
    }

    /// Shows `is_dead` every row, the tail's too, and deletes those that it names. Gives their number.
    pub fn delete(&self, mut is_dead: impl FnMut(&[Tid], &mut dyn FnMut(usize))) -> Result<u64> {
        self.seal()?;
        let Layout { mut entries, mut free, .. } = self.layout()?;
        let mut removed = 0;
        for entry in &mut entries {
            let header = self.store.header(entry, &self.index.classes)?;
            let tids = TidMap::decode(&self.store.read(&entry.blob, header.tids)?, entry.rows)?;
            let mut mask = self.store.mask(entry)?.unwrap_or_else(|| Bitmap::new(entry.rows));
            let (rows, live): (Vec<u32>, Vec<Tid>) =
                (0..).zip(tids.iter()).filter(|&(row, _)| !mask.get(row)).unzip();
            is_dead(&live, &mut |place| mask.set(rows[place]));
            let deleted = mask.count();
            if deleted != entry.deleted {
                removed += u64::from(deleted.saturating_sub(entry.deleted));
                entry.deleted = deleted;
                entry.mask =
                    (entry.live() > 0).then(|| self.store.write(Id::random(), mask.as_bytes(), &mut free));
            }
        }
        hooks::pause("delete");
        if removed > 0 {
            entries.retain(|entry| entry.live() > 0);
            self.store.publish(&entries, &mut free, |_, _| {})?;
        }
        Ok(removed)
    }
}
