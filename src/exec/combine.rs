//! Merges what the device has aggregated, for any number of partitions, with the rows that
//! PostgreSQL had to read itself. Groups are one where PostgreSQL's equality says so.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::Groups;
use opencl_ext_core::interrupt::Pace;
use opencl_ext_core::value::Value;
use serde::{Deserialize, Serialize};

use super::top_groups::{Ranking, TopGroups};
use crate::error::Result;
use crate::eval::accumulator::{Accumulator, Call, State};
use crate::eval::build_side::Distinct;
use crate::eval::key_table::KeyTable;
use crate::eval::sort_ranks::ranks;
use crate::pg::fmgr::array::Storage;
use crate::pg::memory::Memory;
use crate::pg::storage::slot::Slot;
use crate::pg::{Nullable, check_for_interrupts};
use crate::plan::key::Key;

/// Beyond this, the query goes to PostgreSQL's own plan, which can spill to disk.
const MAX_BYTES: usize = 512 << 20;

/// A row of the result is its keys and then its calls; so is a row of input, with their arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shape {
    pub keys: Vec<Key>,
    pub calls: Vec<Call>,
}

pub struct Combiner {
    keys: KeyTable,
    /// For each DISTINCT call, the values that it has had, each with its group.
    seen: Vec<Option<KeyTable>>,
    accumulators: Vec<Accumulator>,
    /// Whether the device's groups are the final ones, as long as there is nothing to merge them with.
    distinct: bool,
    memory: Memory,
    scratch: Memory,
    unmerged: Option<Groups>,
    states: Vec<State>,
    merges: u64,
    /// Why the device path was given up.
    pub abandoned: Option<String>,
}

impl Combiner {
    /// It allocates in the current context, which must outlive it.
    pub fn new(shape: &Shape) -> Self {
        let seen = |call: &Call| call.distinct.map(|key| KeyTable::new(&[Key::integer(), key]));
        Self {
            keys: KeyTable::new(&shape.keys),
            seen: shape.calls.iter().map(seen).collect(),
            accumulators: shape.calls.iter().map(|&call| Accumulator::new(call)).collect(),
            distinct: shape.keys.iter().all(|key| key.distinct)
                && shape.calls.iter().all(|call| call.key.is_none()),
            memory: Memory::child(),
            scratch: Memory::child(),
            unmerged: None,
            states: Vec::new(),
            merges: 0,
            abandoned: None,
        }
    }

    pub fn clear(&mut self) {
        (self.unmerged, self.states, self.abandoned) = Default::default();
        self.seen.iter_mut().flatten().chain([&mut self.keys]).for_each(KeyTable::clear);
        // SAFETY: the keys and states that pointed into the context have just been dropped.
        unsafe { self.memory.reset() };
    }

    pub fn add_groups(&mut self, groups: Groups) -> Result<()> {
        if groups.is_empty() {
            return Ok(());
        }
        if self.distinct && groups.displays_are_uniform() && self.len() == 0 {
            self.unmerged = Some(groups);
            return Ok(());
        }
        let (mut keys, mut states) = (Vec::new(), Vec::new());
        for groups in self.unmerged.take().iter().chain([&groups]) {
            self.merge_groups(groups, &mut keys, &mut states)?;
        }
        Ok(())
    }

    /// # Safety
    /// The row has the keys and then the arguments of the shape that the combiner was made for.
    pub unsafe fn add_row(&mut self, row: Slot) -> Result<()> {
        let (mut keys, mut states) = (Vec::new(), Vec::new());
        if let Some(groups) = self.unmerged.take() {
            self.merge_groups(&groups, &mut keys, &mut states)?;
        }
        let width = self.keys.types().len();
        keys = (0..width).map(|place| row.get(place)).collect();
        states = self.scratch.within(|| {
            self.accumulators
                .iter()
                .zip(width..)
                .map(|(accumulator, place)| accumulator.of_row(row.get(place)))
                .collect::<Result<_>>()
        })?;
        self.merge(&keys, &states)
    }

    fn merge_groups(
        &mut self,
        groups: &Groups,
        keys: &mut Vec<Nullable>,
        states: &mut Vec<State>,
    ) -> Result<()> {
        (0..groups.len()).try_for_each(|group| {
            check_for_interrupts();
            keys.clear();
            states.clear();
            self.scratch.within(|| {
                self.read(groups, group, |_, key| keys.push(key), |_, state| states.push(state))
            })?;
            self.merge(keys, states)
        })
    }

    /// Gives the keys and the partial results of one of the device's groups, with their places.
    fn read(
        &self,
        groups: &Groups,
        group: usize,
        mut key: impl FnMut(usize, Nullable),
        mut state: impl FnMut(usize, State),
    ) -> Result<()> {
        for (place, own) in self.keys.types().enumerate() {
            key(place, own.datum(groups.key(group, place)?)?);
        }
        for (place, accumulator) in self.accumulators.iter().enumerate() {
            let (count, folded) = groups.measure(group, place);
            let value = match (accumulator.call.key, folded) {
                (Some(key), _) if count > 0 => accumulator
                    .call
                    .distinct
                    .map_or(accumulator.call.input, |key| key.key_type)
                    .datum(groups.key(group, key)?)?,
                (_, folded) => folded.map(|folded| accumulator.of_device(folded)).transpose()?,
            };
            state(place, State { count, value });
        }
        Ok(())
    }

    fn merge(&mut self, keys: &[Nullable], states: &[State]) -> Result<()> {
        let (memory, scratch) = (self.memory, self.scratch);
        // SAFETY: the callers pass keys of the shape's types.
        let group = scratch.within(|| unsafe { self.keys.find_or_add(keys, memory) });
        self.states.resize(self.keys.len() * states.len(), State::default());
        let calls = self.accumulators.iter().zip(&mut self.seen);
        for ((held, &(mut new)), (accumulator, seen)) in
            self.states[group * states.len()..].iter_mut().zip(states).zip(calls)
        {
            if let Some(seen) = seen.as_mut().filter(|_| new.count > 0) {
                let (known, pair) = (seen.len(), [Some(group.into()), new.value]);
                // SAFETY: the pair is a group's number and a value of the call's argument.
                let first = scratch.within(|| unsafe { seen.find_or_add(&pair, memory) }) == known;
                new = scratch.within(|| accumulator.of_value(new.value.filter(|_| first)))?;
            }
            held.count += new.count;
            let value = match (held.value, new.value) {
                // SAFETY: both are partial results of this call.
                (Some(old), Some(new)) => scratch.within(|| unsafe { accumulator.combined(old, new) }),
                (_, new) => new,
            };
            // SAFETY: these are partial results, and the held one is a copy of our own.
            unsafe {
                if let Some(old) = value
                    .and_then(|value| held.value.replace(memory.within(|| accumulator.storage.copy(value))))
                {
                    accumulator.storage.free(old);
                }
            }
        }
        // SAFETY: the keys and states that are kept have been copied to `memory`.
        unsafe { scratch.reset() };
        self.merges += 1;
        let tables = || self.seen.iter().flatten().chain([&self.keys]).map(KeyTable::bytes).sum::<usize>();
        if self.merges.is_multiple_of(1024)
            && tables() + size_of_val(&self.states[..]) + memory.bytes() > MAX_BYTES
        {
            Err(TooLarge("there are too many groups").into())
        } else {
            Ok(())
        }
    }

    fn len(&self) -> usize {
        self.unmerged.as_ref().map_or(self.keys.len(), Groups::len)
    }

    /// The first `count` groups and a few more, where that can be told before they are finished.
    pub fn top_groups(&self, ranking: Ranking, count: u64) -> Option<TopGroups> {
        Some(TopGroups::new(
            self.unmerged.as_ref()?,
            ranking,
            self.accumulators[ranking.place].call.kind,
            count,
        ))
    }

    /// The numbers of all groups, in the order of some of their keys.
    pub fn sorted(&self, by: &[Ranking]) -> Result<Vec<u32>> {
        let mut groups: Vec<u32> = (0..self.len() as u32).collect();
        for ranking in by.iter().rev() {
            let ranks = self.scratch.within(|| self.ranks(ranking.place))?;
            // SAFETY: the ranks are plain numbers, and nothing else in the context is kept.
            unsafe { self.scratch.reset() };
            let key = |group: u32| match ranks[group as usize] {
                Some(rank) => (ranking.nulls_first, if ranking.descending { !rank } else { rank }),
                None => (!ranking.nulls_first, 0),
            };
            let mut pace = Pace::default();
            groups.sort_by_key(|&group| pace.after(key(group)));
        }
        Ok(groups)
    }

    /// For each group, a number that sorts as one of its keys does.
    fn ranks(&self, place: usize) -> Result<Vec<Option<i64>>> {
        let (key, all) = (self.keys.key(place), 0..self.len());
        let datum = |group| match &self.unmerged {
            Some(groups) => key.key_type.datum(groups.key(group, place)?),
            None => Ok(self.keys.row(group)[place]),
        };
        if let Some(groups) = self.unmerged.as_ref().filter(|_| !key.key_type.is_opaque()) {
            let number = |group| {
                Ok(if let Value::Number(number) = groups.key(group, place)? {
                    Some(number.key)
                } else {
                    None
                })
            };
            return all.map(number).collect();
        }
        let (storage, mut distinct, mut values) =
            (Storage::of(key.type_oid.into()), Distinct::default(), Vec::new());
        let number = |group| {
            check_for_interrupts();
            Ok(datum(group)?.map(|value| {
                // SAFETY: the value is of the key's type.
                let number = distinct.add(unsafe { storage.bytes(&value) }) as usize - 1;
                values.extend((number == values.len()).then_some(value));
                number
            }))
        };
        let numbers = all.map(number).collect::<Result<Vec<_>>>()?;
        // SAFETY: as above.
        let ranks = unsafe { ranks(key, &values) };
        Ok(numbers.into_iter().map(|number| number.map(|number| ranks[number].into())).collect())
    }

    /// Puts a finished group in `row`, in the current context. False after the last.
    ///
    /// # Safety
    /// The slot is a virtual one for the shape's results. It is not read after the current context is reset or
    /// the combiner is cleared.
    pub unsafe fn finish(&self, group: usize, row: Slot) -> Result<bool> {
        // Without GROUP BY there is one row, even of nothing.
        if group >= self.len().max(usize::from(self.keys.types().len() == 0)) {
            return Ok(false);
        }
        let width = self.keys.types().len();
        // SAFETY: the caller's promise; each value below is of its column's type.
        let set = |place, value| unsafe { row.set(place, value) };
        // SAFETY: each state below is of the call at its position.
        let put = |place: usize, state| set(width + place, unsafe { self.accumulators[place].finish(state) });
        if let Some(groups) = &self.unmerged {
            self.read(groups, group, set, put)?;
        } else {
            (0..width).for_each(|place| set(place, self.keys.row(group)[place]));
            let states = self.states.get(group * self.accumulators.len()..).unwrap_or_default();
            (0..self.accumulators.len())
                .for_each(|place| put(place, states.get(place).copied().unwrap_or_default()));
        }
        // SAFETY: every column has been set.
        unsafe { row.mark_filled() };
        Ok(true)
    }
}
