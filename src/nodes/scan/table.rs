//! Runs the scan of one table. The device's work on an index is done before the first row goes out, so falling
//! back repeats no row.

use std::collections::VecDeque;

use pgrx::pg_sys;

use super::conditions::Conditions;
use super::explain;
use super::request::Request;
use super::spec::{LIMITS, OPERANDS, Origin, Spec};
use super::stream::Stream;
use crate::device::{Counters, with_device};
use crate::error::Result;
use crate::eval::build_side::BuildSide;
use crate::eval::host::HostEvaluator;
use crate::eval::loader::Loader;
use crate::eval::operands::{OperandValue, Operands};
use crate::exec::combine::Combiner;
use crate::exec::matches::{Candidate, Matches};
use crate::exec::select::select_in_batch;
use crate::index::OpenIndex;
use crate::nodes::fallback::{self, Fallback};
use crate::nodes::limit::Wanted;
use crate::nodes::shared::Shared;
use crate::pg::check_for_interrupts;
use crate::pg::executor::custom::{Child, Running};
use crate::pg::executor::explain::Explain;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::add_attributes;
use crate::pg::storage::heap::Fetcher;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::slot::Slot;

enum Phase {
    Fresh,
    Device,
    Fallback(Child),
}

pub struct TableScan {
    node: Running,
    spec: Spec,
    index: Option<OpenIndex>,
    stream: Option<Stream>,
    combiner: Option<Shared<Combiner>>,
    pub sides: Shared<Vec<BuildSide>>,
    pub loader: Option<Shared<Loader>>,
    wanted: Wanted,
    fallback: Fallback,
    counters: Counters,
    phase: Phase,

    operands: Operands,
    /// The operands' values for this scan, and the memory that they are in.
    values: Vec<OperandValue>,
    memory: Memory,

    matches: VecDeque<Matches>,
    /// The candidates of the current heap page, and the position of the next one.
    page: Vec<Candidate>,
    position: usize,
    heap: Fetcher,
    staging: Slot,
    /// How many of the table's columns a row needs, unless it is rechecked.
    needed: usize,
    conditions: Conditions,
}

impl TableScan {
    fn table(&self) -> Relation<'_> {
        self.node.table().0
    }

    pub fn attach(&mut self, combiner: &Shared<Combiner>) {
        self.combiner = self.spec.choice.fusion.is_some().then(|| combiner.clone());
    }

    fn start(&mut self) -> Phase {
        if self.combiner.as_ref().is_some_and(|combiner| combiner.borrow().abandoned.is_some()) {
            return Phase::Device;
        }
        if let Some(child) = self.fallback.taken_for_good() {
            return Phase::Fallback(child);
        }
        self.values = self.memory.within(|| self.operands.tried());
        let Err(error) = self.memory.within(|| self.ask_device()) else { return Phase::Device };
        let name = self.index.as_ref().map_or(self.table(), |index| index.get().relation()).name();
        self.matches.clear();
        self.heap.release();
        match (&self.combiner, &self.spec.choice.fallback) {
            (Some(combiner), _) => combiner.borrow_mut().abandoned = Some(fallback::excuse(&error, &name)),
            (None, Some(_)) => return Phase::Fallback(self.fallback.start(fallback::excuse(&error, &name))),
            (None, None) => error.report(&name).raise(),
        }
        Phase::Device
    }

    fn ask_device(&mut self) -> Result<()> {
        if let Origin::Heap(attributes) = &self.spec.choice.origin {
            // SAFETY: the executor keeps both for the query, and `stop` ends the stream.
            self.stream = Some(unsafe { Stream::begin(self.table(), self.node.snapshot(), attributes) });
        }
        let Some(index) = self.index.as_ref().map(OpenIndex::get) else { return Ok(()) };
        let has_fallback = self.combiner.is_some() || self.spec.choice.fallback.is_some();
        let mut request = Request {
            node: self.node,
            spec: &self.spec,
            index,
            sides: &self.sides.borrow(),
            values: &mut self.values,
            heap: &mut self.heap,
            counters: &mut self.counters,
            optional: has_fallback && fallback::is_allowed(),
        };
        request.begin()?;
        request.evaluate_reached(&self.operands, &self.conditions, self.staging)?;
        self.matches = request.rows(&self.wanted, self.loader.as_ref(), self.combiner.as_ref())?.into();
        Ok(())
    }

    /// Has the device filter the stream's next batch. False after the last.
    fn next_batch(&mut self) -> Result<bool> {
        let scratch = self.node.evaluator().row_memory();
        let Some(stream) = &mut self.stream else { return Ok(false) };
        // SAFETY: `staging` is loaded anew for each row, and the executor is done with the previous row.
        let Some(batch) = unsafe { stream.next_batch(self.staging, scratch) }? else { return Ok(false) };
        let matches = scratch.within(|| {
            // SAFETY: the values are those of the plan's operands.
            let host = &mut unsafe { HostEvaluator::new(&self.spec.plan, &self.values, &[]) };
            with_device(false, &mut self.counters, |device| {
                select_in_batch(device, batch, stream.classes(), &self.spec.plan.condition, host)
            })
        });
        self.matches.extend(matches?);
        Ok(true)
    }

    /// Moves on to the next heap page that has candidates. False after the last.
    fn next_page(&mut self) -> bool {
        loop {
            check_for_interrupts();
            self.position = 0;
            match self.matches.front_mut().map(|matches| matches.next_page(&mut self.page)) {
                Some(Some(block)) => {
                    self.heap.visit(block, self.page.iter().map(|candidate| candidate.offset));
                    if let Some(next) = self.matches.front_mut().and_then(Matches::peek) {
                        self.heap.expect(next);
                    }
                    self.counters.heap_fetches += self.page.len() as u64;
                    return true;
                }
                Some(None) => drop(self.matches.pop_front()),
                None if self
                    .next_batch()
                    .unwrap_or_else(|error| error.report(&self.table().name()).raise()) => {}
                None => {
                    self.heap.release();
                    return false;
                }
            }
        }
    }

    fn next_from_device(&mut self, row: Slot) -> Option<()> {
        let evaluator = self.node.evaluator();
        loop {
            if self.position == self.page.len() && !self.next_page() {
                return None;
            }
            let position = self.position;
            self.position += 1;
            if !self.heap.is_visible(position) {
                continue;
            }
            self.counters.rows_fetched += 1;
            // SAFETY: the executor is done with the previous row once it asks for the next.
            unsafe { evaluator.row_memory().reset() };
            let undecided = self.page[position].undecided;
            let attributes = if undecided { row.width() } else { self.needed };
            // SAFETY: both slots have the table's row type. The page stays pinned until `next` or `stop`,
            // which clear the row first.
            unsafe { self.heap.load(position, attributes, self.staging, row) };
            self.counters.rechecked += u64::from(undecided);
            if self.conditions.hold(undecided) {
                return Some(());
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
        for (column, &attribute) in self.spec.choice.fallback.iter().flatten().enumerate() {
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
        (self.matches, self.page, self.position) = Default::default();
    }

    pub fn begin(node: Running) -> Self {
        let ((table, number), row, mut attributes) = (node.table(), node.row(), Vec::new());
        node.targets()
            .into_iter()
            .chain(node.conditions())
            .for_each(|expression| add_attributes(expression, number, &mut attributes));
        let last = attributes
            .iter()
            .map(|&number| if number == 0 { row.width() } else { number.max(0) as usize })
            .max();
        let spec: Spec = node.private().unpacked();
        let index = match spec.choice.origin {
            Origin::Index(oid) => Some(OpenIndex::open(oid.into(), pg_sys::AccessShareLock)),
            Origin::Heap(_) => None,
        };
        row.set_all_null();
        row.clear();
        Self {
            node,
            index,
            stream: None,
            combiner: None,
            sides: Shared::default(),
            loader: None,
            wanted: Wanted::new(node, LIMITS),
            fallback: Fallback::new(node, 0),
            counters: Counters::default(),
            phase: Phase::Fresh,
            operands: Operands::new(node.evaluator(), &spec.plan.operands, &node.expressions(OPERANDS)),
            values: Vec::new(),
            memory: Memory::child(),
            matches: VecDeque::new(),
            page: Vec::new(),
            position: 0,
            // SAFETY: the executor keeps both for the query.
            heap: unsafe { Fetcher::new(table, node.snapshot()) },
            staging: node.heap_slot(),
            needed: last.unwrap_or(0),
            conditions: Conditions::new(node, &spec.placements),
            spec,
        }
    }

    pub fn next(&mut self) -> Option<Slot> {
        if let Phase::Fresh = self.phase {
            self.phase = self.start();
        }
        let (evaluator, row) = (self.node.evaluator(), self.node.row());
        row.clear();
        evaluator.focus(row);
        let found = match self.phase {
            Phase::Fallback(child) => self.next_from_fallback(child, row),
            _ => self.next_from_device(row),
        };
        // WHERE CURRENT OF takes a filled row to mean that the cursor stands on it.
        if found.is_none() {
            row.clear();
        }
        found.map(|()| evaluator.project(row))
    }

    pub fn rescan(&mut self) {
        self.stop();
        // SAFETY: the context holds the operands' values, which `start` evaluates again.
        unsafe { self.memory.reset() };
        self.fallback.rescan();
        self.phase = Phase::Fresh;
    }

    /// # Safety
    /// Afterwards the value is only dropped.
    pub unsafe fn end(&mut self) {
        self.stop();
        // SAFETY: the caller's promise.
        unsafe { self.fallback.end() };
        if let Some(index) = self.index.take() {
            index.get().relation().count_index_use(0, self.counters.candidates, self.counters.rows_fetched);
            index.close();
        }
    }

    pub fn explain(&self, output: &Explain) {
        explain::plan(output, self.node, &self.spec);
        self.wanted.explain(output);
        explain::run(output, &self.spec, &self.counters);
        self.fallback.explain(output);
    }
}
