//! The tail: a chain of pages to which inserts append. No entry ever leaves a page that keeps its
//! place in the chain, so what a reader has decoded stays true until the chain has another first page.
//!
//! Locks are taken in the order metapage, last page, new page.

use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::directory::{Meta, TailPage, TailPosition};
use opencl_ext_core::format::page::{NO_BLOCK, PAYLOAD, Page, Stamp};
use opencl_ext_core::format::segment::Image;
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::format::tail::{decode_entries, reference, rewrite_entry, take_reference};
use opencl_ext_core::value::Class;
use opencl_ext_core::{Error, Id, Result};

use super::store::{Store, meta_content, page_content, write_meta};
use crate::pg::storage::page::{Change, Writable};

/// The tail is sealed when it has this many pages.
pub const SEAL_PAGES: u64 = 256;
/// Readers decode the tail in *pieces* of this many pages. The last page is a piece by itself, so that an insert
/// outdates only that page. The pages between the last full piece and the last page form one shorter piece.
const PIECE_PAGES: u64 = 16;

/// A piece of the tail, as a segment.
pub struct Decoded {
    pub end: TailPosition,
    /// Whether it has all the pages that a piece can have.
    pub is_full: bool,
    pub image: Option<Image>,
}

/// Where an inserter last found the end of the tail.
#[derive(Clone, Copy)]
pub struct End {
    block: u32,
    stamp: Stamp,
    version: u32,
}

impl End {
    pub fn of(meta: &Meta) -> Self {
        Self {
            block: meta.tail_last.block,
            stamp: meta.tail_stamp(meta.tail_last.ordinal),
            version: meta.version,
        }
    }
}

impl Store<'_> {
    /// Appends an entry, and gives the tail's pages if it has added one, or else 0.
    pub fn append(&self, end: &mut End, entry: &[u8]) -> Result<u64> {
        let narrowed = (end.version == 1).then(|| rewrite_entry(entry, |_, value| value.in_format_1()));
        let narrowed = narrowed.transpose()?;
        let entry = narrowed.as_deref().unwrap_or(entry);
        if entry.len() > PAYLOAD {
            return self.append_large(end, entry);
        }
        if try_append(&self.writable(end.block)?, end.stamp, entry) {
            return Ok(0);
        }
        let (meta_page, mut meta) = self.lock_meta()?;
        *end = End::of(&meta);
        let last = self.writable(end.block)?;
        if try_append(&last, end.stamp, entry) {
            return Ok(0);
        }
        self.add_page(&meta_page, &mut meta, &last, entry)?;
        *end = End::of(&meta);
        Ok(meta.tail_pages())
    }

    /// Writes the entry as a blob, and starts a page with the reference to it. Until that page's record the
    /// blob's pages are still spare or free, and the lock keeps everyone else from taking them.
    fn append_large(&self, end: &mut End, entry: &[u8]) -> Result<u64> {
        let (meta_page, mut meta) = self.lock_meta()?;
        let blob = self.write(Id::random(), entry, &mut meta.spare)?;
        let last = self.writable(meta.tail_last.block)?;
        self.add_page(&meta_page, &mut meta, &last, &reference(entry, &blob)?)?;
        *end = End::of(&meta);
        // Each page of the tail is taken to have such a blob.
        Ok(meta.tail_pages() * (1 + blob.pages.len() as u64))
    }

    /// Adds the entries of a page's payload to `builder`.
    pub fn decode_page(&self, mut payload: &[u8], builder: &mut Builder) -> Result<()> {
        if let Some((_, blob)) = take_reference(&mut payload)? {
            decode_entries(&self.read(&blob, blob.whole())?, builder)?;
        }
        decode_entries(payload, builder)
    }

    pub fn tail_end(&self, meta: &Meta) -> Result<TailPosition> {
        let page = meta.tail_last;
        self.page(page.block, meta.tail_stamp(page.ordinal), |last| {
            Ok(TailPosition { page, bytes: last.payload()?.len() })
        })
    }

    /// Decodes the tail from `start` to at least `end`, and calls `visit` with each piece.
    pub fn decode_pieces(
        &self,
        (meta, classes): (&Meta, &[Class]),
        (mut start, end): (TailPosition, TailPosition),
        mut visit: impl FnMut(Decoded) -> Result<()>,
    ) -> Result<()> {
        while start != end {
            let (first, last) = (start.page, meta.tail_last);
            let after =
                if first == last { last.ordinal + 1 } else { last.ordinal.min(first.ordinal + PIECE_PAGES) };
            if after <= first.ordinal {
                return Err(Error::Damaged("the tail's chain of pages is broken"));
            }
            let (mut builder, mut bytes) = (Builder::new(classes, usize::MAX), 0);
            let next = self.walk_tail(meta, first, after, |page, payload| {
                bytes = payload.len();
                let entries = payload.get(if page == first { start.bytes } else { 0 }..);
                self.decode_page(entries.ok_or(Error::Damaged("a page is too short"))?, &mut builder)
            })?;
            start = if first == last { TailPosition { page: last, bytes } } else { next.into() };
            let is_full = after - first.ordinal == PIECE_PAGES;
            visit(Decoded { end: start, is_full, image: builder.finish() })?;
            if first == last {
                break;
            }
        }
        Ok(())
    }

    /// Starts a new page, so that all before it can be sealed. Without `even_if_empty`, an empty
    /// last page stays.
    pub fn close_tail(&self, even_if_empty: bool) -> Result<Meta> {
        let (meta_page, mut meta) = self.lock_meta()?;
        let end = End::of(&meta);
        let last = self.writable(end.block)?;
        if even_if_empty || Page::open(last.content(), end.block, end.stamp)?.used() > 0 {
            self.add_page(&meta_page, &mut meta, &last, &[])?;
        }
        Ok(meta)
    }

    fn add_page(&self, meta_page: &Writable, meta: &mut Meta, last: &Writable, payload: &[u8]) -> Result<()> {
        let page = self.allocate(&mut meta.spare)?;
        link(meta_page, meta, last, &page, payload)
    }

    /// Takes the first page off the chain, and puts it on the end with `kept` in place of the first `read`
    /// bytes of its payload. This removes entries without needing a free page.
    pub fn requeue_first(&self, read: usize, kept: &[u8]) -> Result<()> {
        let (meta_page, mut meta) = self.lock_meta()?;
        meta.removals += 1;
        let (first, last) = (meta.tail_first, self.writable(meta.tail_last.block)?);
        let other = (first != meta.tail_last).then(|| self.writable(first.block)).transpose()?;
        let page = other.as_ref().unwrap_or(&last);
        let old = Page::open(page.content(), first.block, meta.tail_stamp(first.ordinal))?;
        // Inserts may have added to it since it was read.
        let (next, payload) = (old.header.next, [kept, &old.payload()?[read..]].concat());
        if other.is_none() {
            meta.tail_last.ordinal += 1;
            meta.tail_first = meta.tail_last;
            Writable::commit([
                (&meta_page, Change::Replace(&[&meta_content(&meta)?])),
                (page, Change::Replace(&[&page_content(End::of(&meta).stamp, &payload)])),
            ]);
            return Ok(());
        }
        meta.tail_first = TailPage { block: next, ordinal: first.ordinal + 1 };
        if payload.is_empty() {
            write_meta(&meta_page, &meta)
        } else {
            link(&meta_page, &mut meta, &last, page, &payload)
        }
    }

    /// Calls `visit` with a copy of the payload of each page, from `from` up to but excluding the ordinal
    /// `end`. Returns the page with that ordinal.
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

    /// The pages of the tail and of its blobs.
    pub fn tail_blocks(&self, meta: &Meta) -> Result<Extents> {
        let mut blocks = Vec::new();
        self.walk_tail(meta, meta.tail_first, meta.tail_last.ordinal + 1, |page, payload| {
            add_blocks(page, payload, &mut blocks)
        })?;
        Ok(blocks.into_iter().collect())
    }
}

/// Adds the block of a tail page, and those of the blob that it refers to.
pub(super) fn add_blocks(page: TailPage, mut payload: &[u8], blocks: &mut Vec<u32>) -> Result<()> {
    blocks.extend(take_reference(&mut payload)?.iter().flat_map(|(_, blob)| blob.pages.blocks()));
    blocks.push(page.block);
    Ok(())
}

/// Makes `page` the tail's last, in one record.
fn link(
    meta_page: &Writable,
    meta: &mut Meta,
    last: &Writable,
    page: &Writable,
    payload: &[u8],
) -> Result<()> {
    let mut closed = Page::open(last.content(), last.block(), End::of(meta).stamp)?.header;
    closed.next = page.block();
    meta.tail_last = TailPage { block: page.block(), ordinal: meta.tail_last.ordinal + 1 };
    Writable::commit([
        (meta_page, Change::Replace(&[&meta_content(meta)?])),
        (last, Change::Front(bytemuck::bytes_of(&closed))),
        (page, Change::Replace(&[&page_content(End::of(meta).stamp, payload)])),
    ]);
    Ok(())
}

/// Chooses the tail's spare pages anew, from those that it has and the `free` ones. The lowest `reserve`
/// of them are left free.
///
/// The tail gets the next lowest pages, to last until the next seal, and the upper half of the rest, in case
/// a maintainer delays that seal. Both the tail and maintenance extend the file when they run out, however
/// many pages the other has, so each always gets a share.
pub(super) fn restock(meta: &mut Meta, free: impl Iterator<Item = u32>, reserve: usize) {
    let mut unused: Vec<u32> = free.chain(meta.spare.blocks()).collect();
    unused.sort_unstable();
    let unused = unused.get(reserve..).unwrap_or_default();
    let (lowest, rest) = unused.split_at(unused.len().div_ceil(2).min(SEAL_PAGES as usize + 16));
    meta.set_spare(lowest.iter().chain(&rest[rest.len() / 2..]).copied());
}

/// Appends `entry` to `page`. Returns false if the page is no longer the tail's last, or has no room.
fn try_append(page: &Writable, stamp: Stamp, entry: &[u8]) -> bool {
    let open = Page::open(page.content(), page.block(), stamp).ok();
    let Some(Page { mut header, .. }) =
        open.filter(|page| page.header.next == NO_BLOCK && page.used() + entry.len() <= PAYLOAD)
    else {
        return false;
    };
    header.extend(entry);
    page.append(bytemuck::bytes_of(&header.checksum), entry);
    true
}
