//! Finds the rows that pass a condition, or might.

use opencl_ext_core::bind::Binder;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::segment::Image;
use opencl_ext_core::plan::Condition;
use opencl_ext_core::value::Class;

use super::matches::Matches;
use super::segments::{Surviving, collect_matches, find_hits, prune, with_entries};
use crate::device::Device;
use crate::error::Result;
use crate::eval::host::HostEvaluator;
use crate::index::Index;
use crate::index::segment::{Segment, Source};

const SAMPLE_ROWS: u32 = 4096;

fn select<'a>(
    device: &mut Device,
    mut binder: Binder<'a>,
    condition: &Condition,
    sources: impl Iterator<Item = Source<'a>> + Clone,
) -> Result<Vec<Matches>> {
    let survivors = prune(device, &mut binder, condition, sources)?;
    let hits =
        find_hits(device, &mut binder, &survivors.iter().map(|segment| (segment, None)).collect::<Vec<_>>())?;
    collect_matches(device, survivors.iter().map(|segment| segment.source).zip(hits))
}

pub fn select_in_index(
    device: &mut Device,
    index: &Index,
    condition: &Condition,
    host: &mut HostEvaluator,
) -> Result<Vec<Matches>> {
    with_entries(device, index, |device, view, _| {
        select(device, Binder::new(&index.classes, host), condition, index.sources(view)).map(Some)
    })
}

/// Rows that are sure to pass `condition`. With `sample`, it looks only at the first rows of the first
/// and last segments that may have any, which is quick however many there are.
pub fn witnesses(
    device: &mut Device,
    index: &Index,
    condition: &Condition,
    sample: bool,
    host: &mut HostEvaluator,
) -> Result<Vec<Matches>> {
    with_entries(device, index, |device, view, _| {
        let mut binder = Binder::new(&index.classes, host);
        let mut survivors = prune(device, &mut binder, condition, index.sources(view))?;
        if sample && survivors.len() > 2 {
            survivors.drain(1..survivors.len() - 1);
        }
        let beyond_sample = |segment: &Surviving| {
            let rows = segment.source.segment.header.rows;
            let mut excluded = Bitmap::new(rows);
            excluded.set_range(SAMPLE_ROWS..rows);
            excluded
        };
        let excluded: Vec<_> =
            survivors.iter().map(|segment| sample.then(|| beyond_sample(segment))).collect();
        let segments: Vec<_> = survivors.iter().zip(excluded.iter().map(Option::as_ref)).collect();
        let mut hits = find_hits(device, &mut binder, &segments)?;
        for segment_hits in &mut hits {
            segment_hits.retain_mut(|hit| {
                hit.undecided = 0;
                hit.selected != 0
            });
        }
        collect_matches(device, survivors.iter().map(|segment| segment.source).zip(hits)).map(Some)
    })
}

/// As [`select_in_index`], for rows that no index holds, which the device does not keep.
pub fn select_in_batch(
    device: &mut Device,
    batch: Image,
    classes: &[Class],
    condition: &Condition,
    host: &mut HostEvaluator,
) -> Result<Option<Matches>> {
    let segment = Segment::in_memory(batch);
    crate::index::view::discard(segment.id());
    let sources = std::iter::once(Source { segment: &segment, store: None });
    Ok(select(device, Binder::new(classes, host), condition, sources)?.pop())
}
