//! A segment as queries use it, whether it is on an index's pages or only in memory.

mod cache;
mod intervals;

use std::ops::Range;
use std::rc::Rc;

use opencl_ext_core::bind::Segment as _;
use opencl_ext_core::format::column::{Column, Display, Excerpt, Meaning};
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::format::directory::Entry;
use opencl_ext_core::format::packed::{BLOCK_ENTRIES, Preamble, Scratch};
use opencl_ext_core::format::segment::{Header, Image};
use opencl_ext_core::format::span::Span;
use opencl_ext_core::format::tids::TidMap;
use opencl_ext_core::live::hidden::Hidden;
use opencl_ext_core::protocol::{Chunk, Form};
use opencl_ext_core::ranges::Ranges;
use opencl_ext_core::sketch::{Sketch, bits_for};
use opencl_ext_core::strings::Origin;
use opencl_ext_core::{Error, Id, Result, bind};

pub(super) use cache::forget;

use super::store::Store;

/// A dictionary of up to this size is read whole. Of a larger one, only the blocks that are needed are read.
const WHOLE_DICTIONARY_BYTES: u32 = 64 << 10;
const BLOCKS_PER_READ: usize = 256;

pub struct Segment {
    pub header: Header,
    home: Home,
    /// The columns that are stored otherwise than `header` says, each with its position.
    recoded: Vec<(usize, Column)>,
    /// Rows that the query's snapshot does not see. Like deleted ones, they are left out of every launch.
    pub hidden: Hidden,
}

#[derive(Clone)]
enum Home {
    Stored(Entry),
    Memory((Id, Origin), Rc<Vec<u8>>),
}

impl Segment {
    pub fn stored(header: Header, entry: Entry) -> Self {
        Self { header, home: Home::Stored(entry), recoded: Vec::new(), hidden: Hidden::default() }
    }

    /// The same segment after its deleted rows or its pages have changed.
    pub fn with_entry(&self, entry: Entry) -> Self {
        Self { recoded: self.recoded.clone(), ..Self::stored(self.header.clone(), entry) }
    }

    /// The same segment as one snapshot sees it.
    pub fn hiding(&self, hidden: Hidden) -> Self {
        Self { header: self.header.clone(), home: self.home.clone(), recoded: self.recoded.clone(), hidden }
    }

    pub fn in_memory(image: Image) -> Self {
        Self::named((Id::random(), Origin::Private), image.header, image.bytes)
    }

    pub fn named(name: (Id, Origin), header: Header, bytes: Vec<u8>) -> Self {
        Self {
            header,
            home: Home::Memory(name, Rc::new(bytes)),
            recoded: Vec::new(),
            hidden: Hidden::default(),
        }
    }

    pub fn origin(&self) -> Origin {
        if let Home::Memory((_, origin), _) = self.home { origin } else { Origin::Sealed }
    }

    pub fn id(&self) -> Id {
        match &self.home {
            Home::Stored(entry) => entry.blob.id,
            Home::Memory((id, _), _) => *id,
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
        let (start, len, private) = (span.start, span.len, self.origin() == Origin::Private);
        Chunk { blob: self.id(), start, len, bits: 0, form: Form::Stored, private }
    }

    /// The bitmap of its deleted rows, if it has any.
    pub fn mask(&self) -> Option<Chunk> {
        self.entry()?.mask.as_ref().map(|blob| Chunk {
            blob: blob.id,
            start: 0,
            len: blob.bytes,
            bits: 0,
            form: Form::Stored,
            private: false,
        })
    }

    /// The bitmaps of its deleted rows and of its hidden ones, as far as it has them.
    pub fn masks(&self) -> impl Iterator<Item = Chunk> {
        let hidden = self.hidden.mask.iter().map(|mask| {
            let len = mask.rows.as_bytes().len() as u32;
            Chunk { form: Form::Hidden(mask.id), ..self.chunk(Span { start: 0, len }) }
        });
        self.mask().into_iter().chain(hidden)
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
    /// Copies one of its chunks, or a mask, or makes a sketch's planes or the device's form of a dictionary.
    pub fn read_into(&self, chunk: Chunk, into: &mut [u8]) -> Result<()> {
        if let (Form::Hidden(_), Some(mask)) = (chunk.form, &self.segment.hidden.mask) {
            into.copy_from_slice(mask.rows.as_bytes());
            return Ok(());
        }
        if chunk.form == Form::Entries {
            let column = self.column_of(chunk);
            let stored = self.read(self.segment.chunk(column.dictionary()))?;
            return column.decode_dictionary(&stored).map(|dictionary| dictionary.write_for_device(into));
        }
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
        match &mut column.meaning {
            Meaning::Numbers { display: Display::PerRow(displays), .. } => add(displays)?,
            Meaning::Numbers { .. } => {}
            Meaning::Dictionary { .. } if self.is_read_in_blocks(number) => {
                return Excerpt::of_entries(column, &blob, |keys| self.entries(number, keys));
            }
            Meaning::Dictionary { .. } => {
                return Ok(Excerpt { column, blob, dictionary: self.dictionary(number)? });
            }
        }
        Ok(Excerpt { column, blob, dictionary: Rc::default() })
    }

    fn is_read_in_blocks(&self, column: usize) -> bool {
        let meaning = self.segment.header.columns[column].meaning;
        matches!(meaning, Meaning::Dictionary { packed: Some(bytes), .. } if bytes > WHOLE_DICTIONARY_BYTES)
    }

    fn preamble(&self, column: &Column) -> Result<Rc<Preamble>> {
        let (span, entries) = (column.dictionary(), column.entries());
        self.decoded(
            Preamble::span(span, entries),
            |bytes| Preamble::decode(bytes, entries, span.len),
            Preamble::memory,
        )
    }

    fn copy(&self, blob: Id, spans: impl Iterator<Item = Span>, mut into: &mut [u8]) -> Result<()> {
        let mut spans = spans.peekable();
        let is_computed = |span: &Span| blob == self.segment.id() && span.start >= self.segment.whole().len;
        if spans.peek().is_some_and(is_computed) {
            return spans.try_for_each(|span| {
                self.compute(span, into.split_off_mut(..span.len as usize).expect("there is room"))
            });
        }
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

    fn column_of(&self, chunk: Chunk) -> &Column {
        let columns = &self.segment.header.columns;
        columns.iter().find(|column| column.codes.start == chunk.start).expect("the chunk is of a column")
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
        if self.store.is_some() { cache::get_or_make(chunk, make, memory) } else { make().map(Rc::new) }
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

    fn entries(&self, number: usize, keys: &[u32]) -> Result<Rc<Dictionary>> {
        if !self.is_read_in_blocks(number) {
            return Ok(self.dictionary(number)?.subset(keys));
        }
        let column = &self.segment.header.columns[number];
        let (preamble, mut scratch, mut entries) =
            (self.preamble(column)?, Scratch::default(), Dictionary::default());
        let blocks: Vec<_> = keys.chunk_by(|a, b| a / BLOCK_ENTRIES == b / BLOCK_ENTRIES).collect();
        let span = |keys: &&[u32]| block_span(column, &preamble, keys[0] / BLOCK_ENTRIES);
        for blocks in blocks.chunks(BLOCKS_PER_READ) {
            let mut stored = vec![0; blocks.iter().map(|keys| span(keys).len as usize).sum()];
            self.copy(self.segment.id(), blocks.iter().map(span), &mut stored)?;
            let mut rest = &stored[..];
            for keys in blocks {
                let block = rest.split_off(..span(keys).len as usize).expect("it has been read");
                preamble.visit_block((keys[0] / BLOCK_ENTRIES, block), &mut scratch, |key, entry| {
                    if keys.contains(&key) {
                        entries.push(entry);
                    }
                })?;
            }
            if entries.bytes() > column.entry_bytes() as usize {
                return Err(Error::Damaged("a dictionary does not fit its length"));
            }
        }
        Ok(Rc::new(entries))
    }

    fn entries_around(&self, number: usize, key: u32) -> Result<(u32, Rc<Dictionary>)> {
        if !self.is_read_in_blocks(number) {
            return Ok((0, self.dictionary(number)?));
        }
        let (column, block) = (&self.segment.header.columns[number], key / BLOCK_ENTRIES);
        let preamble = self.preamble(column)?;
        let decode = |stored: &[u8]| {
            let mut entries = Dictionary::default();
            preamble.visit_block((block, stored), &mut Scratch::default(), |_, entry| entries.push(entry))?;
            Ok(entries)
        };
        Ok((
            block * BLOCK_ENTRIES,
            self.decoded(block_span(column, &preamble, block), decode, Dictionary::memory)?,
        ))
    }

    fn identity(&self) -> Option<(Id, Origin)> {
        self.store.map(|_| (self.segment.id(), self.segment.origin()))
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

fn block_span(column: &Column, preamble: &Preamble, block: u32) -> Span {
    let range = preamble.block(block);
    Span { start: column.dictionary().start + range.start as u32, len: range.len() as u32 }
}
