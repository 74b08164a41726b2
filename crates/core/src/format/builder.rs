//! Collects rows, and makes a segment of them.

use super::column::{Column, Reader};
use super::encode::{Collector, permuted};
use super::segment::{Header, Image, MAX_ROWS};
use super::span::Span;
use super::tids::{Tid, TidMap};
use super::{VERSION, packed, to_bytes};
use crate::Result;
use crate::bitmap::Bitmap;
use crate::interrupt::{self, Pace};
use crate::value::{Class, Value};

/// With more, a segment's length might not fit in 32 bits.
const MAX_MEMORY: usize = 3 << 30;
/// A dictionary of this many bytes ends its segment, so that a device can take it in one piece.
const FULL_DICTIONARY: usize = packed::MAX_BYTES as usize / 2;

pub struct Builder {
    classes: Vec<Class>,
    tids: Vec<Tid>,
    columns: Vec<Collector>,
    row_limit: u32,
    /// The memory for all dictionaries together. Format 1 instead gives each column its `room`.
    dictionary_memory: usize,
    room: Option<usize>,
}

impl Builder {
    /// A builder that stays within about `memory` bytes, [`Self::finish`] included, if its user
    /// stops at [`Self::is_full`].
    pub fn new(classes: &[Class], memory: usize) -> Self {
        Self::of_version(VERSION, classes, memory)
    }

    pub fn of_version(version: u32, classes: &[Class], memory: usize) -> Self {
        let (memory, opaque) =
            (memory.min(MAX_MEMORY), classes.iter().filter(|&&class| class == Class::Opaque).count());
        let room = (version == 1).then(|| (memory / 2 / opaque.max(1)).min(Collector::FORMAT_1_ROOM));
        let for_dictionaries = room.map_or(memory / 2 * opaque.min(1), |room| room * opaque);
        // Row addresses and their sort order, then each column's collected keys and its codes.
        let row_bytes = 20 + classes.len() * (Collector::ROW_MEMORY + 4);
        // A power of two, because that is what the vectors grow to.
        let row_limit = 1 << ((memory - for_dictionaries) / row_bytes).clamp(1024, MAX_ROWS as usize).ilog2();
        let dictionary_memory = memory.saturating_sub(row_limit as usize * row_bytes).max(memory / 2).max(1);
        let columns = classes.iter().map(|&class| Collector::new(class, room)).collect();
        Self { classes: classes.to_vec(), tids: Vec::new(), columns, row_limit, dictionary_memory, room }
    }

    pub fn classes(&self) -> &[Class] {
        &self.classes
    }

    #[inline]
    pub fn rows(&self) -> u32 {
        self.tids.len() as u32
    }

    pub fn row_limit(&self) -> u32 {
        self.row_limit
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        let dictionaries = self.columns.iter().map(Collector::dictionary);
        self.rows() >= self.row_limit
            || self.fullness(dictionaries.map(|dictionary| (dictionary.len(), dictionary.bytes()))) >= 1.0
    }

    /// The share of their room that dictionaries with so many entries and bytes take.
    #[inline]
    fn fullness(&self, dictionaries: impl Iterator<Item = (usize, usize)>) -> f64 {
        let (memory, largest) = dictionaries.fold((0, 0), |(memory, largest), (entries, bytes)| {
            (memory + Collector::dictionary_memory(entries, bytes), bytes.max(largest))
        });
        let shares = (memory as f64 / self.dictionary_memory as f64, largest as f64 / FULL_DICTIONARY as f64);
        if self.room.is_some() { 0.0 } else { shares.0.max(shares.1) }
    }

    /// How much of [`Self::row_limit`] a segment with so many live rows takes, counting its dictionaries.
    pub fn weight(&self, header: &Header, live: u32) -> u32 {
        let sizes =
            header.columns.iter().map(|column| (column.entries() as usize, column.entry_bytes() as usize));
        live.max((self.fullness(sizes) * f64::from(self.row_limit)).ceil() as u32)
    }

    #[inline(always)]
    pub fn push<'a>(&mut self, tid: Tid, values: impl IntoIterator<Item = Value<'a>>) -> Result<()> {
        self.tids.push(tid);
        for (column, value) in self.columns.iter_mut().zip(values) {
            column.push(value)?;
        }
        Ok(())
    }

    /// Adds the rows of a segment that `deleted` does not name.
    pub fn push_segment(&mut self, header: &Header, blob: &[u8], deleted: Option<&Bitmap>) -> Result<()> {
        visit_rows(header, blob, deleted, |tid, values| self.push(tid, values.iter().copied()))
    }

    /// The segment of the rows so far, if there are any. The builder is empty again afterwards.
    pub fn finish(&mut self) -> Option<Image> {
        let rows = self.rows();
        assert!(rows <= MAX_ROWS, "a segment of {rows} rows");
        if rows == 0 {
            return None;
        }
        let order = (!self.tids.is_sorted()).then(|| {
            let (mut order, mut pace) = ((0..rows).collect::<Vec<_>>(), Pace::default());
            // The stable sort profits from sorted runs, which is what merges and inserts bring.
            order.sort_by_key(|&row| pace.after(self.tids[row as usize]));
            self.tids = permuted(&self.tids, &order);
            order
        });
        let mut bytes = Vec::new();
        let columns = self.columns.iter_mut().zip(&self.classes).map(|(column, &class)| {
            let full = std::mem::replace(column, Collector::new(class, self.room));
            full.encode(order.as_deref(), &mut bytes)
        });
        let columns = columns.collect();
        let runs = self.tids.chunk_by(|a, b| a.block == b.block && a.offset.checked_add(1) == Some(b.offset));
        let image = image(bytes, columns, runs.map(|run| (run[0], run.len() as u32)));
        self.tids.clear();
        Some(image)
    }
}

/// A segment of one column whose rows are in no table, and so are given made-up addresses. It is used
/// once, so it has format 1, whose dictionary is bounded.
#[inline(always)]
pub fn unaddressed<'a>(class: Class, values: impl ExactSizeIterator<Item = Value<'a>>) -> Result<Image> {
    const PAGE_ROWS: u32 = 1 << 12;
    let rows = values.len() as u32;
    assert!((1..=MAX_ROWS).contains(&rows), "a segment of {rows} rows");
    let (mut collector, mut bytes) = (Collector::new(class, Some(Collector::FORMAT_1_ROOM)), Vec::new());
    collector.fill(values)?;
    let columns = vec![collector.encode(None, &mut bytes)];
    let page = |block| (Tid { block, offset: 0 }, PAGE_ROWS.min(rows - block * PAGE_ROWS));
    Ok(image(bytes, columns, (0..rows.div_ceil(PAGE_ROWS)).map(page)))
}

/// Adds the addresses, as runs of (first, count), and the header to the columns in `bytes`.
fn image(mut bytes: Vec<u8>, columns: Vec<Column>, runs: impl Iterator<Item = (Tid, u32)>) -> Image {
    let (mut rows, mut first_block, mut last_block) = (0, u32::MAX, 0);
    let runs = runs.inspect(|&(first, count)| {
        (rows, first_block, last_block) = (rows + count, first_block.min(first.block), first.block);
    });
    let tids = Span::written(&mut bytes, |bytes| TidMap::encode(runs, bytes));
    let header = Header { rows, first_block, last_block, tids, columns };
    let header_span = Span::written(&mut bytes, |bytes| bytes.extend(to_bytes(&header)));
    Image { header, header_span, bytes }
}

/// Calls `visit` with each row of a segment that `deleted` does not name.
pub fn visit_rows(
    header: &Header,
    blob: &[u8],
    deleted: Option<&Bitmap>,
    mut visit: impl FnMut(Tid, &[Value]) -> Result<()>,
) -> Result<()> {
    let tids = TidMap::decode(&blob[header.tids.range()], header.rows)?;
    let readers =
        header.columns.iter().inspect(|_| interrupt::check()).map(|column| Reader::new(column, blob));
    let readers = readers.collect::<Result<Vec<_>>>()?;
    let (mut values, mut pace) = (Vec::with_capacity(readers.len()), Pace::default());
    for (tid, row) in tids.iter().zip(0..) {
        pace.step();
        if deleted.is_none_or(|deleted| !deleted.get(row)) {
            values.clear();
            for reader in &readers {
                values.push(reader.value(row)?);
            }
            visit(tid, &values)?;
        }
    }
    Ok(())
}
