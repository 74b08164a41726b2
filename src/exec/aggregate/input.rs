//! Binds the part of an aggregation that one scan contributes, with exactly the rows that the snapshot sees.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{self, Binder, Fit, Layout, Part, Pass, Program, by_scale};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::Aggregation;
use opencl_ext_core::program::SelectionWord;
use opencl_ext_core::protocol::Sink;

use super::decoding::decode_strings;
use super::source::AggregateSource;
use crate::device::{Counters, Device, Morsel, Outcome, Shelved};
use crate::error::{Error, Result};
use crate::exec::analysis::Analysis;
use crate::exec::matches::Matches;
use crate::exec::segments::{Surviving, collect_matches};
use crate::exec::visibility::{NotAllVisible, invisible_rows};
use crate::index::OpenIndex;
use crate::index::segment::Segment;
use crate::index::view::View;
use crate::pg::storage::heap::Fetcher;

/// Beyond this many undecided rows, and a sixteenth of the table, PostgreSQL's own plan is quicker.
const MANY_UNDECIDED: u64 = 100_000;
/// Merging so many groups in the backend costs less than a run that only looks for undecided rows.
const FEW_GROUPS: u64 = 512;

/// The scan that an input comes from.
#[derive(Clone)]
pub struct Origin {
    pub index: Rc<OpenIndex>,
    pub counters: Rc<RefCell<Counters>>,
    /// The level of the aggregation among the scan's operators.
    pub level: usize,
}

/// Each segment comes with the rows that the snapshot does not see.
type Segments = Vec<(Rc<Segment>, Option<Bitmap>)>;

/// Some segments of an index, bound and ready to be run.
pub struct Input {
    pub origin: Origin,
    pub part: Part,
    segments: Segments,
    view: View,
    /// One input of a scan has this, under EXPLAIN ANALYZE.
    analysis: Option<Analysis>,
}

impl AggregateSource for Input {
    fn part(&self) -> &Part {
        &self.part
    }

    fn run(
        &self,
        device: &mut Device,
        (programs, tables): (&[Program], &bind::Tables),
        sink: &Sink,
        resident_bytes: u64,
    ) -> Result<Outcome> {
        let index = self.origin.index.get();
        let morsels = self.segments.iter().zip(programs);
        let morsels = morsels.map(|((segment, invisible), program)| Morsel {
            source: index.source(segment),
            program,
            excluded: invisible.as_ref(),
        });
        self.on_device(device, |device| {
            let (uploads, kernels) = (device.counters.upload_time, device.counters.kernel_time);
            let outcome = device.run_within(&morsels.collect::<Vec<_>>(), tables, sink, resident_bytes)?;
            device.counters.record(0, 0, device.counters.upload_time - uploads);
            device.counters.record(self.origin.level, 0, device.counters.kernel_time - kernels);
            Ok(outcome)
        })
    }

    fn analyze(&self, device: &mut Device, groups: u64) -> Result<()> {
        let Some(analysis) = &self.analysis else { return Ok(()) };
        self.on_device(device, |device| {
            device.counters.record(self.origin.level, groups, Duration::ZERO);
            analysis.run(device, Some(&self.origin.index.get().store))
        })
    }
}

impl Input {
    pub fn shelved(&self) -> Shelved {
        Shelved { view: self.view.clone(), index: Some(self.origin.index.clone()) }
    }

    /// Charges `work` to the scan. If maintenance has reused a page that it needs, the scans must start again.
    fn on_device<T>(&self, device: &mut Device, work: impl FnOnce(&mut Device) -> Result<T>) -> Result<T> {
        let (index, counters) = (self.origin.index.get(), &mut *self.origin.counters.borrow_mut());
        let mut device = device.charging(counters);
        device.turn_to(index);
        let outcome = index.judged(&self.view, work(&mut device));
        counters.retries += u64::from(matches!(outcome, Err(Error::MustRestart)));
        outcome
    }
}

/// A scan's share of an aggregation.
#[derive(Default)]
pub struct Partial {
    bound: Vec<(Part, Segments, View)>,
    /// The records of the few groups that have been computed at once.
    pub records: Vec<(Rc<Layout>, Vec<u64>)>,
    pub analysis: Option<Analysis>,
}

impl Partial {
    pub fn groups(&self) -> u64 {
        self.records.iter().map(|(layout, records)| layout.groups(records).count() as u64).sum()
    }

    /// Whether some rows have yet to be aggregated.
    pub fn is_pending(&self) -> bool {
        !self.bound.is_empty()
    }

    pub fn into_inputs(mut self, origin: &Origin) -> impl Iterator<Item = Input> {
        let input = move |(part, segments, view)| Input {
            origin: origin.clone(),
            part,
            segments,
            view,
            analysis: self.analysis.take(),
        };
        self.bound.into_iter().map(input)
    }
}

/// Binds the aggregation to the visible rows. It also returns those that PostgreSQL must aggregate.
pub fn bind(
    device: &mut Device,
    (binder, survivors): (&mut Binder, &[Surviving]),
    (heap, pages): (&mut Fetcher, &NotAllVisible),
    view: &View,
    aggregation: &Aggregation,
) -> Result<(Partial, Vec<Matches>)> {
    let mut invisible = invisible_rows(device, (binder, survivors), pages, heap)?;
    let (mut partial, mut undecided) = (Partial::default(), Vec::new());
    let most_undecided =
        MANY_UNDECIDED.max(view.segments().map(|s| u64::from(s.header.rows)).sum::<u64>() / 16);
    for positions in by_scale(aggregation, survivors.iter().map(|segment| &segment.source.segment.header)) {
        let chosen = || positions.iter().map(|&position| &survivors[position]);
        let segments: Vec<&dyn bind::Segment> = chosen().map(|segment| &segment.source as _).collect();
        let mut part = binder.part(aggregation, &segments, chosen().map(|s| s.filter.clone()).collect())?;
        let invisible: Vec<_> = positions.iter().map(|&position| invisible[position].take()).collect();
        let mut is_done = false;
        if part.has_recheck() {
            let rows: Vec<_> = chosen().zip(invisible.iter().map(Option::as_ref)).collect();
            let at_once =
                (!aggregation.is_viewed).then(|| aggregate_at_once(device, &part, &rows, &mut partial));
            let at_once = at_once.transpose()?.flatten();
            is_done = at_once.is_some();
            let selection = at_once.map_or_else(|| find_undecided(device, &mut part, &rows), Ok)?;
            undecided.extend(collect_matches(device, chosen().map(|segment| segment.source).zip(selection))?);
        }
        if undecided.iter().map(Matches::len).sum::<u64>() > most_undecided {
            return Err(TooLarge("too many rows cannot be aggregated on the device").into());
        }
        if !is_done {
            let segments = chosen().map(|segment| segment.source.segment.clone()).zip(invisible);
            partial.bound.push((part, segments.collect(), view.clone()));
        }
    }
    Ok((partial, undecided))
}

type Rows<'a> = (&'a Surviving<'a>, Option<&'a Bitmap>);

fn morsel<'a>(&(segment, excluded): &Rows<'a>, program: &'a Program) -> Morsel<'a> {
    Morsel { source: segment.source, program, excluded }
}

/// Where there are few groups, one run both aggregates and finds the undecided rows, which it gives.
fn aggregate_at_once(
    device: &mut Device,
    part: &Part,
    rows: &[Rows],
    partial: &mut Partial,
) -> Result<Option<Vec<Vec<SelectionWord>>>> {
    if part.estimated_records() > FEW_GROUPS {
        return Ok(None);
    }
    let pass = Pass::alone(part, false, true)?;
    let mut demand = pass.demand();
    demand.groups = FEW_GROUPS;
    let Ok(Fit::Tables(sizes)) = pass.fit(&demand, device.inline_bytes(), 0, 2) else { return Ok(None) };
    let programs = pass.programs(&sizes.groups, false)?;
    let morsels: Vec<_> =
        rows.iter().zip(&programs[0]).map(|(rows, program)| morsel(rows, program)).collect();
    let outcome = device.run(&morsels, &pass.tables[0], &Sink::inline(sizes.groups.clone()))?;
    if outcome.overflowed != 0 {
        return Ok(None);
    }
    let records = sizes.groups.records(device.groups(&sizes.groups));
    decode_strings(
        device,
        (&pass.layout, &records),
        morsels.first().and_then(|morsel| morsel.source.store),
        |records| {
            partial.records.push((pass.layout.clone(), records.into()));
            Ok(())
        },
    )?;
    Ok(Some(outcome.selection))
}

/// The rows of each segment that the part leaves to PostgreSQL.
pub fn find_undecided(
    device: &mut Device,
    part: &mut Part,
    rows: &[Rows],
) -> Result<Vec<Vec<SelectionWord>>> {
    let (programs, mut all) = (part.undecided()?, vec![Vec::new(); rows.len()]);
    let morsels: Vec<_> =
        programs.iter().map(|(position, program)| morsel(&rows[*position], program)).collect();
    for (&(position, _), selection) in
        programs.iter().zip(device.run(&morsels, &part.tables, &Sink::default())?.selection)
    {
        all[position] = selection;
    }
    Ok(all)
}
