//! A small cache for the sets of columns that a backend has most recently found cold, with a value for each.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;

use lru::LruCache;
use opencl_ext_core::format::to_bytes;
use serde::Serialize;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(64).unwrap();

pub struct Recent<V>(RefCell<ManuallyDrop<LruCache<u64, V>>>);

fn digest(key: &impl Serialize) -> u64 {
    foldhash::quality::FixedState::default().hash_one(to_bytes(key))
}

impl<V: Copy> Recent<V> {
    pub fn new() -> Self {
        Self(RefCell::new(ManuallyDrop::new(LruCache::new(CAPACITY))))
    }

    /// Most backends keep nothing, and need not make the key.
    pub fn get<K: Serialize>(&self, key: impl FnOnce() -> K) -> Option<V> {
        (!self.0.borrow().is_empty()).then_some(())?;
        let key = digest(&key());
        self.0.borrow_mut().get(&key).copied()
    }

    pub fn put(&self, key: &impl Serialize, value: V) {
        self.0.borrow_mut().put(digest(key), value);
    }
}
