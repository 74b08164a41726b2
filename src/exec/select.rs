//! Finds the rows that pass a condition, or might.

use opencl_ext_core::bind::Binder;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::{Condition, Sink};

use super::matches::Matches;
use super::segments::{Surviving, collect_matches, find_selections, prune, with_entries};
use crate::device::Device;
use crate::error::Result;
use crate::eval::host::HostEvaluator;
use crate::index::Index;

const SAMPLE_ROWS: u32 = 4096;

/// The sink of a pipeline that only wants the addresses of its rows.
pub(super) fn select(
    device: &mut Device,
    binder: &mut Binder,
    survivors: &[Surviving],
) -> Result<Vec<Matches>> {
    let selection = find_selections(
        device,
        binder,
        &survivors.iter().map(|segment| (segment, None)).collect::<Vec<_>>(),
    )?;
    collect_matches(device, survivors.iter().map(|segment| segment.source).zip(selection))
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
        let mut survivors = prune(device, &mut binder, (condition, Sink::Rows), index.sources(view))?;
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
        let mut selection = find_selections(device, &mut binder, &segments)?;
        for words in &mut selection {
            words.retain_mut(|word| {
                word.undecided = 0;
                word.selected != 0
            });
        }
        collect_matches(device, survivors.iter().map(|segment| segment.source).zip(selection)).map(Some)
    })
}
