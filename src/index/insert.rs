//! INSERT, UPDATE and COPY.

use opencl_ext_core::format::merge::Effort;
use opencl_ext_core::format::tail::encode_entry;
use pgrx::{pg_guard, pg_sys};

use super::Index;
use super::tail::End;
use crate::pg::heap::Entry;
use crate::pg::memory::Memory;
use crate::pg::relation::Relation;
use crate::types;

/// What one statement keeps between its rows.
struct Inserter {
    index: Index,
    end: End,
    entry: Vec<u8>,
    /// For detoasted values.
    scratch: Memory,
}

#[pg_guard]
#[allow(clippy::too_many_arguments, reason = "PostgreSQL sets the signature")]
pub unsafe extern "C-unwind" fn insert(
    index: pg_sys::Relation,
    values: *mut pg_sys::Datum,
    nulls: *mut bool,
    tid: pg_sys::ItemPointer,
    _table: pg_sys::Relation,
    _uniqueness: pg_sys::IndexUniqueCheck::Type,
    _unchanged: bool,
    info: *mut pg_sys::IndexInfo,
) -> bool {
    // SAFETY: the index stays open for as long as `info` is used with it, and the cache in `info` is ours.
    let (relation, Inserter { index, end, entry, scratch }) = unsafe {
        let relation = Relation::new(index);
        if (*info).ii_AmCache.is_null() {
            let index = Index::new(relation);
            let end = End::of(&index.or_raise(index.store.meta()));
            let memory = Memory::new((*info).ii_Context);
            (*info).ii_AmCache = memory
                .keep(Inserter { index, end, entry: Vec::new(), scratch: memory.within(Memory::child) })
                .cast();
        }
        (relation, &mut *(*info).ii_AmCache.cast::<Inserter>())
    };
    index.store.relation = relation;
    entry.clear();
    // SAFETY: the datums have the index's types.
    unsafe {
        let Entry { tid, values, nulls } = Entry::new(relation, tid, values, nulls);
        scratch.within(|| encode_entry(tid, types::values(&index.types, values, nulls), entry));
    }
    scratch.reset();
    let due = index.or_raise(index.store.append(end, entry));
    // A reader takes its predicate lock and then reads the tail: it sees the entry, or we see the lock.
    if crate::hooks::guarded("insert_conflict") {
        relation.check_serializable_write();
    }
    if due {
        index
            .or_raise(index.try_maintain(|maintainer| {
                maintainer.seal().and_then(|()| maintainer.merge(Effort::Insert))
            }));
    }
    false
}
