//! What a custom plan node can ask of the executor while its query runs.

use std::ffi::c_int;

use pgrx::pg_sys;

use super::child::Child;
use super::evaluator::Evaluator;
use super::privileges::User;
use crate::pg::memory::Memory;
use crate::pg::nodes::list::{items, list_of};
use crate::pg::nodes::node::Node;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::pg::storage::snapshot::Snapshot;

/// A custom node in a running query.
#[derive(Clone, Copy)]
pub struct Running {
    pub(super) state: *mut pg_sys::CustomScanState,
    pub(super) flags: c_int,
    /// The user who started the query.
    pub user: User,
}

impl Running {
    fn state(&self) -> &pg_sys::CustomScanState {
        // SAFETY: it lives as long as the query.
        unsafe { &*self.state }
    }

    pub(super) fn plan(&self) -> &pg_sys::CustomScan {
        // SAFETY: it lives as long as the query.
        unsafe { &*self.state().ss.ps.plan.cast() }
    }

    fn executor(&self) -> &pg_sys::EState {
        // SAFETY: it lives as long as the query.
        unsafe { &*self.state().ss.ps.state }
    }

    pub fn memory(self) -> Memory {
        // SAFETY: it lives as long as the query.
        unsafe { Memory::new(self.executor().es_query_cxt) }
    }

    pub fn snapshot(self) -> Snapshot {
        // SAFETY: it lives as long as the query.
        unsafe { Snapshot::new(self.executor().es_snapshot) }
    }

    pub fn evaluator(self) -> Evaluator {
        // SAFETY: a custom node has its expression context.
        unsafe { Evaluator::of(self.state.cast()) }
    }

    pub fn detached_evaluator(self) -> Evaluator {
        // SAFETY: it lives as long as the query.
        unsafe { Evaluator::detached(self.state().ss.ps.state) }
    }

    pub fn private(self) -> Vec<Node> {
        // SAFETY: the planning callback made this list.
        unsafe { Node::all(self.plan().custom_private) }.split_off(2)
    }

    pub fn expressions(self, list: usize) -> Vec<Node> {
        // SAFETY: the planning callback made this list of lists.
        unsafe {
            Node::all(
                items::<pg_sys::List>(self.plan().custom_exprs).nth(list).expect("the plan has the list"),
            )
        }
    }

    pub fn conditions(self) -> Vec<Node> {
        // SAFETY: it is a list of expressions.
        unsafe { Node::all(self.plan().scan.plan.qual) }
    }

    pub fn targets(self) -> Vec<Node> {
        // SAFETY: it is a target list.
        unsafe { Node::of_targets(self.plan().scan.plan.targetlist) }
    }

    /// The columns that [`super::custom::Described`] named.
    pub fn columns(self) -> Vec<Node> {
        // SAFETY: it is a target list.
        unsafe { Node::of_targets(self.plan().custom_scan_tlist) }
    }

    /// See [`super::custom::Offer::penalty`].
    pub fn penalty(self) -> f64 {
        // SAFETY: the planning callback made this list.
        unsafe {
            Node::new(items::<pg_sys::Node>(self.plan().custom_private).nth(1).expect("the plan has it"))
        }
        .unpacked()
    }

    pub fn has_table(self) -> bool {
        self.plan().scan.scanrelid > 0
    }

    /// The table of a scan, and its index in the range table.
    pub fn table(&self) -> (Relation<'_>, u32) {
        assert!(self.has_table());
        // SAFETY: the executor has opened it for the query.
        (unsafe { Relation::new(self.state().ss.ss_currentRelation) }, self.plan().scan.scanrelid)
    }

    /// Returns the virtual slot for the node's rows before projection.
    pub fn row(self) -> Slot {
        // SAFETY: it lives as long as the query.
        unsafe { Slot::new(self.state().ss.ss_ScanTupleSlot) }
    }

    /// Returns the virtual slot for the node's output.
    pub fn output(self) -> Slot {
        // SAFETY: it lives as long as the query.
        unsafe { Slot::new(self.state().ss.ps.ps_ResultTupleSlot) }
    }

    /// A new slot for heap tuples of a table, and a virtual one for their values.
    pub fn table_slots(self, table: Relation) -> [Slot; 2] {
        // SAFETY: the executor releases them at the end.
        [&raw const pg_sys::TTSOpsHeapTuple, &raw const pg_sys::TTSOpsVirtual].map(|kind| unsafe {
            Slot::new(pg_sys::ExecInitExtraTupleSlot(self.state().ss.ps.state, table.descriptor(), kind))
        })
    }

    /// Adds to "Rows Removed by Filter".
    pub fn count_filtered(self) {
        // SAFETY: it is NULL or this node's.
        if let Some(instrument) = unsafe { self.state().ss.ps.instrument.as_mut() } {
            instrument.nfiltered1 += 1.0;
        }
    }

    /// Starts one of the offer's children. EXPLAIN shows only those that have been started.
    pub fn start_child(self, number: usize) -> Child {
        // SAFETY: the plan is this node's child, and is made in the query's memory.
        self.memory().within(|| unsafe {
            let plan = items(self.plan().custom_plans).nth(number).expect("the plan has the child");
            // No node reads this flag, but a scan of a WITH query that has rows already takes it for a new demand.
            let flags = self.flags & !(pg_sys::EXEC_FLAG_SKIP_TRIGGERS as c_int);
            let child = pg_sys::ExecInitNode(plan, self.state().ss.ps.state, flags);
            (*self.state).custom_ps = pg_sys::lappend((*self.state).custom_ps, child.cast());
            Child::new(child, self.state.cast())
        })
    }

    /// Makes EXPLAIN show this node, which lies somewhere below, in place of all children.
    pub fn show_only(self, below: Child) {
        // SAFETY: the list is made in the query's memory.
        self.memory().within(|| unsafe { (*self.state).custom_ps = list_of([below.raw()]) })
    }

    /// Whether the rescan under way is for a parameter that has changed.
    pub fn has_changed(self) -> bool {
        !self.state().ss.ps.chgParam.is_null()
    }

    /// Whether the query is being fetched from by name, so that `WHERE CURRENT OF` could ask for its row.
    pub fn is_cursor(self) -> bool {
        // SAFETY: each pointer is NULL or valid while its portal runs, and a portal has a name.
        unsafe {
            pg_sys::ActivePortal.as_ref().is_some_and(|portal| {
                *portal.name != 0
                    && portal.queryDesc.as_ref().is_some_and(|query| query.estate == self.state().ss.ps.state)
            })
        }
    }

    /// Whether the query runs under EXPLAIN ANALYZE, or something else that counts its nodes' rows.
    pub fn is_analyzed(self) -> bool {
        self.executor().es_instrument != 0
    }
}
