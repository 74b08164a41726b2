//! `Custom Scan (OpenCLAggregate)`: GROUP BY, aggregates and DISTINCT of one table, partitioned or not, of a tree
//! of joins, or of the groups of another such node.
//!
//! Its first child is the table's scan, or an Append of its partitions' scans, so PostgreSQL prunes as
//! ever. Fused scans hand over their segments; whatever rows come through the child, from a partition with
//! no index or because the device could not decide them, are added to the same groups. Its last child
//! is the fallback.

mod above;
mod compute;
mod nested;
pub mod paths;
mod spec;

use std::cell::RefCell;
use std::ffi::CStr;
use std::rc::Rc;

use compute::{Computation, Source, Started};
use opencl_ext_core::plan::Tree;
use spec::{ABOVE_OPERANDS, LIMITS, NESTED_OPERANDS, Notes, Spec};

use super::fallback::Fallback;
use super::join;
use super::limit::Wanted;
use super::operators::operators;
use super::scan::Scan;
use super::shared::Collector;
use crate::device::Counters;
use crate::error::Result;
use crate::eval::operands::Operands;
use crate::exec::aggregate::{Consumer, Groups, Ranking};
use crate::exec::regroup::Regrouper;
use crate::pg::check_for_interrupts;
use crate::pg::executor::child::Child;
use crate::pg::executor::custom::{Custom, Described};
use crate::pg::executor::explain::{Explain, Operator};
use crate::pg::executor::running::Running;
use crate::pg::executor::sorter::{SortColumn, Sorter};
use crate::pg::fmgr::function::defaults;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{Clause, Rel};
use crate::pg::storage::slot::Slot;
use crate::stats::Outcome;

/// Where a rescan changes only HAVING or the limit, the node keeps up to so many groups instead of computing and
/// narrowing them again each time.
const MAX_KEPT_GROUPS: u64 = 1 << 16;

enum Phase {
    Fresh,
    /// The last scan's groups serve this one too.
    Rewound,
    Groups,
    /// The groups that have passed HAVING, where they could not be sorted as records.
    Sorted(Sorter),
    Fallback(Child),
}

pub struct Aggregate {
    work: Computation,
    fallback: Fallback,
    phase: Phase,
    has_spilled: bool,
    /// How many groups the device has computed for the result at hand, if that can be read again.
    kept: Option<u64>,
}

fn raise<T>(result: Result<T>) -> T {
    result.unwrap_or_else(|error| error.report("").raise())
}

fn explain_regrouping(explain: &Explain, regrouper: &Regrouper, may_count: bool) {
    let mut kinds: Vec<_> = regrouper.spec.pre_aggregations.iter().map(|each| each.kind.name()).collect();
    kinds.dedup();
    explain.text(c"Regrouped From", &kinds.join(", "));
    if regrouper.spec.sets.len() > 1 {
        explain.count(c"Grouping Set Count", regrouper.spec.sets.len() as u64);
    }
    if explain.is_analyzing() && may_count {
        explain.count(c"Groups Regrouped by PostgreSQL", regrouper.merged);
    }
}

impl Aggregate {
    /// Computes the groups. With a consumer, the node then returns only those that the consumer has not taken.
    /// False if the node has fallen back, or if the consumer cannot be served.
    fn start(&mut self, consumer: Option<&mut Consumer>) -> bool {
        if let Some(child) = self.fallback.taken_for_good() {
            self.fall_back(child);
            return false;
        }
        let (is_whole, earlier_groups) = (consumer.is_none(), self.work.counters.aggregated.rows);
        match self.work.compute(consumer) {
            Ok(()) => {
                let has_spilled = self.work.collector.borrow().groups.has_spilled();
                self.has_spilled |= has_spilled;
                self.kept =
                    (is_whole && !has_spilled).then(|| self.work.counters.aggregated.rows - earlier_groups);
                self.phase = self.sorted().map_or(Phase::Groups, Phase::Sorted);
                return true;
            }
            Err(Some(reason)) => {
                let child = self.fallback.start(reason);
                self.fall_back(child)
            }
            Err(None) => {}
        }
        false
    }

    pub fn report(&self, outcome: &mut Outcome) {
        self.fallback.report(&self.work.counters, self.work.collector.borrow().secured, outcome)
    }

    fn fall_back(&mut self, child: Child) {
        // The Limit above cannot reach the fallback's sort through this node.
        let Computation { spec, wanted, .. } = &self.work;
        if !spec.sorted_by.is_empty() && matches!(&spec.above.tree, Tree::TopN(_, order) if !order.all_ties) {
            child.bound(wanted.rows());
        }
        self.phase = Phase::Fallback(child);
    }

    /// See [`Source::Groups`].
    fn start_below(source: Child, consumer: &mut Consumer) -> Started {
        let (mut started, mut must_rescan) = (Started::default(), false);
        source.each(&mut |this: &mut Self| {
            if let Phase::Rewound = this.phase {
                this.discard();
                this.work.source.children().iter().for_each(|child| child.rescan_now());
            }
            started.row = this.start(Some(consumer)).then(|| this.work.node.row());
            started.is_secured = this.work.collector.borrow().secured;
            must_rescan = matches!(this.phase, Phase::Fresh);
        });
        must_rescan.then(|| source.rescan_now());
        started
    }

    /// Sorts the groups, if the node has promised an order. Gives the sorter, if it has taken one.
    fn sorted(&mut self) -> Option<Sorter> {
        let (Computation { spec, collector, memory, .. }, node) = (&self.work, self.work.node);
        if spec.sorted_by.is_empty()
            || raise(memory.within(|| collector.borrow_mut().groups.sort(&spec.shape, &spec.sorted_by)))
        {
            return None;
        }
        let column = |&Ranking { position, descending, nulls_first }: &Ranking| {
            let (type_oid, _, collation) = node.columns()[position].full_type();
            let (type_oid, collation) = spec
                .shape
                .keys
                .get(position)
                .map_or((type_oid, collation), |key| (key.type_oid.into(), key.collation.into()));
            let operators = defaults(type_oid);
            let operator = if descending { operators.greater } else { operators.less };
            SortColumn { position, operator, collation, nulls_first }
        };
        let columns: Vec<_> = spec.sorted_by.iter().map(column).collect();
        // SAFETY: the operators are those of the columns' types, and `stop` ends the sorter before the reset.
        let mut sorter = memory.within(|| unsafe { Sorter::new(node.row(), &columns) });
        while let Some(row) = self.next_group() {
            // SAFETY: it is the node's row.
            unsafe { sorter.add(row) };
        }
        sorter.sort();
        Some(sorter)
    }

    /// Puts the next group that passes HAVING in the node's row.
    fn next_group(&mut self) -> Option<Slot> {
        let node = self.work.node;
        let (evaluator, row) = (node.evaluator(), node.row());
        loop {
            check_for_interrupts();
            row.clear();
            // SAFETY: the executor is done with the previous row once it asks for the next.
            unsafe { evaluator.row_memory().reset() };
            // SAFETY: the node's row has the shape's columns, and is cleared before the next reset.
            let finish = || unsafe { self.work.collector.borrow_mut().next(row) };
            raise(evaluator.row_memory().within(finish)).then_some(())?;
            if let Source::Joined(joiner, _, fetched) = &mut self.work.source {
                // SAFETY: the row has these columns after the shape's, and is cleared before the next call.
                fetched.iter().for_each(|fetched| unsafe {
                    joiner.fetch_late(fetched, row.get(fetched.row_number), row)
                });
            }
            evaluator.focus(row);
            if evaluator.holds(evaluator.own_conditions()) {
                return Some(row);
            }
            node.count_filtered();
        }
    }

    fn stop(&mut self) {
        self.work.node.row().clear();
        if let Source::Joined(joiner, ..) = &mut self.work.source {
            joiner.stop();
        }
        if let Phase::Sorted(sorter) = std::mem::replace(&mut self.phase, Phase::Fresh) {
            sorter.end();
        }
    }

    fn discard(&mut self) {
        self.work.collector.borrow_mut().clear();
        (self.phase, self.kept) = (Phase::Fresh, None);
    }
}

impl Custom for Aggregate {
    const NAME: &CStr = c"OpenCLAggregate";
    /// Without a projection, the node's output stays the same as its fallback's.
    const PROJECTS: bool = false;

    fn plan(rel: Rel, notes: &[Node], _clauses: &[Clause]) -> Described {
        Notes::unpacked(notes).described(rel)
    }

    fn begin(node: Running) -> Self {
        let (private, evaluator) = (node.private(), node.evaluator());
        let mut spec: Spec = private[0].unpacked();
        let collector = Rc::new(RefCell::new(Collector::new(Groups::new(&spec.shape))));
        if let Some(regrouping) = spec.regrouping.take() {
            let nodes = &private[private.len() - regrouping.nodes().iter().sum::<usize>()..];
            let regrouper = Regrouper::new(regrouping, node.detached_evaluator(), nodes, &node.columns());
            collector.borrow_mut().regrouper = Some(Box::new(regrouper));
        }
        let children =
            spec.joined.as_ref().map_or(usize::from(spec.nested.is_none()), |(tree, _)| tree.children);
        let mut fallback = Fallback::new(node, children);
        collector.borrow_mut().penalty = fallback.penalty();
        let source = match (&spec.nested, spec.joined.take()) {
            (_, Some((tree, branches))) => {
                let (joiner, fetched) = tree.begin(node, &private[1..]);
                collector.borrow_mut().secured = joiner.tree.secured;
                Source::Joined(Box::new(joiner), branches, fetched)
            }
            (None, _) => {
                let child = node.start_child(0);
                child.each(&mut |scan: &mut Scan| scan.attach(&collector));
                Source::Scans(child)
            }
            (Some(plan), _) => Source::Groups {
                plan: fallback.start_hidden(),
                operands: Operands::new(evaluator, &plan.operands, &node.expressions(NESTED_OPERANDS)),
                inputs: private[1..].iter().map(|&input| evaluator.compile(input)).collect(),
                has_run: false,
                start: Self::start_below,
            },
        };
        let work = Computation {
            node,
            source,
            collector,
            operands: Operands::new(evaluator, &spec.above.operands, &node.expressions(ABOVE_OPERANDS)),
            wanted: Wanted::new(node, LIMITS),
            memory: Memory::child(),
            counters: Counters::default(),
            rows_added: 0,
            may_narrow: true,
            has_narrowed: false,
            spec,
        };
        Self { work, fallback, phase: Phase::Fresh, has_spilled: false, kept: None }
    }

    fn next(&mut self) -> Option<Slot> {
        match self.phase {
            Phase::Fresh => _ = self.start(None),
            Phase::Rewound => self.phase = self.sorted().map_or(Phase::Groups, Phase::Sorted),
            _ => {}
        }
        let node = self.work.node;
        let (evaluator, row) = (node.evaluator(), node.row());
        match &mut self.phase {
            Phase::Fallback(child) => {
                // The parent expects the kind of slot that this node has declared.
                let (given, output) = (child.next()?, node.output());
                output.clear();
                // SAFETY: the fallback gives the node's output, and moves on only at the next call.
                unsafe { output.show(given, output.width()) };
                return Some(output);
            }
            Phase::Sorted(sorter) => {
                check_for_interrupts();
                row.clear();
                // SAFETY: the executor is done with the previous row once it asks for the next. The sorter has
                // rows of this type, and moves on only at the next call.
                unsafe {
                    evaluator.row_memory().reset();
                    row.show(sorter.next()?, row.width());
                }
                evaluator.focus(row);
            }
            Phase::Groups | Phase::Fresh | Phase::Rewound => drop(self.next_group()?),
        }
        Some(evaluator.project(row))
    }

    fn rescan(&mut self) {
        self.stop();
        // SAFETY: the context held the sorter and the operands' values, which are evaluated again.
        unsafe { self.work.memory.reset() };
        let has_parameters =
            self.work.collector.borrow().regrouper.as_ref().is_some_and(|regrouper| regrouper.has_parameters);
        let has_changed =
            self.work.source.has_changed(self.work.node) || (has_parameters && self.work.node.has_changed());
        let kept = self.kept.filter(|_| !has_changed);
        self.fallback.rescan();
        if kept.is_some() && !(self.work.has_narrowed && self.work.node.has_changed()) {
            self.work.collector.borrow_mut().rewind();
            self.phase = Phase::Rewound;
            return;
        }
        self.work.may_narrow = kept.is_none_or(|groups| groups > MAX_KEPT_GROUPS);
        self.discard();
        self.work.source.children().iter().for_each(|child| child.rescan());
    }

    unsafe fn end(&mut self) {
        self.stop();
        self.discard();
        // SAFETY: the caller's promise.
        unsafe {
            match &mut self.work.source {
                Source::Scans(child) => child.end(),
                Source::Joined(joiner, ..) => joiner.end(),
                Source::Groups { .. } => {}
            }
            self.fallback.end();
        }
    }

    fn explain(&self, explain: &Explain) {
        let Computation { spec, node, counters, .. } = &self.work;
        let (columns, counters) =
            (node.columns(), Some(counters).filter(|_| !self.work.collector.borrow().secured));
        explain.expressions(c"Group Key", &columns[..spec.shape.keys.len()]);
        explain.expressions(
            c"Sorted By",
            &spec.sorted_by.iter().map(|key| columns[key.position]).collect::<Vec<_>>(),
        );
        self.work.wanted.explain(explain);
        if let Some(regrouper) = &self.work.collector.borrow().regrouper {
            explain_regrouping(explain, regrouper, counters.is_some());
        }
        let mut tree = operators(&spec.above.tree, counters.map_or(&[], |counters| &counters.operators));
        let joined = if let Source::Joined(joiner, branches, _) = &self.work.source {
            Some((joiner, branches))
        } else {
            None
        };
        if spec.nested.is_some() || joined.is_some() {
            let aggregated =
                counters.filter(|counters| counters.passes > 0).map(|counters| counters.aggregated);
            tree.push(Operator::new("Aggregate", aggregated.map(|actual| (actual.rows, actual.time))));
        }
        explain.operators(
            tree,
            joined.map_or_else(Vec::new, |(joiner, branches)| join::explain::branches(joiner, branches)),
        );
        joined.inspect(|(joiner, _)| join::explain::counts(explain, joiner, &self.work.counters));
        if explain.is_analyzing() {
            explain.count(c"Rows Aggregated by PostgreSQL", self.work.rows_added);
            if let Some(counters) = counters
                .filter(|counters| joined.is_none() && (counters.buffer_bytes > 0 || counters.passes > 1))
            {
                explain.count(c"Passes", counters.passes);
                explain.count(c"Buffer Bytes", counters.buffer_bytes);
                explain.time(c"Kernel Time", counters.kernel_time);
            }
            if self.has_spilled {
                explain.text(c"Groups Kept", "in a temporary file");
            }
        }
        self.fallback.explain(explain);
    }
}
