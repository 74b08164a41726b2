//! Finds the rows that come first in an order, and checks in the heap that enough of them are visible.

use opencl_ext_core::bind::{self, Binder, Program, Runner, Tables};
use opencl_ext_core::group_table::GroupTable;
use opencl_ext_core::plan::Order;
use opencl_ext_core::program::SelectionWord;
use opencl_ext_core::protocol::Sink;

use super::matches::Matches;
use super::segments::{Surviving, collect_matches};
use super::visibility::NotAllVisible;
use crate::device::{Device, Morsel};
use crate::error::{Error, Result};
use crate::pg::check_for_interrupts;
use crate::pg::storage::heap::Fetcher;

struct TopN<'a, 'b> {
    device: &'a mut Device<'b>,
    survivors: &'a [Surviving<'a>],
    heap: &'a mut Fetcher,
    pages: &'a NotAllVisible,
    /// The rows that have been kept of each segment.
    taken: Vec<Vec<SelectionWord>>,
}

impl TopN<'_, '_> {
    fn run(
        &mut self,
        programs: &[(usize, Program)],
        tables: &Tables,
        table: &GroupTable,
    ) -> Result<Vec<Vec<SelectionWord>>> {
        let morsels = programs.iter().map(|(segment, program)| Morsel {
            source: self.survivors[*segment].source,
            program,
            excluded: None,
        });
        let morsels: Vec<_> = morsels.collect();
        Ok(self.device.run(&morsels, tables, &Sink::inline(table.clone()))?.selection)
    }

    /// Keeps the visible rows of a segment's selection, until `enough` of them are decided. Gives how many are.
    fn keep(&mut self, segment: usize, selection: Vec<SelectionWord>, enough: u64) -> Result<u64> {
        if selection.is_empty() {
            return Ok(0);
        }
        let mut matches = Matches::new(self.survivors[segment].source, selection)?;
        let (mut page, mut decided) = (Vec::new(), 0);
        while let Some(block) = matches.next_page(&mut page).filter(|_| decided < enough) {
            check_for_interrupts();
            let checks = self.pages.contains(block);
            if checks {
                self.heap.visit(block, page.iter().map(|candidate| candidate.offset));
            }
            for (at, candidate) in page.iter().enumerate() {
                if checks && !self.heap.is_visible(at) {
                    self.device.counters.heap_fetches += 1;
                } else if decided < enough {
                    decided += u64::from(!candidate.undecided);
                    self.taken[segment].push(SelectionWord::of_row(candidate.row, candidate.undecided));
                }
            }
        }
        self.heap.release();
        Ok(decided)
    }
}

impl Runner for TopN<'_, '_> {
    type Error = Error;

    fn count(
        &mut self,
        programs: &[(usize, Program)],
        tables: &Tables,
        table: &GroupTable,
    ) -> Result<Vec<u64>> {
        self.run(programs, tables, table)?;
        Ok(self.device.groups(table).to_vec())
    }

    fn take(&mut self, mut programs: &[(usize, Program)], tables: &Tables, enough: u64) -> Result<u64> {
        // Of many rows that tie, the first segment usually has enough.
        let (mut kept, mut size) = (0, if enough == u64::MAX { programs.len() } else { 1 });
        while kept < enough && !programs.is_empty() {
            let batch;
            (batch, programs) = programs.split_at(size.min(programs.len()));
            for (&(segment, _), selection) in
                batch.iter().zip(self.run(batch, tables, &GroupTable::default())?)
            {
                kept += self.keep(segment, selection, enough - kept)?;
            }
            size *= 4;
        }
        Ok(kept)
    }
}

/// Returns rows that pass their segment's filter, or might. They include the first `count` visible rows in `order`.
pub(super) fn top_n(
    device: &mut Device,
    (binder, survivors): (&mut Binder, &[Surviving]),
    (heap, pages): (&mut Fetcher, &NotAllVisible),
    (order, count): (&Order, u64),
) -> Result<Vec<Matches>> {
    let segments: Vec<&dyn bind::Segment> = survivors.iter().map(|segment| &segment.source as _).collect();
    let filters: Vec<_> = survivors.iter().map(|segment| &segment.filter).collect();
    let mut top_n = TopN { device, survivors, heap, pages, taken: vec![Vec::new(); survivors.len()] };
    binder.top_n((order, count), &segments, &filters, &mut top_n)?;
    let mut taken = top_n.taken;
    taken.iter_mut().for_each(SelectionWord::coalesce);
    collect_matches(device, survivors.iter().map(|segment| segment.source).zip(taken))
}
