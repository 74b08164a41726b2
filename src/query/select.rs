//! Finds the rows that pass a condition, or might.

use std::collections::VecDeque;
use std::rc::Rc;

use opencl_ext_core::bind::{Binder, Filter};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::segment::Image;
use opencl_ext_core::format::tids::{Tid, TidMap};
use opencl_ext_core::plan::Condition;
use opencl_ext_core::program::{GroupTable, Hit};
use opencl_ext_core::value::Class;

use super::oracle::Oracle;
use super::run::{Device, Job};
use crate::error::Result;
use crate::index::Index;
use crate::index::segment::{Segment, Source};
use crate::index::view::View;
use crate::pg::check_for_interrupts;

const SAMPLE_ROWS: u32 = 4096;

/// A row that the device has reported.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub row: u32,
    pub offset: u16,
    /// Whether PostgreSQL has yet to decide it.
    pub undecided: bool,
}

/// The reported rows of one segment, which are handed out page by page.
pub struct Matches {
    tids: Rc<TidMap>,
    hits: VecDeque<Hit>,
    hint: usize,
}

impl Matches {
    pub fn new(tids: Rc<TidMap>, hits: Vec<Hit>) -> Self {
        Self { tids, hits: hits.into(), hint: 0 }
    }

    /// How many rows are left.
    pub fn len(&self) -> u64 {
        self.hits.iter().map(|hit| u64::from((hit.selected | hit.undecided).count_ones())).sum()
    }

    /// The first row that is left.
    pub fn peek(&mut self) -> Option<Tid> {
        let (row, _) = self.hits.front()?.rows().next()?;
        Some(self.tids.locate(row, &mut self.hint))
    }

    /// Fills `candidates` with those of the next heap page, and gives its number.
    pub fn next_page(&mut self, candidates: &mut Vec<Candidate>) -> Option<u32> {
        candidates.clear();
        let mut block = None;
        while let Some(hit) = self.hits.front_mut() {
            for (row, undecided) in hit.rows() {
                let tid = self.tids.locate(row, &mut self.hint);
                if *block.get_or_insert(tid.block) != tid.block {
                    let left = u16::MAX << (row % Hit::ROWS);
                    (hit.selected, hit.undecided) = (hit.selected & left, hit.undecided & left);
                    return block;
                }
                candidates.push(Candidate { row, offset: tid.offset, undecided });
            }
            self.hits.pop_front();
        }
        block
    }
}

/// A segment that its minimums and maximums do not rule out.
pub struct Surviving<'a> {
    pub source: Source<'a>,
    pub filter: Filter,
}

impl Device<'_> {
    pub(super) fn survivors<'a>(
        &mut self,
        binder: &mut Binder<'a>,
        condition: &Condition,
        sources: impl Iterator<Item = Source<'a>> + Clone,
    ) -> Result<Vec<Surviving<'a>>> {
        binder.survey(condition, sources.clone())?;
        let mut survivors = Vec::new();
        for source in sources {
            check_for_interrupts();
            let filter = binder.filter(condition, &source)?;
            if filter.rejects_all() {
                self.counters.segments_skipped += 1;
            } else {
                self.counters.segments_scanned += 1;
                survivors.push(Surviving { source, filter });
            }
        }
        Ok(survivors)
    }

    /// The hits of each segment, outside the rows that its bitmap excludes.
    pub(super) fn hits(
        &mut self,
        binder: &mut Binder,
        segments: &[(&Surviving, Option<&Bitmap>)],
    ) -> Result<Vec<Vec<Hit>>> {
        let programs = segments
            .iter()
            .map(|(own, _)| binder.selection(&own.filter))
            .collect::<opencl_ext_core::Result<Vec<_>>>()?;
        let jobs = segments.iter().zip(&programs).map(|(&(own, excluded), program)| Job {
            source: own.source,
            program,
            excluded,
        });
        self.run(&jobs.collect::<Vec<_>>(), &binder.tables, &GroupTable::default())?
            .ok_or_else(crate::client::unexpected)
    }

    /// Keeps what is needed to hand out these hits, so that the index is not read again.
    pub(super) fn matches<'a>(
        &mut self,
        found: impl Iterator<Item = (Source<'a>, Vec<Hit>)>,
    ) -> Result<Vec<Matches>> {
        let keep = |(source, hits): (Source, Vec<Hit>)| {
            let matches = Matches::new(source.tids()?, hits);
            self.counters.candidates += matches.len();
            Ok(matches)
        };
        found.filter(|(_, hits)| !hits.is_empty()).map(keep).collect()
    }

    fn select<'a>(
        &mut self,
        mut binder: Binder<'a>,
        condition: &Condition,
        sources: impl Iterator<Item = Source<'a>> + Clone,
    ) -> Result<Vec<Matches>> {
        let survivors = self.survivors(&mut binder, condition, sources)?;
        let hits = self.hits(&mut binder, &survivors.iter().map(|own| (own, None)).collect::<Vec<_>>())?;
        self.matches(survivors.iter().map(|own| own.source).zip(hits))
    }

    /// Runs `work` on the entries of an index, as [`Index::read`] does.
    pub(super) fn with_entries<T>(
        &mut self,
        index: &Index,
        mut work: impl FnMut(&mut Self, &View, u32) -> Result<Option<T>>,
    ) -> Result<T> {
        self.turn_to(index);
        index.read(|view, attempt| {
            self.counters.retries += u64::from(attempt > 0);
            crate::hooks::pause("entries");
            work(self, view, attempt)
        })
    }

    pub fn select_in_index(
        &mut self,
        index: &Index,
        condition: &Condition,
        oracle: &mut Oracle,
    ) -> Result<Vec<Matches>> {
        self.with_entries(index, |device, view, _| {
            device.select(Binder::new(&index.classes, oracle), condition, index.sources(view)).map(Some)
        })
    }

    /// Rows that are sure to pass `condition`. With `sample`, it looks only at the first rows of the first
    /// and last segments that may have any, which is quick however many there are.
    pub fn witnesses(
        &mut self,
        index: &Index,
        condition: &Condition,
        sample: bool,
        oracle: &mut Oracle,
    ) -> Result<Vec<Matches>> {
        self.with_entries(index, |device, view, _| {
            let mut binder = Binder::new(&index.classes, oracle);
            let mut survivors = device.survivors(&mut binder, condition, index.sources(view))?;
            if sample && survivors.len() > 2 {
                survivors.drain(1..survivors.len() - 1);
            }
            let beyond_sample = |own: &Surviving| {
                let rows = own.source.segment.header.rows;
                let mut excluded = Bitmap::new(rows);
                excluded.set_range(SAMPLE_ROWS..rows);
                excluded
            };
            let excluded: Vec<_> = survivors.iter().map(|own| sample.then(|| beyond_sample(own))).collect();
            let segments: Vec<_> = survivors.iter().zip(excluded.iter().map(Option::as_ref)).collect();
            let mut hits = device.hits(&mut binder, &segments)?;
            for own in &mut hits {
                own.retain_mut(|hit| {
                    hit.undecided = 0;
                    hit.selected != 0
                });
            }
            device.matches(survivors.iter().map(|own| own.source).zip(hits)).map(Some)
        })
    }

    /// As [`Self::select_in_index`], for rows that no index holds, which the device does not keep.
    pub fn select_in_batch(
        &mut self,
        batch: Image,
        classes: &[Class],
        condition: &Condition,
        oracle: &mut Oracle,
    ) -> Result<Option<Matches>> {
        let segment = Segment::in_memory(batch);
        crate::index::view::discard(segment.id());
        let sources = std::iter::once(Source { segment: &segment, store: None });
        Ok(self.select(Binder::new(classes, oracle), condition, sources)?.pop())
    }
}
