//! A plan node below a custom one.

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, NodeTag};

use crate::pg::memory::Memory;
use crate::pg::nodes::list::items;
use crate::pg::storage::slot::Slot;

#[derive(Clone, Copy)]
pub struct Child {
    state: *mut pg_sys::PlanState,
    parent: *mut pg_sys::PlanState,
}

impl Child {
    /// # Safety
    /// Both nodes have been started, and outlive the wrapper.
    pub(super) unsafe fn new(state: *mut pg_sys::PlanState, parent: *mut pg_sys::PlanState) -> Self {
        Self { state, parent }
    }

    pub(super) fn raw(self) -> *mut pg_sys::PlanState {
        self.state
    }

    /// `ExecProcNode`.
    pub fn next(self) -> Option<Slot> {
        // SAFETY: the child has been started.
        unsafe {
            if !(*self.state).chgParam.is_null() {
                pg_sys::ExecReScan(self.state);
            }
            let run = (*self.state).ExecProcNode.expect("a node has its function");
            Slot::filled(pg_sys::ffi::pg_guard_ffi_boundary(|| run(self.state)))
        }
    }

    /// Whether a parameter that it reads has changed since it last ran. The parent is being rescanned.
    pub fn has_changed(self) -> bool {
        // SAFETY: both nodes have been started.
        unsafe {
            if !(*self.parent).chgParam.is_null() {
                pg_sys::UpdateChangedParamSet(self.state, (*self.parent).chgParam);
            }
            !(*self.state).chgParam.is_null()
        }
    }

    pub fn rescan(self) {
        // With changed parameters, `next` rescans it.
        if !self.has_changed() {
            self.rescan_now();
        }
    }

    /// Makes a child that starts late take all its parameters to have changed. A WITH query that it shares with other nodes
    /// may have rows for earlier values.
    pub fn forget_parameters(self) {
        // SAFETY: the child has been started, and the copy is made in the query's memory.
        unsafe {
            let parameters = (*(*self.state).plan).extParam;
            (*self.state).chgParam =
                Memory::new((*(*self.state).state).es_query_cxt).within(|| pg_sys::bms_copy(parameters));
        }
    }

    /// Lets a sort keep only so many rows in its next run, or with `None` all.
    pub fn bound(self, rows: Option<u64>) {
        // SAFETY: the child has been started.
        unsafe {
            pg_sys::ExecSetTupleBound(rows.and_then(|rows| rows.try_into().ok()).unwrap_or(-1), self.state)
        }
    }

    /// `ExecReScan`.
    pub fn rescan_now(self) {
        // SAFETY: the child has been started. A rescan may leave data in the current context, so that is the query's.
        unsafe { Memory::new((*(*self.state).state).es_query_cxt).within(|| pg_sys::ExecReScan(self.state)) }
    }

    /// `ExecEndNode`.
    ///
    /// # Safety
    /// No copy of the wrapper is used afterwards.
    pub unsafe fn end(self) {
        // SAFETY: the caller's promise, and the child has been started.
        unsafe { pg_sys::ExecEndNode(self.state) }
    }

    /// Whether the child, or a node below it, keeps a subquery's result in a hash table.
    pub fn has_hashed_subplan(self) -> bool {
        #[pg_guard]
        unsafe extern "C-unwind" fn walker(state: *mut pg_sys::PlanState, _context: *mut c_void) -> bool {
            // SAFETY: PostgreSQL passes a started node.
            unsafe { search(state) }
        }
        unsafe fn search(state: *mut pg_sys::PlanState) -> bool {
            // SAFETY: the node has been started, and its list is of these structs.
            unsafe {
                items::<pg_sys::SubPlanState>((*state).subPlan)
                    .any(|subplan| (*(*subplan).subplan).useHashTable)
                    || pg_sys::planstate_tree_walker(state, Some(walker), ptr::null_mut())
            }
        }
        // SAFETY: the child has been started.
        unsafe { search(self.state) }
    }

    /// Calls `visit` with this node and with all below it, but not with their subqueries.
    pub(super) fn each_below(self, visit: &mut dyn FnMut(Self)) {
        crate::pg::check_stack_depth();
        visit(self);
        // SAFETY: each struct is that of its tag, and has so many inputs.
        let inputs: Vec<_> = unsafe {
            match (*self.state).type_ {
                NodeTag::T_AppendState => self.passing_inputs().into_iter().map(Self::raw).collect(),
                NodeTag::T_MergeAppendState => {
                    let merge = &*self.state.cast::<pg_sys::MergeAppendState>();
                    (0..merge.ms_nplans as usize).map(|index| *merge.mergeplans.add(index)).collect()
                }
                NodeTag::T_SubqueryScanState => {
                    vec![(*self.state.cast::<pg_sys::SubqueryScanState>()).subplan]
                }
                NodeTag::T_CustomScanState => {
                    items((*self.state.cast::<pg_sys::CustomScanState>()).custom_ps).collect()
                }
                _ => vec![(*self.state).lefttree, (*self.state).righttree],
            }
        };
        inputs
            .into_iter()
            .filter(|state| !state.is_null())
            .for_each(|state| Self { state, ..self }.each_below(visit));
    }

    /// The inputs of a Result or an Append, whose rows it passes on.
    pub(super) fn passing_inputs(self) -> Vec<Self> {
        // SAFETY: each struct is that of its tag.
        let inputs: Vec<_> = unsafe {
            match (*self.state).type_ {
                NodeTag::T_ResultState => vec![(*self.state).lefttree],
                NodeTag::T_AppendState => {
                    let append = &*self.state.cast::<pg_sys::AppendState>();
                    (0..append.as_nplans as usize).map(|index| *append.appendplans.add(index)).collect()
                }
                _ => Vec::new(),
            }
        };
        inputs.into_iter().filter(|state| !state.is_null()).map(|state| Self { state, ..self }).collect()
    }

    /// This node and those below it, as long as each has an outer input or a subquery.
    fn spine(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |node| {
            // SAFETY: each struct is that of its tag.
            let state = unsafe {
                match (*node.state).type_ {
                    NodeTag::T_SubqueryScanState => (*node.state.cast::<pg_sys::SubqueryScanState>()).subplan,
                    _ => (*node.state).lefttree,
                }
            };
            (!state.is_null()).then_some(Self { state, parent: node.state })
        })
    }

    /// The node at the bottom of this one's outer inputs and subqueries.
    pub fn bottom(self) -> Self {
        self.spine().last().unwrap_or(self)
    }

    /// Passes the changes of parameters down to the [`Self::bottom`] node, and rescans that. Otherwise each node
    /// would learn of them only when it is next asked for a row.
    pub fn rescan_bottom(self, in_any_case: bool) {
        for node in self.spine() {
            // SAFETY: the node has been started.
            let has_changed = unsafe { !(*node.state).chgParam.is_null() };
            if has_changed || (in_any_case && node.spine().count() == 1) {
                node.rescan_now();
            }
        }
    }
}
