//! Takes the columns of rows from the index instead of the heap.

use std::ops::Range;
use std::rc::Rc;

use opencl_ext_core::format::column::Excerpt;
use opencl_ext_core::format::directory::Meta;
use opencl_ext_core::value::{Number, Value};

use super::matches::{Candidate, Matches};
use super::visibility::NotAllVisible;
use crate::error::Result;
use crate::index::Index;
use crate::index::segment::Segment;

/// Batches grow from few rows, which a LIMIT may be content with, to many.
const BATCH_ROWS: Range<usize> = 64..1 << 14;

/// Reads the rows of all-visible pages while a scan hands them out.
///
/// Maintenance may meanwhile reuse a segment's pages. The rows' addresses are known by then, and the snapshot
/// keeps the rows in the heap, so the scan fetches them from there instead.
pub struct Projection {
    columns: Vec<usize>,
    meta: Meta,
    pages: NotAllVisible,
    /// The segment that the batch is of, and whether its pages have been reused.
    segment: Option<(Rc<Segment>, bool)>,
    rows: Vec<u32>,
    batch: Vec<Excerpt>,
    batch_rows: usize,
    /// Where in the batch the current page's rows start.
    first: usize,
}

impl Projection {
    pub(super) fn new(columns: &[usize], meta: Meta, pages: NotAllVisible) -> Self {
        let (segment, rows, batch) = Default::default();
        Self {
            columns: columns.into(),
            meta,
            pages,
            segment,
            rows,
            batch,
            batch_rows: BATCH_ROWS.start,
            first: 0,
        }
    }

    pub fn needs_heap(&self, block: u32) -> bool {
        self.pages.contains(block)
    }

    /// Moves to the candidates of a page, which `matches` has just given. False if the heap must supply them.
    pub fn turn_to(
        &mut self,
        index: &Index,
        matches: &Matches,
        block: u32,
        page: &[Candidate],
    ) -> Result<bool> {
        if self.needs_heap(block) || page.iter().any(|candidate| candidate.undecided) {
            return Ok(false);
        }
        if !self.segment.as_ref().is_some_and(|(segment, _)| Rc::ptr_eq(segment, &matches.segment)) {
            (self.segment, self.rows) = (Some((matches.segment.clone(), false)), Vec::new());
        }
        let is_loaded = self.rows.last() >= page.last().map(|candidate| &candidate.row);
        if !is_loaded && !self.load(index, matches, page)? {
            return Ok(false);
        }
        self.first += self.rows[self.first..].iter().take_while(|&&row| row < page[0].row).count();
        for (excerpt, &column) in self.batch.iter().zip(&self.columns) {
            // The index has one key for all NaNs, whose bits a binary result would show.
            let nan = Number::nan_key(index.classes[column]).filter(|&nan| excerpt.column.max >= nan);
            for row in (self.first..self.first + page.len())
                .take_while(|_| nan.is_some() || !excerpt.column.holds_all())
            {
                match excerpt.value(row as u32)? {
                    Value::Number(number) if Some(number.key) == nan => return Ok(false),
                    Value::Unknown | Value::Bucket(_) => return Ok(false),
                    _ => {}
                }
            }
        }
        Ok(true)
    }

    fn load(&mut self, index: &Index, matches: &Matches, page: &[Candidate]) -> Result<bool> {
        let Some((segment, is_gone @ false)) = &mut self.segment else { return Ok(false) };
        let rows = page.iter().map(|candidate| candidate.row).chain(matches.rows().take(self.batch_rows));
        (self.rows, self.first) = (rows.collect(), 0);
        self.batch_rows = BATCH_ROWS.end.min(self.batch_rows * 4);
        let runs =
            self.rows.chunk_by(|row, next| row + 1 == *next).map(|run| run[0]..run[0] + run.len() as u32);
        let runs: Vec<_> = runs.collect();
        match self.columns.iter().map(|&column| index.source(segment).excerpt(column, &runs)).collect() {
            Ok(batch) => self.batch = batch,
            Err(failure) if index.has_moved_on(&self.meta, &failure)? => {
                (*is_gone, self.rows) = (true, Vec::new())
            }
            Err(failure) => return Err(failure.into()),
        }
        Ok(!*is_gone)
    }

    /// The position in the index and the value of each column, for the page's candidate at `position`.
    #[inline]
    pub fn values(
        &self,
        position: usize,
    ) -> impl Iterator<Item = (usize, opencl_ext_core::Result<Value<'_>>)> {
        let values = self.batch.iter().map(move |excerpt| excerpt.value((self.first + position) as u32));
        self.columns.iter().copied().zip(values)
    }
}
