//! Numbers rows of values, which are one where PostgreSQL's equality says so.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;
use opencl_ext_core::value::Value;

use crate::pg::Nullable;
use crate::pg::fmgr::array::Storage;
use crate::pg::fmgr::function::{Function, defaults};
use crate::pg::memory::Memory;
use crate::plan::key::Key;
use crate::types::Type;

const NONE: u32 = u32::MAX;

struct Matcher {
    key: Key,
    storage: Storage,
    /// Hash and comparison, for types whose key does not settle equality.
    functions: Option<(Function, Function)>,
}

pub struct KeyTable {
    matchers: Vec<Matcher>,
    keys: Vec<Nullable>,
    /// The last row of each hash, and for each row the one before it.
    heads: HashMap<u64, u32>,
    earlier: Vec<u32>,
}

impl KeyTable {
    /// It allocates in the current context, which must outlive it.
    pub fn new(keys: &[Key]) -> Self {
        let matcher = |key: &Key| {
            let by_function = key.own.is_opaque() || key.own.has_values_without_keys();
            let functions = by_function.then(|| defaults(key.own.oid()));
            let functions = functions.map(|own| {
                (Function::new(own.hash, key.collation), Function::new(own.compare, key.collation))
            });
            Matcher { key: *key, storage: Storage::of(key.type_oid.into()), functions }
        };
        Self {
            matchers: keys.iter().map(matcher).collect(),
            keys: Vec::new(),
            heads: HashMap::default(),
            earlier: Vec::new(),
        }
    }

    pub fn clear(&mut self) {
        (self.keys, self.heads, self.earlier) = Default::default();
    }

    pub fn len(&self) -> usize {
        self.earlier.len()
    }

    pub fn types(&self) -> impl ExactSizeIterator<Item = Type> {
        self.matchers.iter().map(|matcher| matcher.key.own)
    }

    pub fn key(&self, place: usize) -> Key {
        self.matchers[place].key
    }

    pub fn row(&self, number: usize) -> &[Nullable] {
        &self.keys[number * self.matchers.len()..][..self.matchers.len()]
    }

    /// Besides the copies of the values.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.keys[..]) + self.len() * 24
    }

    /// The number of a row, which is copied into `memory` if it is new.
    pub fn find_or_add(&mut self, keys: &[Nullable], memory: Memory) -> usize {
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
        memory.within(|| self.keys.extend(copies));
        self.earlier.len() - 1
    }
}

impl Matcher {
    /// Equal for equal values; for a type without `functions`, only for those.
    fn digest(&self, key: Nullable) -> Option<i64> {
        let key = key?;
        // SAFETY: the key is of this type, which the hash function takes.
        Some(
            match self.functions.map_or_else(
                || Err(unsafe { self.key.own.value(&key) }),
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
