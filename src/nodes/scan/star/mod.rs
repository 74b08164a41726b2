//! The scan of a star join: a fact table, and small tables that each of its rows meets at most once.
//!
//! Its children are the fact table's scan, or an Append of its partitions' scans, then the build sides,
//! and last the fallback. It reads the sides first, and the scans below probe them on the device. It
//! joins whatever rows those return once more, so a row that the device could not decide, or one of a
//! partition without the index, needs no way of its own.

pub mod paths;

use std::cell::RefCell;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Scan;
use crate::error::Result;
use crate::eval::build_side::BuildSide;
use crate::eval::loader::Loader;
use crate::nodes::fallback::{self, Fallback};
use crate::nodes::shared::{Collector, Shared};
use crate::pg::check_for_interrupts;
use crate::pg::executor::callees::Callees;
use crate::pg::executor::child::Child;
use crate::pg::executor::custom::{Described, Running};
use crate::pg::executor::evaluator::Compiled;
use crate::pg::executor::explain::Explain;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::Node;
use crate::pg::planner::join::JoinType;
use crate::pg::storage::slot::Slot;
use crate::types::Type;

#[derive(Debug, Clone, Serialize, Deserialize)]
struct SideSpec {
    join_type: JoinType,
    /// The operator that joins it.
    equality: u32,
    /// The types of the fact table's key, of the side's, and of the side's columns that are read.
    fact_key: Type,
    key: Type,
    columns: Vec<u32>,
}

/// A row is the fact table's columns, and then each side's.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Spec {
    fact_columns: usize,
    sides: Vec<SideSpec>,
    /// For each column that the fallback outputs, its position in a row. This is `None` if there is no
    /// fallback.
    fallback: Option<Vec<usize>>,
}

/// The plan's one list of expressions.
const FACT_KEYS: usize = 0;

/// `notes` are the spec, the columns of a row, the fact table's keys, and then the other conditions.
pub fn plan(notes: &[Node]) -> Described {
    let spec: Spec = notes[0].unpacked();
    let width = spec.fact_columns + spec.sides.iter().map(|side| side.columns.len()).sum::<usize>();
    let (columns, rest) = notes[1..].split_at(width);
    let (keys, conditions) = rest.split_at(spec.sides.len());
    let mut callees = Callees::default();
    spec.sides.iter().for_each(|side| callees.add_operator(side.equality.into()));
    Described {
        columns: Some(columns.into()),
        callees,
        conditions: conditions.into(),
        expressions: vec![keys.into()],
        private: vec![notes[0]],
    }
}

enum Phase {
    Fresh,
    Joining,
    Fallback(Child),
    /// The aggregate above has gone over to its own fallback.
    Abandoned,
}

pub struct StarScan {
    node: Running,
    spec: Spec,
    facts: Child,
    keys: Vec<Compiled>,
    inputs: Vec<Child>,
    sides: Shared<Vec<BuildSide>>,
    /// Where the sides' values are.
    memory: Memory,
    collector: Option<Shared<Collector>>,
    fallback: Fallback,
    phase: Phase,
}

impl StarScan {
    pub fn begin(node: Running) -> Self {
        let (spec, facts): (Spec, _) = (node.private()[0].unpacked(), node.start_child(0));
        let sides = Rc::new(RefCell::new(Vec::new()));
        facts.each(&mut |scan: &mut Scan| scan.give_sides(&sides));
        node.row().set_all_null();
        Self {
            node,
            facts,
            keys: node.expressions(FACT_KEYS).into_iter().map(|key| node.evaluator().compile(key)).collect(),
            inputs: (1..=spec.sides.len()).map(|number| node.start_child(number)).collect(),
            sides,
            memory: Memory::child(),
            collector: None,
            fallback: Fallback::new(node, spec.sides.len() + 1),
            phase: Phase::Fresh,
            spec,
        }
    }

    pub fn attach(&mut self, collector: &Shared<Collector>) {
        self.collector = Some(collector.clone());
        self.facts.each(&mut |scan: &mut Scan| scan.attach(collector));
    }

    fn load(&self) -> Result<Vec<BuildSide>> {
        let load = |(spec, input): (&SideSpec, &Child)| {
            let loader = Rc::new(RefCell::new(Loader::new(spec.key, &spec.columns, self.memory)));
            input.each(&mut |scan: &mut Scan| scan.give_loader(&loader));
            while let Some(row) = input.next() {
                // SAFETY: the path has made the child give the key and these columns.
                unsafe { loader.borrow_mut().add_row(row) }?;
            }
            Ok(loader.borrow_mut().finish(spec.join_type == JoinType::Inner)?)
        };
        self.spec.sides.iter().zip(&self.inputs).map(load).collect()
    }

    fn start(&mut self) -> Phase {
        if let Some(child) = self.fallback.taken_for_good() {
            return Phase::Fallback(child);
        }
        let error = match self.load() {
            Ok(sides) => {
                self.sides.replace(sides);
                return Phase::Joining;
            }
            Err(error) => fallback::excuse(&error, ""),
        };
        // SAFETY: the build sides that were being loaded have been dropped.
        unsafe { self.memory.reset() };
        let Some(collector) = &self.collector else { return Phase::Fallback(self.fallback.start(error)) };
        collector.borrow_mut().abandoned = Some(error);
        Phase::Abandoned
    }

    /// Fills in the build sides' columns of `row`, which already has the fact table's. Returns false if the
    /// row does not join.
    fn join(&self, row: Slot) -> bool {
        let (evaluator, mut column) = (self.node.evaluator(), self.spec.fact_columns);
        self.sides.borrow().iter().zip(&self.spec.sides).zip(&self.keys).all(|((side, spec), &key)| {
            // SAFETY: the key is of that type, which the planner has matched with the side's.
            let found = evaluator.value(key).map_or(0, |key| unsafe { side.row_of(spec.fact_key, key) });
            for value in (found > 0).then(|| side.values(found)).into_iter().flatten() {
                // SAFETY: the row has the side's columns here, and their values last until the next rescan.
                unsafe { row.set(column, value) };
                column += 1;
            }
            (found > 0) != (spec.join_type == JoinType::Anti)
        })
    }

    pub fn next(&mut self) -> Option<Slot> {
        let (evaluator, row) = (self.node.evaluator(), self.node.row());
        loop {
            check_for_interrupts();
            row.clear();
            // SAFETY: the executor is done with the previous row once it asks for the next.
            unsafe { evaluator.row_memory().reset() };
            evaluator.focus(row);
            match self.phase {
                Phase::Fresh => self.phase = self.start(),
                Phase::Abandoned => return None,
                Phase::Fallback(child) => {
                    let child_row = child.next()?;
                    // SAFETY: the fallback gives these columns of the row, and moves on only at the next call.
                    unsafe {
                        for (at, &column) in self.spec.fallback.iter().flatten().enumerate() {
                            row.set(column, child_row.get(at));
                        }
                        row.mark_filled();
                    }
                    return Some(evaluator.project(row));
                }
                Phase::Joining => {
                    // SAFETY: the row begins with the fact table's columns, and is cleared before the child moves on.
                    unsafe { row.show(self.facts.next()?, self.spec.fact_columns) };
                    if evaluator.row_memory().within(|| self.join(row))
                        && evaluator.holds(evaluator.own_conditions())
                    {
                        return Some(evaluator.project(row));
                    }
                }
            }
        }
    }

    fn children(&self) -> impl Iterator<Item = Child> {
        std::iter::once(self.facts).chain(self.inputs.iter().copied())
    }

    pub fn rescan(&mut self) {
        self.children().for_each(Child::rescan);
        self.fallback.rescan();
        self.sides.take();
        // SAFETY: the build sides have been dropped, and the scans below read them only after the next load.
        unsafe { self.memory.reset() };
        self.phase = Phase::Fresh;
    }

    /// # Safety
    /// Afterwards the value is only dropped.
    pub unsafe fn end(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            self.children().for_each(|child| child.end());
            self.fallback.end();
        }
    }

    pub fn explain(&self, explain: &Explain) {
        explain.expressions(c"Join Keys", &self.node.expressions(FACT_KEYS));
        self.fallback.explain(explain);
    }
}
