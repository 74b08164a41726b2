//! PostgreSQL's sort, which spills to disk beyond `work_mem`.

use std::ptr;

use pgrx::pg_sys::{self, Oid};

use crate::pg::storage::slot::Slot;

pub struct SortColumn {
    /// The column's position in a row, counted from 0.
    pub position: usize,
    /// A `<` or `>` operator of its type.
    pub operator: Oid,
    pub collation: Oid,
    pub nulls_first: bool,
}

pub struct Sorter {
    state: *mut pg_sys::Tuplesortstate,
    output: Slot,
}

impl Sorter {
    /// Sorts rows of the same type as `row`.
    ///
    /// # Safety
    /// The operators are of their columns' types. The slot and the current context outlive the sorter.
    pub unsafe fn new(row: Slot, columns: &[SortColumn]) -> Self {
        let mut numbers: Vec<_> = columns.iter().map(|column| column.position as i16 + 1).collect();
        let (mut operators, mut collations): (Vec<_>, Vec<_>) =
            columns.iter().map(|column| (column.operator, column.collation)).unzip();
        let mut nulls_first: Vec<_> = columns.iter().map(|column| column.nulls_first).collect();
        // SAFETY: the caller's promise. The call copies the arrays.
        unsafe {
            let descriptor = (*row.raw()).tts_tupleDescriptor;
            let state = pg_sys::tuplesort_begin_heap(
                descriptor,
                columns.len() as i32,
                numbers.as_mut_ptr(),
                operators.as_mut_ptr(),
                collations.as_mut_ptr(),
                nulls_first.as_mut_ptr(),
                pg_sys::work_mem,
                ptr::null_mut(),
                pg_sys::TUPLESORT_NONE as i32,
            );
            let output = pg_sys::MakeSingleTupleTableSlot(descriptor, &raw const pg_sys::TTSOpsMinimalTuple);
            Self { state, output: Slot::new(output) }
        }
    }

    /// # Safety
    /// The row is of the sorter's type, and [`Self::sort`] has not been called.
    pub unsafe fn add(&mut self, row: Slot) {
        // SAFETY: the caller's promise.
        unsafe { pg_sys::tuplesort_puttupleslot(self.state, row.raw()) }
    }

    pub fn sort(&mut self) {
        // SAFETY: the sort has begun. A second call raises.
        unsafe { pg_sys::tuplesort_performsort(self.state) }
    }

    /// The next row, which lasts until the next call.
    pub fn next(&mut self) -> Option<Slot> {
        // SAFETY: the slot is one for the sort's tuples. The call raises if the rows have not been sorted.
        unsafe { pg_sys::tuplesort_gettupleslot(self.state, true, false, self.output.raw(), ptr::null_mut()) }
            .then_some(self.output)
    }

    pub fn end(self) {
        // SAFETY: this is the last use of both.
        unsafe {
            pg_sys::ExecDropSingleTupleTableSlot(self.output.raw());
            pg_sys::tuplesort_end(self.state);
        }
    }
}
