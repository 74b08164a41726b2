//! Computes all groups of an aggregate, before its first row goes out.

use super::spec::Spec;
use crate::device::{Counters, with_device};
use crate::error::{Error, Result, Severity};
use crate::eval::host::HostEvaluator;
use crate::eval::operands::{OperandValue, Operands};
use crate::exec::aggregate::{self, AggregateSource, Consumer, Groups, Input, Stage};
use crate::exec::join::Joiner;
use crate::exec::options::Options;
use crate::nodes::fallback;
use crate::nodes::limit::Wanted;
use crate::nodes::shared::{Collector, Shared};
use crate::pg::check_for_interrupts;
use crate::pg::executor::child::Child;
use crate::pg::executor::evaluator::Compiled;
use crate::pg::executor::running::Running;
use crate::pg::memory::Memory;
use crate::pg::storage::slot::Slot;
use crate::plan::joins::{Branch, Fetched};

/// How often the scans start again because maintenance has reused the pages that they were going to read.
const MAX_RESTARTS: u32 = 4;

pub enum Source {
    Scans(Child),
    /// A tree of joins, whose branches are grouped, and the columns that are fetched for each group.
    Joined(Box<Joiner>, Vec<Branch>, Vec<Fetched>),
    /// Another aggregate, at the bottom of PostgreSQL's own plan.
    Groups {
        plan: Child,
        operands: Operands,
        /// The keys and the arguments, from that aggregate's row.
        inputs: Vec<Compiled>,
        has_run: bool,
        /// Has the aggregate compute its groups for a consumer.
        start: fn(Child, &mut Consumer) -> Started,
    },
}

impl Source {
    /// The children that it runs, but for PostgreSQL's own plan.
    pub fn children(&self) -> &[Child] {
        match self {
            Self::Scans(child) => std::slice::from_ref(child),
            Self::Joined(joiner, ..) => joiner.children(),
            Self::Groups { .. } => &[],
        }
    }

    /// Whether a parameter that the groups depend on has changed. `node` is being rescanned.
    pub fn has_changed(&self, node: Running) -> bool {
        match self {
            Self::Scans(child) | Self::Groups { plan: child, .. } => child.has_changed(),
            Self::Joined(..) => node.has_changed(),
        }
    }
}

#[derive(Default)]
pub struct Started {
    /// The row in which the aggregate finishes the groups that the consumer has not taken. `None` if it could
    /// not serve the consumer, and will give all its groups.
    pub row: Option<Slot>,
    pub is_secured: bool,
}

pub struct Computation {
    pub node: Running,
    pub spec: Spec,
    pub source: Source,
    pub collector: Shared<Collector>,
    /// The operands of HAVING.
    pub operands: Operands,
    pub wanted: Wanted,
    /// This context lasts until the next rescan.
    pub memory: Memory,
    pub counters: Counters,
    pub rows_added: u64,
    /// As in [`Stage`].
    pub may_narrow: bool,
    pub has_narrowed: bool,
}

/// The reason to fall back, or `None` if only the consumer must.
type Outcome = std::result::Result<(), Option<String>>;

fn fallback_reason(error: Error) -> Option<String> {
    Some(fallback::reason_for(&error, ""))
}

impl Computation {
    pub fn compute(&mut self, consumer: Option<&mut Consumer>) -> Outcome {
        let memory = self.memory;
        self.has_narrowed = false;
        let outcome = memory.within(|| {
            let begun = self.collector.borrow_mut().regrouper.as_mut().map(|regrouper| regrouper.begin());
            begun.transpose().map_err(fallback_reason)?;
            match self.source {
                Source::Scans(child) => self.aggregate_scans(child, consumer),
                Source::Joined(..) => self.aggregate_joined(),
                Source::Groups { .. } => self.aggregate_groups(),
            }
        });
        let mut collector = self.collector.borrow_mut();
        collector.inputs = Vec::new();
        outcome.inspect_err(|_| collector.clear())?;
        collector.scanned.drain(..).for_each(|index| index.count_scan());
        if let Source::Joined(joiner, ..) = &self.source {
            joiner.count_scans();
        }
        Ok(())
    }

    fn options(&self) -> Options {
        let analyzes = self.node.is_analyzed() && !self.collector.borrow().secured;
        Options { limit: self.wanted.rows(), analyzes }
    }

    fn aggregate_scans(&mut self, child: Child, mut consumer: Option<&mut Consumer>) -> Outcome {
        let (mut values, mut restarts) = (self.operands.tried(), 0);
        loop {
            self.collect(child)?;
            match self.run_inputs(&values, consumer.as_deref_mut()) {
                Ok(None) => return self.collector.borrow_mut().close().map_err(fallback_reason),
                Ok(Some(reached)) => self.evaluate(&mut values, reached),
                Err(Error::MustRestart) if restarts < MAX_RESTARTS => restarts += 1,
                Err(error) if consumer.is_some() && error.severity() == Severity::Limit => return Err(None),
                Err(error) => return Err(fallback_reason(error)),
            }
            consumer.iter_mut().for_each(|consumer| consumer.stage.groups.clear());
            self.collector.borrow_mut().clear();
            self.counters.operators.clear();
            child.rescan_now();
        }
    }

    /// The operand may run SQL, which cannot be done while the groups are on the device.
    fn evaluate(&self, values: &mut [OperandValue], reached: usize) {
        values[reached] = Some(self.operands.evaluate(reached));
        for (number, value) in values.iter_mut().enumerate() {
            *value = value.or_else(|| self.operands.try_one(number));
        }
    }

    fn aggregate_joined(&mut self) -> Outcome {
        let (mut values, options, mut is_loaded) = (self.operands.tried(), self.options(), false);
        loop {
            let Self {
                source: Source::Joined(joiner, branches, _),
                collector,
                counters,
                spec,
                may_narrow,
                ..
            } = self
            else {
                unreachable!("the aggregate has a tree")
            };
            let columns = joiner.columns(branches);
            let alternative = fallback::alternative(collector.borrow().penalty, &columns);
            if !std::mem::replace(&mut is_loaded, true) {
                joiner.load(counters, alternative.as_ref()).map_err(fallback_reason)?;
            }
            let (collector, operators) = (collector.clone(), counters.operators.clone());
            let collector = &mut *collector.borrow_mut();
            let outcome = joiner.attempt(counters, alternative.as_ref(), |run| {
                collector.clear();
                run.device.counters.operators.clone_from(&operators);
                if let Some(regrouper) = &mut collector.regrouper {
                    return run
                        .group(branches, |device, inputs| regrouper.run(device, inputs))
                        .map(|()| (false, None));
                }
                let mut stage = stage(spec, &values, options, &mut collector.groups);
                stage.may_narrow = *may_narrow;
                stage.withheld.extend((0..values.len()).filter(|&number| values[number].is_none()));
                run.group(branches, |device, inputs| aggregate::run(device, inputs, &mut stage, None))?;
                Ok((stage.has_narrowed, stage.reached))
            });
            drop(columns);
            let (has_narrowed, reached) = outcome.map_err(fallback_reason)?;
            self.has_narrowed |= has_narrowed;
            let Some(reached) = reached else { return collector.close().map_err(fallback_reason) };
            self.counters.operators = operators;
            self.evaluate(&mut values, reached);
        }
    }

    /// Runs the child to its end, so that its scans have given their inputs and their undecided rows.
    fn collect(&mut self, child: Child) -> Outcome {
        while let Some(row) = self.node.memory().within(|| child.next()) {
            check_for_interrupts();
            let mut collector = self.collector.borrow_mut();
            if collector.abandoned.is_some() {
                break;
            }
            self.rows_added += 1;
            // SAFETY: the path has made the child give the keys and the arguments.
            unsafe { collector.add_row(row) }.map_err(fallback_reason)?;
        }
        self.collector.borrow_mut().abandoned.take().map_or(Ok(()), |reason| Err(Some(reason)))
    }

    /// Gives a withheld operand that must be evaluated before another attempt, if there is one.
    fn run_inputs(
        &mut self,
        values: &[OperandValue],
        consumer: Option<&mut Consumer>,
    ) -> Result<Option<usize>> {
        let options = self.options();
        let Collector { groups, regrouper, inputs, penalty, columns, .. } = &mut *self.collector.borrow_mut();
        if inputs.is_empty() {
            return Ok(None);
        }
        let mut stage = stage(&self.spec, values, options, groups);
        stage.may_narrow = self.may_narrow;
        stage.withheld.extend((0..values.len()).filter(|&number| values[number].is_none()));
        with_device(
            fallback::alternative(*penalty, &|| columns.clone()).as_ref(),
            &mut self.counters,
            |device| {
                device.shelf = inputs.iter().map(Input::shelved).collect();
                let inputs: Vec<&dyn AggregateSource> = inputs.iter().map(|input| input as _).collect();
                match regrouper {
                    Some(regrouper) => regrouper.run(device, (&inputs, true)),
                    None => aggregate::run(device, (&inputs, true), &mut stage, consumer),
                }
            },
        )?;
        self.has_narrowed |= stage.has_narrowed;
        Ok(stage.reached)
    }

    fn aggregate_groups(&mut self) -> Outcome {
        let (above_values, options) = (self.operands.tried(), self.options());
        let (Source::Groups { plan: child, operands, inputs, has_run, start }, Some(plan)) =
            (&mut self.source, &self.spec.nested)
        else {
            unreachable!("the aggregate is nested")
        };
        child.rescan_bottom(std::mem::replace(has_run, true));
        let (values, source) = (operands.tried(), child.bottom());
        let collector = &mut *self.collector.borrow_mut();
        let mut consumer = Consumer {
            plan,
            // SAFETY: the values are those of the plan's operands.
            host: unsafe { HostEvaluator::new(plan, &values) },
            stage: stage(&self.spec, &above_values, options, &mut collector.groups),
            counters: &mut self.counters,
        };
        let Started { row, is_secured } = self.node.memory().within(|| start(source, &mut consumer));
        self.has_narrowed = consumer.stage.has_narrowed;
        collector.secured |= is_secured;
        let row = row.ok_or_else(|| Some("the subquery's groups could not stay on the device".into()))?;
        let (evaluator, combiner) = (self.node.evaluator(), &mut collector.groups.combiner);
        let mut add_rest = || {
            while self.node.memory().within(|| source.next()).is_some() {
                self.rows_added += 1;
                evaluator.focus(row);
                // SAFETY: the inputs are the keys and the arguments, and nothing is kept of their values.
                unsafe {
                    evaluator.row_memory().reset();
                    combiner.add_row(|position| evaluator.value(inputs[position]))?;
                }
            }
            combiner.close()
        };
        add_rest().inspect_err(|_| child.rescan_bottom(true)).map_err(fallback_reason)
    }
}

fn stage<'a>(
    spec: &'a Spec,
    values: &'a [OperandValue],
    options: Options,
    groups: &'a mut Groups,
) -> Stage<'a> {
    // SAFETY: the callers pass the values of this plan's operands.
    unsafe { Stage::new((&spec.above, values), options, &spec.checked, groups) }
}
