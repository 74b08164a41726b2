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
    ($scan:expr, $inner:ident => $work:expr) => {
        match $scan {
            Scan::Table($inner) => $work,
            Scan::Star($inner) => $work,
        }
    };
}

impl Scan {
    /// Tells a fused scan where its groups go.
    pub fn attach(&mut self, combiner: &Shared<Combiner>) {
        either!(self, scan => scan.attach(combiner))
    }

    fn give_loader(&mut self, loader: &Shared<Loader>) {
        if let Self::Table(scan) = self {
            scan.loader = Some(loader.clone());
        }
    }

    fn give_sides(&mut self, sides: &Shared<Vec<BuildSide>>) {
        if let Self::Table(scan) = self {
            scan.sides = sides.clone();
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
        either!(self, scan => scan.next())
    }

    fn rescan(&mut self) {
        either!(self, scan => scan.rescan())
    }

    fn end(&mut self) {
        either!(self, scan => scan.end())
    }

    fn explain(&self, explain: &Explain) {
        either!(self, scan => scan.explain(explain))
    }
}

/// Where the device's columns come from.
#[derive(Debug, Clone, Serialize, Deserialize)]
enum Origin {
    Index(u32),
    /// These attributes are read from the heap for each query.
    Heap(Vec<i16>),
}

/// The description of the scan that its path carries.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Choice {
    origin: Origin,
    /// The attributes that the fallback gives; `None` where there is no fallback.
    fallback: Option<Vec<i16>>,
    joins: Option<planning::Joins>,
    fusion: Option<Fusion>,
    top_n: Option<planning::TopN>,
    /// Whether the scan reads a build side from the index and passes the values straight to the star join
    /// above. It then returns only the rows that it could not pass on.
    feeds: bool,
    /// Whether the scan adds bounds to the [`tally`] instead of returning rows. It then returns only the rows
    /// that it could not count.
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

/// The description of the scan that its plan carries.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Spec {
    choice: Choice,
    plan: Plan,
    aggregation: Option<Aggregation>,
    order: Option<Order>,
    /// The positions and types of the index's columns that the scan passes to a star join.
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
