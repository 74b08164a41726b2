//! Runs the scan of one table. The device's work on an index is done before the first row goes out, so falling
//! back repeats no row.

use std::collections::VecDeque;

use opencl_ext_core::Error::TooLarge;
use pgrx::pg_sys;

use super::stream::Stream;
use super::{DEVICE_CONDITIONS, LIMITS, OPERANDS, Origin, Placement, Shared, Spec, tally};
use crate::error::Result;
use crate::index::Index;
use crate::nodes::fallback::{self, Fallback};
use crate::nodes::limit::Wanted;
use crate::pg::custom::{Child, Running};
use crate::pg::eval::{Compiled, Operands, Slot};
use crate::pg::explain::Explain;
use crate::pg::heap::Fetcher;
use crate::pg::memory::Memory;
use crate::pg::node::add_attributes;
use crate::pg::relation::Relation;
use crate::pg::{Nullable, check_for_interrupts};
use crate::query::Counters;
use crate::query::combine::Combiner;
use crate::query::loader::Loader;
use crate::query::oracle::Oracle;
use crate::query::run::{Device, with_device};
use crate::query::select::{Candidate, Matches};
use crate::query::side::Side;

/// With a larger limit, sorting all rows is quicker.
const MAX_FIRST_ROWS: u64 = 1 << 20;

enum Phase {
    Fresh,
    Device,
    Fallback(Child),
}

pub struct TableScan {
    node: Running,
    spec: Spec,
    table: Relation,
    index: Option<Index>,
    stream: Option<Stream>,
    combiner: Option<Shared<Combiner>>,
    pub sides: Shared<Vec<Side>>,
    pub loader: Option<Shared<Loader>>,
    wanted: Wanted,
    fallback: Fallback,
    counters: Counters,
    phase: Phase,

    operands: Operands,
    /// The operands' values for this scan, and the memory that they are in.
    values: Vec<Nullable>,
    memory: Memory,

    matches: VecDeque<Matches>,
    /// The candidates of the heap page at hand, and the place of the next.
    page: Vec<Candidate>,
    place: usize,
    heap: Fetcher,
    staging: Slot,
    /// How many of the table's columns a row needs, unless it is rechecked.
    needed: usize,
    /// All conditions, for the rows that the device could not decide.
    recheck: Option<Compiled>,
}

impl TableScan {
    pub fn attach(&mut self, combiner: &Shared<Combiner>) {
        self.combiner = self.spec.choice.fusion.is_some().then(|| combiner.clone());
    }

    fn start(&mut self) -> Phase {
        if self.combiner.as_ref().is_some_and(|own| own.borrow().abandoned.is_some()) {
            return Phase::Device;
        }
        self.values = self.memory.within(|| self.operands.values());
        let Err(error) = self.memory.within(|| self.ask_device()) else { return Phase::Device };
        let name = self.index.as_ref().map_or(self.table, Index::relation).name();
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
            self.stream = Some(Stream::begin(self.table, self.node.snapshot(), attributes));
        }
        let Some(index) = &self.index else { return Ok(()) };
        // Before any entry is read: an insert that this scan misses then finds the lock.
        if crate::hooks::guarded("predicate_lock") {
            self.table.lock_predicate(self.node.snapshot());
            index.relation().lock_predicate(self.node.snapshot());
        }
        index.relation().count_index_use(1, 0, 0);
        let (plan, sides) = (&self.spec.plan, self.sides.borrow());
        // SAFETY: the values are those of the plan's operands, and the sides those that it was made for.
        let oracle = &mut unsafe { Oracle::new(plan, &self.values, &sides) };
        let optional =
            (self.combiner.is_some() || self.spec.choice.fallback.is_some()) && fallback::is_allowed();
        if self.spec.choice.estimates && self.spec.placements.iter().all(|&own| own == Placement::Device) {
            let target = (index, self.table);
            let estimate = with_device(false, &mut self.counters, |device| {
                device.estimate(target, &plan.condition, oracle)
            })?;
            tally::add(estimate.at_least, estimate.at_most);
            self.matches = estimate.undecided.into();
            return Ok(());
        }
        if let Some(((columns, types), loader)) = self.spec.fed.as_ref().zip(self.loader.as_ref()) {
            let heap = &mut self.heap;
            let read = |device: &mut Device| device.read((index, heap), &plan.condition, columns, oracle);
            let (batches, undecided) = with_device(optional, &mut self.counters, read)?;
            self.counters.rows_read += batches.iter().map(|batch| u64::from(batch.rows)).sum::<u64>();
            // SAFETY: the path has made these the columns that the loader expects.
            unsafe { loader.borrow_mut().add_batches(&batches, types) };
            self.matches = undecided.into();
            return Ok(());
        }
        if let Some(order) = &self.spec.order {
            let count = self.wanted.rows().filter(|&count| count <= MAX_FIRST_ROWS);
            let (count, heap) = (count.ok_or(TooLarge("the limit is too large"))?, &mut self.heap);
            let first = |device: &mut Device| {
                device.first_in_index((index, heap), &plan.condition, (order, count), oracle)
            };
            self.matches = with_device(optional, &mut self.counters, first)?.into();
            return Ok(());
        }
        let Some((aggregation, combiner)) = self.spec.aggregation.as_ref().zip(self.combiner.as_ref()) else {
            self.matches = with_device(optional, &mut self.counters, |device| {
                device.select_in_index(index, &plan.condition, oracle)
            })?
            .into();
            return Ok(());
        };
        let heap = &mut self.heap;
        let partial = with_device(optional, &mut self.counters, |device| {
            device.aggregate((index, heap), &plan.condition, aggregation, oracle)
        })?;
        self.matches = partial.undecided.into();
        partial.groups.into_iter().try_for_each(|groups| combiner.borrow_mut().add_groups(groups))
    }

    /// Has the device filter the stream's next batch. False after the last.
    fn next_batch(&mut self) -> Result<bool> {
        let scratch = self.node.evaluator().row_memory();
        let Some(stream) = &mut self.stream else { return Ok(false) };
        let Some(batch) = stream.next_batch(self.staging, scratch)? else { return Ok(false) };
        let matches = scratch.within(|| {
            // SAFETY: the values are those of the plan's operands.
            let oracle = &mut unsafe { Oracle::new(&self.spec.plan, &self.values, &[]) };
            with_device(false, &mut self.counters, |device| {
                device.select_in_batch(batch, stream.classes(), &self.spec.plan.condition, oracle)
            })
        });
        self.matches.extend(matches?);
        Ok(true)
    }

    /// Moves on to the next heap page that has candidates. False after the last.
    fn next_page(&mut self) -> bool {
        loop {
            check_for_interrupts();
            self.place = 0;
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
                    .unwrap_or_else(|error| error.report(&self.table.name()).raise()) => {}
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
            if self.place == self.page.len() && !self.next_page() {
                return None;
            }
            let place = self.place;
            self.place += 1;
            if !self.heap.is_visible(place) {
                continue;
            }
            self.counters.rows_fetched += 1;
            evaluator.row_memory().reset();
            let undecided = self.page[place].undecided;
            self.heap.load(place, if undecided { row.width() } else { self.needed }, self.staging, row);
            self.counters.rechecked += u64::from(undecided);
            if evaluator.holds(if undecided { self.recheck() } else { evaluator.own_conditions() }) {
                return Some(());
            }
            if !self.spec.secured {
                self.node.count_filtered();
            }
        }
    }

    fn recheck(&mut self) -> Compiled {
        *self.recheck.get_or_insert_with(|| {
            let (mut on_device, mut in_postgres) =
                (self.node.expressions(DEVICE_CONDITIONS).into_iter(), self.node.conditions().into_iter());
            let all = self.spec.placements.iter().filter_map(|placement| match placement {
                Placement::Device => on_device.next(),
                Placement::Both => on_device.next().and(in_postgres.next()),
                Placement::Postgres => in_postgres.next(),
            });
            self.node.evaluator().compile_all(&all.collect::<Vec<_>>())
        })
    }

    fn next_from_fallback(&self, child: Child, row: Slot) -> Option<()> {
        let own = child.next()?;
        self.node.evaluator().row_memory().reset();
        row.set_table(self.table);
        for (place, &attribute) in self.spec.choice.fallback.iter().flatten().enumerate() {
            match (usize::try_from(attribute), own.get(place)) {
                (Ok(number), value) => row.set(number - 1, value),
                // SAFETY: the only system column that the fallback gives is `ctid`.
                (Err(_), tid) => row.set_tid(
                    tid.map(|tid| unsafe { tid.cast_mut_ptr::<pg_sys::ItemPointerData>().read() })
                        .unwrap_or_default(),
                ),
            }
        }
        row.mark_filled();
        Some(())
    }

    fn stop(&mut self) {
        self.stream.take().as_mut().map(Stream::end);
        self.heap.release();
        (self.matches, self.page, self.place) = Default::default();
    }

    pub fn begin(node: Running) -> Self {
        let ((table, number), row, mut attributes) = (node.table(), node.row(), Vec::new());
        node.targets()
            .into_iter()
            .chain(node.conditions())
            .for_each(|own| add_attributes(own, number, &mut attributes));
        let last = attributes
            .iter()
            .map(|&number| if number == 0 { row.width() } else { number.max(0) as usize })
            .max();
        let spec: Spec = node.private().unpacked();
        let index = match spec.choice.origin {
            Origin::Index(oid) => Some(Index::new(Relation::open(oid.into(), pg_sys::AccessShareLock))),
            Origin::Heap(_) => None,
        };
        (0..row.width()).for_each(|place| row.set(place, None));
        Self {
            node,
            spec,
            table,
            index,
            stream: None,
            combiner: None,
            sides: Shared::default(),
            loader: None,
            wanted: Wanted::new(node, LIMITS),
            fallback: Fallback::new(node, 0),
            counters: Counters::default(),
            phase: Phase::Fresh,
            operands: Operands::new(node.evaluator(), &node.expressions(OPERANDS)),
            values: Vec::new(),
            memory: Memory::child(),
            matches: VecDeque::new(),
            page: Vec::new(),
            place: 0,
            heap: Fetcher::new(table, node.snapshot()),
            staging: node.heap_slot(),
            needed: last.unwrap_or(0),
            recheck: None,
        }
    }

    pub fn next(&mut self) -> Option<Slot> {
        if let Phase::Fresh = self.phase {
            self.phase = self.start();
        }
        let (evaluator, row) = (self.node.evaluator(), self.node.row());
        row.clear();
        evaluator.focus(row);
        match self.phase {
            Phase::Fallback(child) => self.next_from_fallback(child, row)?,
            _ => self.next_from_device(row)?,
        }
        Some(evaluator.project(row))
    }

    pub fn rescan(&mut self) {
        self.stop();
        self.memory.reset();
        self.fallback.rescan();
        self.phase = Phase::Fresh;
    }

    pub fn end(&mut self) {
        self.stop();
        self.fallback.end();
        if let Some(index) = self.index.take() {
            index.relation().count_index_use(0, self.counters.candidates, self.counters.rows_fetched);
            index.relation().close();
        }
    }

    pub fn explain(&self, explain: &Explain) {
        if let Origin::Index(oid) = self.spec.choice.origin {
            explain.relation(c"OpenCL Index", oid.into());
        }
        explain.conditions(c"Device Cond", &self.node.expressions(DEVICE_CONDITIONS));
        if let Some(joins) = &self.spec.choice.joins {
            explain.names(c"Device Joins", joins.sides.iter().map(|side| side.alias.as_str()));
        }
        self.wanted.explain(explain);
        if let Some(device) = self.counters.device.as_ref().filter(|_| explain.is_analyzing()) {
            let counters = &self.counters;
            explain.text(c"Device", device);
            if !self.spec.secured {
                explain.count(c"Segments Scanned", counters.segments_scanned);
                explain.count(c"Segments Skipped", counters.segments_skipped);
                self.spec
                    .fed
                    .as_ref()
                    .inspect(|_| explain.count(c"Rows Read from Index", counters.rows_read));
                explain.count(c"Candidates", counters.candidates);
                explain.count(c"Rows Rechecked", counters.rechecked);
                explain.count(c"Heap Fetches", counters.heap_fetches);
                explain.count(c"Bytes Uploaded", counters.bytes_uploaded);
                if counters.bits_resident.is_some() || counters.bytes_streamed > 0 {
                    counters.bits_resident.inspect(|&bits| explain.count(c"Bits Resident", bits.into()));
                    explain.count(c"Rows Decided", counters.rows_decided);
                    explain.count(c"Rows Undecided", counters.rows_undecided);
                    explain.count(c"Rows Refined", counters.rows_refined);
                    explain.count(c"Bytes Streamed", counters.bytes_streamed);
                }
                explain.time(c"Kernel Time", counters.kernel_time);
            }
            if counters.retries > 0 {
                explain.count(c"Retries", counters.retries);
            }
        }
        self.fallback.explain(explain);
    }
}
