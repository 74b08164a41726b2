//! `Custom Scan (OpenCLAggregate)`: GROUP BY and aggregates of one table, partitioned or not, or of a star join.
//!
//! Its first child is the table's scan, or an Append of its partitions' scans, so PostgreSQL prunes as
//! ever. Fused scans hand over groups; whatever rows come through the child, from a partition with
//! no index or because the device could not decide them, are added to those groups. Its second child
//! is the fallback.

pub mod paths;

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::fallback::{self, Fallback};
use super::limit::Wanted;
use super::scan::Scan;
use super::shared::Shared;
use crate::exec::combine::{Combiner, Shape};
use crate::exec::top_groups::{Ranking, TopGroups};
use crate::pg::check_for_interrupts;
use crate::pg::executor::callees::Callees;
use crate::pg::executor::custom::{Child, Custom, Described, Running};
use crate::pg::executor::explain::Explain;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{Clause, Rel};
use crate::pg::storage::slot::Slot;

#[derive(Serialize, Deserialize)]
struct Spec {
    shape: Shape,
    /// If only the first groups are wanted: in what order, and how many expressions the limit has.
    ranking: Option<Ranking>,
    amounts: usize,
    /// The keys in whose order it gives its groups.
    sorted_by: Vec<Ranking>,
    /// The operators that GROUP BY compares its keys by.
    equalities: Vec<u32>,
}

/// The plan's one list of expressions.
const LIMITS: usize = 0;

enum Phase {
    Fresh,
    /// The number of the next group.
    Groups(usize),
    Sorted(std::vec::IntoIter<u32>),
    TopGroups(TopGroups),
    Fallback(Child),
}

pub struct Aggregate {
    node: Running,
    keys: usize,
    input: Child,
    combiner: Shared<Combiner>,
    ranking: Option<Ranking>,
    sorted_by: Vec<Ranking>,
    wanted: Wanted,
    fallback: Fallback,
    phase: Phase,
    rows_added: u64,
}

impl Aggregate {
    fn start(&mut self) -> Phase {
        if let Some(child) = self.fallback.taken_for_good() {
            return Phase::Fallback(child);
        }
        while let Some(row) = self.input.next() {
            check_for_interrupts();
            let mut combiner = self.combiner.borrow_mut();
            if combiner.abandoned.is_none() {
                self.rows_added += 1;
                // SAFETY: the path has made the child give the keys and the arguments.
                let added = unsafe { combiner.add_row(row) };
                combiner.abandoned = added.err().map(|error| fallback::excuse(&error, ""));
            }
            if combiner.abandoned.is_some() {
                break;
            }
        }
        let abandoned = self.combiner.borrow_mut().abandoned.take();
        if let Some(reason) = abandoned {
            self.combiner.borrow_mut().clear();
            return Phase::Fallback(self.fallback.start(reason));
        }
        if !self.sorted_by.is_empty() {
            let groups = self.combiner.borrow().sorted(&self.sorted_by);
            return Phase::Sorted(groups.unwrap_or_else(|error| error.report("").raise()).into_iter());
        }
        let top_groups =
            self.ranking.and_then(|ranking| self.combiner.borrow().top_groups(ranking, self.wanted.rows()?));
        top_groups.map_or(Phase::Groups(0), Phase::TopGroups)
    }
}

impl Custom for Aggregate {
    const NAME: &CStr = c"OpenCLAggregate";
    /// Its output then stays the same as the fallback's.
    const PROJECTS: bool = false;

    /// `notes` are the spec, the keys and aggregates, the limit, and then the conditions of HAVING.
    fn plan(_rel: Rel, notes: &[Node], _clauses: &[Clause]) -> Described {
        let Spec { shape, amounts, equalities, .. } = notes[0].unpacked();
        let (columns, rest) = notes[1..].split_at(shape.keys.len() + shape.calls.len());
        let (amounts, having) = rest.split_at(amounts);
        let mut callees = Callees::of(columns);
        equalities.into_iter().for_each(|operator| callees.add_operator(operator.into()));
        // The limit is evaluated before there is a row, so it must not be made to read a key. Such a key is
        // the same in every group, and whatever else uses it then evaluates it anew.
        let in_limit =
            |column: Node| amounts.iter().any(|amount| amount.contains(&mut |node| node == column));
        Described {
            columns: Some(
                columns.iter().map(|&own| if in_limit(own) { own.disguised() } else { own }).collect(),
            ),
            callees,
            conditions: having.into(),
            expressions: vec![amounts.into()],
            private: notes[0],
        }
    }

    fn begin(node: Running) -> Self {
        let Spec { shape, ranking, sorted_by, .. } = node.private().unpacked();
        let (input, combiner) = (node.start_child(0), Rc::new(RefCell::new(Combiner::new(&shape))));
        input.each(&mut |scan: &mut Scan| scan.attach(&combiner));
        Self {
            node,
            keys: shape.keys.len(),
            input,
            combiner,
            ranking,
            sorted_by,
            wanted: Wanted::new(node, LIMITS),
            fallback: Fallback::new(node, 1),
            phase: Phase::Fresh,
            rows_added: 0,
        }
    }

    fn next(&mut self) -> Option<Slot> {
        let (evaluator, row) = (self.node.evaluator(), self.node.row());
        loop {
            let group = match &mut self.phase {
                Phase::Fresh => {
                    self.phase = self.start();
                    continue;
                }
                Phase::Fallback(child) => {
                    // The parent expects the kind of slot that this node has declared.
                    let (own, output) = (child.next()?, self.node.output());
                    output.clear();
                    // SAFETY: the fallback gives the node's output, and moves on only at the next call.
                    unsafe { output.show(own, output.width()) };
                    return Some(output);
                }
                Phase::Groups(next) => std::mem::replace(next, *next + 1),
                Phase::Sorted(groups) => groups.next()? as usize,
                Phase::TopGroups(top_groups) => top_groups.next()?,
            };
            check_for_interrupts();
            row.clear();
            // SAFETY: the executor is done with the previous row once it asks for the next.
            unsafe { evaluator.row_memory().reset() };
            // SAFETY: the node's row has the shape's columns, and is cleared before the next reset.
            let finish = || unsafe { self.combiner.borrow().finish(group, row) };
            let finished = evaluator.row_memory().within(finish);
            finished.unwrap_or_else(|error| error.report("").raise()).then_some(())?;
            evaluator.focus(row);
            if evaluator.holds(evaluator.own_conditions()) {
                if let Phase::TopGroups(top_groups) = &mut self.phase {
                    top_groups.count_last();
                }
                return Some(evaluator.project(row));
            }
            self.node.count_filtered();
        }
    }

    fn rescan(&mut self) {
        self.combiner.borrow_mut().clear();
        self.input.rescan();
        self.fallback.rescan();
        self.phase = Phase::Fresh;
    }

    unsafe fn end(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            self.input.end();
            self.fallback.end();
        }
    }

    fn explain(&self, explain: &Explain) {
        explain.expressions(c"Group Key", &self.node.columns()[..self.keys]);
        let columns = self.node.columns();
        explain.expressions(
            c"Sorted By",
            &self.sorted_by.iter().map(|key| columns[key.place]).collect::<Vec<_>>(),
        );
        self.wanted.explain(explain);
        if explain.is_analyzing() {
            explain.count(c"Rows Aggregated by PostgreSQL", self.rows_added);
        }
        self.fallback.explain(explain);
    }
}
