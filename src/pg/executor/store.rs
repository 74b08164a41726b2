//! Rows that wait to be returned: in memory up to `work_mem`, and beyond that in a temporary file.

use pgrx::pg_sys;

use crate::pg::nodes::node::Node;
use crate::pg::storage::slot::Slot;

pub struct Store {
    state: *mut pg_sys::Tuplestorestate,
    output: Slot,
}

impl Store {
    /// A store for the values of these expressions.
    ///
    /// # Safety
    /// The current context outlives the store.
    pub unsafe fn new(columns: &[Node]) -> Self {
        // SAFETY: the list is one of expressions.
        unsafe {
            let descriptor = pg_sys::ExecTypeFromExprList(Node::list(columns));
            let output = pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsMinimalTuple);
            Self {
                state: pg_sys::tuplestore_begin_heap(false, false, pg_sys::work_mem),
                output: Slot::new(output),
            }
        }
    }

    /// # Safety
    /// The row is of the store's type.
    pub unsafe fn add(&mut self, row: Slot) {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::tuplestore_puttupleslot(self.state, row.raw()) }
    }

    /// The next row, which lasts until the next call.
    pub fn next(&mut self) -> Option<Slot> {
        // SAFETY: the slot is one for the store's tuples. One that is read from a file goes to the slot's context.
        let found = unsafe {
            let memory = crate::pg::memory::Memory::new((*self.output.raw()).tts_mcxt);
            memory.within(|| pg_sys::tuplestore_gettupleslot(self.state, true, false, self.output.raw()))
        };
        found.then_some(self.output)
    }

    pub fn rewind(&mut self) {
        // SAFETY: the store is open.
        unsafe { pg_sys::tuplestore_rescan(self.state) }
    }

    pub fn clear(&mut self) {
        self.output.clear();
        // SAFETY: the store is open, and its slot has let go of its tuple.
        unsafe { pg_sys::tuplestore_clear(self.state) }
    }
}
