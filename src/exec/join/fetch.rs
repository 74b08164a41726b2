//! Brings rows of an intermediate result to the backend.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::Coding;
use opencl_ext_core::format::dictionary::Dictionary;
use opencl_ext_core::numbering::Numbering;
use opencl_ext_core::protocol::workspace::Codes;
use opencl_ext_core::sketch::code_at;
use opencl_ext_core::value::Value;

use super::relation::{Array, Column, Relation};
use super::{Run, in_scratch};
use crate::error::Result;
use crate::pg::check_for_interrupts;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::Node;
use crate::pg::storage::slot::Slot;
use crate::plan::joins::column_type;
use crate::settings;

/// A batch has about so many values, and so many whose strings must be decoded. Both are multiples of the alignment.
const BATCH_VALUES: u32 = 1 << 17;
const BATCH_STRINGS: u32 = 1 << 12;
const LEAST_BATCH: u32 = 128;
/// The most rows whose ids the backend goes through.
const MAX_DECODED_ROWS: u32 = 1 << 25;

pub(super) type EachRow<'a> = &'a mut dyn FnMut(Slot) -> Result<()>;

fn code(array: &[u8], width: u8, row: usize) -> u64 {
    if width == 0 { 0 } else { code_at(array, width.into(), row) }
}

impl Run<'_, '_> {
    /// Gives `each` the rows at these positions, or else all, in a slot for the `variables`.
    pub(super) fn fetch(
        &mut self,
        (relation, variables): (&Relation, &[Node]),
        positions: Option<&[u32]>,
        each: EachRow,
    ) -> Result<()> {
        let decoded = relation.columns.iter().filter(|column| column.coding.chain().is_some()).count() as u32;
        let most = (BATCH_VALUES / variables.len().max(1) as u32)
            .min(BATCH_STRINGS.checked_div(decoded).unwrap_or(u32::MAX));
        let batch = (most / LEAST_BATCH).max(1) * LEAST_BATCH;
        let Some(positions) = positions else {
            let mut firsts = (0..relation.rows).step_by(batch as usize);
            return firsts.try_for_each(|first| {
                self.fetch_range((relation, variables), first, batch.min(relation.rows - first), each)
            });
        };
        for positions in positions.chunks(batch as usize) {
            let (listed, rows) = (
                Column::of_rows(self.device.store(bytemuck::cast_slice(positions))?, false),
                positions.len() as u32,
            );
            let mut steps = Vec::new();
            let gathered = Relation::new(rows, relation.gathered(self.device, (&listed, rows), &mut steps)?);
            self.device.defer(steps)?;
            self.fetch_range((&gathered, variables), 0, rows, each)?;
        }
        Ok(())
    }

    fn fetch_range(
        &mut self,
        (relation, variables): (&Relation, &[Node]),
        first: u32,
        rows: u32,
        each: EachRow,
    ) -> Result<()> {
        let from_first = |Codes { address, width }| Codes {
            address: address + u64::from(first) * u64::from(width),
            width,
        };
        let arrays =
            self.device.read(&relation.arrays().into_iter().map(from_first).collect::<Vec<_>>(), rows)?;
        let mut columns = Vec::new();
        for ((column, [codes, displays]), &variable) in
            relation.columns.iter().zip(arrays.as_chunks().0).zip(variables)
        {
            let ids = (0..rows as usize)
                .filter_map(|row| column.coding.id(code(codes, column.arrays[0].width, row)));
            let strings = column
                .coding
                .chain()
                .map(|chain| self.device.decode_ids(chain, &ids.collect::<Vec<_>>(), None))
                .transpose()?;
            columns.push((column, codes, displays, column_type(variable), strings, 0));
        }
        in_scratch(|| {
            let (slot, memory) = (Slot::for_values_of(variables), Memory::child());
            for row in 0..rows as usize {
                check_for_interrupts();
                slot.clear();
                for (position, (column, codes, displays, column_type, strings, next)) in
                    columns.iter_mut().enumerate()
                {
                    let code = code(codes, column.arrays[0].width, row);
                    let value = match strings.as_ref().zip(column.coding.id(code)) {
                        Some((strings, _)) => Value::Bytes(strings.entry(std::mem::replace(next, *next + 1))),
                        None => column.coding.value(code, displays.get(row).copied().unwrap_or(0))?,
                    };
                    // SAFETY: the value is of the variable's type, and lasts until the slot is cleared.
                    unsafe { slot.set(position, memory.within(|| column_type.datum(value))?) };
                }
                // SAFETY: every column has been set.
                unsafe { slot.mark_filled() };
                each(slot)?;
                // SAFETY: the row's values are not kept.
                unsafe { memory.reset() };
            }
            Ok(())
        })
    }

    /// Replaces the ids in a column by a dictionary of the strings that its rows have.
    pub(super) fn decoded(&mut self, column: &Column, rows: u32) -> Result<Column> {
        const TOO_MANY: opencl_ext_core::Error =
            TooLarge("the distinct strings of a join's rows exceed work_mem");
        let (coding, Some(chain)) = (&column.coding, column.coding.chain()) else {
            return Ok(column.clone());
        };
        let array = (rows <= MAX_DECODED_ROWS)
            .then(|| self.device.read(&[column.codes()], rows))
            .ok_or(TOO_MANY)??
            .remove(0);
        let ids = || (0..rows as usize).map(|row| coding.id(code(&array, column.arrays[0].width, row)));
        let present = Numbering::new(&ids().flatten().map(i64::from).collect::<Vec<_>>());
        let mut strings = Dictionary::default();
        for ids in present.keys().chunks(BATCH_STRINGS as usize) {
            let decoded =
                self.device.decode_ids(chain, &ids.iter().map(|&id| id as u32).collect::<Vec<_>>(), None)?;
            decoded.entries().for_each(|string| strings.push(string));
            (2 * strings.memory() <= settings::backend_memory()).then_some(()).ok_or(TOO_MANY)?;
        }
        let coding = Coding::listing(&strings, coding.nullable || strings.is_empty());
        let (width, mut codes) = (coding.width(), Vec::new());
        for id in ids() {
            let code = id.map_or(0, |id| present.number(id.into()) - u32::from(!coding.nullable));
            codes.extend_from_slice(&code.to_le_bytes()[..width.into()]);
        }
        let block = (width > 0).then(|| self.device.store(&codes)).transpose()?;
        Ok(Column::of_codes(coding, Array { block, width }))
    }
}
