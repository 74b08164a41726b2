//! INSERT, UPDATE and COPY.

use opencl_ext_core::format::tail::encode_entry;
use pgrx::pg_sys;

use super::columns::Unpacker;
use super::relation::Index;
use super::tail::End;
use crate::pg::entry::enter;
use crate::pg::memory::Memory;
use crate::pg::storage::heap::Entry;
use crate::pg::storage::relation::Relation;

/// What one statement keeps between its rows.
struct Inserter<'a> {
    index: Index<'a>,
    unpacker: Unpacker,
    end: End,
    entry: Vec<u8>,
    /// The context for detoasted values.
    scratch: Memory,
}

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
    // SAFETY: PostgreSQL calls this, with an entry of the index. The index stays open for as long as `info`
    // is used with it, and the cache in `info` is ours.
    unsafe {
        enter(|| {
            let relation = Relation::new(index);
            if (*info).ii_AmCache.is_null() {
                let memory = Memory::new((*info).ii_Context);
                (*info).ii_AmCache = memory.keep(memory.within(|| Inserter::new(relation))).cast();
            }
            (*(*info).ii_AmCache.cast::<Inserter>()).add(relation, Entry::new(relation, tid, values, nulls));
        })
    }
    false
}

impl<'a> Inserter<'a> {
    /// It allocates in the current context, which must outlive it.
    fn new(relation: Relation<'a>) -> Self {
        let index = Index::new(relation);
        let meta = index.or_raise(index.store.meta());
        let end = End::of(&meta);
        Self {
            unpacker: index.unpacker(meta.version),
            index,
            end,
            entry: Vec::new(),
            scratch: Memory::child(),
        }
    }

    /// # Safety
    /// PostgreSQL has just computed the row for this index.
    unsafe fn add(&mut self, relation: Relation<'a>, row: Entry) {
        let Self { index, unpacker, end, entry, scratch } = self;
        index.store.relation = relation;
        entry.clear();
        // SAFETY: the caller's promise.
        scratch.within(|| encode_entry(row.tid, unsafe { unpacker.values(&row) }, entry));
        // SAFETY: the context holds only this row's detoasted values, which are no longer needed.
        unsafe { scratch.reset() };
        let pages = index.or_raise(index.store.append(end, entry));
        // A reader takes its predicate lock and then reads the tail: it sees the entry, or we see the lock.
        if crate::injection_points::guarded("insert_conflict") {
            relation.check_serializable_write();
        }
        index.or_raise(index.seal_if_due(pages));
    }
}
