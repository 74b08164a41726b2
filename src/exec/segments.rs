//! The steps that all operators share: reading an index's segments, pruning them, and filtering their rows.

use opencl_ext_core::bind::{Binder, Filter};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::{self, Condition, Uses};
use opencl_ext_core::program::SelectionWord;
use opencl_ext_core::protocol::{Failure, Sink};

use super::dictionaries;
use super::matches::Matches;
use crate::device::{Device, Morsel, Shelved};
use crate::error::{Error, Result};
use crate::index::Index;
use crate::index::segment::Source;
use crate::index::view::View;
use crate::pg::check_for_interrupts;

/// Finding so many steps of a look-up takes longer than a launch over few rows.
const LAUNCH_STEPS: u64 = 512;

/// A segment that pruning by minimum and maximum has not ruled out.
pub struct Surviving<'a> {
    pub source: Source<'a>,
    pub filter: Filter,
}

pub(super) fn prune<'a>(
    device: &mut Device,
    binder: &mut Binder<'a>,
    (condition, sink): (&Condition, plan::Sink),
    sources: impl Iterator<Item = Source<'a>>,
) -> Result<Vec<Surviving<'a>>> {
    let (sources, mut uses): (Vec<_>, _) = (sources.collect(), Uses::default());
    uses.condition(condition);
    uses.sink(sink);
    binder.introduce(&uses, sources.iter().copied(), device.room(uses.0.iter().map(|&(column, _)| column)));
    let has_scope = binder.find_scope(condition, sources.iter().copied())?;
    if has_scope {
        if dictionaries::search(device, binder, &sources)? {
            binder.find_scope(condition, sources.iter().copied())?;
        }
        let crowded = binder.crowded_columns();
        if !crowded.is_empty() {
            dictionaries::mark(device, binder, &crowded, &sources)?;
            dictionaries::stream(device, binder, &sources)?;
            dictionaries::find_runs(device, binder, &sources)?;
            binder.abandon_crowded_tests();
        }
        narrow_lookups(device, binder, &sources)?;
    }
    let mut survivors = Vec::with_capacity(sources.len());
    for (position, source) in sources.into_iter().enumerate() {
        check_for_interrupts();
        let is_possible = !has_scope || binder.is_in_scope(position);
        let filter = is_possible.then(|| binder.filter(condition, &source)).transpose()?;
        match filter.filter(|filter| !filter.rejects_all()) {
            None => device.counters.segments_skipped += 1,
            Some(filter) => {
                device.counters.segments_scanned += 1;
                survivors.push(Surviving { source, filter });
            }
        }
    }
    Ok(survivors)
}

/// Has the device find the range of keys that a look-up needs, where that is quicker than evaluating it for all.
fn narrow_lookups(device: &mut Device, binder: &mut Binder, sources: &[Source]) -> Result<()> {
    let rows_per_step = if device.is_cpu() { 1 << 10 } else { 1 << 17 };
    for column in binder.wide_columns(|rows| LAUNCH_STEPS + rows / rows_per_step)? {
        let (programs, table) = binder.extremes(column)?;
        let morsels = programs.iter().map(|(position, program)| Morsel {
            source: sources[*position],
            program,
            excluded: None,
        });
        match device.run(&morsels.collect::<Vec<_>>(), &binder.tables, &Sink::inline(table.clone())) {
            Err(Error::Device(Failure::Unsupported(_))) => {}
            outcome => outcome.map(|_| binder.narrow(column, device.groups(&table)))?,
        }
    }
    Ok(())
}

/// The selection of each segment, outside the rows that its bitmap excludes.
pub(super) fn find_selections(
    device: &mut Device,
    binder: &mut Binder,
    segments: &[(&Surviving, Option<&Bitmap>)],
) -> Result<Vec<Vec<SelectionWord>>> {
    let programs = segments
        .iter()
        .map(|(segment, _)| binder.selection(&segment.filter))
        .collect::<opencl_ext_core::Result<Vec<_>>>()?;
    let morsels = segments.iter().zip(&programs).map(|(&(segment, excluded), program)| Morsel {
        source: segment.source,
        program,
        excluded,
    });
    Ok(device.run(&morsels.collect::<Vec<_>>(), &binder.tables, &Sink::default())?.selection)
}

/// Keeps what is needed to hand out these selections, so that the index is not read again.
pub(super) fn collect_matches<'a>(
    device: &mut Device,
    found: impl Iterator<Item = (Source<'a>, Vec<SelectionWord>)>,
) -> Result<Vec<Matches>> {
    let keep = |(source, selection): (Source, Vec<SelectionWord>)| {
        let matches = Matches::new(source, selection)?;
        device.counters.candidates += matches.len();
        Ok(matches)
    };
    found.filter(|(_, selection)| !selection.is_empty()).map(keep).collect()
}

/// Runs `work` on the entries of an index, as [`Index::read`] does.
pub(super) fn with_entries<T>(
    device: &mut Device,
    index: &Index,
    mut work: impl FnMut(&mut Device, &View, u32) -> Result<Option<T>>,
) -> Result<T> {
    index.read(|view, attempt| {
        device.counters.retries += u64::from(attempt > 0);
        turn_to_view(device, index, view);
        work(device, view, attempt)
    })
}

pub(super) fn turn_to_view(device: &mut Device, index: &Index, view: &View) {
    device.turn_to(index);
    device.shelf = [Shelved { view: view.clone(), index: None }].into();
    crate::injection_points::pause("entries");
}
