//! Reads columns of the visible rows that pass a condition from the index alone.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::format::column::{Column, Reader};
use opencl_ext_core::plan::Condition;
use opencl_ext_core::program::Hit;

use super::loader::MAX_ROWS;
use super::oracle::Oracle;
use super::run::Device;
use super::select::Matches;
use crate::error::Result;
use crate::index::Index;
use crate::pg::heap::Fetcher;

/// Some rows of a segment. Each column comes with a blob of its own.
pub struct Batch {
    pub rows: u32,
    columns: Vec<(Column, Vec<u8>)>,
}

impl Batch {
    pub fn readers(&self) -> opencl_ext_core::Result<Vec<Reader<'_>>> {
        self.columns.iter().map(|(column, blob)| Reader::new(column, blob)).collect()
    }
}

impl Device<'_> {
    /// Also gives the rows that PostgreSQL must read, since the index cannot decide them or lacks a value.
    pub fn read(
        &mut self,
        (index, heap): (&Index, &mut Fetcher),
        condition: &Condition,
        columns: &[usize],
        oracle: &mut Oracle,
    ) -> Result<(Vec<Batch>, Vec<Matches>)> {
        let held = columns.iter().map(|&column| Condition::Held { column });
        let condition = Condition::All(std::iter::once(condition.clone()).chain(held).collect());
        self.with_visibility((index, heap.table()), &condition, oracle, |device, mut reading| {
            let invisible = device.invisible_rows(&mut reading, heap)?;
            let segments: Vec<_> =
                reading.survivors.iter().zip(invisible.iter().map(Option::as_ref)).collect();
            let mut hits = device.hits(&mut reading.binder, &segments)?;
            let (mut batches, mut total) = (Vec::new(), 0);
            for (own, hits) in reading.survivors.iter().zip(&mut hits) {
                let runs = Hit::take_runs(hits, |hit| hit.selected);
                let rows = runs.iter().map(|run| run.len() as u32).sum();
                total += rows as usize;
                if total > MAX_ROWS {
                    return Err(TooLarge("a joined table is too large").into());
                }
                if rows > 0 {
                    let columns = columns.iter().map(|&column| own.source.excerpt(column, &runs));
                    batches.push(Batch { rows, columns: columns.collect::<opencl_ext_core::Result<_>>()? });
                }
            }
            Ok((batches, device.matches(reading.survivors.iter().map(|own| own.source).zip(hits))?))
        })
    }
}
