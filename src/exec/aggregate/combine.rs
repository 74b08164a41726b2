//! The groups that the backend holds: those of the rows that PostgreSQL had to read itself, and the device's
//! records that must be merged with them or with each other. Groups are one where PostgreSQL's equality says so.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{Accumulated, Group, Image, Layout};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::eval::accumulator::{Accumulator, Call, State};
use crate::eval::key_table::KeyTable;
use crate::pg::memory::Memory;
use crate::pg::storage::slot::Slot;
use crate::pg::{Nullable, check_for_interrupts};
use crate::plan::key::Key;
use crate::settings;
use crate::types::Type;

const MERGES_PER_CHECK: u64 = 1024;

/// A row of the result is its keys and then its calls; so is a row of input, with their arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shape {
    pub keys: Vec<Key>,
    pub calls: Vec<Call>,
}

impl Shape {
    /// Whether the device can tell which values are equal, and compute each call.
    pub fn completes_on_device(&self) -> bool {
        let completes = |call: &Call| {
            call.distinct.map_or(!call.input.is_opaque() || call.sorts_bytewise(), |key| key.distinct)
        };
        self.keys.iter().all(|key| key.distinct) && self.calls.iter().all(completes)
    }
}

/// What a row or a record adds to one call.
#[derive(Clone, Copy)]
enum Addition {
    State(State),
    /// An argument of a DISTINCT call.
    Value(Nullable),
}

/// The pairs of a group and a value that a DISTINCT call has had. They are aggregated at the end, because the
/// device may have counted some.
struct Seen {
    pairs: KeyTable,
    skipped: Vec<bool>,
}

pub struct Combiner {
    keys: KeyTable,
    seen: Vec<Option<Seen>>,
    accumulators: Vec<Accumulator>,
    states: Vec<State>,
    memory: Memory,
    scratch: Memory,
    merges: u64,
}

impl Combiner {
    /// It allocates in the current context, which must outlive it.
    pub fn new(shape: &Shape) -> Self {
        let seen = |key| Seen { pairs: KeyTable::new(&[Key::integer(), key]), skipped: Vec::new() };
        Self {
            keys: KeyTable::new(&shape.keys),
            seen: shape.calls.iter().map(|call| call.distinct.map(seen)).collect(),
            accumulators: shape.calls.iter().map(|&call| Accumulator::new(call)).collect(),
            states: Vec::new(),
            memory: Memory::child(),
            scratch: Memory::child(),
            merges: 0,
        }
    }

    pub fn clear(&mut self) {
        self.states = Vec::new();
        self.keys.clear();
        for seen in self.seen.iter_mut().flatten() {
            seen.pairs.clear();
            seen.skipped = Vec::new();
        }
        // SAFETY: the keys and states that pointed into the context have just been dropped.
        unsafe { self.memory.reset() };
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn width(&self) -> usize {
        self.keys.types().len()
    }

    pub fn calls(&self) -> usize {
        self.accumulators.len()
    }

    /// # Safety
    /// `column` gives the keys and then the arguments of the shape that the combiner was made for.
    pub unsafe fn add_row(&mut self, column: impl Fn(usize) -> Nullable) -> Result<()> {
        let addition = |(accumulator, position): (&Accumulator, usize)| match accumulator.call.distinct {
            Some(_) => Ok(Addition::Value(column(position))),
            None => accumulator.of_value(column(position)).map(Addition::State),
        };
        let (keys, additions) = self.scratch.within(|| {
            let keys: Vec<_> = (0..self.width()).map(&column).collect();
            (keys, self.accumulators.iter().zip(self.width()..).map(addition).collect::<Result<Vec<_>>>())
        });
        self.merge(&keys, &additions?)
    }

    pub fn add_records(&mut self, layout: &Layout, records: &[u64]) -> Result<()> {
        let (mut keys, mut additions) = (Vec::new(), Vec::new());
        layout.groups(records).try_for_each(|group| {
            check_for_interrupts();
            keys.clear();
            additions.clear();
            self.scratch
                .within(|| self.read(group, |_, key| keys.push(key), |_, new| additions.push(new)))?;
            self.merge(&keys, &additions)
        })
    }

    /// Gives the keys of a record and what it adds to each call, with their positions.
    fn read(
        &self,
        group: Group,
        mut key: impl FnMut(usize, Nullable),
        mut addition: impl FnMut(usize, Addition),
    ) -> Result<()> {
        for (position, key_type) in self.keys.types().enumerate() {
            key(position, key_type.datum(group.key(position)?)?);
        }
        for (position, accumulator) in self.accumulators.iter().enumerate() {
            let (count, accumulated) = group.aggregate(position)?;
            let new = match (accumulated, accumulator.call.distinct) {
                (Some(Accumulated::Argument(value)), Some(key)) => {
                    Addition::Value(key.key_type.datum(value)?)
                }
                _ => Addition::State(State {
                    count,
                    value: accumulated.map_or(Ok(None), |f| accumulator.of_device(f))?,
                }),
            };
            addition(position, new);
        }
        Ok(())
    }

    fn merge(&mut self, keys: &[Nullable], additions: &[Addition]) -> Result<()> {
        let (memory, scratch) = (self.memory, self.scratch);
        // SAFETY: the callers pass keys of the shape's types.
        let group = scratch.within(|| unsafe { self.keys.find_or_add(keys, memory) });
        self.states.resize(self.len() * self.calls(), State::default());
        for (call, &addition) in additions.iter().enumerate() {
            match (addition, &mut self.seen[call]) {
                (Addition::State(new), _) => self.accumulate(group, call, new),
                (Addition::Value(value @ Some(_)), Some(seen)) => {
                    // SAFETY: the pair is a group's number and a value of the call's argument.
                    scratch
                        .within(|| unsafe { seen.pairs.find_or_add(&[Some(group.into()), value], memory) });
                    seen.skipped.resize(seen.pairs.len(), false);
                }
                (Addition::Value(_), _) => {}
            }
        }
        // SAFETY: the keys and states that are kept have been copied to `memory`.
        unsafe { scratch.reset() };
        self.merges += 1;
        if self.merges.is_multiple_of(MERGES_PER_CHECK) && self.bytes() > settings::backend_memory() {
            return Err(TooLarge("the groups that PostgreSQL must merge exceed work_mem").into());
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        let tables = self.seen.iter().flatten().map(|seen| &seen.pairs).chain([&self.keys]);
        tables.map(KeyTable::bytes).sum::<usize>() + size_of_val(&self.states[..]) + self.memory.bytes()
    }

    fn accumulate(&mut self, group: usize, call: usize, new: State) {
        let (accumulator, position) = (&self.accumulators[call], group * self.calls() + call);
        // SAFETY: both are partial results of this call.
        self.scratch.within(|| unsafe { accumulator.add(&mut self.states[position], new, self.memory) });
    }

    /// The keys of a group, as the device would know them.
    pub fn key_images(&self, group: usize) -> Vec<Image> {
        let keys = self.keys.types().zip(self.keys.row(group));
        // SAFETY: each value is of its key's type.
        let image = |(key_type, &value): (Type, _)| unsafe { key_type.canonical_image(value) };
        self.in_scratch(|| keys.map(image).collect())
    }

    /// The group and the value of each pair that a DISTINCT call has had.
    pub fn value_images(&self, call: usize) -> impl Iterator<Item = (usize, Image)> {
        self.seen[call].iter().flat_map(move |Seen { pairs, .. }| {
            (0..pairs.len()).map(move |number| {
                let (group, value) = pair(pairs, number);
                // SAFETY: the value is of the argument's type.
                (group, self.in_scratch(|| unsafe { pairs.key(1).key_type.canonical_image(value) }))
            })
        })
    }

    /// `work` must give nothing that points into the current context.
    fn in_scratch<T>(&self, work: impl FnOnce() -> T) -> T {
        let result = self.scratch.within(work);
        // SAFETY: nothing is kept in the context between calls.
        unsafe { self.scratch.reset() };
        result
    }

    /// Leaves out a pair that the device has counted.
    pub fn skip(&mut self, call: usize, number: usize) {
        self.seen[call].iter_mut().for_each(|seen| seen.skipped[number] = true);
    }

    /// Aggregates the values of DISTINCT calls, after the last row and record.
    pub fn close(&mut self) -> Result<()> {
        for call in 0..self.calls() {
            let skipped = self.seen[call].as_mut().map(|seen| std::mem::take(&mut seen.skipped));
            for (number, _) in skipped.into_iter().flatten().enumerate().filter(|&(_, skipped)| !skipped) {
                check_for_interrupts();
                let (group, value) =
                    pair(&self.seen[call].as_ref().expect("the call has values").pairs, number);
                let new = self.scratch.within(|| self.accumulators[call].of_value(value))?;
                self.accumulate(group, call, new);
                // SAFETY: the state that is kept has been copied to `memory`.
                unsafe { self.scratch.reset() };
            }
        }
        Ok(())
    }

    /// Puts a finished group in `row`, in the current context. Without GROUP BY, group 0 exists in any case.
    ///
    /// # Safety
    /// The slot is a virtual one for the shape's results. It is not read after the current context is reset or
    /// the combiner is cleared.
    pub unsafe fn finish(&self, group: usize, row: Slot) {
        let states = self.states.get(group * self.calls()..).unwrap_or_default();
        // SAFETY: the caller's promise; each value is of its column's type, and every column is set.
        unsafe {
            (0..self.width()).for_each(|position| row.set(position, self.keys.row(group)[position]));
            for (call, accumulator) in self.accumulators.iter().enumerate() {
                row.set(
                    self.width() + call,
                    accumulator.finish(states.get(call).copied().unwrap_or_default()),
                );
            }
            row.mark_filled();
        }
    }

    /// Like [`Self::finish`], for a group that the device has completed.
    ///
    /// # Safety
    /// As for [`Self::finish`].
    pub unsafe fn finish_record(&self, group: Group, row: Slot) -> Result<()> {
        // SAFETY: the caller's promise; each value below is of its column's type.
        let set = |position, value| unsafe { row.set(position, value) };
        let put = |call: usize, addition| {
            let Addition::State(state) = addition else {
                unreachable!("a complete group has no loose values")
            };
            // SAFETY: the state is of the call at this position.
            set(self.width() + call, unsafe { self.accumulators[call].finish(state) })
        };
        self.read(group, set, put)?;
        // SAFETY: every column has been set.
        unsafe { row.mark_filled() };
        Ok(())
    }
}

fn pair(pairs: &KeyTable, number: usize) -> (usize, Nullable) {
    let row = pairs.row(number);
    (row[0].map_or(0, |group| group.value()), row[1])
}
