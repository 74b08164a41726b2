//! Sealing the tail and merging segments.
//!
//! Sealing, merging and deleting exclude each other through one heavyweight lock, so none can publish as live
//! a row that another has just removed. Readers and inserters never wait for the lock. Each step writes its
//! blobs to free pages and then publishes them in one record, so a crash or a cancel leaves only free pages.

use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::directory::{Entry, META_BLOCK, Meta};
use opencl_ext_core::format::merge::{Effort, next_merge};
use opencl_ext_core::format::page::PAYLOAD;
use opencl_ext_core::format::reserve::reserve_pages;
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::{Error, Result};

use super::relation::Index;
use super::store::{Store, meta_of};
use super::tail::{add_blocks, restock};
use crate::pg::storage::page::Locked;
use crate::{injection_points, settings};

/// Proof that the maintenance lock is held.
pub struct Maintainer<'a> {
    pub(super) index: &'a Index<'a>,
    pub(super) store: &'a Store<'a>,
}

/// The use of the index's pages. It stays true while the maintenance lock is held, since nobody else changes
/// the segments or takes free pages.
pub struct Layout {
    pub meta: Meta,
    pub entries: Vec<Entry>,
    pub tail: Extents,
    pub free: Extents,
    pub blocks: u32,
}

impl Index<'_> {
    pub fn maintain<T>(&self, work: impl FnOnce(&Maintainer) -> T) -> T {
        let maintainer = Maintainer { index: self, store: &self.store };
        if !injection_points::guarded("maintenance_lock") {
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
        // Inserters extend the relation only under the metapage's lock, so the metapage and the length agree.
        self.store.check_exists(META_BLOCK)?;
        let page = Locked::shared(self.store.relation, META_BLOCK);
        let (meta, blocks) = (meta_of(&page)?, self.store.relation.blocks());
        drop(page);
        let (entries, tail) = (self.store.entries(&meta)?, self.store.tail_blocks(&meta)?);
        let free = Extents::free(blocks, meta.blob_pages(&entries).chain([&tail, &meta.spare]));
        Ok(Layout { meta, entries, tail, free, blocks })
    }

    fn builder(&self, meta: &Meta) -> Builder {
        Builder::of_version(meta.version, &self.index.stored_classes(meta), settings::maintenance_memory())
    }

    /// Turns all that the tail holds into segments.
    pub fn seal(&self) -> Result<()> {
        let closed = self.store.close_tail(false)?;
        if closed.tail_pages() == 1 {
            return Ok(());
        }
        let Layout { mut entries, mut free, .. } = self.layout()?;
        let (mut builder, mut sealed) = (self.builder(&closed), Vec::new());
        self.store.walk_tail(&closed, closed.tail_first, closed.tail_last.ordinal, |page, payload| {
            if builder.is_full() || builder.rows() > MAX_ROWS - PAYLOAD as u32 {
                entries.extend(self.store.write_segment(&mut builder, &mut free)?);
            }
            add_blocks(page, payload, &mut sealed)?;
            self.store.decode_page(payload, &mut builder)
        })?;
        entries.extend(self.store.write_segment(&mut builder, &mut free)?);
        injection_points::pause("seal");
        let reserve = reserve_pages(&entries);
        self.store.publish(&entries, &mut free, reserve.saturating_sub(sealed.len()), |meta, free| {
            meta.tail_first = closed.tail_last;
            restock(meta, sealed.into_iter().chain(free.blocks()), reserve);
        })
    }

    /// Rewrites small and wasteful segments, as far as `effort` goes.
    pub fn merge(&self, effort: Effort) -> Result<()> {
        let mut builder = self.builder(&self.store.meta()?);
        loop {
            let Layout { mut entries, mut free, .. } = self.layout()?;
            let weight = |entry: &Entry| {
                Ok(builder.weight(&self.store.header(entry, builder.classes())?, entry.live()))
            };
            let weights = entries.iter().map(weight).collect::<Result<Vec<_>>>()?;
            let Some(chosen) = next_merge(&entries, &weights, builder.row_limit(), effort) else {
                return Ok(());
            };
            for entry in chosen.iter().map(|&position| &entries[position]) {
                let (header, deleted) =
                    (self.store.header(entry, builder.classes())?, self.store.mask(entry)?);
                builder.push_segment(
                    &header,
                    &self.store.read(&entry.blob, entry.blob.whole())?,
                    deleted.as_ref(),
                )?;
            }
            let old = chosen.iter().rev().map(|&position| entries.remove(position));
            let released: usize =
                old.map(|entry| entry.blobs().map(|blob| blob.pages.len()).sum::<usize>()).sum();
            entries.splice(chosen[0]..chosen[0], self.store.write_segment(&mut builder, &mut free)?);
            injection_points::pause("merge");
            self.store.publish(
                &entries,
                &mut free,
                reserve_pages(&entries).saturating_sub(released),
                |_, _| {},
            )?;
            // One merge at a time keeps an inserter's stall short.
            if effort == Effort::Insert {
                return Ok(());
            }
        }
    }

    /// Runs `step`. If the disk is full, it frees the tail's spare pages and runs `step` again.
    pub fn with_all_room(&self, step: impl Fn(&Self) -> Result<()>) -> Result<()> {
        match step(self) {
            Err(Error::NoSpace(_)) => {}
            outcome => return outcome,
        }
        // A seal begins by adding a page to the tail, so the tail keeps one spare page, unless that would
        // come from the reserve.
        let Layout { entries, free, .. } = self.layout()?;
        self.store.update_meta(|meta| {
            let kept = meta.spare.get(0).or(free.get(reserve_pages(&entries)));
            meta.set_spare(kept.into_iter());
        })?;
        let outcome = step(self);
        self.share_unused().and(outcome)
    }

    /// Divides the unused pages anew between the reserve, the tail and later maintenance.
    pub(super) fn share_unused(&self) -> Result<()> {
        let Layout { entries, free, .. } = self.layout()?;
        self.store.update_meta(|meta| restock(meta, free.blocks(), reserve_pages(&entries)))
    }

    /// Extends the index until it has its reserve of free pages. An index written by release 0.1 may lack
    /// them.
    pub fn replenish(&self) -> Result<()> {
        let Layout { entries, free, .. } = self.layout()?;
        let reserve = reserve_pages(&entries);
        if free.len() >= reserve {
            return Ok(());
        }
        self.share_unused()?;
        self.store.provide(&mut self.layout()?.free, reserve)
    }
}
