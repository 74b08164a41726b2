//! Finds the rows that come first in each group, for DISTINCT ON and for a limit on a row's rank.

use opencl_ext_core::bind::{self, Binder, Part, Pass, Program, Tables, by_scale};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::{Aggregation, FirstRows};
use opencl_ext_core::program::SelectionWord;
use opencl_ext_core::protocol::Sink;

use super::aggregate::{AggregateSource, all_records, find_undecided};
use super::matches::Matches;
use super::segments::{Surviving, collect_matches};
use super::visibility::{NotAllVisible, invisible_rows};
use crate::device::{Device, Morsel, Outcome};
use crate::error::Result;
use crate::pg::storage::heap::Fetcher;

/// Some segments, each with its invisible rows.
struct Visible<'a> {
    rows: Vec<(&'a Surviving<'a>, Option<&'a Bitmap>)>,
    part: Part,
}

impl Visible<'_> {
    fn morsels<'a>(&'a self, programs: &'a [Program]) -> Vec<Morsel<'a>> {
        let morsel = |(&(segment, excluded), program): (&(&'a Surviving, _), _)| Morsel {
            source: segment.source,
            program,
            excluded,
        };
        self.rows.iter().zip(programs).map(morsel).collect()
    }
}

impl AggregateSource for Visible<'_> {
    fn part(&self) -> &Part {
        &self.part
    }

    fn run(
        &self,
        device: &mut Device,
        (programs, tables): (&[Program], &Tables),
        sink: &Sink,
        resident: u64,
    ) -> Result<Outcome> {
        device.run_within(&self.morsels(programs), tables, sink, resident)
    }
}

/// Returns rows that pass their segment's filter, or might. They include the first visible rows of each group.
pub(super) fn first_rows(
    device: &mut Device,
    (binder, survivors): (&mut Binder, &[Surviving]),
    (heap, pages): (&mut Fetcher, &NotAllVisible),
    (aggregation, first): (&Aggregation, FirstRows),
) -> Result<Vec<Matches>> {
    let invisible = invisible_rows(device, (binder, survivors), pages, heap)?;
    let mut taken = vec![Vec::new(); survivors.len()];
    for positions in by_scale(aggregation, survivors.iter().map(|segment| &segment.source.segment.header)) {
        let rows: Vec<_> = positions.iter().map(|&at| (&survivors[at], invisible[at].as_ref())).collect();
        let segments: Vec<&dyn bind::Segment> =
            rows.iter().map(|(segment, _)| &segment.source as _).collect();
        let mut part = binder.part(
            aggregation,
            &segments,
            rows.iter().map(|(survivor, _)| survivor.filter.clone()).collect(),
        )?;
        let mut take = |selections: Vec<Vec<SelectionWord>>| {
            positions.iter().zip(selections).for_each(|(&at, selection)| taken[at].extend(selection))
        };
        if part.has_recheck() {
            take(find_undecided(device, &mut part, &rows)?);
        }
        let visible = Visible { rows, part };
        let mut run = |pass: &Pass| all_records(device, (pass, &[&visible]));
        if let Some((programs, tables)) = visible.part.first_rows(first, &mut run)? {
            take(device.run(&visible.morsels(&programs), &tables, &Sink::default())?.selection);
        }
    }
    taken.iter_mut().for_each(SelectionWord::coalesce);
    collect_matches(device, survivors.iter().map(|segment| segment.source).zip(taken))
}
