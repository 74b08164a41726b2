//! Aggregates an index's rows on the device, exactly as a snapshot sees them.
//!
//! An index also holds dead and uncommitted rows. Rows on all-visible pages need no look at the heap,
//! but only if these steps follow the snapshot, in this order:
//!
//! 1. Read the entries. An insert clears its page's bit before it adds its entry, so any entry seen
//!    here that is too new for the snapshot is on a page that step 2 finds unsettled.
//! 2. Read the visibility map.
//! 3. Check that no entry has been removed since step 1. VACUUM removes an entry before it sets the
//!    page's bit, so otherwise a bit seen in step 2 could vouch for a dead row seen in step 1.

use std::ops::Range;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{self, Binder, Groups, passes};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::{Aggregation, Condition};
use opencl_ext_core::program::Hit;
use opencl_ext_core::protocol::MAX_GROUP_BYTES;

use super::oracle::Oracle;
use super::run::{Device, Job};
use super::select::{Matches, Surviving};
use crate::error::Result;
use crate::hooks::{guarded, pause};
use crate::index::Index;
use crate::index::segment::Source;
use crate::index::view::View;
use crate::pg::check_for_interrupts;
use crate::pg::heap::Fetcher;
use crate::pg::visibility_map::unsettled_blocks;

/// After this many attempts under a changing index, every matching row is checked in the heap.
const ATTEMPTS_WITH_MAP: u32 = 3;
/// Up to this many rows on unsettled pages are checked without first asking which of them match.
const FEW_ROWS: u32 = 512;

/// Beyond this many undecided rows, and a sixteenth of the table, PostgreSQL's own plan is quicker.
const MANY_UNDECIDED: u64 = 100_000;

pub struct Partial {
    pub groups: Vec<Groups>,
    /// The rows that PostgreSQL must aggregate.
    pub undecided: Vec<Matches>,
}

impl Device<'_> {
    pub fn aggregate(
        &mut self,
        (index, heap): (&Index, &mut Fetcher),
        condition: &Condition,
        aggregation: &Aggregation,
        oracle: &mut Oracle,
    ) -> Result<Partial> {
        self.context.mark_warm(index.relation().oid());
        let table = heap.table();
        let early_map = (!guarded("entries_first"))
            .then(|| (unsettled_blocks(table, table.blocks()), pause("early_map")).0);
        index.read(|view, attempt| {
            self.counters.retries += u64::from(attempt > 0);
            pause("entries");
            let end = view.segments().map(|segment| segment.header.last_block + 1).max().unwrap_or(0);
            let unsettled = if attempt < ATTEMPTS_WITH_MAP {
                unsettled_blocks(table, end)
            } else {
                std::iter::once(0..end).collect()
            };
            pause("map");
            if attempt < ATTEMPTS_WITH_MAP && guarded("deletions_last") && !index.is_current(view)? {
                return Ok(None);
            }
            pause("deletions");
            let unsettled = early_map.as_ref().unwrap_or(&unsettled);
            self.aggregate_view((index, view, heap), unsettled, condition, aggregation, oracle).map(Some)
        })
    }

    fn aggregate_view(
        &mut self,
        (index, view, heap): (&Index, &View, &mut Fetcher),
        unsettled: &[Range<u32>],
        condition: &Condition,
        aggregation: &Aggregation,
        oracle: &mut Oracle,
    ) -> Result<Partial> {
        let mut binder = Binder::new(&index.classes, oracle);
        let sources = view.segments().map(|segment| Source { segment, store: Some(&index.store) });
        let survivors = self.survivors(&mut binder, condition, sources)?;
        let invisible = self.invisible_rows(&mut binder, &survivors, unsettled, heap)?;
        let byte_limit = MAX_GROUP_BYTES.min(self.context.memory_limit() as usize / 8);
        let mut partial = Partial { groups: Vec::new(), undecided: Vec::new() };
        for places in passes(aggregation, survivors.iter().map(|own| &own.source.segment.header)) {
            let segments: Vec<&dyn bind::Segment> =
                places.iter().map(|&place| &survivors[place].source as _).collect();
            let filters: Vec<_> = places.iter().map(|&place| &survivors[place].filter).collect();
            let mut pass = binder.pass(aggregation, &segments, &filters, byte_limit)?;
            let hits = loop {
                let job = |(&place, program): (&usize, _)| Job {
                    source: survivors[place].source,
                    program,
                    excluded: invisible[place].as_ref(),
                };
                let outcome = self.run(
                    &places.iter().zip(&pass.programs).map(job).collect::<Vec<_>>(),
                    &binder.tables,
                    &pass.table,
                )?;
                if !outcome.overflowed {
                    break outcome.hits;
                }
                pass.grow()?;
            };
            partial.groups.push(Groups::new(pass.layout, &pass.table, self.groups(&pass.table)));
            partial
                .undecided
                .extend(self.matches(places.iter().map(|&place| survivors[place].source).zip(hits))?);
        }
        let undecided: u64 = partial.undecided.iter().map(Matches::len).sum();
        let rows: u64 = view.segments().map(|segment| u64::from(segment.header.rows)).sum();
        if undecided > MANY_UNDECIDED.max(rows / 16) {
            return Err(TooLarge("too many rows cannot be aggregated on the device").into());
        }
        Ok(partial)
    }

    /// For each segment, the rows on unsettled pages that may match and that the snapshot does not see.
    fn invisible_rows(
        &mut self,
        binder: &mut Binder,
        survivors: &[Surviving],
        unsettled: &[Range<u32>],
        heap: &mut Fetcher,
    ) -> Result<Vec<Option<Bitmap>>> {
        let mut invisible = vec![None; survivors.len()];
        let (mut direct, mut filtered) = (Vec::new(), Vec::new());
        for (place, Surviving { source, filter }) in survivors.iter().enumerate() {
            let header = &source.segment.header;
            let own = &unsettled[unsettled.partition_point(|range| range.end <= header.first_block)..];
            let own = &own[..own.partition_point(|range| range.start <= header.last_block)];
            if !own.is_empty() {
                check_for_interrupts();
                let rows = source.tids()?.rows_in(own);
                match rows.count() {
                    0 => {}
                    count if count <= FEW_ROWS || filter.admits_all() => {
                        direct.push((place, Hit::all(&rows)))
                    }
                    _ => filtered.push((place, rows.inverted())),
                }
            }
        }
        let jobs: Vec<_> =
            filtered.iter().map(|(place, settled)| (&survivors[*place], Some(settled))).collect();
        let matching = filtered.iter().map(|(place, _)| *place).zip(self.hits(binder, &jobs)?);

        let mut candidates = Vec::new();
        for (place, hits) in direct.into_iter().chain(matching) {
            let source = survivors[place].source;
            let mut matches = Matches::new(source.tids()?, hits);
            while let Some(block) = matches.next_page(&mut candidates) {
                check_for_interrupts();
                heap.visit(block, candidates.iter().map(|candidate| candidate.offset));
                self.counters.heap_fetches += candidates.len() as u64;
                for (_, candidate) in candidates.iter().enumerate().filter(|&(at, _)| !heap.is_visible(at)) {
                    invisible[place]
                        .get_or_insert_with(|| Bitmap::new(source.segment.header.rows))
                        .set(candidate.row);
                }
            }
            heap.release();
        }
        Ok(invisible)
    }
}
