//! The steps that all operators share: reading an index's segments, pruning them, and filtering their rows.

use opencl_ext_core::bind::{Binder, Filter};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::Condition;
use opencl_ext_core::program::{GroupTable, Hit};

use super::matches::Matches;
use crate::device::{Device, Morsel};
use crate::error::Result;
use crate::index::Index;
use crate::index::segment::Source;
use crate::index::view::View;
use crate::pg::check_for_interrupts;

/// A segment that pruning by minimum and maximum has not ruled out.
pub struct Surviving<'a> {
    pub source: Source<'a>,
    pub filter: Filter,
}

pub(super) fn prune<'a>(
    device: &mut Device,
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
            device.counters.segments_skipped += 1;
        } else {
            device.counters.segments_scanned += 1;
            survivors.push(Surviving { source, filter });
        }
    }
    Ok(survivors)
}

/// The hits of each segment, outside the rows that its bitmap excludes.
pub(super) fn find_hits(
    device: &mut Device,
    binder: &mut Binder,
    segments: &[(&Surviving, Option<&Bitmap>)],
) -> Result<Vec<Vec<Hit>>> {
    let programs = segments
        .iter()
        .map(|(segment, _)| binder.selection(&segment.filter))
        .collect::<opencl_ext_core::Result<Vec<_>>>()?;
    let morsels = segments.iter().zip(&programs).map(|(&(segment, excluded), program)| Morsel {
        source: segment.source,
        program,
        excluded,
    });
    device
        .run(&morsels.collect::<Vec<_>>(), &binder.tables, &GroupTable::default())?
        .ok_or_else(crate::client::unexpected)
}

/// Keeps what is needed to hand out these hits, so that the index is not read again.
pub(super) fn collect_matches<'a>(
    device: &mut Device,
    found: impl Iterator<Item = (Source<'a>, Vec<Hit>)>,
) -> Result<Vec<Matches>> {
    let keep = |(source, hits): (Source, Vec<Hit>)| {
        let matches = Matches::new(source.tids()?, hits);
        device.counters.candidates += matches.len();
        Ok(matches)
    };
    found.filter(|(_, hits)| !hits.is_empty()).map(keep).collect()
}

/// Runs `work` on the entries of an index, as [`Index::read`] does.
pub(super) fn with_entries<T>(
    device: &mut Device,
    index: &Index,
    mut work: impl FnMut(&mut Device, &View, u32) -> Result<Option<T>>,
) -> Result<T> {
    device.turn_to(index);
    index.read(|view, attempt| {
        device.counters.retries += u64::from(attempt > 0);
        crate::injection_points::pause("entries");
        work(device, view, attempt)
    })
}
