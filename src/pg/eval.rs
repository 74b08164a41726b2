//! Tuple slots, and the evaluation of expressions.

use std::ptr;

use pgrx::pg_sys;

use super::Nullable;
use super::compat::PROJECTION_RETURNS_NOTHING;
use super::memory::Memory;
use super::node::Node;
use super::relation::Relation;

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
            .filter(|own| u32::from(own.tts_flags) & pg_sys::TTS_FLAG_EMPTY == 0)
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

    /// The column at `place`, counted from 0.
    #[inline]
    pub fn get(self, place: usize) -> Nullable {
        // SAFETY: the slot is filled, and the call raises for a column that it lacks.
        unsafe {
            if (*self.0).tts_nvalid as usize <= place {
                pg_sys::slot_getsomeattrs_int(self.0, self.width().max(place + 1) as i32);
            }
            (!*(*self.0).tts_isnull.add(place)).then(|| *(*self.0).tts_values.add(place))
        }
    }

    /// Sets a column of a virtual slot, which thereby counts as filled.
    #[inline]
    pub fn set(self, place: usize, value: Nullable) {
        assert!(place < self.width());
        // SAFETY: the column exists.
        unsafe {
            *(*self.0).tts_values.add(place) = value.unwrap_or(pg_sys::Datum::null());
            *(*self.0).tts_isnull.add(place) = value.is_none();
        }
        self.mark_filled();
    }

    /// `ExecStoreVirtualTuple`.
    #[inline]
    pub fn mark_filled(self) {
        // SAFETY: the slot is alive.
        unsafe {
            (*self.0).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*self.0).tts_nvalid = self.width() as i16;
        }
    }

    /// Makes this virtual slot show the first `count` columns of `other`, without copying their data.
    #[inline]
    pub fn show(self, other: Self, count: usize) {
        assert!(count <= self.width());
        if count > 0 {
            other.get(count - 1);
        }
        // SAFETY: both slots have that many columns, and `other`'s are extracted.
        unsafe {
            (*self.0).tts_values.copy_from_nonoverlapping((*other.0).tts_values, count);
            (*self.0).tts_isnull.copy_from_nonoverlapping((*other.0).tts_isnull, count);
        }
        self.mark_filled();
    }

    /// Sets what `tableoid` gives.
    pub fn set_table(self, table: Relation) {
        // SAFETY: the slot is alive.
        unsafe { (*self.0).tts_tableOid = table.oid() }
    }

    /// Sets what `ctid` gives.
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

/// A compiled expression, or list of conditions.
#[derive(Clone, Copy)]
pub struct Compiled(*mut pg_sys::ExprState);

/// Compiles and evaluates expressions, for a plan node or on its own.
#[derive(Clone, Copy)]
pub struct Evaluator {
    parent: *mut pg_sys::PlanState,
    context: *mut pg_sys::ExprContext,
}

impl Evaluator {
    /// # Safety
    /// The node has its expression context, and outlives the wrapper.
    pub unsafe fn of(parent: *mut pg_sys::PlanState) -> Self {
        // SAFETY: the caller's promise.
        Self { parent, context: unsafe { (*parent).ps_ExprContext } }
    }

    /// One that lives in the current memory context.
    pub fn standalone() -> Self {
        // SAFETY: no precondition.
        Self { parent: ptr::null_mut(), context: unsafe { pg_sys::CreateStandaloneExprContext() } }
    }

    fn query_memory(self) -> Memory {
        // SAFETY: the expression context outlives the wrapper.
        unsafe { Memory::new((*self.context).ecxt_per_query_memory) }
    }

    /// Where results are made. Its user resets it for each row.
    pub fn row_memory(self) -> Memory {
        // SAFETY: the expression context outlives the wrapper.
        unsafe { Memory::new((*self.context).ecxt_per_tuple_memory) }
    }

    pub fn compile(self, expression: Node) -> Compiled {
        // SAFETY: it is a planned expression.
        Compiled(
            self.query_memory().within(|| unsafe { pg_sys::ExecInitExpr(expression.raw(), self.parent) }),
        )
    }

    pub fn compile_all(self, conditions: &[Node]) -> Compiled {
        // SAFETY: they are planned expressions.
        Compiled(
            self.query_memory()
                .within(|| unsafe { pg_sys::ExecInitQual(Node::list(conditions), self.parent) }),
        )
    }

    /// Makes `row` the one that columns are read from.
    #[inline]
    pub fn focus(self, row: Slot) {
        // SAFETY: the expression context is alive.
        unsafe { (*self.context).ecxt_scantuple = row.raw() }
    }

    /// `ExecEvalExpr`, in the current memory context.
    #[inline]
    pub fn value(self, expression: Compiled) -> Nullable {
        let mut null = false;
        // SAFETY: the expression was compiled for this context.
        let datum = unsafe {
            let evaluate = (*expression.0).evalfunc.expect("a compiled expression has its function");
            pg_sys::ffi::pg_guard_ffi_boundary(|| evaluate(expression.0, self.context, &mut null))
        };
        (!null).then_some(datum)
    }

    /// `ExecQual`.
    #[inline]
    pub fn holds(self, conditions: Compiled) -> bool {
        conditions.0.is_null()
            || self
                .row_memory()
                .within(|| self.value(conditions))
                .is_some_and(|truth| truth.value() as u8 != 0)
    }

    /// Whether asking for this parameter would run a subquery.
    pub fn is_pending(self, parameter: usize) -> bool {
        // SAFETY: a plan that has such a parameter has the array, with a place for each.
        unsafe { !(*(*self.context).ecxt_param_exec_vals.add(parameter)).execPlan.is_null() }
    }

    /// The plan node's own conditions.
    pub fn own_conditions(self) -> Compiled {
        // SAFETY: the node outlives the wrapper.
        Compiled(unsafe { self.parent.as_ref() }.map_or(ptr::null_mut(), |parent| parent.qual))
    }

    /// The plan node's output for `row`, which is in focus: `ExecProject`, where one is needed.
    #[inline]
    pub fn project(self, row: Slot) -> Slot {
        // SAFETY: the node outlives the wrapper, and its projection has a virtual result slot.
        unsafe {
            let Some(projection) = self.parent.as_ref().and_then(|parent| parent.ps_ProjInfo.as_mut()) else {
                return row;
            };
            let result = Slot(projection.pi_state.resultslot);
            result.clear();
            let (state, mut null) = (&raw mut projection.pi_state, false);
            let null = if PROJECTION_RETURNS_NOTHING { ptr::null_mut() } else { &raw mut null };
            let evaluate = (*state).evalfunc.expect("a compiled expression has its function");
            self.row_memory()
                .within(|| pg_sys::ffi::pg_guard_ffi_boundary(|| evaluate(state, self.context, null)));
            result.mark_filled();
            result
        }
    }
}
