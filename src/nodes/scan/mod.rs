//! `Custom Scan (OpenCLScan)`: the rows of one [`table`] that pass its conditions, or of a [`star`] join.
//!
//! Under an `OpenCLAggregate` it is *fused*: it hands its segments to the parent, which aggregates them on
//! the device, and returns only the rows that PostgreSQL must aggregate itself.

mod conditions;
mod explain;
pub mod paths;
mod planning;
mod request;
pub mod spec;
pub mod star;
mod stream;
mod table;
pub mod tally;

use std::ffi::CStr;

use super::shared::{Collector, Shared};
use crate::eval::build_side::BuildSide;
use crate::eval::loader::Loader;
use crate::pg::executor::custom::{Custom, Described, Running};
use crate::pg::executor::explain::Explain;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{Clause, Rel};
use crate::pg::storage::slot::Slot;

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
    pub fn attach(&mut self, collector: &Shared<Collector>) {
        either!(self, scan => scan.attach(collector))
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

    unsafe fn end(&mut self) {
        // SAFETY: the caller's promise.
        unsafe { either!(self, scan => scan.end()) }
    }

    fn explain(&self, explain: &Explain) {
        either!(self, scan => scan.explain(explain))
    }
}
