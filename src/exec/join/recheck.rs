//! Has PostgreSQL decide the rows of a step whose conditions the device cannot decide.
//!
//! That happens at once. The rows that fail are excluded, as invisible ones are, so that from then on the device knows
//! exactly which rows there are.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{self, Binder, Filter};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::protocol::Sink;

use super::Run;
use super::bound::Rows;
use crate::device::Outcome;
use crate::error::{Error, Result};
use crate::eval::conditions::Checker;
use crate::exec::count::counter;
use crate::exec::matches::Matches;
use crate::pg::check_for_interrupts;
use crate::pg::nodes::node::Node;

/// Beyond this many undecided rows, and a sixteenth of all, PostgreSQL's own plan is quicker.
const MANY_UNDECIDED: u64 = 100_000;

impl Run<'_, '_> {
    /// Excludes the rows that fail the step's conditions, among those that the filters cannot decide.
    pub(super) fn recheck(
        &mut self,
        (binder, number): (&mut Binder, usize),
        (rows, segments, filters): (&mut Rows, &[&dyn bind::Segment], &[Filter]),
        variables: &[Node],
    ) -> Result<()> {
        let step = &self.tree.steps[number];
        for (operand, guard) in step
            .plan
            .operands
            .iter()
            .enumerate()
            .filter_map(|(at, operand)| Some((at, operand.guard.as_ref()?)))
        {
            if !self.joiner.operands[number].awaits_subquery(operand)
                || self.joiner.evaluated.contains_key(&(number, operand))
            {
                continue;
            }
            let witness = |(position, &segment): (usize, &&dyn bind::Segment)| {
                let filter = binder.filter(&guard.condition, segment)?.only_sure();
                Ok((position, binder.counting(&filter)?))
            };
            let programs = segments.iter().enumerate().map(witness).collect::<Result<Vec<_>>>()?;
            if rows.run_all(self.device, (&programs, &binder.tables), &counter())?.is_some()
                && self.device.groups(&counter().groups)[0] > 0
            {
                self.reached = Some((number, operand));
                return Err(Error::MustRestart);
            }
        }
        let inexact = filters.iter().enumerate().filter(|(_, filter)| !filter.is_exact());
        let programs = inexact
            .map(|(position, filter)| Ok((position, binder.undecided(filter)?)))
            .collect::<Result<Vec<_>>>()?;
        let outcome = rows.run_all(self.device, (&programs, &binder.tables), &Sink::default())?;
        let Some(Outcome { selection, .. }) = outcome.filter(Outcome::has_reports) else { return Ok(()) };
        let undecided: u64 =
            selection.iter().flatten().map(|word| u64::from(word.undecided.count_ones())).sum();
        if !step.may_recheck || (step.is_decidable && undecided > MANY_UNDECIDED.max(rows.all() / 16)) {
            return Err(TooLarge("too many rows of a join cannot be decided on the device").into());
        }
        self.device.counters.rechecked += undecided;
        let checker = self
            .joiner
            .node
            .user
            .acting(|| Checker::new(self.joiner.evaluator, self.joiner.nodes(&step.conditions)))?;
        match rows {
            Rows::Segments(input, reading, segments, excluded) => {
                let (heap, mut page) = (
                    self.joiner.inputs[*input].heap.as_mut().expect("only a table's scan has conditions"),
                    Vec::new(),
                );
                for (&(position, _), selection) in programs.iter().zip(selection) {
                    let mut matches = Matches::new(reading.source(&segments[position]), selection)?;
                    let failed =
                        excluded[position].get_or_insert_with(|| Bitmap::new(segments[position].header.rows));
                    while let Some(block) = matches.next_page(&mut page) {
                        check_for_interrupts();
                        heap.fetcher.visit(block, page.iter().map(|candidate| candidate.offset));
                        self.device.counters.heap_fetches += page.len() as u64;
                        for (at, candidate) in page.iter().enumerate() {
                            // SAFETY: both slots have the table's row type, and only the checker reads them.
                            let loaded = heap.fetcher.is_visible(at).then(|| unsafe {
                                heap.fetcher.load(at, heap.row.width(), heap.staging, heap.row)
                            });
                            if loaded.is_none() || !checker.passes(heap.row)? {
                                failed.set(candidate.row);
                            }
                        }
                    }
                }
                self.joiner.inputs[*input].release();
            }
            Rows::Relation(relation, excluded) => {
                excluded.resize(selection.len(), None);
                for ((selection, excluded), first) in
                    selection.iter().zip(excluded).zip((0..).step_by(MAX_ROWS as usize))
                {
                    let positions: Vec<_> =
                        selection.iter().flat_map(|word| word.rows()).map(|(row, _)| first + row).collect();
                    let (mut failed, mut rows) =
                        (Bitmap::new(MAX_ROWS.min(relation.rows - first)), positions.iter());
                    self.fetch((relation, variables), Some(&positions), &mut |row| {
                        let position = rows.next().expect("each position gives one row") - first;
                        checker.passes(row).map(|passes| (!passes).then(|| failed.set(position))).map(drop)
                    })?;
                    *excluded = Some(failed).filter(|_| !positions.is_empty());
                }
            }
        }
        Ok(())
    }
}
