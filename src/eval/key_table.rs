//! A hash table that numbers the distinct rows of grouping keys, by PostgreSQL's equality.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use opencl_ext_core::value::Value;

use crate::pg::Nullable;
use crate::pg::fmgr::array::Storage;
use crate::pg::fmgr::function::{Function, defaults};
use crate::pg::memory::Memory;
use crate::plan::key::Key;
use crate::types::Type;

struct Matcher {
    key: Key,
    storage: Storage,
    /// Hash and comparison, for types whose key does not settle equality.
    functions: Option<(Function, Function)>,
}

pub struct KeyTable {
    matchers: Vec<Matcher>,
    keys: Vec<Nullable>,
    /// The hash and the number of each row. With the hash at hand, growing the table calls no hash function.
    rows: HashTable<(u64, u32)>,
    hasher: RandomState,
}

impl KeyTable {
    /// It allocates in the current context, which must outlive it.
    pub fn new(keys: &[Key]) -> Self {
        let matcher = |key: &Key| {
            let by_function = key.key_type.is_opaque() || key.key_type.has_values_without_keys();
            let functions = by_function.then(|| defaults(key.key_type.oid()));
            let functions = functions.map(|functions| {
                (
                    Function::new(functions.hash, key.collation),
                    Function::new(functions.compare, key.collation),
                )
            });
            Matcher { key: *key, storage: Storage::of(key.type_oid.into()), functions }
        };
        Self {
            matchers: keys.iter().map(matcher).collect(),
            keys: Vec::new(),
            rows: HashTable::new(),
            hasher: RandomState::default(),
        }
    }

    pub fn clear(&mut self) {
        (self.keys, self.rows) = Default::default();
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn types(&self) -> impl ExactSizeIterator<Item = Type> {
        self.matchers.iter().map(|matcher| matcher.key.key_type)
    }

    pub fn key(&self, position: usize) -> Key {
        self.matchers[position].key
    }

    pub fn row(&self, number: usize) -> &[Nullable] {
        &self.keys[number * self.matchers.len()..][..self.matchers.len()]
    }

    /// The memory that the table takes, not counting the copies of the values.
    pub fn bytes(&self) -> usize {
        size_of_val(&self.keys[..]) + self.len() * 24
    }

    /// Returns the number of the row `keys`. A new row is first copied into `memory`.
    ///
    /// # Safety
    /// Each value is of its key's type, and the `memory` of earlier calls has not been reset since `clear`.
    pub unsafe fn find_or_add(&mut self, keys: &[Nullable], memory: Memory) -> usize {
        let mut hasher = self.hasher.build_hasher();
        for (matcher, &key) in self.matchers.iter().zip(keys) {
            // SAFETY: the caller's promise.
            unsafe { matcher.digest(key) }.hash(&mut hasher);
        }
        let (hash, next) = (hasher.finish(), self.rows.len());
        let is_equal = |&(stored_hash, row): &(u64, u32)| {
            let mut columns = self.matchers.iter().zip(&self.keys[row as usize * keys.len()..]).zip(keys);
            // SAFETY: the caller's promise, for this row and the stored one.
            stored_hash == hash && columns.all(|((matcher, &a), &b)| unsafe { matcher.equal(a, b) })
        };
        let vacant = match self.rows.entry(hash, is_equal, |&(hash, _)| hash) {
            Entry::Occupied(found) => return found.get().1 as usize,
            Entry::Vacant(vacant) => vacant,
        };
        // SAFETY: the caller's promise.
        let copy =
            |(matcher, key): (&Matcher, &Nullable)| key.map(|key| unsafe { matcher.storage.copy(key) });
        memory.within(|| self.keys.extend(self.matchers.iter().zip(keys).map(copy)));
        vacant.insert((hash, next as u32));
        next
    }
}

impl Matcher {
    /// A number that equal values share. For a type without `functions`, only equal values share it.
    ///
    /// # Safety
    /// The value is of the key's type.
    unsafe fn digest(&self, value: Nullable) -> Option<i64> {
        let value = value?;
        if let Some((hash, _)) = self.functions {
            // SAFETY: the caller's promise; the hash function takes that type.
            return Some((unsafe { hash.call1(value) }.value() as i32).into());
        }
        // SAFETY: the caller's promise.
        match unsafe { self.key.key_type.value(&value) } {
            Value::Number(number) => Some(number.key),
            _ => unreachable!("such a type has a key for every value"),
        }
    }

    /// # Safety
    /// Both values are of the key's type.
    unsafe fn equal(&self, a: Nullable, b: Nullable) -> bool {
        // SAFETY: the caller's promise; the comparison function takes that type.
        unsafe {
            match (self.functions, a, b) {
                (Some((_, compare)), Some(a), Some(b)) => compare.call2(a, b).value() as i32 == 0,
                _ => a.is_some() == b.is_some() && self.digest(a) == self.digest(b),
            }
        }
    }
}
