//! The metapage and the blobs of an index, on its pages.

use std::cell::Cell;

use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::directory::{Blob, Entry, META_BLOCK, Meta, decode_entries};
use opencl_ext_core::format::page::{Header, PAYLOAD, Page, Stamp};
use opencl_ext_core::format::segment::{self, Image, Span};
use opencl_ext_core::format::space::Extents;
use opencl_ext_core::format::to_bytes;
use opencl_ext_core::value::Class;
use opencl_ext_core::{Error, Id, Result};

use crate::pg::check_for_interrupts;
use crate::pg::heap::prefetch;
use crate::pg::page::{Change, Locked, Writable};
use crate::pg::relation::Relation;

pub struct Store {
    pub relation: Relation,
    /// The relation is known to have this many blocks.
    blocks: Cell<u32>,
}

/// A page's content: its header, then `payload`.
pub fn page_content(stamp: Stamp, payload: &[u8]) -> Vec<u8> {
    [bytemuck::bytes_of(&Header::new(stamp, payload)), payload].concat()
}

pub fn meta_content(meta: &Meta) -> Result<Vec<u8>> {
    Ok(page_content(Stamp::meta(), &meta.encode()?))
}

pub fn meta_of(page: &Locked) -> Result<Meta> {
    Meta::decode(&Page::open(page.content(), META_BLOCK, Stamp::meta())?)
}

impl Store {
    pub fn new(relation: Relation) -> Self {
        Self { relation, blocks: Cell::new(0) }
    }

    /// A block beyond the end counts as one with the wrong stamp.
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

    pub fn writable(&self, block: u32) -> Result<Writable> {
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

    /// Copies rising parts of a blob one after another, visiting each page once.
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
                // Loading all its lines at once is quicker than the checksum's loading them in turn.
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
    pub fn allocate(&self, free: &mut Extents) -> Writable {
        free.pop_first()
            .map_or_else(|| Writable::added(self.relation), |block| Writable::existing(self.relation, block))
    }

    /// Writes a blob, which no reader sees until the metapage leads to it.
    pub fn write(&self, id: Id, bytes: &[u8], free: &mut Extents) -> Blob {
        let mut blob = Blob { id, bytes: bytes.len() as u32, pages: Extents::default() };
        for (ordinal, payload) in bytes.chunks(PAYLOAD).enumerate() {
            check_for_interrupts();
            let (header, page) = (Header::new(blob.stamp(ordinal), payload), self.allocate(free));
            Writable::commit([(&page, Change::Replace(&[bytemuck::bytes_of(&header), payload]))]);
            blob.pages.push(page.block());
        }
        blob
    }

    pub fn write_segment(&self, image: &Image, free: &mut Extents) -> Entry {
        let blob = self.write(Id::random(), &image.bytes, free);
        Entry { blob, header: image.header_span, rows: image.header.rows, deleted: 0, mask: None }
    }

    /// Writes the list of segments, and then, in one record, a metapage that leads to it and has
    /// whatever else `amend` changes.
    pub fn publish(
        &self,
        entries: &[Entry],
        free: &mut Extents,
        amend: impl FnOnce(&mut Meta, &mut Extents),
    ) -> Result<()> {
        let directory = (!entries.is_empty()).then(|| self.write(Id::random(), &to_bytes(entries), free));
        self.update_meta(|meta| {
            meta.directory = directory;
            amend(meta, free);
        })
    }

    pub fn update_meta(&self, amend: impl FnOnce(&mut Meta)) -> Result<()> {
        let page = self.writable(META_BLOCK)?;
        let mut meta = meta_of(&page)?;
        amend(&mut meta);
        Writable::commit([(&page, Change::Replace(&[&meta_content(&meta)?]))]);
        Ok(())
    }
}
