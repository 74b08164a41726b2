//! Counts rows without a look at the heap.

use opencl_ext_core::bind::Binder;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::group_table::{Cell, GroupTable};
use opencl_ext_core::protocol::Sink;

use super::matches::Matches;
use super::segments::{Surviving, collect_matches};
use super::visibility::NotAllVisible;
use crate::device::{Device, Morsel};
use crate::error::Result;

/// The sink of programs that count in one cell.
pub(super) fn counter() -> Sink {
    Sink::inline(GroupTable::direct(1, vec![Cell::Count]))
}

/// Bounds on how many rows match, by what is resident and with no refining. They leave out the undecided rows,
/// which it also returns.
pub(super) fn bounds(
    device: &mut Device,
    (binder, survivors): (&mut Binder, &[Surviving]),
    pages: &NotAllVisible,
) -> Result<((u64, u64), Vec<Matches>)> {
    let unsure = survivors.iter().map(|segment| pages.rows_of(segment.source)).collect::<Result<Vec<_>>>()?;
    let sure: Vec<_> = unsure.iter().map(|rows| rows.as_ref().map(Bitmap::inverted)).collect();
    let outside: Vec<_> = survivors.iter().zip(unsure.iter().map(Option::as_ref)).collect();
    let inside: Vec<_> =
        survivors.iter().zip(sure.iter().map(Option::as_ref)).filter(|(_, rows)| rows.is_some()).collect();
    let (mut counts, mut undecided) = (Vec::new(), Vec::new());
    device.unrefined = Some(0);
    for segments in [outside, inside] {
        let programs = segments.iter().map(|(segment, _)| binder.counting(&segment.filter));
        let programs = programs.collect::<opencl_ext_core::Result<Vec<_>>>()?;
        let morsels = segments.iter().zip(&programs);
        let morsels = morsels.map(|(&(segment, excluded), program)| Morsel {
            source: segment.source,
            program,
            excluded,
        });
        let outcome = device.run(&morsels.collect::<Vec<_>>(), &binder.tables, &counter())?;
        counts.push(if segments.is_empty() { 0 } else { device.groups(&counter().groups)[0] });
        undecided.extend(collect_matches(
            device,
            segments.iter().map(|(segment, _)| segment.source).zip(outcome.selection),
        )?);
    }
    Ok(((counts[0], counts[0] + counts[1] + device.unrefined.take().unwrap_or(0)), undecided))
}
