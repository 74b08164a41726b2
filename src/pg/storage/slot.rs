//! Tuple slots.

use pgrx::pg_sys;

use super::relation::Relation;
use crate::pg::Nullable;
use crate::pg::nodes::node::Node;

#[derive(Clone, Copy)]
pub struct Slot(*mut pg_sys::TupleTableSlot);

impl Slot {
    /// The slot, unless it is NULL or empty.
    ///
    /// # Safety
    /// The slot outlives the wrapper.
    pub unsafe fn filled(slot: *mut pg_sys::TupleTableSlot) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { slot.as_ref() }
            .filter(|data| u32::from(data.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0)
            .map(|_| Self(slot))
    }

    /// # Safety
    /// The slot outlives the wrapper.
    pub unsafe fn new(slot: *mut pg_sys::TupleTableSlot) -> Self {
        Self(slot)
    }

    /// A virtual slot for the values of these expressions, in the current context.
    pub fn for_values_of(nodes: &[Node]) -> Self {
        // SAFETY: the list is one of expressions.
        Self(unsafe {
            pg_sys::MakeSingleTupleTableSlot(
                pg_sys::ExecTypeFromExprList(Node::list(nodes)),
                &raw const pg_sys::TTSOpsVirtual,
            )
        })
    }

    pub fn raw(self) -> *mut pg_sys::TupleTableSlot {
        self.0
    }

    pub fn width(self) -> usize {
        // SAFETY: a slot has its descriptor.
        unsafe { (*(*self.0).tts_tupleDescriptor).natts as usize }
    }

    /// Returns the value of `column`, counted from 0.
    #[inline]
    pub fn get(self, column: usize) -> Nullable {
        // SAFETY: the slot is filled, and the call raises for a column that it lacks.
        unsafe {
            if (*self.0).tts_nvalid as usize <= column {
                pg_sys::slot_getsomeattrs_int(self.0, self.width().max(column + 1) as i32);
            }
            (!*(*self.0).tts_isnull.add(column)).then(|| *(*self.0).tts_values.add(column))
        }
    }

    /// Sets a column of a virtual slot, which thereby counts as filled.
    ///
    /// # Safety
    /// The slot is virtual, and the value is of the column's type and stays valid while the slot is read. Each
    /// other column that is read has been set too.
    #[inline]
    pub unsafe fn set(self, column: usize, value: Nullable) {
        assert!(column < self.width());
        // SAFETY: the caller's promise, and the column exists.
        unsafe {
            *(*self.0).tts_values.add(column) = value.unwrap_or(pg_sys::Datum::null());
            *(*self.0).tts_isnull.add(column) = value.is_none();
            self.mark_filled();
        }
    }

    /// Sets every column to NULL.
    pub fn set_all_null(self) {
        // SAFETY: NULL is a valid value of every type.
        (0..self.width()).for_each(|column| unsafe { self.set(column, None) });
    }

    /// `ExecStoreVirtualTuple`.
    ///
    /// # Safety
    /// Each column that is read afterwards has been set to a value that is still valid.
    #[inline]
    pub unsafe fn mark_filled(self) {
        // SAFETY: the slot is alive.
        unsafe {
            (*self.0).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*self.0).tts_nvalid = self.width() as i16;
        }
    }

    /// Makes this virtual slot show the first `count` columns of `other`, without copying their data.
    ///
    /// # Safety
    /// Those columns have the same types in both slots, and this slot is not read after `other` has changed.
    #[inline]
    pub unsafe fn show(self, other: Self, count: usize) {
        assert!(count <= self.width());
        if count > 0 {
            other.get(count - 1);
        }
        // SAFETY: both slots have that many columns, and `other`'s are extracted.
        unsafe {
            (*self.0).tts_values.copy_from_nonoverlapping((*other.0).tts_values, count);
            (*self.0).tts_isnull.copy_from_nonoverlapping((*other.0).tts_isnull, count);
            self.mark_filled();
        }
    }

    /// Sets the value of the system column `tableoid`.
    pub fn set_table(self, table: Relation) {
        // SAFETY: the slot is alive.
        unsafe { (*self.0).tts_tableOid = table.oid() }
    }

    /// Sets the value of the system column `ctid`.
    pub fn set_tid(self, tid: pg_sys::ItemPointerData) {
        // SAFETY: the slot is alive.
        unsafe { (*self.0).tts_tid = tid }
    }

    /// `ExecClearTuple`.
    #[inline]
    pub fn clear(self) {
        // SAFETY: the slot is alive. A slot that owns nothing needs only its flags reset.
        unsafe {
            if u32::from((*self.0).tts_flags) & pg_sys::TTS_FLAG_SHOULDFREE != 0 {
                let clear = (*(*self.0).tts_ops).clear.expect("every slot can be cleared");
                pg_sys::ffi::pg_guard_ffi_boundary(|| clear(self.0));
            }
            (*self.0).tts_flags |= pg_sys::TTS_FLAG_EMPTY as u16;
            (*self.0).tts_nvalid = 0;
        }
    }
}
