//! Runs a [`JoinTree`].
//!
//! An operator hands its result to its consumer in *batches*, each an intermediate result in the workspace. Usually there
//! is one. Before a join runs its second side, it makes filters of the first side's keys, which travel down to the
//! scans.

mod aggregate;
mod bound;
mod branch;
mod fetch;
mod hash_join;
mod input;
mod key_filter;
mod keys;
mod late;
mod load;
mod pairs;
mod partitions;
mod pruning;
mod recheck;
mod relation;
mod select;
mod top_n;

use std::rc::Rc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use opencl_ext_core::protocol::workspace::MAX_ROWS;
use opencl_ext_core::strings::Chain;

use self::input::{OpenInput, Reading};
use self::pruning::Pruning;
use self::relation::Relation;
use crate::device::{Actual, Alternative, Counters, Device, IndexColumns, with_device};
use crate::error::{Error, Result};
use crate::eval::operands::{OperandValue, Operands};
use crate::pg::executor::child::Child;
use crate::pg::executor::evaluator::Evaluator;
use crate::pg::executor::running::Running;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::Node;
use crate::pg::{Nullable, check_stack_depth};
use crate::plan::joins::{Branch, Expressions, JoinTree, Kind};

/// How often the tree starts again because maintenance has reused the pages that it was going to read.
const MAX_RESTARTS: u32 = 4;
/// The most batches that a consumer keeps.
const MAX_BATCHES: usize = 4096;
/// One launch writes at most so many pairs, so that it cannot hold up a cancel or another query.
const MOST_PAIRS: u64 = MAX_ROWS as u64 / 8;

/// A tree in a running query.
pub struct Joiner {
    pub tree: Rc<JoinTree>,
    nodes: Rc<[Node]>,
    node: Running,
    evaluator: Evaluator,
    children: Vec<Child>,
    /// They are open from the start, so that the session cannot alter their tables under a cursor.
    inputs: Vec<OpenInput>,
    /// The operands of each step.
    operands: Vec<Operands>,
    /// By step and operand, the values for which a subquery has had to run.
    evaluated: HashMap<(usize, usize), Nullable>,
    /// What has been read of each input for the result at hand.
    readings: Vec<Reading>,
    /// What each operator has done, and how many rows each input has had to offer.
    pub actuals: Vec<Option<Actual>>,
    pub scanned: Vec<Option<u64>>,
    pub partitions: u32,
}

/// One attempt at the tree, during which the query has the device.
pub struct Run<'a, 'b> {
    pub device: &'a mut Device<'b>,
    joiner: &'a mut Joiner,
    tree: &'a JoinTree,
    /// The chain of each class of strings, if it is numbered in one.
    chains: Vec<Option<Rc<Chain>>>,
    /// A step and one of its operands, which a row has reached and which must run a subquery.
    reached: Option<(usize, usize)>,
    /// The most pairs that a join makes at a time.
    most_pairs: u64,
    partitions: u32,
    /// How many key filters have been named.
    filters: u32,
}

/// Takes a batch of an operator's result.
type Emit<'a> = &'a mut dyn FnMut(&mut Run, Relation) -> Result<()>;

impl Joiner {
    /// `nodes` are the tree's expressions, and `children` give the rows of the inputs that are plans.
    pub fn new(node: Running, tree: JoinTree, nodes: &[Node], children: Vec<Child>) -> Self {
        let evaluator = node.detached_evaluator();
        let operands = tree
            .steps
            .iter()
            .map(|step| Operands::new(evaluator, &step.plan.operands, &nodes[step.operands.clone()]));
        Self {
            operands: operands.collect(),
            actuals: vec![None; tree.operators.len()],
            scanned: vec![None; tree.inputs.len()],
            inputs: tree.inputs.iter().map(|input| OpenInput::open(node, input)).collect(),
            tree: Rc::new(tree),
            nodes: nodes.into(),
            node,
            evaluator,
            children,
            evaluated: HashMap::default(),
            readings: Vec::new(),
            partitions: 0,
        }
    }

    pub fn nodes(&self, expressions: &Expressions) -> &[Node] {
        &self.nodes[expressions.clone()]
    }

    /// Tells the columns that the tree reads of its indexes.
    pub fn columns<'a>(&self, grouped: &'a [Branch]) -> impl Fn() -> Vec<IndexColumns> + use<'a> {
        let tree = self.tree.clone();
        move || {
            tree.index_scans(grouped).map(|(index, step)| IndexColumns::of(index, &step.plan.tree)).collect()
        }
    }

    pub fn children(&self) -> &[Child] {
        &self.children
    }

    /// Reads the rows that PostgreSQL must supply. It comes before [`Self::attempt`], once for each scan.
    pub fn load(&mut self, counters: &mut Counters, alternative: Option<&Alternative>) -> Result<()> {
        (self.readings, self.evaluated) = Default::default();
        // That work would be wasted if the device has failed or is cold.
        if self.inputs.iter().any(|input| input.index.is_none()) && alternative.is_some() {
            with_device(alternative, counters, |device| device.decide_early())?;
        }
        self.readings = (0..self.inputs.len()).map(|input| self.load_input(input)).collect::<Result<_>>()?;
        Ok(())
    }

    /// Runs `work` with the device, and again if an index has changed or a subquery has had to run first. So `work`
    /// must start afresh each time. It allocates in the current context.
    pub fn attempt<T>(
        &mut self,
        counters: &mut Counters,
        alternative: Option<&Alternative>,
        mut work: impl FnMut(&mut Run) -> Result<T>,
    ) -> Result<T> {
        let (tree, mut restarts) = (self.tree.clone(), 0);
        loop {
            let (mut reached, actuals, scanned) = (None, self.actuals.clone(), self.scanned.clone());
            let outcome = with_device(alternative, counters, |device| {
                let mut run = Run {
                    device,
                    joiner: self,
                    tree: &tree,
                    chains: Vec::new(),
                    reached: None,
                    most_pairs: MOST_PAIRS,
                    partitions: 0,
                    filters: 0,
                };
                let outcome = run.prepare().and_then(|()| work(&mut run));
                (reached, run.joiner.partitions) = (run.reached, run.joiner.partitions.max(run.partitions));
                outcome
            });
            self.inputs.iter_mut().for_each(OpenInput::release);
            match (outcome, reached) {
                (Err(Error::MustRestart), Some((step, operand))) => {
                    _ = self.evaluated.insert((step, operand), self.operands[step].evaluate(operand))
                }
                (Err(Error::MustRestart), None) if restarts < MAX_RESTARTS => {
                    (restarts, counters.retries) = (restarts + 1, counters.retries + 1)
                }
                (Ok(_), _) if self.inputs.iter().any(|input| input.is_too_old(self.node)) => {
                    return Err(Error::SnapshotTooOld);
                }
                (outcome, _) => return outcome,
            }
            (self.actuals, self.scanned) = (actuals, scanned);
        }
    }

    /// The values of a step's operands, in the current context.
    fn values(&self, step: usize) -> Vec<OperandValue> {
        let value = |operand| {
            self.evaluated.get(&(step, operand)).copied().or_else(|| self.operands[step].try_one(operand))
        };
        (0..self.tree.steps[step].plan.operands.len()).map(value).collect()
    }

    /// Adds to each index's `idx_scan`.
    pub fn count_scans(&self) {
        self.inputs.iter().flat_map(|input| &input.index).for_each(|index| index.count_scan());
    }

    /// Lets go of the last result's pages.
    pub fn stop(&mut self) {
        self.inputs.iter_mut().for_each(OpenInput::release);
    }

    /// # Safety
    /// Afterwards the value is only dropped.
    pub unsafe fn end(&mut self) {
        self.readings = Vec::new();
        self.inputs.drain(..).for_each(OpenInput::close);
        // SAFETY: the caller's promise.
        self.children.iter().for_each(|child| unsafe { child.end() });
    }
}

impl Run<'_, '_> {
    fn prepare(&mut self) -> Result<()> {
        self.read_indexes()?;
        self.device.open_workspace(self.tree.bytes)
    }

    /// Gives `emit` the batches of an operator's result, none of them empty. It may leave out rows that the prunings do not want.
    fn produce(&mut self, number: usize, prunings: &[Pruning], emit: Emit) -> Result<()> {
        check_stack_depth();
        let (start, mut rows, mut elsewhere) = (Instant::now(), 0, Duration::ZERO);
        let counted = &mut |run: &mut Run, batch: Relation| {
            let start = Instant::now();
            rows += u64::from(batch.rows);
            let emitted = if batch.rows == 0 { Ok(()) } else { emit(run, batch) };
            elsewhere += start.elapsed();
            emitted
        };
        let tree = self.tree;
        let outcome = match &tree.operators[number].kind {
            Kind::Select(branches) => self.select(branches, prunings, counted),
            Kind::Aggregate(groups) => self.aggregate(groups, prunings, counted),
            Kind::Join(join) => self.join(join, prunings, counted),
            Kind::Row => counted(self, Relation::new(1, Vec::new())),
        };
        if !matches!(outcome, Ok(()) | Err(Error::Enough)) {
            return outcome;
        }
        let actual = self.joiner.actuals[number].get_or_insert_default();
        (actual.rows, actual.time) = (actual.rows + rows, actual.time + start.elapsed() - elsewhere);
        outcome
    }

    /// An operator's result in one batch.
    fn materialize(&mut self, number: usize, prunings: &[Pruning]) -> Result<Relation> {
        let mut batches = Vec::new();
        self.produce(number, prunings, &mut |_, batch| collect(&mut batches, [batch]))?;
        self.union(batches, &self.variables(number))
    }

    /// A Var for each of an operator's columns.
    fn variables(&self, operator: usize) -> Vec<Node> {
        self.joiner.nodes(&self.tree.operators[operator].columns).into()
    }
}

/// Keeps some more batches. Those without arrays take no room in the workspace, but they do in the backend.
fn collect<T>(batches: &mut Vec<T>, further: impl IntoIterator<Item = T>) -> Result<()> {
    let has_room = batches.len() < MAX_BATCHES;
    has_room.then(|| batches.extend(further)).ok_or(Error::NoRoom)
}

/// Runs `work` in a memory context that ends with it. The result must not point into that.
fn in_scratch<T>(work: impl FnOnce() -> T) -> T {
    let memory = Memory::child();
    let result = memory.within(work);
    // SAFETY: nothing is kept of the context.
    unsafe { memory.delete() };
    result
}
