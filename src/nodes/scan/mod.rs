//! `Custom Scan (OpenCLScan)`: the rows of one [`table`] that pass its conditions, or of a [`star`] join.
//!
//! Under an `OpenCLAggregate` it is *fused*: the device aggregates the rows, the groups go straight
//! to the parent, and the scan returns only the rows that PostgreSQL must aggregate itself.

mod conditions;
mod explain;
mod paths;
mod planning;
mod request;
pub mod star;
mod stream;
mod table;
pub mod tally;

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use opencl_ext_core::plan::{Aggregation, Order};
use serde::{Deserialize, Serialize};

pub use paths::{fused, offer, plan_explicitly};
pub use planning::Fusion;

use crate::eval::build_side::BuildSide;
use crate::eval::loader::Loader;
use crate::exec::combine::Combiner;
use crate::pg::executor::custom::{Custom, Described, Running};
use crate::pg::executor::explain::Explain;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{Clause, IndexInfo, Rel};
use crate::pg::storage::slot::Slot;
use crate::plan::Plan;
use crate::types::Type;

/// What a node shares with the scans below it.
pub type Shared<T> = Rc<RefCell<T>>;

pub enum Scan {
    Table(Box<table::TableScan>),
    Star(Box<star::StarScan>),
}

macro_rules! either {
    ($scan:expr, $own:ident => $work:expr) => {
        match $scan {
            Scan::Table($own) => $work,
            Scan::Star($own) => $work,
        }
    };
}

impl Scan {
    /// Tells a fused scan where its groups go.
    pub fn attach(&mut self, combiner: &Shared<Combiner>) {
        either!(self, own => own.attach(combiner))
    }

    fn give_loader(&mut self, loader: &Shared<Loader>) {
        if let Self::Table(own) = self {
            own.loader = Some(loader.clone());
        }
    }

    fn give_sides(&mut self, sides: &Shared<Vec<BuildSide>>) {
        if let Self::Table(own) = self {
            own.sides = sides.clone();
        }
    }
}

impl Custom for Scan {
    const NAME: &CStr = c"OpenCLScan";
    const PROJECTS: bool = true;

    fn plan(rel: Rel, notes: &[Node], clauses: &[Clause]) -> Described {
        if rel.is_join() { star::plan(notes) } else { planning::plan(rel, notes, clauses) }
    }

    fn begin(node: Running) -> Self {
        match node.has_table() {
            true => Self::Table(Box::new(table::TableScan::begin(node))),
            false => Self::Star(Box::new(star::StarScan::begin(node))),
        }
    }

    fn next(&mut self) -> Option<Slot> {
        either!(self, own => own.next())
    }

    fn rescan(&mut self) {
        either!(self, own => own.rescan())
    }

    fn end(&mut self) {
        either!(self, own => own.end())
    }

    fn explain(&self, explain: &Explain) {
        either!(self, own => own.explain(explain))
    }
}

/// Where the device's columns come from.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Origin {
    Index(u32),
    /// These attributes are read from the heap for each query.
    Heap(Vec<i16>),
}

/// What a path says of the scan.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Choice {
    origin: Origin,
    /// The attributes that the fallback gives; `None` where there is no fallback.
    fallback: Option<Vec<i16>>,
    joins: Option<planning::Joins>,
    fusion: Option<Fusion>,
    top_n: Option<planning::TopN>,
    /// Whether it hands a star join above the values of the expressions that travel beside it, for all
    /// rows but those that it returns.
    feeds: bool,
    /// Whether it only adds bounds to the [`tally`], for all rows but those that it returns.
    estimates: bool,
}

impl Choice {
    fn from(origin: Origin) -> Self {
        Self {
            origin,
            fallback: None,
            joins: None,
            fusion: None,
            top_n: None,
            feeds: false,
            estimates: false,
        }
    }

    fn of(index: IndexInfo) -> Self {
        Self::from(Origin::Index(index.oid().to_u32()))
    }
}

/// Who evaluates one of the conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum Placement {
    Device,
    /// The device rules out some rows, and PostgreSQL decides the rest.
    Both,
    Postgres,
}

/// What a plan says of the scan.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Spec {
    choice: Choice,
    plan: Plan,
    aggregation: Option<Aggregation>,
    order: Option<Order>,
    /// The index's columns that it feeds.
    fed: Option<(Vec<usize>, Vec<Type>)>,
    /// For each condition, in the order in which they must be checked.
    placements: Vec<Placement>,
    /// Whether counts would reveal rows that row security hides.
    secured: bool,
}

/// The plan's lists of expressions.
const DEVICE_CONDITIONS: usize = 0;
const OPERANDS: usize = 1;
const LIMITS: usize = 2;
