//! Reads columns of the visible rows that pass a condition from the index alone.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::plan::Condition;
use opencl_ext_core::program::Hit;

use super::matches::Matches;
use super::segments::{collect_matches, find_hits};
use super::visibility::{invisible_rows, with_visibility};
use crate::device::Device;
use crate::error::Result;
use crate::eval::host::HostEvaluator;
use crate::eval::loader::{Batch, MAX_ROWS};
use crate::index::Index;
use crate::pg::storage::heap::Fetcher;

/// Returns the values of `columns` in batches. It also returns the rows that PostgreSQL must read, because
/// the index cannot decide them or lacks a value.
pub fn read(
    device: &mut Device,
    (index, heap): (&Index, &mut Fetcher),
    condition: &Condition,
    columns: &[usize],
    host: &mut HostEvaluator,
) -> Result<(Vec<Batch>, Vec<Matches>)> {
    let held = columns.iter().map(|&column| Condition::Held { column });
    let condition = Condition::All(std::iter::once(condition.clone()).chain(held).collect());
    with_visibility(device, (index, heap), &condition, host, |device, heap, mut reading| {
        let invisible = invisible_rows(device, &mut reading, heap)?;
        let segments: Vec<_> = reading.survivors.iter().zip(invisible.iter().map(Option::as_ref)).collect();
        let mut hits = find_hits(device, &mut reading.binder, &segments)?;
        let (mut batches, mut total) = (Vec::new(), 0);
        for (segment, hits) in reading.survivors.iter().zip(&mut hits) {
            let runs = Hit::take_runs(hits, |hit| hit.selected);
            let rows = runs.iter().map(|run| run.len() as u32).sum();
            total += rows as usize;
            if total > MAX_ROWS {
                return Err(TooLarge("a joined table is too large").into());
            }
            if rows > 0 {
                let columns = columns.iter().map(|&column| segment.source.excerpt(column, &runs));
                batches.push(Batch { rows, columns: columns.collect::<opencl_ext_core::Result<_>>()? });
            }
        }
        Ok((
            batches,
            collect_matches(device, reading.survivors.iter().map(|segment| segment.source).zip(hits))?,
        ))
    })
}
