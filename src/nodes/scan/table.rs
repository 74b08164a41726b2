//! Runs the scan of one table. The device's work on an index is done before the first row goes out, so falling
//! back repeats no row.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::rc::Rc;
use std::time::Instant;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::format::tids::Tid;
use opencl_ext_core::plan::Sink;
use pgrx::pg_sys;

use super::conditions::Conditions;
use super::request::Request;
use super::spec::{LIMITS, OPERANDS, Origin, Spec};
use super::stream::Stream;
use super::{explain, planning, tally};
use crate::device::{Counters, with_device};
use crate::error::{Error, Result};
use crate::eval::host::HostEvaluator;
use crate::eval::operands::{OperandValue, Operands};
use crate::exec::aggregate;
use crate::exec::matches::{Candidate, Matches};
use crate::exec::options::Options;
use crate::exec::pipeline::{Product, run_on_batch};
use crate::exec::project::Projection;
use crate::index::OpenIndex;
use crate::nodes::advice::with_advice;
use crate::nodes::fallback::{self, Fallback};
use crate::nodes::limit::Wanted;
use crate::nodes::shared::{Collector, Shared};
use crate::pg::check_for_interrupts;
use crate::pg::executor::child::Child;
use crate::pg::executor::custom::{Custom, Described};
use crate::pg::executor::explain::Explain;
use crate::pg::executor::running::Running;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::{Node, add_attributes};
use crate::pg::planner::rel::{Clause, Rel};
use crate::pg::storage::heap::Fetcher;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;
use crate::stats::Outcome;

enum Phase {
    Fresh,
    Device,
    /// With how many more of its rows are wanted, if not all.
    Fallback(Child, Option<u64>),
}

pub struct Scan {
    node: Running,
    spec: Spec,
    index: Option<Rc<OpenIndex>>,
    stream: Option<Stream>,
    collector: Option<Shared<Collector>>,
    wanted: Wanted,
    fallback: Fallback,
    counters: Shared<Counters>,
    phase: Phase,

    operands: Operands,
    /// The operands' values for this scan, and the memory that they are in.
    values: Vec<OperandValue>,
    memory: Memory,

    matches: VecDeque<Matches>,
    /// The candidates of the current heap page, and the position of the next one.
    page: Vec<Candidate>,
    position: usize,
    /// Whether the page's rows come from the index.
    is_projected: bool,
    projection: Option<Box<Projection>>,
    heap: Fetcher,
    staging: Slot,
    /// How many of the table's columns a row needs, unless it is rechecked.
    needed: usize,
    conditions: Conditions,
}

impl Scan {
    fn table(&self) -> Relation<'_> {
        self.node.table().0
    }

    pub fn attach(&mut self, collector: &Shared<Collector>) {
        if let Sink::Aggregate(_) = self.spec.plan.tree.pipeline().sink {
            collector.borrow_mut().secured |= self.spec.secured;
            collector.borrow_mut().columns.extend(self.spec.columns());
            self.collector = Some(collector.clone());
        }
    }

    pub fn report(&self, outcome: &mut Outcome) {
        self.fallback.report(&self.counters.borrow(), self.spec.secured, outcome)
    }

    fn name(&self) -> String {
        self.index.as_ref().map_or(self.table(), |index| index.get().relation()).name()
    }

    fn options(&self) -> Options {
        let analyzes = self.node.is_analyzed() && !self.spec.secured;
        Options { limit: self.wanted.rows(), analyzes }
    }

    fn start(&mut self) -> Phase {
        if self.collector.as_ref().is_some_and(|collector| collector.borrow().abandoned.is_some()) {
            return Phase::Device;
        }
        if let Some(child) = self.fallback.taken_for_good() {
            return self.fall_back(child);
        }
        self.values = self.memory.within(|| self.operands.tried());
        let Err(error) = self.memory.within(|| self.run()) else { return Phase::Device };
        self.matches.clear();
        self.heap.release();
        match (&self.collector, &self.spec.fallback) {
            (Some(collector), _) => collector.borrow_mut().abandoned = Some(self.fallback_reason(&error)),
            (None, Some(_)) => {
                let reason = self.fallback_reason(&error);
                let child = self.fallback.start(reason);
                return self.fall_back(child);
            }
            (None, None) => error.report(&self.name()).raise(),
        }
        Phase::Device
    }

    fn fall_back(&self, child: Child) -> Phase {
        let wanted = self.spec.has_sorted_fallback.then(|| self.wanted.rows()).flatten();
        self.spec.has_sorted_fallback.then(|| child.bound(wanted));
        Phase::Fallback(child, wanted)
    }

    fn fallback_reason(&self, error: &Error) -> String {
        let reason = fallback::reason_for(error, &self.name());
        match (&self.index, error) {
            (Some(index), Error::Index(TooLarge(_))) if !self.spec.secured => {
                with_advice(reason, index.get())
            }
            _ => reason,
        }
    }

    fn run(&mut self) -> Result<()> {
        if let Origin::Heap(attributes) = &self.spec.origin {
            // SAFETY: the executor keeps both for the query, and `stop` ends the stream.
            self.stream = Some(unsafe { Stream::begin(self.table(), self.node.snapshot(), attributes) });
        }
        let Some(index) = self.index.clone() else { return Ok(()) };
        let options = self.options();
        let (rows, product) = {
            let (collector, spec) = (&self.collector, &self.spec);
            let columns = || {
                collector.as_ref().map_or_else(|| spec.columns(), |shared| shared.borrow().columns.clone())
            };
            let scan_penalty = || spec.fallback.as_ref().map(|_| self.fallback.penalty());
            let penalty = collector.as_ref().map(|shared| shared.borrow().penalty).or_else(scan_penalty);
            let mut request = Request {
                node: self.node,
                spec: &self.spec,
                index: index.get(),
                values: &mut self.values,
                heap: &mut self.heap,
                counters: &mut self.counters.borrow_mut(),
                alternative: penalty.and_then(|penalty| fallback::alternative(penalty, &columns)),
            };
            request.begin()?;
            request.evaluate_reached(&self.operands, &self.conditions, self.staging)?;
            request.run(options)?
        };
        self.matches = rows.into();
        match &self.collector {
            Some(collector) => collector.borrow_mut().scanned.push(index.clone()),
            None => index.count_scan(),
        }
        self.deliver(product, index)
    }

    /// Hands what the sink has made to the node or the function that is waiting for it.
    fn deliver(&mut self, product: Product, index: Rc<OpenIndex>) -> Result<()> {
        let pipeline = self.spec.plan.tree.pipeline();
        match product {
            Product::Nothing => {}
            Product::Projection(projection) => self.projection = Some(projection),
            Product::CountBounds(at_least, at_most) => tally::add(at_least, at_most),
            Product::Partial(partial) => {
                let origin = aggregate::Origin {
                    index,
                    counters: self.counters.clone(),
                    level: pipeline.steps.len() + 1,
                };
                let collector =
                    self.collector.as_ref().expect("a scan that aggregates is below its aggregate");
                collector.borrow_mut().add(partial, &origin)?;
            }
        }
        Ok(())
    }

    fn count_projected(&self, rows: u64, since: Option<Instant>) {
        let mut counters = self.counters.borrow_mut();
        counters.rows_read += rows;
        if self.node.is_analyzed() {
            let level = self.spec.plan.tree.operators().count() - 1;
            counters.record(level, rows, since.map(|since| since.elapsed()).unwrap_or_default());
        }
    }

    /// Has the device filter the stream's next batch. False after the last.
    fn next_batch(&mut self) -> Result<bool> {
        let (scratch, options) = (self.node.evaluator().row_memory(), self.options());
        let Some(stream) = &mut self.stream else { return Ok(false) };
        // SAFETY: `staging` is loaded anew for each row, and the executor is done with the previous row.
        let Some(batch) = unsafe { stream.next_batch(self.staging, scratch) }? else { return Ok(false) };
        let matches = scratch.within(|| {
            // SAFETY: the values are those of the plan's operands.
            let host = &mut unsafe { HostEvaluator::new(&self.spec.plan, &self.values) };
            with_device(None, &mut self.counters.borrow_mut(), |device| {
                run_on_batch(
                    device,
                    (batch, stream.classes()),
                    (&self.spec.plan.tree.pipeline(), options),
                    host,
                )
            })
        });
        self.matches.extend(matches?);
        Ok(true)
    }

    /// Moves on to the next heap page that has candidates. False after the last.
    fn next_page(&mut self) -> Result<bool> {
        loop {
            check_for_interrupts();
            self.position = 0;
            match self.matches.front_mut().map(|matches| matches.next_page(&mut self.page)) {
                Some(Some(block)) => return self.open_page(block).map(|()| true),
                Some(None) => drop(self.matches.pop_front()),
                None if self.stream.is_some() && self.next_batch()? => {}
                None => {
                    self.heap.release();
                    return Ok(false);
                }
            }
        }
    }

    fn open_page(&mut self, block: u32) -> Result<()> {
        let (matches, start) = (&mut self.matches[0], self.node.is_analyzed().then(Instant::now));
        let projection = self.projection.as_mut().zip(self.index.as_ref());
        let in_index =
            projection.map(|(projection, index)| projection.turn_to(index.get(), matches, block, &self.page));
        self.is_projected = in_index.transpose()?.unwrap_or(false);
        if self.is_projected {
            self.count_projected(self.page.len() as u64, start);
            return Ok(());
        }
        self.heap.visit(block, self.page.iter().map(|candidate| candidate.offset));
        let is_fetched =
            |next: &Tid| self.projection.as_ref().is_none_or(|projection| projection.needs_heap(next.block));
        matches.peek().filter(is_fetched).inspect(|&next| self.heap.expect(next));
        self.counters.borrow_mut().heap_fetches += self.page.len() as u64;
        Ok(())
    }

    /// Fills `row` with the candidate at `position` from the index.
    fn project(&self, position: usize, row: Slot) -> Result<()> {
        let (Some(projection), Some(index)) = (&self.projection, &self.index) else {
            unreachable!("the scan projects")
        };
        for ((column, value), attribute) in
            projection.values(position).zip(self.spec.attributes.iter().flatten())
        {
            // SAFETY: the index's column is this attribute, and the row is cleared before its memory is reset.
            unsafe { row.set(*attribute as usize - 1, index.get().types[column].datum(value?)?) };
        }
        row.set_table(self.table());
        // SAFETY: the columns that the query reads have been set.
        unsafe { row.mark_filled() };
        Ok(())
    }

    fn next_from_device(&mut self, row: Slot) -> Result<bool> {
        let evaluator = self.node.evaluator();
        loop {
            if self.position == self.page.len() && !self.next_page()? {
                return Ok(false);
            }
            let position = self.position;
            self.position += 1;
            if !self.is_projected && !self.heap.is_visible(position) {
                continue;
            }
            // SAFETY: the executor is done with the previous row once it asks for the next.
            unsafe { evaluator.row_memory().reset() };
            let undecided = self.page[position].undecided;
            if self.is_projected {
                evaluator.row_memory().within(|| self.project(position, row))?;
            } else {
                let attributes = if undecided { row.width() } else { self.needed };
                // SAFETY: both slots have the table's row type. The page stays pinned until `next` or `stop`,
                // which clear the row first.
                unsafe { self.heap.load(position, attributes, self.staging, row) };
                let mut counters = self.counters.borrow_mut();
                counters.rows_fetched += 1;
                counters.rechecked += u64::from(undecided);
            }
            if self.conditions.hold(undecided) {
                return Ok(true);
            }
            if !self.spec.secured {
                self.node.count_filtered();
            }
        }
    }

    fn next_from_fallback(&self, child: Child, row: Slot) -> Option<()> {
        let child_row = child.next()?;
        // SAFETY: the executor is done with the previous row once it asks for the next.
        unsafe { self.node.evaluator().row_memory().reset() };
        row.set_table(self.table());
        for (column, &attribute) in self.spec.fallback.iter().flatten().enumerate() {
            match (usize::try_from(attribute), child_row.get(column)) {
                // SAFETY: the fallback gives this attribute here, and moves on only at the next call.
                (Ok(number), value) => unsafe { row.set(number - 1, value) },
                // SAFETY: the only system column that the fallback gives is `ctid`.
                (Err(_), tid) => row.set_tid(
                    tid.map(|tid| unsafe { tid.cast_mut_ptr::<pg_sys::ItemPointerData>().read() })
                        .unwrap_or_default(),
                ),
            }
        }
        // SAFETY: the columns that the query reads have been set, and the others are NULL.
        unsafe { row.mark_filled() };
        Some(())
    }

    fn stop(&mut self) {
        self.node.row().clear();
        self.stream.take().as_mut().map(Stream::end);
        self.heap.release();
        (self.matches, self.page, self.position, self.projection) = Default::default();
    }
}

impl Custom for Scan {
    const NAME: &CStr = c"OpenCLScan";
    const PROJECTS: bool = true;

    fn plan(rel: Rel, notes: &[Node], clauses: &[Clause]) -> Described {
        planning::plan(rel, notes, clauses)
    }

    fn begin(node: Running) -> Self {
        let ((table, number), row, mut attributes) = (node.table(), node.row(), Vec::new());
        node.targets()
            .into_iter()
            .chain(node.conditions())
            .for_each(|expression| add_attributes(expression, number, &mut attributes));
        let last = attributes
            .iter()
            .map(|&number| if number == 0 { row.width() } else { number.max(0) as usize })
            .max();
        let spec: Spec = node.private()[0].unpacked();
        let index = match spec.origin {
            Origin::Index(oid) => Some(Rc::new(OpenIndex::open(oid.into(), pg_sys::AccessShareLock))),
            Origin::Heap(_) => None,
        };
        row.set_all_null();
        row.clear();
        Self {
            node,
            index,
            stream: None,
            collector: None,
            wanted: Wanted::new(node, LIMITS),
            fallback: Fallback::new(node, 0),
            counters: Shared::default(),
            phase: Phase::Fresh,
            operands: Operands::new(node.evaluator(), &spec.plan.operands, &node.expressions(OPERANDS)),
            values: Vec::new(),
            memory: Memory::child(),
            matches: VecDeque::new(),
            page: Vec::new(),
            position: 0,
            is_projected: false,
            projection: None,
            // SAFETY: the executor keeps both for the query.
            heap: unsafe { Fetcher::new(table, node.snapshot()) },
            staging: node.table_slots(table)[0],
            needed: last.unwrap_or(0),
            conditions: Conditions::new(node, &spec.placements),
            spec,
        }
    }

    fn next(&mut self) -> Option<Slot> {
        if let Phase::Fresh = self.phase {
            self.phase = self.start();
        }
        let (evaluator, row) = (self.node.evaluator(), self.node.row());
        row.clear();
        evaluator.focus(row);
        let found = match self.phase {
            Phase::Fallback(_, Some(0)) => None,
            Phase::Fallback(child, wanted) => {
                self.phase = Phase::Fallback(child, wanted.map(|rows| rows - 1));
                self.next_from_fallback(child, row)
            }
            _ => self
                .next_from_device(row)
                .unwrap_or_else(|error| error.report(&self.name()).raise())
                .then_some(()),
        };
        // WHERE CURRENT OF takes a filled row to mean that the cursor stands on it.
        if found.is_none() {
            row.clear();
        }
        found.map(|()| evaluator.project(row))
    }

    fn rescan(&mut self) {
        self.stop();
        // SAFETY: the context holds the operands' values, which `start` evaluates again.
        unsafe { self.memory.reset() };
        self.fallback.rescan();
        self.phase = Phase::Fresh;
    }

    unsafe fn end(&mut self) {
        self.stop();
        // SAFETY: the caller's promise.
        unsafe { self.fallback.end() };
        if let Some(index) = self.index.take() {
            let Counters { candidates, rows_fetched, .. } = *self.counters.borrow();
            index.get().relation().count_index_use(0, candidates, rows_fetched);
            Rc::into_inner(index).expect("the aggregate has dropped its inputs").close();
        }
    }

    fn explain(&self, output: &Explain) {
        explain::plan(output, self.node, &self.spec);
        self.wanted.explain(output);
        explain::run(output, &self.spec, &self.counters.borrow());
        self.fallback.explain(output);
    }
}
