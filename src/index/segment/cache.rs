//! What a backend has decoded of segments: row addresses, dictionaries, sketches and clusters.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use lru::LruCache;
use opencl_ext_core::protocol::Chunk;
use opencl_ext_core::{Id, Result};

const CACHE_BYTES: usize = 128 << 20;

struct Decoded {
    items: LruCache<Chunk, (Rc<dyn std::any::Any>, usize), foldhash::fast::RandomState>,
    bytes: usize,
}

thread_local! {
    static DECODED: RefCell<Option<ManuallyDrop<Decoded>>> = const { RefCell::new(None) };
}

impl Decoded {
    fn new() -> Self {
        Self { items: LruCache::unbounded_with_hasher(Default::default()), bytes: 0 }
    }

    fn add(&mut self, chunk: Chunk, item: Rc<dyn std::any::Any>, bytes: usize) {
        const OVERHEAD: usize = 256;
        self.bytes += bytes + OVERHEAD;
        self.bytes -= self.items.put(chunk, (item, bytes + OVERHEAD)).map_or(0, |old| old.1);
        while self.bytes > CACHE_BYTES {
            self.bytes -= self.items.pop_lru().map_or(self.bytes, |(_, old)| old.1);
        }
    }
}

pub(super) fn get_or_make<T: 'static>(
    chunk: Chunk,
    make: impl FnOnce() -> Result<T>,
    memory: fn(&T) -> usize,
) -> Result<Rc<T>> {
    if let Some(found) =
        DECODED.with_borrow_mut(|cache| cache.as_mut()?.items.get(&chunk)?.0.clone().downcast().ok())
    {
        return Ok(found);
    }
    let item = Rc::new(make()?);
    // If memory runs out in the middle of adding, the error drops the whole cache.
    let mut cache = DECODED.take().map_or_else(Decoded::new, ManuallyDrop::into_inner);
    cache.add(chunk, item.clone(), memory(&item));
    DECODED.set(Some(ManuallyDrop::new(cache)));
    Ok(item)
}

/// Drops what has been decoded of these blobs.
pub fn forget(blobs: &[Id]) {
    let blobs: foldhash::HashSet<_> = blobs.iter().collect();
    DECODED.with_borrow_mut(|cache| {
        let Some(cache) = cache.as_deref_mut() else { return };
        let stale: Vec<Chunk> =
            cache.items.iter().map(|(chunk, _)| *chunk).filter(|chunk| blobs.contains(&chunk.blob)).collect();
        stale.iter().for_each(|chunk| cache.bytes -= cache.items.pop(chunk).map_or(0, |old| old.1));
    });
}
