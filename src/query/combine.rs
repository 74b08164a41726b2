//! Merges what the device has aggregated, for any number of partitions, with the rows that
//! PostgreSQL had to read itself. Groups are one where PostgreSQL's equality says so.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::Groups;
use opencl_ext_core::value::Value;
use serde::{Deserialize, Serialize};

use super::functions::{Call, Folder, State};
use crate::error::Result;
use crate::pg::array::Storage;
use crate::pg::eval::Slot;
use crate::pg::function::{Function, defaults};
use crate::pg::memory::Memory;
use crate::pg::{Nullable, check_for_interrupts};
use crate::types::Type;

/// Beyond this, the query goes to PostgreSQL's own plan, which can spill to disk.
const MAX_BYTES: usize = 512 << 20;
const NONE: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    pub own: Type,
    pub type_oid: u32,
    pub collation: u32,
    /// Whether values that the index tells apart, other than by display, are never equal.
    pub distinct: bool,
}

/// A row of the result is its keys and then its calls; so is a row of input, with their arguments.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Shape {
    pub keys: Vec<Key>,
    pub calls: Vec<Call>,
}

struct Matcher {
    own: Type,
    storage: Storage,
    /// Hash and comparison, for types whose key does not settle equality.
    functions: Option<(Function, Function)>,
}

pub struct Combiner {
    matchers: Vec<Matcher>,
    folders: Vec<Folder>,
    /// Whether the device's groups are the final ones, as long as there is nothing to merge them with.
    distinct: bool,
    memory: Memory,
    scratch: Memory,
    unmerged: Option<Groups>,
    keys: Vec<Nullable>,
    states: Vec<State>,
    /// The last group of each hash, and for each group the one before it.
    heads: HashMap<u64, u32>,
    earlier: Vec<u32>,
    /// Why the device path was given up.
    pub abandoned: Option<String>,
}

impl Combiner {
    /// It allocates in the current context, which must outlive it.
    pub fn new(shape: &Shape) -> Self {
        let matcher = |key: &Key| {
            let functions =
                (key.own.is_opaque() || key.own == Type::Numeric).then(|| defaults(key.type_oid.into()));
            let functions = functions.map(|own| {
                (Function::new(own.hash, key.collation), Function::new(own.compare, key.collation))
            });
            Matcher { own: key.own, storage: Storage::of(key.type_oid.into()), functions }
        };
        Self {
            matchers: shape.keys.iter().map(matcher).collect(),
            folders: shape.calls.iter().map(|&call| Folder::new(call)).collect(),
            distinct: shape.keys.iter().all(|key| key.distinct)
                && shape.calls.iter().all(|call| call.key.is_none()),
            memory: Memory::child(),
            scratch: Memory::child(),
            unmerged: None,
            keys: Vec::new(),
            states: Vec::new(),
            heads: HashMap::default(),
            earlier: Vec::new(),
            abandoned: None,
        }
    }

    pub fn clear(&mut self) {
        (self.unmerged, self.keys, self.states, self.heads, self.earlier) = Default::default();
        self.abandoned = None;
        self.memory.reset();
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

    pub fn add_row(&mut self, row: Slot) -> Result<()> {
        let (mut keys, mut states) = (Vec::new(), Vec::new());
        if let Some(groups) = self.unmerged.take() {
            self.merge_groups(&groups, &mut keys, &mut states)?;
        }
        let width = self.matchers.len();
        keys = (0..width).map(|place| row.get(place)).collect();
        states = self.scratch.within(|| {
            self.folders
                .iter()
                .zip(width..)
                .map(|(folder, place)| folder.of_row(row.get(place)))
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
        for (place, matcher) in self.matchers.iter().enumerate() {
            key(place, matcher.own.datum(groups.key(group, place)?)?);
        }
        for (place, folder) in self.folders.iter().enumerate() {
            let (count, folded) = groups.measure(group, place);
            let value = match (folder.call.key, folded) {
                (Some(key), _) if count > 0 => folder.call.input.datum(groups.key(group, key)?)?,
                (_, folded) => folded.map(|folded| folder.of_device(folded)).transpose()?,
            };
            state(place, State { count, value });
        }
        Ok(())
    }

    fn merge(&mut self, keys: &[Nullable], states: &[State]) -> Result<()> {
        let (memory, scratch) = (self.memory, self.scratch);
        let group = scratch.within(|| self.find_or_add(keys));
        for ((held, new), folder) in
            self.states[group * states.len()..].iter_mut().zip(states).zip(&self.folders)
        {
            held.count += new.count;
            let value = match (held.value, new.value) {
                (Some(old), Some(new)) => scratch.within(|| folder.combined(old, new)),
                (_, new) => new,
            };
            // SAFETY: these are partial results, and the held one is a copy of our own.
            unsafe {
                if let Some(old) =
                    value.and_then(|value| held.value.replace(memory.within(|| folder.storage.copy(value))))
                {
                    folder.storage.free(old);
                }
            }
        }
        scratch.reset();
        let listed = size_of_val(&self.keys[..]) + size_of_val(&self.states[..]) + self.earlier.len() * 24;
        let grown = group + 1 == self.earlier.len() && group % 1024 == 1023;
        if grown && listed + memory.bytes() > MAX_BYTES {
            Err(TooLarge("there are too many groups").into())
        } else {
            Ok(())
        }
    }

    fn find_or_add(&mut self, keys: &[Nullable]) -> usize {
        let mut hasher = self.heads.hasher().build_hasher();
        self.matchers.iter().zip(keys).for_each(|(matcher, &key)| matcher.digest(key).hash(&mut hasher));
        let head = self.heads.entry(hasher.finish()).or_insert(NONE);
        let mut group = *head;
        while group != NONE {
            let held = &self.keys[group as usize * keys.len()..];
            if self.matchers.iter().zip(held).zip(keys).all(|((matcher, &a), &b)| matcher.equal(a, b)) {
                return group as usize;
            }
            group = self.earlier[group as usize];
        }
        self.earlier.push(std::mem::replace(head, self.earlier.len() as u32));
        // SAFETY: each key is of its matcher's type.
        let copies = self
            .matchers
            .iter()
            .zip(keys)
            .map(|(matcher, key)| key.map(|key| unsafe { matcher.storage.copy(key) }));
        self.memory.within(|| self.keys.extend(copies));
        self.states.resize(self.earlier.len() * self.folders.len(), State::default());
        self.earlier.len() - 1
    }

    fn len(&self) -> usize {
        self.unmerged.as_ref().map_or(self.earlier.len(), Groups::len)
    }

    /// Puts a finished group in `row`, in the current context. False after the last.
    pub fn finish(&self, group: usize, row: Slot) -> Result<bool> {
        // Without GROUP BY there is one row, even of nothing.
        if group >= self.len().max(usize::from(self.matchers.is_empty())) {
            return Ok(false);
        }
        let width = self.matchers.len();
        let put = |place: usize, state| row.set(width + place, self.folders[place].finish(state));
        if let Some(groups) = &self.unmerged {
            self.read(groups, group, |place, key| row.set(place, key), put)?;
        } else {
            (0..width).for_each(|place| row.set(place, self.keys[group * width + place]));
            let states = self.states.get(group * self.folders.len()..).unwrap_or_default();
            (0..self.folders.len())
                .for_each(|place| put(place, states.get(place).copied().unwrap_or_default()));
        }
        row.mark_filled();
        Ok(true)
    }
}

impl Matcher {
    /// Equal for equal values; for a type without `functions`, only for those.
    fn digest(&self, key: Nullable) -> Option<i64> {
        let key = key?;
        // SAFETY: the key is of this type, which the hash function takes.
        Some(
            match self.functions.map_or_else(
                || Err(unsafe { self.own.value(&key) }),
                |(hash, _)| Ok(unsafe { hash.call1(key) }),
            ) {
                Ok(hash) => (hash.value() as i32).into(),
                Err(Value::Number(number)) => number.key,
                Err(_) => unreachable!("such a type has a key for every value"),
            },
        )
    }

    fn equal(&self, a: Nullable, b: Nullable) -> bool {
        match (self.functions, a, b) {
            // SAFETY: both are of the type that the function compares.
            (Some((_, compare)), Some(a), Some(b)) => (unsafe { compare.call2(a, b) }).value() as i32 == 0,
            _ => a.is_some() == b.is_some() && self.digest(a) == self.digest(b),
        }
    }
}
