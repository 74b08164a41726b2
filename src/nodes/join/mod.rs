//! `Custom Scan (OpenCLJoin)`: the rows of a tree of joins, and the planning of such trees for `OpenCLAggregate` too.
//!
//! PostgreSQL supplies the legal [`order`]s of the joins and its estimates. The [`builder`] turns the relations of all levels
//! of the query into [`algebra`], and [`lowering`] that into the device's operators. The tree reads the indexes itself, so
//! the node's children are only the inputs that PostgreSQL's plans give, and last the fallback.

mod algebra;
mod builder;
pub mod explain;
pub mod grouped;
mod joins;
mod levels;
mod lowering;
pub mod order;
pub mod paths;
mod planning;
mod scan_columns;
mod set_operations;
mod subqueries;
mod tables;

use std::ffi::CStr;

pub use planning::TreeSpec;
use serde::{Deserialize, Serialize};

use super::declined::Use;
use super::fallback::{self, Fallback};
use super::limit::Wanted;
use super::operators::operators;
use crate::device::Counters;
use crate::error::Result;
use crate::exec::join::Joiner;
use crate::pg::check_for_interrupts;
use crate::pg::executor::child::Child;
use crate::pg::executor::custom::{Custom, Described};
use crate::pg::executor::evaluator::{Compiled, Evaluator};
use crate::pg::executor::explain::Explain;
use crate::pg::executor::running::Running;
use crate::pg::executor::store::Store;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{Clause, Rel};
use crate::pg::storage::slot::Slot;
use crate::plan::Plan;
use crate::plan::joins::{Expressions, Fetched};
use crate::stats::Outcome;

#[derive(Serialize, Deserialize)]
struct Spec {
    tree: TreeSpec,
    top_n: Plan,
    /// The columns of the node's row that are not fetched, and their expressions of the tree's columns.
    positions: Vec<usize>,
    values: Expressions,
    /// How many columns the row has, and how many expressions the limit. The path's notes have those, and then the tree's.
    widths: [usize; 2],
}

/// The plan's one list of expressions.
const LIMITS: usize = 0;

impl TreeSpec {
    /// Starts the tree's children. `nodes` are its expressions.
    pub fn begin(self, node: Running, nodes: &[Node]) -> (Joiner, Vec<Fetched>) {
        let children = (0..self.children).map(|number| node.start_child(number)).collect();
        (Joiner::new(node, self.tree, nodes, children), self.fetched)
    }
}

enum Phase {
    Fresh,
    Rows,
    Fallback(Child),
}

pub struct Join {
    node: Running,
    joiner: Joiner,
    fetched: Vec<Fetched>,
    top_n: Plan,
    wanted: Wanted,
    evaluator: Evaluator,
    values: Vec<(usize, Compiled)>,
    /// All rows are there before the first goes out, so falling back repeats none.
    store: Store,
    /// This context lasts until the next rescan.
    memory: Memory,
    counters: Counters,
    fallback: Fallback,
    phase: Phase,
}

impl Join {
    fn compute(&mut self) -> Result<()> {
        let (limit, penalty, columns) =
            (self.wanted.rows(), self.fallback.penalty(), self.joiner.columns(&[]));
        let (Self { joiner, store, counters, top_n, .. }, alternative) =
            (self, fallback::alternative(penalty, &columns));
        joiner.load(counters, alternative.as_ref())?;
        joiner.attempt(counters, alternative.as_ref(), |run| {
            store.clear();
            run.rows(top_n, limit, &mut |row| {
                // SAFETY: the store is one for the last operator's columns.
                unsafe { store.add(row) };
                Ok(())
            })
        })?;
        joiner.count_scans();
        Ok(())
    }

    pub fn report(&self, outcome: &mut Outcome) {
        self.fallback.report(&self.counters, self.joiner.tree.secured, outcome)
    }

    fn start(&mut self) -> Phase {
        if let Some(child) = self.fallback.taken_for_good() {
            return Phase::Fallback(child);
        }
        let memory = self.memory;
        let Err(error) = memory.within(|| self.compute()) else { return Phase::Rows };
        self.store.clear();
        Phase::Fallback(self.fallback.start(fallback::reason_for(&error, "")))
    }

    fn fill(&mut self, row: Slot) -> Option<()> {
        let (joined, memory) = (self.store.next()?, self.node.evaluator().row_memory());
        self.evaluator.focus(joined);
        // SAFETY: each value is of its column's type, and the row is cleared before the store, the heap or the memory move on.
        unsafe {
            self.values.iter().for_each(|&(position, value)| {
                row.set(position, memory.within(|| self.evaluator.value(value)))
            });
            self.fetched
                .iter()
                .for_each(|fetched| self.joiner.fetch_late(fetched, joined.get(fetched.row_number), row));
            row.mark_filled();
        }
        Some(())
    }
}

impl Custom for Join {
    const NAME: &CStr = c"OpenCLJoin";
    const PROJECTS: bool = true;

    fn plan(rel: Rel, notes: &[Node], _clauses: &[Clause]) -> Described {
        let Spec { tree, widths, .. } = notes[0].unpacked();
        let (columns, rest) = notes[1..].split_at(widths[0]);
        let (amounts, nodes) = rest.split_at(widths[1]);
        tree.record_use(rel, Use::Join);
        Described {
            columns: Some(columns.into()),
            conditions: Vec::new(),
            expressions: vec![amounts.into()],
            callees: tree.callees,
            private: [&notes[..1], nodes].concat(),
        }
    }

    fn begin(node: Running) -> Self {
        let (private, evaluator) = (node.private(), node.detached_evaluator());
        let Spec { tree, top_n, positions, values, .. } = private[0].unpacked();
        let fallback = Fallback::new(node, tree.children);
        let (joiner, fetched) = tree.begin(node, &private[1..]);
        let values = positions
            .into_iter()
            .zip(joiner.nodes(&values).iter().map(|&value| evaluator.compile(value)))
            .collect();
        let root = joiner.tree.operators.last().expect("a tree has an operator");
        Self {
            node,
            // SAFETY: the current context is the query's.
            store: unsafe { Store::new(joiner.nodes(&root.columns)) },
            joiner,
            fetched,
            top_n,
            wanted: Wanted::new(node, LIMITS),
            evaluator,
            values,
            memory: Memory::child(),
            counters: Counters::default(),
            fallback,
            phase: Phase::Fresh,
        }
    }

    fn next(&mut self) -> Option<Slot> {
        if let Phase::Fresh = self.phase {
            self.phase = self.start();
        }
        let (evaluator, row) = (self.node.evaluator(), self.node.row());
        check_for_interrupts();
        row.clear();
        // SAFETY: the executor is done with the previous row once it asks for the next.
        unsafe { evaluator.row_memory().reset() };
        match self.phase {
            // SAFETY: the fallback gives the node's columns, and moves on only at the next call.
            Phase::Fallback(child) => unsafe { row.show(child.next()?, row.width()) },
            _ => self.fill(row)?,
        }
        evaluator.focus(row);
        Some(evaluator.project(row))
    }

    fn rescan(&mut self) {
        self.node.row().clear();
        self.joiner.stop();
        self.fallback.rescan();
        if matches!(self.phase, Phase::Rows) && !self.node.has_changed() {
            return self.store.rewind();
        }
        self.joiner.children().iter().for_each(|child| child.rescan());
        // SAFETY: the context held the operands' values, which are evaluated again.
        unsafe { self.memory.reset() };
        self.phase = Phase::Fresh;
    }

    unsafe fn end(&mut self) {
        self.node.row().clear();
        self.store.clear();
        // SAFETY: the caller's promise.
        unsafe {
            self.joiner.end();
            self.fallback.end();
        }
    }

    fn explain(&self, output: &Explain) {
        self.wanted.explain(output);
        let mut above = operators(&self.top_n.tree, &[]);
        above.pop();
        output.operators(above, vec![explain::operator(&self.joiner, self.joiner.tree.operators.len() - 1)]);
        explain::counts(output, &self.joiner, &self.counters);
        self.fallback.explain(output);
    }
}
