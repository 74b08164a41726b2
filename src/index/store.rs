//! The metapage and the blobs of an index, on its pages.

use std::cell::Cell;

use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::directory::{Blob, Entry, META_BLOCK, Meta, decode_entries};
use opencl_ext_core::format::page::{Header, PAYLOAD, Page, Stamp};
use opencl_ext_core::format::segment;
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::format::span::Span;
use opencl_ext_core::format::to_bytes;
use opencl_ext_core::value::Class;
use opencl_ext_core::{Error, Id, Result};

use crate::pg::check_for_interrupts;
use crate::pg::storage::heap::prefetch;
use crate::pg::storage::page::{Change, Locked, Writable};
use crate::pg::storage::relation::Relation;

pub struct Store<'a> {
    pub relation: Relation<'a>,
    /// The relation is known to have this many blocks.
    blocks: Cell<u32>,
    /// Whether [`Self::lock_meta`] has checked the spare pages.
    spare_checked: Cell<bool>,
    /// Whether a file that cannot grow gives [`Error::NoSpace`], instead of PostgreSQL's error.
    pub survives_full_disk: bool,
}

/// A page's content: its header, then `payload`.
pub fn page_content(stamp: Stamp, payload: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(&Header::new(stamp, payload)), payload].concat()
}

pub fn meta_content(meta: &Meta) -> Result<Vec<u8>> {
    Ok(page_content(Stamp::meta(), &meta.encode()?))
}

pub fn write_meta(page: &Writable, meta: &Meta) -> Result<()> {
    Writable::commit([(page, Change::Replace(&[&meta_content(meta)?]))]);
    Ok(())
}

pub fn meta_of(page: &Locked) -> Result<Meta> {
    Meta::decode(&Page::open(page.content(), META_BLOCK, Stamp::meta())?)
}

impl<'a> Store<'a> {
    pub fn new(relation: Relation<'a>) -> Self {
        Self { relation, blocks: Cell::new(0), spare_checked: Cell::new(false), survives_full_disk: false }
    }

    /// Checks that `block` exists. A block beyond the end of the file is reported like a page with the wrong
    /// stamp.
    pub fn check_exists(&self, block: u32) -> Result<()> {
        if block >= self.blocks.get() {
            self.blocks.set(self.relation.blocks());
        }
        if block < self.blocks.get() { Ok(()) } else { Err(Error::Stamp(block)) }
    }

    /// Runs `read` on a page while it is locked.
    pub fn page<T>(&self, block: u32, stamp: Stamp, read: impl FnOnce(&Page) -> Result<T>) -> Result<T> {
        check_for_interrupts();
        self.check_exists(block)?;
        read(&Page::open(Locked::shared(self.relation, block).content(), block, stamp)?)
    }

    pub fn writable(&self, block: u32) -> Result<Writable<'_>> {
        self.check_exists(block).map(|()| Writable::existing(self.relation, block))
    }

    pub fn meta(&self) -> Result<Meta> {
        self.page(META_BLOCK, Stamp::meta(), Meta::decode)
    }

    pub fn entries(&self, meta: &Meta) -> Result<Vec<Entry>> {
        meta.directory.as_ref().map_or(Ok(Vec::new()), |blob| decode_entries(&self.read(blob, blob.whole())?))
    }

    pub fn header(&self, entry: &Entry, classes: &[Class]) -> Result<segment::Header> {
        segment::Header::decode(&self.read(&entry.blob, entry.header)?, entry.rows, entry.blob.bytes, classes)
    }

    pub fn mask(&self, entry: &Entry) -> Result<Option<Bitmap>> {
        entry
            .mask
            .as_ref()
            .map(|blob| Bitmap::from_bytes(&self.read(blob, blob.whole())?, entry.rows))
            .transpose()
    }

    pub fn read(&self, blob: &Blob, span: Span) -> Result<Vec<u8>> {
        let mut bytes = vec![0; span.len as usize];
        self.read_into(blob, std::iter::once(span), &mut bytes).map(|()| bytes)
    }

    /// Copies `spans` of a blob, which must be in ascending order, one after another into `into`. It visits
    /// each page once.
    pub fn read_into(
        &self,
        blob: &Blob,
        spans: impl Iterator<Item = Span>,
        mut into: &mut [u8],
    ) -> Result<()> {
        let mut wanted = spans.map(Span::range).filter(|range| !range.is_empty()).peekable();
        while let Some(ordinal) = wanted.peek().map(|range| range.start / PAYLOAD) {
            let block = blob.pages.get(ordinal).ok_or(Error::Damaged("a part lies beyond its segment"))?;
            let first = ordinal * PAYLOAD;
            self.page(block, blob.stamp(ordinal), |page| {
                // Prefetching all cache lines of the page is quicker than letting the checksum load them one
                // by one.
                page.lines().for_each(prefetch);
                let payload = page.payload()?;
                while let Some(range) = wanted.peek_mut().filter(|range| range.start < first + PAYLOAD) {
                    let end = range.end.min(first + PAYLOAD);
                    let bytes = payload
                        .get(range.start - first..end - first)
                        .ok_or(Error::Damaged("a page is too short"))?;
                    into.split_off_mut(..bytes.len())
                        .expect("there is room for the parts")
                        .copy_from_slice(bytes);
                    range.start = end;
                    wanted.next_if(|range| range.is_empty());
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// A page to overwrite: the first of `free`, or else a new one.
    pub fn allocate(&self, free: &mut Extents) -> Result<Writable<'_>> {
        match free.pop_first() {
            Some(block) => self.writable(block),
            None if self.survives_full_disk => Writable::try_added(self.relation).map_err(Error::NoSpace),
            None => Ok(Writable::added(self.relation)),
        }
    }

    /// Lengthens the file until `free` has so many pages.
    pub fn provide(&self, free: &mut Extents, pages: usize) -> Result<()> {
        for _ in free.len()..pages {
            check_for_interrupts();
            let page = self.allocate(&mut Extents::default())?;
            // It is logged, so that a standby has it too.
            Writable::commit([(&page, Change::Replace(&[]))]);
            free.push(page.block());
        }
        Ok(())
    }

    /// Writes a blob, which no reader sees until the metapage leads to it.
    pub fn write(&self, id: Id, bytes: &[u8], free: &mut Extents) -> Result<Blob> {
        let mut blob = Blob { id, bytes: bytes.len() as u32, pages: Extents::default() };
        for (ordinal, payload) in bytes.chunks(PAYLOAD).enumerate() {
            check_for_interrupts();
            let (header, page) = (Header::new(blob.stamp(ordinal), payload), self.allocate(free)?);
            Writable::commit([(&page, Change::Replace(&[bytemuck::bytes_of(&header), payload]))]);
            blob.pages.push(page.block());
        }
        Ok(blob)
    }

    /// Writes the builder's rows as a segment, if it has any, and empties it.
    pub fn write_segment(&self, builder: &mut Builder, free: &mut Extents) -> Result<Option<Entry>> {
        let Some(image) = builder.finish() else { return Ok(None) };
        let blob = self.write(Id::random(), &image.bytes, free)?;
        Ok(Some(Entry { blob, header: image.header_span, rows: image.header.rows, deleted: 0, mask: None }))
    }

    /// Writes the list of segments, and then, in one record, a metapage that leads to it and has
    /// whatever else `amend` changes. At least `kept_free` pages are then left of `free`.
    pub fn publish(
        &self,
        entries: &[Entry],
        free: &mut Extents,
        kept_free: usize,
        amend: impl FnOnce(&mut Meta, &mut Extents),
    ) -> Result<()> {
        let directory = (!entries.is_empty()).then(|| self.write(Id::random(), &to_bytes(entries), free));
        let directory = directory.transpose()?;
        self.provide(free, kept_free)?;
        self.update_meta(|meta| {
            meta.directory = directory;
            amend(meta, free);
        })
    }

    pub fn update_meta(&self, amend: impl FnOnce(&mut Meta)) -> Result<()> {
        let (page, mut meta) = self.lock_meta()?;
        amend(&mut meta);
        write_meta(&page, &meta)
    }

    /// The metapage, locked for writing. Every writer comes here before it lengthens the file.
    ///
    /// A crash can leave pages at the end of the file that were never logged. They are free, so a later
    /// seal may list them as spare, and a standby then has the list without the pages. They are struck
    /// off here, and so is any that such a standby has since added and used for a blob.
    pub fn lock_meta(&self) -> Result<(Writable<'_>, Meta)> {
        let page = self.writable(META_BLOCK)?;
        let mut meta = meta_of(&page)?;
        if !self.spare_checked.get() && !meta.spare.is_empty() {
            let unused = Extents::free(self.relation.blocks(), meta.blob_pages(&self.entries(&meta)?));
            if meta.restrict_spare(&unused) {
                write_meta(&page, &meta)?;
            }
        }
        self.spare_checked.set(true);
        Ok((page, meta))
    }
}
