//! The metapage and the list of segments that it points to.

use serde::{Deserialize, Serialize};

use super::page::{Kind, PAYLOAD, Page, Stamp};
use super::segment::MAX_ROWS;
use super::space::Extents;
use super::span::Span;
use super::{VERSION, ensure, from_bytes, to_bytes};
use crate::{Error, Id, Result};

pub const META_BLOCK: u32 = 0;
const MAGIC: [u8; 4] = *b"OCLX";
const MAX_SPARE_RUNS: usize = 320;

/// Immutable bytes laid over pages that need not be adjacent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Blob {
    pub id: Id,
    pub bytes: u32,
    pub pages: Extents,
}

impl Blob {
    pub fn stamp(&self, ordinal: usize) -> Stamp {
        Stamp::new(Kind::Blob, self.id, ordinal as u64)
    }

    pub fn whole(&self) -> Span {
        Span { start: 0, len: self.bytes }
    }

    pub(super) fn check(&self) -> Result<()> {
        let fits = self.pages.is_sound() && self.pages.len() == (self.bytes as usize).div_ceil(PAYLOAD);
        ensure(fits, "a list of pages does not fit its length")
    }
}

/// A page of the tail. Ordinals count up for the life of the index, so a reused block never matches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TailPage {
    pub block: u32,
    pub ordinal: u64,
}

/// A place between two entries of the tail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TailPosition {
    pub page: TailPage,
    /// The bytes of the page's payload that come before it.
    pub bytes: usize,
}

impl TailPosition {
    /// Whether it is the tail's `end`, or the start of its last page.
    pub fn is_near(self, end: Self) -> bool {
        self == end || self == end.page.into()
    }
}

impl From<TailPage> for TailPosition {
    fn from(page: TailPage) -> Self {
        Self { page, bytes: 0 }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Meta {
    /// The format, which is stored ahead of the rest.
    #[serde(skip)]
    pub version: u32,
    pub id: Id,
    /// Absent while there is no segment.
    pub directory: Option<Blob>,
    pub tail_first: TailPage,
    pub tail_last: TailPage,
    /// Free pages set aside for the tail, which grows without the maintenance lock.
    pub spare: Extents,
    /// How many times VACUUM has removed entries. It is stored after the rest, unless it is 0. Format 1 has no count.
    #[serde(skip)]
    pub removals: u64,
}

impl Meta {
    /// An index of two pages: the metapage and an empty tail.
    pub fn empty() -> Self {
        let tail = TailPage { block: META_BLOCK + 1, ordinal: 0 };
        Self {
            version: VERSION,
            id: Id::random(),
            directory: None,
            tail_first: tail,
            tail_last: tail,
            spare: Extents::default(),
            removals: 0,
        }
    }

    pub fn tail_stamp(&self, ordinal: u64) -> Stamp {
        Stamp::new(Kind::Tail, self.id, ordinal)
    }

    pub fn tail_pages(&self) -> u64 {
        self.tail_last.ordinal - self.tail_first.ordinal + 1
    }

    /// Sets aside these pages, as far as their list leaves the metapage room for the rest.
    pub fn set_spare(&mut self, blocks: impl Iterator<Item = u32>) {
        self.spare = blocks.collect();
        self.spare.keep_runs(MAX_SPARE_RUNS);
    }

    /// The pages of the directory, and of the segments that it lists.
    pub fn blob_pages<'a>(&'a self, entries: &'a [Entry]) -> impl Iterator<Item = &'a Extents> {
        entries.iter().flat_map(Entry::blobs).chain(&self.directory).map(|blob| &blob.pages)
    }

    /// Takes out of the spare pages any that are not `unused`. False if there were none.
    pub fn restrict_spare(&mut self, unused: &Extents) -> bool {
        let (before, sound) = (self.spare.len(), self.spare.intersection(unused));
        self.spare = sound;
        self.spare.keep_runs(MAX_SPARE_RUNS);
        self.spare.len() < before
    }

    /// Changes whenever a row leaves the index or moves within it.
    pub fn generation(&self) -> (Option<Id>, u64) {
        (self.directory.as_ref().map(|blob| blob.id), self.tail_first.ordinal)
    }

    /// Whether a row may have left the index since `earlier`.
    pub fn may_have_lost_rows(&self, earlier: &Self) -> bool {
        if self.version == 1 {
            self.generation() != earlier.generation()
        } else {
            self.removals != earlier.removals
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut payload = [&MAGIC[..], &self.version.to_le_bytes(), &to_bytes(self)].concat();
        if self.version > 1 && self.removals > 0 {
            payload.extend(to_bytes(&self.removals));
        }
        if payload.len() <= PAYLOAD {
            Ok(payload)
        } else {
            Err(Error::TooLarge("the index has too many segments"))
        }
    }

    pub fn decode(page: &Page) -> Result<Self> {
        // The version comes before the checksum, which a later format may compute otherwise.
        let version = page.unchecked_payload().strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk);
        let version =
            u32::from_le_bytes(*version.ok_or(Error::Damaged("the metapage lacks its magic number"))?);
        if !(1..=VERSION).contains(&version) {
            return Err(Error::Version(version));
        }
        const PROBLEM: &str = "the metapage cannot be read";
        let (meta, rest) =
            postcard::take_from_bytes::<Self>(&page.payload()?[8..]).map_err(|_| Error::Damaged(PROBLEM))?;
        let meta =
            Self { version, removals: if rest.is_empty() { 0 } else { from_bytes(rest, PROBLEM)? }, ..meta };
        meta.directory.iter().try_for_each(Blob::check)?;
        let pages = meta.tail_last.ordinal.checked_sub(meta.tail_first.ordinal);
        let sound = pages.is_some_and(|pages| pages < u32::MAX.into()) && meta.spare.is_sound();
        ensure(sound, "the metapage describes an impossible tail")?;
        Ok(meta)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub blob: Blob,
    /// Where in the blob the segment's header is.
    pub header: Span,
    pub rows: u32,
    pub deleted: u32,
    /// A bitmap of the deleted rows, if there are any.
    pub mask: Option<Blob>,
}

impl Entry {
    pub fn live(&self) -> u32 {
        self.rows - self.deleted
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        std::iter::once(&self.blob).chain(&self.mask)
    }
}

pub fn decode_entries(bytes: &[u8]) -> Result<Vec<Entry>> {
    let entries: Vec<Entry> = from_bytes(bytes, "the list of segments cannot be read")?;
    for entry in &entries {
        entry.blobs().try_for_each(Blob::check)?;
        let sound = (1..=MAX_ROWS).contains(&entry.rows) && entry.deleted <= entry.rows;
        ensure(sound && entry.header.fits(entry.blob.bytes), "a segment's entry is impossible")?;
    }
    Ok(entries)
}
