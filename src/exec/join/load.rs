//! Reads the inputs of a tree. An input with an index gives a view of that index, and the backend encodes the rows of
//! any other as segments in memory.

use std::rc::Rc;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{HOST_ENTRIES, link_of};
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::tids::Tid;
use opencl_ext_core::strings::Chain;
use opencl_ext_core::value::Value;

use super::input::{OpenHeap, Reading};
use super::{Joiner, Run, in_scratch};
use crate::device::{Device, Shelved};
use crate::error::{Error, Result};
use crate::eval::conditions::Checker;
use crate::exec::visibility::with_visibility;
use crate::index::segment::Segment;
use crate::index::view::View;
use crate::pg::check_for_interrupts;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::storage::heap::{Fetcher, TableScan};
use crate::plan::joins::{Origin, StringClass, column_type};
use crate::settings;
use crate::types::Type;

/// The memory for encoding one segment of an input without an index.
const BATCH_MEMORY: usize = 64 << 20;
/// All its segments may take this much, however small `work_mem` is.
const LEAST_MEMORY: usize = 256 << 20;

/// Encodes rows as segments in memory.
struct Encoder {
    types: Vec<Type>,
    builder: Builder,
    segments: Vec<Rc<Segment>>,
    bytes: usize,
    scratch: Memory,
}

impl Encoder {
    fn new(columns: &[Node]) -> Self {
        let types: Vec<_> = columns.iter().map(|&column| column_type(column)).collect();
        let builder =
            Builder::new(&types.iter().map(|column| column.class()).collect::<Vec<_>>(), BATCH_MEMORY);
        Self { types, builder, segments: Vec::new(), bytes: 0, scratch: Memory::child() }
    }

    /// # Safety
    /// The values are of the columns' types.
    unsafe fn push(&mut self, tid: Tid, values: &[crate::pg::Nullable]) -> Result<()> {
        let values = self.types.iter().zip(values).map(|(column, datum)| {
            // SAFETY: the caller's promise.
            datum.as_ref().map_or(Value::Null, |datum| unsafe { column.value(datum) })
        });
        self.scratch.within(|| self.builder.push(tid, values))?;
        // SAFETY: the builder has copied the values.
        unsafe { self.scratch.reset() };
        if self.builder.is_full() { self.seal() } else { Ok(()) }
    }

    fn seal(&mut self) -> Result<()> {
        let Some(image) = self.builder.finish() else { return Ok(()) };
        self.bytes += image.bytes.len();
        self.segments.push(Rc::new(Segment::in_memory(image)));
        let fits = self.bytes <= settings::backend_memory().max(LEAST_MEMORY);
        if fits { Ok(()) } else { Err(TooLarge("a joined table without the index is too large").into()) }
    }

    fn finish(mut self) -> Result<Reading> {
        self.seal()?;
        Ok(Reading {
            segments: self.segments.into(),
            classes: self.builder.classes().into(),
            ..Reading::default()
        })
    }
}

impl Joiner {
    /// Reads an input without an index. For one with an index it takes the predicate locks, which come before any entry
    /// is read, so that an insert that the query misses finds them.
    pub(super) fn load_input(&self, number: usize) -> Result<Reading> {
        let (input, snapshot) = (&self.inputs[number], self.node.snapshot());
        match (&self.tree.inputs[number].origin, &input.heap, &input.index) {
            (_, Some(heap), Some(index)) => snapshot
                .begin_reading(heap.table.get(), index.get().relation())
                .map(|()| Reading::default())
                .ok_or(Error::IndexTooNew),
            (Origin::Heap { conditions, columns, .. }, Some(heap), _) => {
                in_scratch(|| self.load_heap(heap, self.nodes(conditions), self.nodes(columns)))
            }
            (Origin::Plan { child, columns }, ..) => {
                let (mut encoder, mut values, mut rows) =
                    (Encoder::new(self.nodes(columns)), Vec::new(), 0u64);
                while let Some(row) = self.node.memory().within(|| self.children[*child].next()) {
                    check_for_interrupts();
                    values.clear();
                    values.extend((0..columns.len()).map(|column| row.get(column)));
                    // SAFETY: the path has made the child give these columns. The address is made up.
                    unsafe {
                        encoder.push(
                            Tid { block: (rows >> 12) as u32, offset: rows as u16 % (1 << 12) },
                            &values,
                        )
                    }?;
                    rows += 1;
                }
                encoder.finish()
            }
            _ => unreachable!("an input has what its origin names"),
        }
    }

    fn load_heap(&self, heap: &OpenHeap, conditions: &[Node], columns: &[Node]) -> Result<Reading> {
        let position = |column: &Node| match column.kind() {
            Kind::Var { attribute, .. } => attribute as usize - 1,
            _ => unreachable!("only attributes are read from a heap"),
        };
        let (positions, checker): (Vec<_>, _) = (
            columns.iter().map(position).collect(),
            self.node.user.acting(|| Checker::new(self.evaluator, conditions))?,
        );
        let (mut encoder, mut values, mut outcome) = (Encoder::new(columns), Vec::new(), Ok(()));
        // SAFETY: the table is open, and the executor keeps the snapshot.
        let mut scan = unsafe { TableScan::begin(heap.table.get(), self.node.snapshot()) };
        while outcome.is_ok() {
            check_for_interrupts();
            // SAFETY: the slot is one for the table's tuples, and is read only until the next call.
            let Some(tid) = (unsafe { scan.next(heap.staging.width(), heap.staging) }) else { break };
            values.clear();
            values.extend(positions.iter().map(|&position| heap.staging.get(position)));
            outcome = match checker.passes(heap.staging) {
                // SAFETY: the values are those of the columns.
                Ok(true) => unsafe { encoder.push(tid, &values) },
                failed => failed.map(drop),
            };
        }
        heap.staging.clear();
        scan.end();
        outcome.and_then(|()| encoder.finish())
    }
}

impl Run<'_, '_> {
    /// Takes a view of each index, with the pages that need a look at the heap, and numbers their strings.
    pub(super) fn read_indexes(&mut self) -> Result<()> {
        let (Joiner { inputs, readings, .. }, mut rows) = (&mut *self.joiner, 0);
        for (input, reading) in inputs.iter_mut().zip(&mut *readings) {
            if let Some((heap, index)) = input.heap.as_mut().zip(input.index.clone()) {
                let read = |_: &mut Device, _: &mut Fetcher, view: &View, pages| Ok((view.clone(), pages));
                let (view, pages) =
                    with_visibility(self.device, (index.get(), &mut heap.fetcher), true, read)?;
                (reading.segments, reading.classes) =
                    (view.segments().cloned().collect(), index.get().classes[..].into());
                reading.indexed = Some((index, view, pages));
            }
            (reading.first_row, reading.addresses) = (rows, Vec::new());
            rows += reading.rows();
        }
        let indexed = readings.iter().filter_map(|reading| reading.indexed.clone());
        self.device.shelf = indexed.map(|(index, view, _)| Shelved { view, index: Some(index) }).collect();
        self.chains = self.tree.string_classes.iter().map(|class| self.chain_of(class)).collect();
        Ok(())
    }

    /// `None` if the backend had better number the strings, or if the device has no room to.
    fn chain_of(&mut self, class: &StringClass) -> Option<Rc<Chain>> {
        let mut members: Vec<_> =
            class.members.iter().map(|&(input, column)| (&self.joiner.readings[input], column)).collect();
        // The smaller table usually has all the keys, whose ids are then dense.
        members.sort_by_key(|(reading, _)| reading.rows());
        let links = members.iter().flat_map(|&(reading, column)| {
            reading.sources().filter_map(move |source| link_of(&source, column))
        });
        let chain = Chain::new(links);
        let is_wanted =
            class.is_joined || chain.links.iter().any(|link| link.column.entries() > HOST_ENTRIES);
        let fits = |&(reading, column): &(&Reading, usize)| {
            let room = reading.on_device(self.device, |device| Ok(device.room(std::iter::once(column))));
            room.is_ok_and(|room| room.holds(&chain))
        };
        (is_wanted && chain.entries() > 0 && members.iter().all(fits)).then(|| Rc::new(chain))
    }
}
