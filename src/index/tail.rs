//! The tail: a chain of pages to which inserts append. Nothing in it is ever changed or removed;
//! VACUUM seals it and then deletes from the segment.
//!
//! Locks are taken in the order metapage, last page, new page.

use opencl_ext_core::format::directory::{META_BLOCK, Meta, TailPage};
use opencl_ext_core::format::page::{NO_BLOCK, PAYLOAD, Page, Stamp};
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::{Error, Result};

use super::Store;
use super::store::{meta_content, meta_of, page_content};
use crate::pg::page::{Change, Writable};

/// The tail is sealed when it has this many pages.
pub const SEAL_PAGES: u64 = 256;

/// Where an inserter last found the end of the tail.
#[derive(Clone, Copy)]
pub struct End {
    block: u32,
    stamp: Stamp,
}

impl End {
    pub fn of(meta: &Meta) -> Self {
        Self { block: meta.tail_last.block, stamp: meta.tail_stamp(meta.tail_last.ordinal) }
    }
}

impl Store {
    /// Appends an entry, and says whether the tail is now due for sealing.
    pub fn append(&self, end: &mut End, entry: &[u8]) -> Result<bool> {
        if try_append(&self.writable(end.block)?, end.stamp, entry) {
            return Ok(false);
        }
        let meta_page = self.writable(META_BLOCK)?;
        let mut meta = meta_of(&meta_page)?;
        *end = End::of(&meta);
        let last = self.writable(end.block)?;
        if try_append(&last, end.stamp, entry) {
            return Ok(false);
        }
        self.add_page(&meta_page, &mut meta, &last, entry)?;
        *end = End::of(&meta);
        Ok(meta.tail_pages() >= SEAL_PAGES)
    }

    /// Starts a new page, so that all before it can be sealed. Without `even_if_empty`, an empty
    /// last page stays.
    pub fn close_tail(&self, even_if_empty: bool) -> Result<Meta> {
        let meta_page = self.writable(META_BLOCK)?;
        let mut meta = meta_of(&meta_page)?;
        let end = End::of(&meta);
        let last = self.writable(end.block)?;
        if even_if_empty || Page::open(last.content(), end.block, end.stamp)?.used() > 0 {
            self.add_page(&meta_page, &mut meta, &last, &[])?;
        }
        Ok(meta)
    }

    fn add_page(&self, meta_page: &Writable, meta: &mut Meta, last: &Writable, payload: &[u8]) -> Result<()> {
        let mut closed = Page::open(last.content(), last.block(), End::of(meta).stamp)?.header;
        let page = self.allocate(&mut meta.spare);
        closed.next = page.block();
        meta.tail_last = TailPage { block: page.block(), ordinal: meta.tail_last.ordinal + 1 };
        Writable::commit([
            (meta_page, Change::Replace(&[&meta_content(meta)?])),
            (last, Change::Front(bytemuck::bytes_of(&closed))),
            (&page, Change::Replace(&[&page_content(End::of(meta).stamp, payload)])),
        ]);
        Ok(())
    }

    /// Gives `visit` a copy of the payload of each page from `from` up to but without the one
    /// numbered `end`, and returns where that one is.
    pub fn walk_tail(
        &self,
        meta: &Meta,
        mut from: TailPage,
        end: u64,
        mut visit: impl FnMut(TailPage, &[u8]) -> Result<()>,
    ) -> Result<TailPage> {
        while from.ordinal < end {
            let read = |page: &Page| Ok((page.header.next, page.payload()?.to_vec()));
            let (next, payload) = self.page(from.block, meta.tail_stamp(from.ordinal), read)?;
            if next == NO_BLOCK && from.ordinal < meta.tail_last.ordinal {
                return Err(Error::Damaged("the tail's chain of pages is broken"));
            }
            visit(from, &payload)?;
            from = TailPage { block: next, ordinal: from.ordinal + 1 };
        }
        Ok(from)
    }

    pub fn tail_blocks(&self, meta: &Meta) -> Result<Extents> {
        let mut blocks = Extents::default();
        self.walk_tail(meta, meta.tail_first, meta.tail_last.ordinal + 1, |page, _| {
            blocks.push(page.block);
            Ok(())
        })?;
        Ok(blocks)
    }
}

/// Chooses the tail's spare pages anew, from those that it has and the `free` ones.
///
/// It gets the lowest, to last until the next seal, and the upper half of the rest, for when a
/// maintainer delays that seal. Whichever of the two runs out lengthens the file, however much the
/// other has, so each always gets a share.
pub(super) fn restock(meta: &mut Meta, free: impl Iterator<Item = u32>) {
    let mut unused: Vec<u32> = free.chain(meta.spare.blocks()).collect();
    unused.sort_unstable();
    let (lowest, rest) = unused.split_at(unused.len().div_ceil(2).min(SEAL_PAGES as usize + 16));
    meta.set_spare(lowest.iter().chain(&rest[rest.len() / 2..]).copied());
}

/// Fails if the page is no longer the tail's last, or has no room.
fn try_append(page: &Writable, stamp: Stamp, entry: &[u8]) -> bool {
    let open = Page::open(page.content(), page.block(), stamp).ok();
    let Some(Page { mut header, .. }) =
        open.filter(|own| own.header.next == NO_BLOCK && own.used() + entry.len() <= PAYLOAD)
    else {
        return false;
    };
    header.extend(entry);
    page.append(bytemuck::bytes_of(&header.checksum), entry);
    true
}
