//! The final groups of all grouping sets, with the states of their calls and in the end the results.

use opencl_ext_core::Error::TooLarge;

use super::spec::{Kind, Regrouping};
use crate::error::Result;
use crate::eval::aggregates::{Aggregator, aggregator};
use crate::eval::key_table::KeyTable;
use crate::pg::fmgr::array::Storage;
use crate::pg::memory::Memory;
use crate::pg::storage::slot::Slot;
use crate::pg::{Nullable, check_for_interrupts};
use crate::settings;

const ADDITIONS_PER_CHECK: u64 = 1024;

pub(super) struct Table {
    /// For each set its keys, and the number that each of their rows has among all groups.
    sets: Vec<(KeyTable, Vec<u32>)>,
    /// The set of each group, and its row there.
    groups: Vec<(u32, u32)>,
    pub aggregators: Vec<Box<dyn Aggregator>>,
    results: Vec<Nullable>,
    memory: Memory,
    additions: u64,
    /// The bytes that the lists have left for `memory`.
    room: usize,
}

impl Table {
    /// It keeps everything in `memory`.
    pub fn new(spec: &Regrouping, memory: Memory) -> Self {
        let set = |keys: &Vec<usize>| {
            (KeyTable::new(&keys.iter().map(|&key| spec.keys[key]).collect::<Vec<_>>()), Vec::new())
        };
        let finished = spec
            .pre_aggregations
            .iter()
            .filter(|pre_aggregation| matches!(pre_aggregation.kind, Kind::Distinct(_)));
        let is_given = |call| {
            finished
                .clone()
                .any(|pre_aggregation| pre_aggregation.calls.iter().any(|&(served, _)| served == call))
        };
        let states = |(number, &call)| aggregator(call, is_given(number), memory);
        memory.within(|| Self {
            sets: spec.sets.iter().map(set).collect(),
            groups: Vec::new(),
            aggregators: spec.calls.iter().enumerate().map(states).collect(),
            results: Vec::new(),
            memory,
            additions: 0,
            room: 0,
        })
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    /// The number of the group that has these keys in a set.
    ///
    /// # Safety
    /// The values are of the types of the set's keys.
    pub unsafe fn group(&mut self, set: usize, keys: &[Nullable]) -> Result<usize> {
        let (table, numbers) = &mut self.sets[set];
        // SAFETY: the caller's promise.
        let row = unsafe { table.find_or_add(keys, self.memory) };
        if row == numbers.len() {
            numbers.push(self.groups.len() as u32);
            self.groups.push((set as u32, row as u32));
            self.aggregators.iter_mut().for_each(|states| states.resize(self.groups.len()));
        }
        let group = numbers[row] as usize;
        self.count_addition().map(|()| group)
    }

    /// Follows each addition. One value can be very large, while the lists grow slowly and take longer to measure.
    pub fn count_addition(&mut self) -> Result<()> {
        if self.additions.is_multiple_of(ADDITIONS_PER_CHECK) {
            let keys = self.sets.iter().map(|(table, _)| table.bytes()).sum::<usize>();
            let states = self.aggregators.iter().map(|states| states.bytes()).sum::<usize>();
            let lists = size_of_val(&self.groups[..]) + size_of_val(&self.results[..]);
            self.room = settings::backend_memory().saturating_sub(keys + states + lists);
        }
        self.additions += 1;
        if self.memory.bytes() > self.room {
            return Err(TooLarge("the groups that PostgreSQL must merge exceed work_mem").into());
        }
        Ok(())
    }

    /// Computes all results, after the last row. A set without keys has a group in any case.
    ///
    /// # Safety
    /// `parameters` are those of the calls. Nothing in `scratch` is used afterwards.
    pub unsafe fn finish(
        &mut self,
        spec: &Regrouping,
        parameters: &[Nullable],
        scratch: Memory,
    ) -> Result<()> {
        for set in (0..spec.sets.len()).filter(|&set| spec.sets[set].is_empty()) {
            // SAFETY: the set has no keys.
            unsafe { self.group(set, &[]) }?;
        }
        let storages: Vec<_> = spec.calls.iter().map(|call| Storage::of(call.result_type.into())).collect();
        for group in 0..self.len() {
            check_for_interrupts();
            for (states, (storage, &parameter)) in
                self.aggregators.iter_mut().zip(storages.iter().zip(parameters))
            {
                // SAFETY: the caller's promise, and the result is of the call's type.
                unsafe {
                    let result = scratch.within(|| states.finish(group, parameter))?;
                    self.results.push(result.map(|result| self.memory.within(|| storage.copy(result))));
                    scratch.reset();
                }
            }
            self.count_addition()?;
        }
        Ok(())
    }

    /// # Safety
    /// The table is finished. The slot is a virtual one for the regrouping's results, and is not read once the table is gone.
    pub unsafe fn show(&self, spec: &Regrouping, group: usize, row: Slot) {
        let ((set, number), calls) = (self.groups[group], spec.calls.len());
        let (keys, values) = (&spec.sets[set as usize], self.sets[set as usize].0.row(number as usize));
        let key = |key| keys.iter().position(|&known| known == key).and_then(|position| values[position]);
        let grouping = |asked: &Vec<usize>| {
            Some(asked.iter().fold(0, |bits, key| bits << 1 | i32::from(!keys.contains(key))).into())
        };
        let results = self.results[group * calls..][..calls].iter().copied();
        let columns = (0..spec.keys.len()).map(key).chain(results).chain(spec.groupings.iter().map(grouping));
        // SAFETY: the caller's promise; each value is of its column's type, and every column is set.
        unsafe {
            columns.enumerate().for_each(|(position, value)| row.set(position, value));
            row.mark_filled();
        }
    }
}
