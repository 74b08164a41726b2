//! Sizes the hash tables of a pass, and splits its keys by hash where they do not fit in memory.
//!
//! The planner's estimate only chooses the first size. A table that overflows leaves a sketch of all its keys,
//! so the second attempt has the right size, or the right number of partitions.

use super::packing::Word;
use super::pass::Pass;
use crate::group_table::{GroupTable, KeySet, MAX_PROBES, Partition};
use crate::protocol::buffers::{largest_within, rounded};
use crate::{Error, Result};

/// A table of up to this many slots is indexed by the key itself, however few groups are expected.
const SMALL_TABLE: u64 = 1 << 10;
/// The first attempt has room for at most so many keys. The planner's estimate of more is often wrong by a factor
/// of ten, and filling or clearing a large table in vain costs more than the sketch.
const TRIAL_KEYS: u64 = 1 << 14;
/// ANALYZE reads a sample, so an estimate of more keys than this can be many times too low.
const SAMPLED_KEYS: u64 = 2048;
/// On a GPU, unused room for one key costs less than sketching this many rows, and room for `SPARE_KEYS` costs less than a launch.
const ROWS_PER_SPARE_KEY: u64 = 6;
const SPARE_KEYS: u64 = 1 << 18;
/// With this much room for each row, larger tables do not keep other queries waiting.
const AMPLE_ROW_BYTES: u64 = 64;
/// With more passes over the rows, PostgreSQL's own plan is quicker.
const MAX_PASSES: u64 = 256;
/// Only keys that share their whole hash can make a table overflow so often.
const MAX_ATTEMPTS: u32 = 8;
const NO_ROOM: Error = Error::TooLarge("the groups need too many passes within opencl.memory_limit");

/// The keys of one partition of the groups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Demand {
    pub partition: Partition,
    /// About how many groups there are, and how many keys each set has.
    pub groups: u64,
    pub sets: Vec<u64>,
    /// How often a table has overflowed. Until one has, the numbers are the planner's.
    pub attempts: u32,
    /// The most keys that the first attempt makes room for.
    pub trial_keys: u64,
}

/// The tables of one partition of the groups.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sizes {
    pub groups: GroupTable,
    /// All have the same count of partitions, each of which takes a run over the rows.
    pub sets: Vec<KeySet>,
}

pub enum Fit {
    Tables(Sizes),
    Split(Vec<Demand>),
}

impl Sizes {
    pub fn set_passes(&self) -> u32 {
        self.sets.first().map_or(1, |set| set.partition.count)
    }

    pub fn set_bytes(&self) -> u64 {
        self.sets.iter().map(KeySet::bytes).sum()
    }
}

impl Demand {
    /// Takes in what the sketches of the groups and of each set have counted in a run that overflowed.
    pub fn correct(&mut self, sizes: &Sizes, overflowed: u32, counted: &[u64]) {
        // The count may be a tenth too low, and a table that has overflowed must grow in any case.
        let corrected = |table: usize, slots: u32| {
            let least = if overflowed >> table & 1 != 0 { slots } else { 0 };
            (counted[table] + counted[table] / 10).max(least.into()).max(1)
        };
        if sizes.groups.is_hashed() {
            self.groups = corrected(0, sizes.groups.slots);
        }
        // A set gets only the rows that have found their group, so it has missed some if those overflowed.
        for (number, (keys, set)) in self.sets.iter_mut().zip(&sizes.sets).enumerate() {
            let seen = corrected(number + 1, set.slots) * u64::from(set.partition.count);
            let whole = overflowed & 1 == 0 && set.partition.count == 1;
            *keys = if whole { seen } else { seen.max(*keys).max(self.groups) };
        }
        self.attempts += 1;
    }

    fn expected(&self, keys: u64) -> u64 {
        if self.attempts == 0 { keys.min(self.trial_keys) } else { keys }
    }

    fn split(&self, ways: u64) -> Result<Fit> {
        let Partition { number, count } = self.partition;
        if u64::from(count) * ways > MAX_PASSES {
            return Err(NO_ROOM);
        }
        let share = |way: u32| Self {
            partition: Partition { number: number * ways as u32 + way, count: count * ways as u32 },
            groups: self.groups.div_ceil(ways),
            sets: self.sets.iter().map(|keys| keys.div_ceil(ways)).collect(),
            ..*self
        };
        Ok(Fit::Split((0..ways as u32).map(share).collect()))
    }
}

/// Where memory is short, tables are up to two thirds full.
fn fewest_slots(keys: u64) -> u64 {
    keys + keys / 2
}

/// How many different keys these words can hold.
fn combinations(words: &[Word]) -> u64 {
    words.iter().fold(1, |keys: u64, word| keys.saturating_mul(word.range))
}

impl Pass {
    /// The keys that the planner expects.
    pub fn demand(&self) -> Demand {
        let bounded = |estimate: u64, words: &[Word]| combinations(words).min(self.rows).min(estimate).max(1);
        Demand {
            partition: Partition::default(),
            groups: bounded(self.estimated_groups, &self.words),
            sets: self.sets.iter().map(|set| bounded(set.estimated_keys, &set.words)).collect(),
            attempts: 0,
            trial_keys: TRIAL_KEYS,
        }
    }

    /// The keys to make room for on a GPU: as many as there can be, wherever that costs less than a second run.
    pub fn generous_demand(&self, room: u64) -> Demand {
        let expected = self.demand();
        if room / AMPLE_ROW_BYTES < self.rows {
            return expected;
        }
        let generous = |keys: u64, words: &[Word]| match keys {
            ..=SAMPLED_KEYS => keys,
            _ => self.estimated_rows.min(combinations(words)).max(keys),
        };
        let (keys, range) = (generous(expected.groups, &self.words), combinations(&self.words));
        // Unlike a set, a table of groups is read afterwards, slot by slot.
        let groups = if keys <= SPARE_KEYS.max(self.rows / ROWS_PER_SPARE_KEY) {
            keys
        } else if self.words.len() == 1 && range <= (4 * expected.groups).max(self.rows / 2) {
            range
        } else {
            TRIAL_KEYS
        };
        let sets = self.sets.iter().zip(&expected.sets).map(|(set, &keys)| generous(keys, &set.words));
        // With three slots for each expected key, this has room for all rows.
        let sets = sets.map(|keys| keys.min(SPARE_KEYS.max(self.rows / 2)));
        Demand { groups, sets: sets.collect(), trial_keys: u64::MAX, ..expected }
    }

    /// Fits the tables in `room` bytes, of which each slot of the groups needs `slot_extra` for itself in the
    /// buffer of the sets. If there is room, a hash table gets `spread` slots for each key.
    pub fn fit(&self, demand: &Demand, room: u64, slot_extra: u64, spread: u64) -> Result<Fit> {
        if demand.attempts > MAX_ATTEMPTS {
            return Err(NO_ROOM);
        }
        let mut table = GroupTable::direct(1, self.cells.kinds.clone());
        // Each buffer is rounded up by an eighth at most.
        let share = room / if demand.sets.is_empty() { 1 } else { 2 } / 9 * 8;
        let fitting =
            |table: &GroupTable| share.min(GroupTable::MAX_BYTES / 2) / (table.bytes() + slot_extra);
        let range = match self.layout.ranges[..] {
            [] => 1,
            [range] => range,
            _ => u64::MAX,
        };
        let dense = range <= SMALL_TABLE.max(demand.groups.saturating_mul(4)) && range <= fitting(&table);
        if range == 1 || (dense && demand.partition.count == 1) {
            // The columns that are made of the slots need a few rows; see `Column::has_keys`.
            table.slots = range.max(if slot_extra > 0 { 4 } else { 1 }) as u32;
        } else {
            (table.key_words, table.partition) = (self.layout.ranges.len() as u32, demand.partition);
            let (keys, fitting) = (demand.expected(demand.groups), fitting(&table));
            if fitting < MAX_PROBES.into() {
                return Err(NO_ROOM);
            }
            if demand.attempts > 0 && fewest_slots(keys) > fitting {
                return demand.split(fewest_slots(keys).div_ceil(fitting));
            }
            table.slots = (spread * keys).clamp(MAX_PROBES.into(), fitting) as u32;
        }
        let left = room.checked_sub(rounded(table.bytes())).ok_or(NO_ROOM)?;
        let sets = self.fit_sets(demand, largest_within(left), spread)?;
        Ok(Fit::Tables(Sizes { groups: table, sets }))
    }

    fn fit_sets(&self, demand: &Demand, room: u64, spread: u64) -> Result<Vec<KeySet>> {
        if demand.sets.is_empty() {
            return Ok(Vec::new());
        }
        let sets = || {
            self.layout
                .set_words
                .iter()
                .zip(&demand.sets)
                .map(|(&words, &keys)| (words, demand.expected(keys)))
        };
        let bytes = |slots: &dyn Fn(u64) -> u64| {
            sets().map(|(words, keys)| u64::from(KeySet::stride(words)) * 4 * slots(keys)).sum::<u64>()
        };
        // Each set gets its fewest slots first, and a share of what is left.
        let room = room.checked_sub(bytes(&|_| u64::from(MAX_PROBES) + 2) + 1).ok_or(NO_ROOM)?;
        let room = room.min(u64::from(KeySet::MAX_SLOTS) * 2) + 1;
        let count = if demand.attempts == 0 { 1 } else { bytes(&fewest_slots).div_ceil(room) };
        if count * u64::from(demand.partition.count) > MAX_PASSES {
            return Err(NO_ROOM);
        }
        let share = (room as f64 / bytes(&|keys| keys) as f64).min(spread as f64 / count as f64);
        let set = |(key_words, keys): (u32, u64)| KeySet {
            slots: MAX_PROBES + (keys as f64 * share) as u32,
            key_words,
            partition: Partition { number: 0, count: count as u32 },
        };
        Ok(sets().map(set).collect())
    }
}
