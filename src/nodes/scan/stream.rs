//! Sends a table's columns to the device in batches, for a function called on a table with no index.

use opencl_ext_core::Result;
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::segment::Image;
use opencl_ext_core::value::{Class, Value};

use crate::pg::memory::Memory;
use crate::pg::storage::heap::TableScan;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::snapshot::Snapshot;
use crate::types::Type;

const BATCH_MEMORY: usize = 16 << 20;

pub struct Stream {
    /// `None` after the last row.
    scan: Option<TableScan>,
    /// Each column's position in the table, and its type.
    columns: Vec<(usize, Type)>,
    builder: Builder,
}

impl Stream {
    /// # Safety
    /// The table stays open, and the snapshot alive, until the stream ends.
    pub unsafe fn begin(table: Relation, snapshot: Snapshot, attributes: &[i16]) -> Self {
        let all = table.attributes();
        let column = |&number: &i16| {
            Some((
                number as usize - 1,
                Type::of(all.iter().find(|attribute| attribute.number == number)?.type_oid)?,
            ))
        };
        let columns: Vec<_> =
            attributes.iter().map(column).collect::<Option<_>>().expect("the plan's columns are the table's");
        let classes: Vec<Class> = columns.iter().map(|(_, column_type)| column_type.class()).collect();
        Self {
            // SAFETY: the caller's promise.
            scan: Some(unsafe { TableScan::begin(table, snapshot) }),
            columns,
            builder: Builder::new(&classes, BATCH_MEMORY),
        }
    }

    pub fn classes(&self) -> &[Class] {
        self.builder.classes()
    }

    /// Encodes the next rows of the table. Returns `None` after the last.
    ///
    /// # Safety
    /// `staging` is a heap slot of the table, and is not read afterwards. Nothing in `scratch` is used
    /// afterwards.
    pub unsafe fn next_batch(&mut self, staging: Slot, scratch: Memory) -> Result<Option<Image>> {
        let width = self.columns.iter().map(|(position, _)| position + 1).max().unwrap_or(1);
        let mut datums = Vec::new();
        while let Some(scan) = self.scan.as_mut().filter(|_| !self.builder.is_full()) {
            // SAFETY: the caller's promise; the values are encoded before the next call.
            let Some(tid) = (unsafe { scan.next(width, staging) }) else {
                self.end();
                break;
            };
            datums.clear();
            datums.extend(self.columns.iter().map(|&(position, _)| staging.get(position)));
            let values = self.columns.iter().zip(&datums).map(|((_, column_type), datum)| {
                // SAFETY: each datum is of its column's type.
                datum.as_ref().map_or(Value::Null, |datum| unsafe { column_type.value(datum) })
            });
            scratch.within(|| self.builder.push(tid, values))?;
            // SAFETY: the caller's promise.
            unsafe { scratch.reset() };
        }
        Ok(self.builder.finish())
    }

    pub fn end(&mut self) {
        if let Some(scan) = self.scan.take() {
            scan.end();
        }
    }
}
