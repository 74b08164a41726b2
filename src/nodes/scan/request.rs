//! What a scan asks of the device, once for each rescan: its operands' values, and then its rows or groups.

use super::conditions::Conditions;
use super::spec::Spec;
use crate::device::{Alternative, Counters, Device, with_device};
use crate::error::{Error, Result};
use crate::eval::host::HostEvaluator;
use crate::eval::operands::{OperandValue, Operands};
use crate::exec::matches::Matches;
use crate::exec::options::Options;
use crate::exec::pipeline::{self, Product};
use crate::exec::select::witnesses;
use crate::index::Index;
use crate::pg::check_for_interrupts;
use crate::pg::executor::running::Running;
use crate::pg::storage::heap::Fetcher;
use crate::pg::storage::slot::Slot;
use crate::plan::operand::Guard;

pub struct Request<'a> {
    pub node: Running,
    pub spec: &'a Spec,
    pub index: &'a Index<'a>,
    pub values: &'a mut [OperandValue],
    pub heap: &'a mut Fetcher,
    pub counters: &'a mut Counters,
    pub alternative: Option<Alternative<'a>>,
}

impl Request<'_> {
    pub fn begin(&self) -> Result<()> {
        self.node.snapshot().begin_reading(self.heap.table(), self.index.relation()).ok_or(Error::IndexTooNew)
    }

    fn on_device<T>(
        &mut self,
        work: impl FnOnce(&mut Device, &mut Fetcher, &mut HostEvaluator) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: the values are those of the plan's operands.
        let host = &mut unsafe { HostEvaluator::new(&self.spec.plan, self.values) };
        host.user = self.node.user;
        let result =
            with_device(self.alternative.as_ref(), self.counters, |device| work(device, self.heap, host))?;
        // PostgreSQL's scans notice from the heap's pages that VACUUM has removed visible rows. The index's
        // pages do not show that.
        if self.node.snapshot().is_too_old_for(self.heap.table()) {
            Err(Error::SnapshotTooOld)
        } else {
            Ok(result)
        }
    }

    /// Evaluates the withheld operands that PostgreSQL would reach. They are in the order in which it would.
    pub fn evaluate_reached(
        &mut self,
        operands: &Operands,
        conditions: &Conditions,
        staging: Slot,
    ) -> Result<()> {
        for (number, operand) in self.spec.plan.operands.iter().enumerate() {
            let Some(guard) = operand.guard.as_ref().filter(|_| self.values[number].is_none()) else {
                continue;
            };
            // An earlier operand may have run the same subquery.
            self.values[number] = operands.try_one(number);
            if self.values[number].is_none() && self.has_witness(guard, conditions, staging)? {
                self.values[number] = Some(operands.evaluate(number));
            }
        }
        Ok(())
    }

    /// Whether a visible row passes the guard.
    fn has_witness(&mut self, guard: &Guard, conditions: &Conditions, staging: Slot) -> Result<bool> {
        let (index, counted) = (self.index, self.counters.clone());
        let mut found = false;
        for sample in [true, false] {
            if !found && conditions.first_are_repeatable(guard.clauses) {
                let rows = self
                    .on_device(|device, _, host| witnesses(device, index, &guard.condition, sample, host))?;
                found = rows
                    .into_iter()
                    .any(|rows| self.any_passes(rows, staging, || conditions.first_hold(guard.clauses)));
                self.node.row().clear();
                self.heap.release();
            }
        }
        let Counters { bytes_uploaded, upload_time, kernel_time, .. } = *self.counters;
        *self.counters = Counters { bytes_uploaded, upload_time, kernel_time, ..counted };
        Ok(found)
    }

    fn any_passes(&mut self, mut rows: Matches, staging: Slot, passes: impl Fn() -> bool) -> bool {
        let (evaluator, row, mut page) = (self.node.evaluator(), self.node.row(), Vec::new());
        evaluator.focus(row);
        while let Some(block) = rows.next_page(&mut page) {
            check_for_interrupts();
            self.heap.visit(block, page.iter().map(|candidate| candidate.offset));
            for position in 0..page.len() {
                if self.heap.is_visible(position) {
                    // SAFETY: the context holds only what the previous check allocated. Both slots have the
                    // table's row type, and only `passes` reads them.
                    unsafe {
                        evaluator.row_memory().reset();
                        self.heap.load(position, row.width(), staging, row);
                    }
                    if passes() {
                        return true;
                    }
                }
            }
        }
        false
    }

    /// Runs the plan's tree. Gives the rows that the scan must return, and whatever else its sink has made.
    pub fn run(&mut self, options: Options) -> Result<(Vec<Matches>, Product)> {
        let (index, mut pipeline) = (self.index, self.spec.plan.tree.pipeline());
        // Only the heap has the address of a row's current version.
        pipeline.projection.take_if(|_| self.node.is_cursor());
        self.on_device(|device, heap, host| pipeline::run(device, (index, heap), (&pipeline, options), host))
    }
}
