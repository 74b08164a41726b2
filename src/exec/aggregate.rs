//! Aggregates an index's rows on the device, exactly as a snapshot sees them.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{self, Binder, Groups, passes};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::plan::{Aggregation, Condition, Fold, Measure, Scalar};

use super::matches::Matches;
use super::segments::{Surviving, collect_matches};
use super::visibility::{Reading, invisible_rows, with_visibility};
use crate::device::{Device, Morsel};
use crate::error::Result;
use crate::eval::host::HostEvaluator;
use crate::index::Index;
use crate::pg::storage::heap::Fetcher;

/// Beyond this many undecided rows, and a sixteenth of the table, PostgreSQL's own plan is quicker.
const MANY_UNDECIDED: u64 = 100_000;

pub struct Partial {
    pub groups: Vec<Groups>,
    /// The rows that PostgreSQL must aggregate.
    pub undecided: Vec<Matches>,
}

/// Bounds on how many rows match, beyond the undecided ones.
pub struct Estimate {
    pub at_least: u64,
    pub at_most: u64,
    pub undecided: Vec<Matches>,
}

pub fn aggregate(
    device: &mut Device,
    (index, heap): (&Index, &mut Fetcher),
    condition: &Condition,
    aggregation: &Aggregation,
    host: &mut HostEvaluator,
) -> Result<Partial> {
    with_visibility(device, (index, heap), condition, host, |device, heap, mut reading| {
        let invisible = invisible_rows(device, &mut reading, heap)?;
        let segments: Vec<_> = reading.survivors.iter().zip(invisible.iter().map(Option::as_ref)).collect();
        let partial = fold(device, &mut reading.binder, &segments, aggregation)?;
        if partial.undecided.iter().map(Matches::len).sum::<u64>() > MANY_UNDECIDED.max(reading.rows / 16) {
            return Err(TooLarge("too many rows cannot be aggregated on the device").into());
        }
        Ok(partial)
    })
}

/// Counts by what is resident, with no refining and no look at the heap.
pub fn estimate(
    device: &mut Device,
    target: (&Index, &mut Fetcher),
    condition: &Condition,
    host: &mut HostEvaluator,
) -> Result<Estimate> {
    let counting = Aggregation {
        measures: vec![Measure { fold: Fold::Count, input: Scalar::Integer(1) }],
        ..Aggregation::default()
    };
    with_visibility(
        device,
        target,
        condition,
        host,
        |device, _, Reading { mut binder, survivors, not_all_visible, .. }| {
            device.unrefined = Some(0);
            let outside: Vec<_> = survivors.iter().zip(not_all_visible.iter().map(Option::as_ref)).collect();
            let visible = fold(device, &mut binder, &outside, &counting)?;
            let all_visible: Vec<_> = survivors
                .iter()
                .zip(&not_all_visible)
                .filter_map(|(own, rows)| Some((own, rows.as_ref()?.inverted())))
                .collect();
            let inside: Vec<_> = all_visible.iter().map(|(own, rows)| (*own, Some(rows))).collect();
            let unchecked = fold(device, &mut binder, &inside, &counting)?;
            let count = |partial: &Partial| {
                partial
                    .groups
                    .iter()
                    .filter(|own| !own.is_empty())
                    .map(|own| own.measure(0, 0).0)
                    .sum::<u64>()
            };
            let (at_least, doubtful) =
                (count(&visible), count(&unchecked) + device.unrefined.take().unwrap_or(0));
            Ok(Estimate {
                at_least,
                at_most: at_least + doubtful,
                undecided: visible.undecided.into_iter().chain(unchecked.undecided).collect(),
            })
        },
    )
}

/// Aggregates the rows of these segments that their bitmaps do not exclude.
fn fold(
    device: &mut Device,
    binder: &mut Binder,
    all: &[(&Surviving, Option<&Bitmap>)],
    aggregation: &Aggregation,
) -> Result<Partial> {
    let mut partial = Partial { groups: Vec::new(), undecided: Vec::new() };
    for places in passes(aggregation, all.iter().map(|(own, _)| &own.source.segment.header)) {
        let chosen = || places.iter().map(|&place| all[place]);
        let segments: Vec<&dyn bind::Segment> = chosen().map(|(own, _)| &own.source as _).collect();
        let filters: Vec<_> = chosen().map(|(own, _)| &own.filter).collect();
        let mut pass = binder.pass(aggregation, &segments, &filters, device.budget().groups as usize)?;
        let hits = loop {
            let morsels = chosen().zip(&pass.programs).map(|((own, excluded), program)| Morsel {
                source: own.source,
                program,
                excluded,
            });
            match device.run(&morsels.collect::<Vec<_>>(), &binder.tables, &pass.table)? {
                Some(hits) => break hits,
                None => pass.grow()?,
            }
        };
        partial.groups.push(Groups::new(pass.layout, &pass.table, device.groups(&pass.table)));
        partial.undecided.extend(collect_matches(device, chosen().map(|(own, _)| own.source).zip(hits))?);
    }
    Ok(partial)
}
