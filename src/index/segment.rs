//! A segment as queries use it, whether it is on an index's pages or only in memory.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::rc::Rc;

use lru::LruCache;
use opencl_ext_core::format::column::{Column, Display, Excerpt, Meaning};
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::format::directory::Entry;
use opencl_ext_core::format::segment::{Header, Image, Span};
use opencl_ext_core::format::tids::TidMap;
use opencl_ext_core::protocol::Chunk;
use opencl_ext_core::ranges::Ranges;
use opencl_ext_core::sketch::{Sketch, bits_for};
use opencl_ext_core::{Id, Result, bind};

use super::Store;

/// The most memory that a backend spends on decoded row addresses, dictionaries, sketches and clusters.
const CACHE_BYTES: usize = 128 << 20;

pub struct Segment {
    pub header: Header,
    home: Home,
}

enum Home {
    Stored(Entry),
    Memory(Id, Vec<u8>),
}

impl Segment {
    pub fn stored(header: Header, entry: Entry) -> Self {
        Self { header, home: Home::Stored(entry) }
    }

    pub fn in_memory(image: Image) -> Self {
        Self { header: image.header, home: Home::Memory(Id::random(), image.bytes) }
    }

    pub fn id(&self) -> Id {
        match &self.home {
            Home::Stored(entry) => entry.blob.id,
            Home::Memory(id, _) => *id,
        }
    }

    pub fn entry(&self) -> Option<&Entry> {
        if let Home::Stored(entry) = &self.home { Some(entry) } else { None }
    }

    pub fn blobs(&self) -> impl Iterator<Item = Id> + use<> {
        std::iter::once(self.id()).chain(self.mask().map(|chunk| chunk.blob))
    }

    pub fn whole(&self) -> Span {
        match &self.home {
            Home::Stored(entry) => entry.blob.whole(),
            Home::Memory(_, bytes) => Span { start: 0, len: bytes.len() as u32 },
        }
    }

    pub fn chunk(&self, span: Span) -> Chunk {
        Chunk { blob: self.id(), start: span.start, len: span.len, bits: 0, private: self.entry().is_none() }
    }

    /// The bitmap of its deleted rows, if it has any.
    pub fn mask(&self) -> Option<Chunk> {
        self.entry()?.mask.as_ref().map(|blob| Chunk {
            blob: blob.id,
            start: 0,
            len: blob.bytes,
            bits: 0,
            private: false,
        })
    }
}

/// A segment, together with the store that its pages are read from.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub segment: &'a Rc<Segment>,
    /// `None` for a segment that no index has.
    pub store: Option<&'a Store<'a>>,
}

impl Source<'_> {
    /// Copies one of its chunks, or its mask, or makes a sketch's planes.
    pub fn read_into(&self, chunk: Chunk, into: &mut [u8]) -> Result<()> {
        if chunk.bits == 0 {
            return self.copy(chunk.blob, std::iter::once(Span { start: chunk.start, len: chunk.len }), into);
        }
        let column = self.column_of(chunk);
        let codes = self.read(self.segment.chunk(column.codes))?;
        self.sketch_of(chunk, Some(&codes))?.write_planes(&codes, column.width, into);
        Ok(())
    }

    /// Copies the codes of some runs of rows, one after another.
    pub fn gather(&self, codes: Span, runs: &[Range<u32>], into: &mut [u8]) -> Result<()> {
        let width = codes.len / self.segment.header.rows;
        let spans = runs
            .iter()
            .map(|run| Span { start: codes.start + run.start * width, len: run.len() as u32 * width });
        self.copy(self.segment.id(), spans, into)
    }

    /// Copies the rows in `runs` of one column.
    pub fn excerpt(&self, number: usize, runs: &[Range<u32>]) -> Result<Excerpt> {
        let (mut column, mut blob) = (self.segment.header.columns[number], Vec::new());
        let rows: u32 = runs.iter().map(|run| run.len() as u32).sum();
        let mut add = |span: &mut Span| {
            let len = span.len / self.segment.header.rows * rows;
            let old = std::mem::replace(span, Span { start: blob.len() as u32, len });
            blob.resize(span.range().end, 0);
            self.gather(old, runs, &mut blob[span.range()])
        };
        add(&mut column.codes)?;
        let dictionary = match &mut column.meaning {
            Meaning::Numbers { display: Display::PerRow(displays), .. } => {
                add(displays).map(|()| Rc::default())?
            }
            Meaning::Numbers { .. } => Rc::default(),
            Meaning::Dictionary { .. } => bind::Segment::dictionary(self, number)?,
        };
        Ok(Excerpt { column, blob, dictionary })
    }

    fn copy(&self, blob: Id, spans: impl Iterator<Item = Span>, mut into: &mut [u8]) -> Result<()> {
        match &self.segment.home {
            Home::Memory(_, bytes) => {
                spans.for_each(|span| {
                    into.split_off_mut(..span.len as usize)
                        .expect("there is room")
                        .copy_from_slice(&bytes[span.range()])
                });
                Ok(())
            }
            Home::Stored(entry) => {
                let blob = entry.blobs().find(|stored| stored.id == blob).expect("a chunk is of its segment");
                self.store.expect("a stored segment has its index").read_into(blob, spans, into)
            }
        }
    }

    fn column_of(&self, sketch: Chunk) -> &Column {
        let columns = &self.segment.header.columns;
        columns.iter().find(|column| column.codes.start == sketch.start).expect("a sketch is of a column")
    }

    pub fn sketch(&self, chunk: Chunk) -> Result<Rc<Sketch>> {
        self.sketch_of(chunk, None)
    }

    fn sketch_of(&self, chunk: Chunk, codes: Option<&[u8]>) -> Result<Rc<Sketch>> {
        let column = self.column_of(chunk);
        let last = column.last_code(self.segment.header.rows);
        if chunk.bits == bits_for(last) {
            return Ok(Rc::new(Sketch::lossless(last)));
        }
        let new = |codes: &[u8]| Sketch::new(codes, column.width, last, chunk.bits);
        let make = || {
            codes.map_or_else(
                || Ok(new(&self.read(self.segment.chunk(column.codes))?)),
                |codes| Ok(new(codes)),
            )
        };
        self.cached(chunk, make, Sketch::memory)
    }

    pub fn read(&self, chunk: Chunk) -> Result<Vec<u8>> {
        let mut bytes = vec![0; chunk.len as usize];
        self.read_into(chunk, &mut bytes).map(|()| bytes)
    }

    pub fn tids(&self) -> Result<Rc<TidMap>> {
        let Header { tids, rows, .. } = self.segment.header;
        self.decoded(tids, |bytes| TidMap::decode(bytes, rows), TidMap::memory)
    }

    fn decoded<T: 'static>(
        &self,
        span: Span,
        decode: impl FnOnce(&[u8]) -> Result<T>,
        memory: fn(&T) -> usize,
    ) -> Result<Rc<T>> {
        let chunk = self.segment.chunk(span);
        self.cached(chunk, || decode(&self.read(chunk)?), memory)
    }

    fn cached<T: 'static>(
        &self,
        chunk: Chunk,
        make: impl FnOnce() -> Result<T>,
        memory: fn(&T) -> usize,
    ) -> Result<Rc<T>> {
        if let Some(found) =
            DECODED.with_borrow_mut(|cache| cache.as_mut()?.items.get(&chunk)?.0.clone().downcast().ok())
        {
            return Ok(found);
        }
        let item = Rc::new(make()?);
        if self.store.is_some() {
            // If memory runs out in the middle of adding, the error drops the whole cache.
            let mut cache = DECODED.take().map_or_else(Decoded::new, ManuallyDrop::into_inner);
            cache.add(chunk, item.clone(), memory(&item));
            DECODED.set(Some(ManuallyDrop::new(cache)));
        }
        Ok(item)
    }
}

impl bind::Segment for Source<'_> {
    fn header(&self) -> &Header {
        &self.segment.header
    }

    fn dictionary(&self, column: usize) -> Result<Rc<Dictionary>> {
        let column = &self.segment.header.columns[column];
        self.decoded(column.dictionary(), |bytes| column.decode_dictionary(bytes), Dictionary::memory)
    }

    fn clusters(&self, column: usize) -> Result<Rc<Ranges>> {
        let column = &self.segment.header.columns[column];
        self.decoded(
            column.codes,
            |codes| Ok(column.clusters(codes)),
            |ranges| size_of_val(ranges.as_slice()),
        )
    }
}

struct Decoded {
    items: LruCache<Chunk, (Rc<dyn std::any::Any>, usize), foldhash::fast::RandomState>,
    bytes: usize,
}

thread_local! {
    static DECODED: RefCell<Option<ManuallyDrop<Decoded>>> = const { RefCell::new(None) };
}

impl Decoded {
    fn new() -> Self {
        Self { items: LruCache::unbounded_with_hasher(Default::default()), bytes: 0 }
    }

    fn add(&mut self, chunk: Chunk, item: Rc<dyn std::any::Any>, bytes: usize) {
        const OVERHEAD: usize = 256;
        self.bytes += bytes + OVERHEAD;
        self.bytes -= self.items.put(chunk, (item, bytes + OVERHEAD)).map_or(0, |old| old.1);
        while self.bytes > CACHE_BYTES {
            self.bytes -= self.items.pop_lru().map_or(self.bytes, |(_, old)| old.1);
        }
    }
}

/// Drops what has been decoded of these blobs.
pub(super) fn forget(blobs: &[Id]) {
    let blobs: foldhash::HashSet<_> = blobs.iter().collect();
    DECODED.with_borrow_mut(|cache| {
        let Some(cache) = cache.as_deref_mut() else { return };
        let stale: Vec<Chunk> =
            cache.items.iter().map(|(chunk, _)| *chunk).filter(|chunk| blobs.contains(&chunk.blob)).collect();
        stale.iter().for_each(|chunk| cache.bytes -= cache.items.pop(chunk).map_or(0, |old| old.1));
    });
}
