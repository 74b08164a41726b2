//! A hash table that numbers the distinct rows of grouping keys, by PostgreSQL's equality.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;
use opencl_ext_core::value::Value;
use pgrx::pg_sys::Datum;

use crate::pg::Nullable;
use crate::pg::fmgr::array::Storage;
use crate::pg::fmgr::function::Function;
use crate::pg::memory::Memory;
use crate::plan::key::{Key, Matching};
use crate::types::Type;

/// About what a row or a value costs in a table.
const ENTRY_BYTES: usize = 24;

enum Equality {
    /// Every value has a key, which settles it.
    Keys,
    Hash {
        hash: Function,
        equal: Function,
    },
    /// A type without a hash function has its distinct values numbered in a search tree.
    Order(Function, BTreeMap<Ordered, usize>),
}

struct Matcher {
    key: Key,
    storage: Storage,
    equality: Equality,
}

/// A value, and the comparison function of its type.
struct Ordered(Datum, Function);

impl Ord for Ordered {
    fn cmp(&self, other: &Self) -> Ordering {
        // SAFETY: only values of one key meet, in its matcher's tree, whose own values are alive.
        (unsafe { self.1.call2(self.0, other.0) }.value() as i32).cmp(&0)
    }
}

impl PartialOrd for Ordered {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ordered {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Ordered {}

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
            let function = |function: u32| Function::new(function, key.collation);
            let equality = match key.matching {
                _ if !key.key_type.is_opaque() && !key.key_type.has_values_without_keys() => Equality::Keys,
                Matching::Hash { hash, equal } => {
                    Equality::Hash { hash: function(hash), equal: function(equal) }
                }
                Matching::Order(compare) => Equality::Order(function(compare), BTreeMap::new()),
            };
            Matcher { key: *key, storage: Storage::of(key.type_oid.into()), equality }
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
        for matcher in &mut self.matchers {
            if let Equality::Order(_, numbers) = &mut matcher.equality {
                numbers.clear();
            }
        }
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
        let numbered = |matcher: &Matcher| {
            if let Equality::Order(_, numbers) = &matcher.equality { 2 * numbers.len() } else { 0 }
        };
        size_of_val(&self.keys[..])
            + (self.len() + self.matchers.iter().map(numbered).sum::<usize>()) * ENTRY_BYTES
    }

    /// Returns the number of the row `keys`. A new row is first copied into `memory`.
    ///
    /// # Safety
    /// Each value is of its key's type, and the `memory` of earlier calls has not been reset since `clear`.
    pub unsafe fn find_or_add(&mut self, keys: &[Nullable], memory: Memory) -> usize {
        // SAFETY: the caller's promise.
        let hash = unsafe {
            self.matchers.iter_mut().zip(keys).for_each(|(matcher, &key)| matcher.meet(key, memory));
            self.hash(keys)
        };
        let next = self.rows.len();
        let is_equal = |&(stored_hash, row): &(u64, u32)| {
            // SAFETY: the caller's promise, for this row and the stored one.
            stored_hash == hash && unsafe { is_row(&self.matchers, &self.keys, row, keys) }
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

    /// Whether the table has the row `keys`.
    ///
    /// # Safety
    /// As for [`Self::find_or_add`].
    pub unsafe fn contains(&self, keys: &[Nullable]) -> bool {
        // SAFETY: the caller's promise, for this row and the stored one.
        unsafe {
            let hash = self.hash(keys);
            let is_equal = |&(stored_hash, row): &(u64, u32)| {
                stored_hash == hash && is_row(&self.matchers, &self.keys, row, keys)
            };
            self.rows.find(hash, is_equal).is_some()
        }
    }

    /// # Safety
    /// Each value is of its key's type.
    unsafe fn hash(&self, keys: &[Nullable]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        for (matcher, &key) in self.matchers.iter().zip(keys) {
            // SAFETY: the caller's promise.
            key.map(|key| unsafe { matcher.digest(key) }).hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// Whether `keys` equal the row numbered `row` in `stored`.
///
/// # Safety
/// Each value is of its matcher's type.
unsafe fn is_row(matchers: &[Matcher], stored: &[Nullable], row: u32, keys: &[Nullable]) -> bool {
    let mut columns = matchers.iter().zip(&stored[row as usize * keys.len()..]).zip(keys);
    // SAFETY: the caller's promise.
    columns.all(|((matcher, &a), &b)| unsafe { matcher.equal(a, b) })
}

impl Matcher {
    /// Numbers a new value of a type without a hash function, and copies it into `memory`.
    ///
    /// # Safety
    /// The value is of the key's type.
    unsafe fn meet(&mut self, value: Nullable, memory: Memory) {
        if let (&mut Equality::Order(compare, ref mut numbers), Some(value)) = (&mut self.equality, value)
            && !numbers.contains_key(&Ordered(value, compare))
        {
            // SAFETY: the caller's promise.
            let copy = memory.within(|| unsafe { self.storage.copy(value) });
            numbers.insert(Ordered(copy, compare), numbers.len());
        }
    }

    /// A number that equal values share.
    ///
    /// # Safety
    /// The value is of the key's type.
    unsafe fn digest(&self, value: Datum) -> i64 {
        match &self.equality {
            // SAFETY: the caller's promise; the hash function takes that type.
            Equality::Hash { hash, .. } => (unsafe { hash.call1(value) }.value() as i32).into(),
            Equality::Order(compare, numbers) => {
                numbers.get(&Ordered(value, *compare)).map_or(-1, |&number| number as i64)
            }
            // SAFETY: the caller's promise.
            Equality::Keys => match unsafe { self.key.key_type.value(&value) } {
                Value::Number(number) => number.key,
                _ => unreachable!("such a type has a key for every value"),
            },
        }
    }

    /// # Safety
    /// Both values are of the key's type.
    unsafe fn equal(&self, a: Nullable, b: Nullable) -> bool {
        let (Some(a), Some(b)) = (a, b) else { return a.is_some() == b.is_some() };
        match self.equality {
            // SAFETY: the caller's promise; the function takes that type.
            Equality::Hash { equal, .. } => (unsafe { equal.call2(a, b) }).value() as u8 != 0,
            Equality::Order(compare, _) => Ordered(a, compare) == Ordered(b, compare),
            // SAFETY: the caller's promise.
            Equality::Keys => unsafe { self.digest(a) == self.digest(b) },
        }
    }
}
