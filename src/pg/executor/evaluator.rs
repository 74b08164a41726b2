//! The evaluation of expressions.

use std::ptr;

use pgrx::pg_sys;

use crate::pg::Nullable;
use crate::pg::compat::PROJECTION_RETURNS_NOTHING;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::Node;
use crate::pg::storage::slot::Slot;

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

    /// Makes an evaluator that belongs to no plan node, in the current memory context.
    pub fn standalone() -> Self {
        // SAFETY: no precondition.
        Self { parent: ptr::null_mut(), context: unsafe { pg_sys::CreateStandaloneExprContext() } }
    }

    /// Makes an evaluator that has a query's parameters, but belongs to none of its nodes. So it reads any kind of slot,
    /// and its expressions are never compiled by the JIT.
    ///
    /// # Safety
    /// The query outlives the wrapper.
    pub(super) unsafe fn detached(executor: *mut pg_sys::EState) -> Self {
        // SAFETY: the caller's promise.
        Self { parent: ptr::null_mut(), context: unsafe { pg_sys::CreateExprContext(executor) } }
    }

    fn query_memory(self) -> Memory {
        // SAFETY: the expression context outlives the wrapper.
        unsafe { Memory::new((*self.context).ecxt_per_query_memory) }
    }

    /// Returns the context in which results are allocated. The caller resets it for each row.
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
        self.query_memory().within(|| self.compile_all_here(conditions))
    }

    /// Like [`Self::compile_all`], but allocates in the current context.
    pub fn compile_all_here(self, conditions: &[Node]) -> Compiled {
        // SAFETY: they are planned expressions.
        Compiled(unsafe { pg_sys::ExecInitQual(Node::list(conditions), self.parent) })
    }

    /// Makes expressions read their columns from `row`.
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
    ///
    /// # Safety
    /// The parameter is one that an expression of this evaluator's plan reads.
    pub unsafe fn is_pending(self, parameter: usize) -> bool {
        // SAFETY: a plan that has such a parameter has the array, with a place for each.
        unsafe { !(*(*self.context).ecxt_param_exec_vals.add(parameter)).execPlan.is_null() }
    }

    /// Returns the plan node's compiled filter.
    pub fn own_conditions(self) -> Compiled {
        // SAFETY: the node outlives the wrapper.
        Compiled(unsafe { self.parent.as_ref() }.map_or(ptr::null_mut(), |parent| parent.qual))
    }

    /// Computes the plan node's output for `row`, which must be in focus. This is `ExecProject`, or `row`
    /// itself if the node has no projection.
    #[inline]
    pub fn project(self, row: Slot) -> Slot {
        // SAFETY: the node outlives the wrapper, and its projection has a virtual result slot.
        unsafe {
            let Some(projection) = self.parent.as_ref().and_then(|parent| parent.ps_ProjInfo.as_mut()) else {
                return row;
            };
            let result = Slot::new(projection.pi_state.resultslot);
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
