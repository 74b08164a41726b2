//! The callbacks of a custom plan node, written once, behind a trait.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr;

use pgrx::pg_sys::{self, NodeTag};

use super::callees::Callees;
use super::child::Child;
use super::explain::Explain;
use super::privileges::User;
use super::running::Running;
use crate::pg::entry::enter;
use crate::pg::memory::make_node;
use crate::pg::nodes::list::list_of;
use crate::pg::nodes::node::{Node, target_list};
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::{Clause, Outer, Rel};
use crate::pg::storage::slot::Slot;

/// A path that is offered to the planner.
pub struct Offer {
    pub outer: Option<Outer>,
    pub rows: f64,
    pub startup_cost: f64,
    pub total_cost: f64,
    pub children: Vec<Path>,
    /// By how much the cost of its fallback exceeds its own, as a measure of time.
    pub penalty: f64,
    /// The nodes that are passed on to [`Custom::plan`].
    pub notes: Vec<Node>,
}

/// A plan node, as [`Custom::plan`] describes it.
pub struct Described {
    /// The columns of the node's rows, or `None` if they are those of its relation.
    pub columns: Option<Vec<Node>>,
    /// The conditions that PostgreSQL checks for each row.
    pub conditions: Vec<Node>,
    /// Lists of expressions that the node evaluates or shows. The planner replaces any part of them that is
    /// equal to one of `columns` by a reference to the node's row.
    pub expressions: Vec<Vec<Node>>,
    /// The functions that the device computes instead of PostgreSQL.
    pub callees: Callees,
    /// Nodes that the planner leaves as they are.
    pub private: Vec<Node>,
}

pub trait Custom: Sized + 'static {
    const NAME: &CStr;
    /// Whether the planner may give the node any target list.
    const PROJECTS: bool;

    /// `clauses` are in the order in which they must be checked.
    fn plan(rel: Rel, notes: &[Node], clauses: &[Clause]) -> Described;
    fn begin(node: Running) -> Self;
    fn next(&mut self) -> Option<Slot>;
    fn rescan(&mut self);
    /// Releases the node's resources. After an error it is not called, and the value is only dropped.
    ///
    /// # Safety
    /// Afterwards the value is only dropped.
    unsafe fn end(&mut self);
    fn explain(&self, explain: &Explain);
}

pub fn register<C: Custom>() {
    // SAFETY: the methods are static.
    unsafe { pg_sys::RegisterCustomScanMethods(Methods::<C>::PLAN) }
}

/// Makes a custom path for `rel` that outputs the relation's target.
pub fn path<C: Custom>(rel: Rel, offer: Offer) -> Path {
    // SAFETY: the struct is that of its tag, and is filled with the planner's own.
    unsafe {
        let custom = &mut *make_node::<pg_sys::CustomPath>(NodeTag::T_CustomPath);
        let path = &mut custom.path;
        (path.pathtype, path.parent, path.pathtarget) =
            (NodeTag::T_CustomScan, rel.raw(), (*rel.raw()).reltarget);
        path.param_info = offer.outer.map_or(ptr::null_mut(), |outer| rel.parameters(outer));
        (path.rows, path.startup_cost, path.total_cost) = (offer.rows, offer.startup_cost, offer.total_cost);
        custom.flags = if C::PROJECTS { pg_sys::CUSTOMPATH_SUPPORT_PROJECTION } else { 0 };
        custom.custom_paths = list_of(offer.children.iter().map(|child| child.raw()));
        (custom.custom_private, custom.methods) =
            (Node::list(&[&[Node::packed(&offer.penalty)], &offer.notes[..]].concat()), Methods::<C>::PATH);
        Path::new(custom)
    }
}

/// The [`Offer::penalty`] of one of our paths.
pub fn penalty(path: Path) -> f64 {
    assert_eq!(path.tag(), NodeTag::T_CustomPath);
    // SAFETY: the struct is that of its tag, and its list is one of nodes.
    unsafe { Node::all((*path.raw().cast::<pg_sys::CustomPath>()).custom_private) }.remove(0).unpacked()
}

/// The notes of a path, if it is one of this kind.
pub fn notes<C: Custom>(path: Path) -> Option<Vec<Node>> {
    // SAFETY: the struct is that of its tag, and a path of this kind has a list of nodes.
    unsafe {
        let custom =
            (path.tag() == NodeTag::T_CustomPath).then(|| &*path.raw().cast::<pg_sys::CustomPath>())?;
        (CStr::from_ptr((*custom.methods).CustomName) == C::NAME)
            .then(|| Node::all(custom.custom_private).split_off(1))
    }
}

impl Child {
    /// Calls `visit` with this node, if it is a custom one of kind `C`.
    pub fn visit<C: Custom>(self, visit: impl FnOnce(&mut C)) {
        // SAFETY: the struct is that of its tag, and a custom node's name tells which kind it is.
        unsafe {
            if (*self.raw()).type_ == NodeTag::T_CustomScanState
                && CStr::from_ptr((*(*self.raw().cast::<pg_sys::CustomScanState>()).methods).CustomName)
                    == C::NAME
            {
                visit(&mut *(*self.raw().cast::<State<C>>()).custom);
            }
        }
    }

    /// Calls `visit` with each node of kind `C` that is this child, or lies below it through Result and Append nodes.
    pub fn each<C: Custom>(self, visit: &mut dyn FnMut(&mut C)) {
        self.visit(&mut *visit);
        self.passing_inputs().into_iter().for_each(|child| child.each(visit));
    }
}

#[repr(C)]
struct State<C> {
    base: pg_sys::CustomScanState,
    custom: *mut C,
}

struct Methods<C>(PhantomData<C>);

// SAFETY, for every callback: PostgreSQL passes the structs that the others have made.
impl<C: Custom> Methods<C> {
    const PATH: &pg_sys::CustomPathMethods = &pg_sys::CustomPathMethods {
        CustomName: C::NAME.as_ptr(),
        PlanCustomPath: Some(Self::plan),
        ReparameterizeCustomPathByChild: None,
    };
    const PLAN: &pg_sys::CustomScanMethods = &pg_sys::CustomScanMethods {
        CustomName: C::NAME.as_ptr(),
        CreateCustomScanState: Some(Self::create),
    };
    const EXECUTION: &pg_sys::CustomExecMethods = &pg_sys::CustomExecMethods {
        CustomName: C::NAME.as_ptr(),
        BeginCustomScan: Some(Self::begin),
        ExecCustomScan: Some(Self::next),
        EndCustomScan: Some(Self::end),
        ReScanCustomScan: Some(Self::rescan),
        ExplainCustomScan: Some(Self::explain),
        MarkPosCustomScan: None,
        RestrPosCustomScan: None,
        EstimateDSMCustomScan: None,
        InitializeDSMCustomScan: None,
        ReInitializeDSMCustomScan: None,
        InitializeWorkerCustomScan: None,
        ShutdownCustomScan: None,
    };

    unsafe extern "C-unwind" fn plan(
        root: *mut pg_sys::PlannerInfo,
        raw: *mut pg_sys::RelOptInfo,
        path: *mut pg_sys::CustomPath,
        targets: *mut pg_sys::List,
        clauses: *mut pg_sys::List,
        children: *mut pg_sys::List,
    ) -> *mut pg_sys::Plan {
        // SAFETY: see above.
        unsafe {
            enter(|| {
                let notes = Node::all((*path).custom_private);
                let described = C::plan(Rel::new(root, raw), &notes[1..], &Clause::all(clauses));
                let plan = &mut *make_node::<pg_sys::CustomScan>(NodeTag::T_CustomScan);
                (plan.scan.plan.targetlist, plan.scan.plan.qual) =
                    (targets, Node::list(&described.conditions));
                match described.columns {
                    Some(columns) => plan.custom_scan_tlist = target_list(&columns),
                    None => plan.scan.scanrelid = (*raw).relid,
                }
                plan.custom_exprs = list_of(described.expressions.iter().map(|list| Node::list(list)));
                (plan.flags, plan.custom_plans) = ((*path).flags, children);
                let private = [vec![Node::packed(&described.callees), notes[0]], described.private].concat();
                (plan.custom_private, plan.methods) = (Node::list(&private), Self::PLAN);
                ptr::from_mut(plan).cast()
            })
        }
    }

    unsafe extern "C-unwind" fn create(_plan: *mut pg_sys::CustomScan) -> *mut pg_sys::Node {
        // SAFETY: the struct begins with that of its tag.
        unsafe {
            enter(|| {
                let state = make_node::<State<C>>(NodeTag::T_CustomScanState);
                (*state).base.methods = Self::EXECUTION;
                state.cast()
            })
        }
    }

    unsafe extern "C-unwind" fn begin(
        state: *mut pg_sys::CustomScanState,
        _executor: *mut pg_sys::EState,
        flags: c_int,
    ) {
        // SAFETY: see above. The value ends with the query's memory, also after an error.
        unsafe {
            enter(|| {
                let node = Running { state, flags, user: User::current() };
                (*state.cast::<State<C>>()).custom = node.memory().keep(C::begin(node));
                Node::all(node.plan().custom_private)[0].unpacked::<Callees>().require_execute();
            })
        }
    }

    unsafe fn with<T>(state: *mut pg_sys::CustomScanState, work: impl FnOnce(&mut C) -> T) -> T {
        // SAFETY: `begin` has run, and the executor does not re-enter a node.
        unsafe { enter(|| work(&mut *(*state.cast::<State<C>>()).custom)) }
    }

    unsafe extern "C-unwind" fn next(state: *mut pg_sys::CustomScanState) -> *mut pg_sys::TupleTableSlot {
        // SAFETY: see above.
        unsafe { Self::with(state, |custom| custom.next().map_or(ptr::null_mut(), Slot::raw)) }
    }

    unsafe extern "C-unwind" fn rescan(state: *mut pg_sys::CustomScanState) {
        // SAFETY: see above.
        unsafe { Self::with(state, C::rescan) }
    }

    unsafe extern "C-unwind" fn end(state: *mut pg_sys::CustomScanState) {
        // SAFETY: see above. This is the last call that the node gets.
        unsafe { Self::with(state, |custom| custom.end()) }
    }

    unsafe extern "C-unwind" fn explain(
        state: *mut pg_sys::CustomScanState,
        ancestors: *mut pg_sys::List,
        output: *mut pg_sys::ExplainState,
    ) {
        // SAFETY: see above.
        unsafe {
            Self::with(state, |custom| custom.explain(&Explain::new(output, (*state).ss.ps.plan, ancestors)))
        }
    }
}
