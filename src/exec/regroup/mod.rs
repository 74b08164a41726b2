//! Aggregates in two stages, where the device cannot compute a query's groups itself. That is called a *regrouping*.
//!
//! The device groups the rows by *pushed-down columns*, which are the largest parts of the query's expressions that it
//! can compute. That gives *partial groups*. PostgreSQL then evaluates the rest of each condition, key and argument
//! once for each partial group, and the backend merges those into the final groups. For `GROUP BY f(a)` with an unknown
//! `f`, the device groups by `a`, and PostgreSQL calls `f` once for each value of `a`.
//!
//! So PostgreSQL sees only values that visible rows have, and only after the device has been released. That makes any
//! function safe that is not volatile.
//!
//! Calls that need different pushed-down columns get different *pre-aggregations*, each of which is one aggregation of
//! the same bound rows. A row that the device cannot decide, or that no index has, goes straight to its final groups.

mod fetch;
mod merge;
mod spec;
mod table;

use opencl_ext_core::Error::TooLarge;

use self::fetch::{Fetched, Needs};
use self::merge::{Expressions, Merger};
pub use self::spec::{Kind, PartialGrouping, PreAggregation, Regrouping, max_partial_groups};
use self::table::Table;
use crate::device::Device;
use crate::error::Result;
use crate::eval::aggregates::{Function, OfSorted, Partial, fractions};
use crate::eval::operands::Operands;
use crate::exec::aggregate::{AggregateSource, Groups};
use crate::pg::executor::evaluator::Evaluator;
use crate::pg::memory::Memory;
use crate::pg::nodes::node::Node;
use crate::pg::storage::slot::Slot;
use crate::pg::{Nullable, check_for_interrupts};
use crate::plan::operand::Operand;
use crate::types::Type;

pub struct Regrouper {
    pub spec: Regrouping,
    expressions: Expressions,
    /// The calls' parameters, and their values.
    operands: Operands,
    parameters: Vec<Nullable>,
    /// For each pre-aggregation of DISTINCT calls, its groups and a slot for them.
    distinct: Vec<Option<(Groups, Slot)>>,
    fetched: Fetched,
    other_rows: u64,
    /// The final groups. The table is made when it is first needed, and lives in `memory`.
    table: Option<Table>,
    memory: Memory,
    next_group: usize,
    /// Whether an expression reads a parameter that another part of the plan sets.
    pub has_parameters: bool,
    /// How many partial groups it has merged in all.
    pub merged: u64,
}

impl Regrouper {
    /// `results` are the columns of the result. It allocates in the current context, which must outlive it.
    pub fn new(spec: Regrouping, evaluator: Evaluator, mut nodes: &[Node], results: &[Node]) -> Self {
        let has_parameters =
            nodes.iter().any(|node| node.contains(&mut |part| part.executor_parameter().is_some()));
        let [columns, conditions, keys, arguments, parameters] =
            spec.nodes().map(|count| nodes.split_off(..count).expect("the plan has the expressions"));
        let distinct = |pre_aggregation: &PreAggregation| {
            let Kind::Distinct(shape) = &pre_aggregation.kind else { return None };
            let mut slot_columns = match pre_aggregation.classes {
                Some(_) => vec![Node::bigint(0)],
                None => spec.sets[pre_aggregation.sets[0]].iter().map(|&key| results[key]).collect(),
            };
            slot_columns
                .extend(pre_aggregation.calls.iter().map(|&(call, _)| results[spec.keys.len() + call]));
            Some((Groups::new(shape), Slot::for_values_of(&slot_columns)))
        };
        let operands =
            vec![Operand { value_type: Type::Bool, catchable: true, guard: None }; parameters.len()];
        Self {
            expressions: Expressions::new(evaluator, [columns, conditions, keys, arguments]),
            operands: Operands::new(evaluator, &operands, parameters),
            parameters: Vec::new(),
            distinct: spec.pre_aggregations.iter().map(distinct).collect(),
            fetched: Fetched::default(),
            other_rows: 0,
            table: None,
            memory: Memory::child(),
            next_group: 0,
            has_parameters,
            merged: 0,
            spec,
        }
    }

    /// Evaluates the calls' parameters. The current context must last until [`Self::close`] has returned.
    pub fn begin(&mut self) -> Result<()> {
        let parameters = self.operands.tried().into_iter().collect::<Option<_>>();
        self.parameters =
            parameters.ok_or(TooLarge("only PostgreSQL can evaluate an aggregate's parameter"))?;
        self.fractions(0..self.spec.calls.len()).map(drop)
    }

    /// The fractions of those calls that are percentiles, counted from the least value, in rising order.
    fn fractions(&self, calls: impl Iterator<Item = usize>) -> Result<Vec<f64>> {
        let mut all = Vec::new();
        for (call, parameter) in calls.map(|call| (self.spec.calls[call], self.parameters[call])) {
            if let (Function::Ordered(OfSorted::Percentile { is_list, .. }), Some(order)) =
                (call.function, call.order)
            {
                // SAFETY: it is the call's parameter.
                let of_call = unsafe { fractions(parameter, is_list) }?.into_iter().flatten();
                all.extend(of_call.map(|fraction| if order.descending { 1.0 - fraction } else { fraction }));
            }
        }
        all.sort_by(f64::total_cmp);
        Ok(all)
    }

    pub fn clear(&mut self) {
        self.fetched.discard_batches();
        self.distinct.iter_mut().flatten().for_each(|(groups, _)| groups.clear());
        (self.fetched, self.other_rows, self.table, self.next_group) = Default::default();
        // SAFETY: the table that pointed into the context has just been dropped.
        unsafe { self.memory.reset() };
    }

    /// Adds a row that the device has not aggregated. All those come before the device's.
    ///
    /// # Safety
    /// The row is one of input for this regrouping.
    pub unsafe fn add_row(&mut self, row: Slot) -> Result<()> {
        let (spec, scratch) = (&self.spec, self.expressions.evaluator.row_memory());
        let table = self.table.get_or_insert_with(|| Table::new(spec, self.memory));
        let argument = |call: usize, number: usize| row.get(spec.keys.len() + 2 * call + number);
        self.other_rows += 1;
        // SAFETY: the caller's promise, and what is kept has been copied before the reset.
        unsafe {
            let numbers = scratch.within(|| {
                let add = |(set, keys): (usize, &Vec<usize>)| {
                    let group =
                        table.group(set, &keys.iter().map(|&key| row.get(key)).collect::<Vec<_>>())?;
                    let mut calls = table.aggregators.iter_mut().enumerate();
                    calls.try_for_each(|(call, states)| {
                        states.add(group, [0, 1].map(|number| argument(call, number)), 1)
                    })?;
                    Ok(group)
                };
                spec.sets.iter().enumerate().map(add).collect::<Result<Vec<_>>>()
            })?;
            scratch.reset();
            for (pre_aggregation, (groups, _)) in spec
                .pre_aggregations
                .iter()
                .zip(&mut self.distinct)
                .filter_map(|(a, b)| Some((a, b.as_mut()?)))
            {
                let (set, width) = (pre_aggregation.sets[0], groups.combiner.width());
                groups.combiner.add_row(|position| match position.checked_sub(width) {
                    None if pre_aggregation.classes.is_some() => Some(numbers[set].into()),
                    None => row.get(spec.sets[set][position]),
                    Some(call) => argument(pre_aggregation.calls[call].0, 0),
                })?;
            }
        }
        Ok(())
    }

    /// Runs the pre-aggregations over some inputs. Unless those are `whole`, further ones will follow.
    pub fn run(
        &mut self,
        device: &mut Device,
        (inputs, whole): (&[&dyn AggregateSource], bool),
    ) -> Result<()> {
        let before = self.fetched.groups;
        self.fetched.rows += inputs.iter().map(|input| input.part().rows()).sum::<u64>();
        for (number, pre_aggregation) in self.spec.pre_aggregations.iter().enumerate() {
            let fractions = self.fractions(pre_aggregation.calls.iter().map(|&(call, _)| call))?;
            let groups = self.distinct[number].as_mut().map(|(groups, _)| groups);
            let table = self.table.get_or_insert_with(|| Table::new(&self.spec, self.memory));
            let mut merger = Merger::new(&self.spec, number, &self.expressions, table);
            let needs = Needs {
                groups,
                fractions,
                other_rows: self.other_rows,
                classify: &mut |records| merger.classify(records),
            };
            self.fetched.run(device, (inputs, whole), (number, pre_aggregation), needs)?;
        }
        device.counters.aggregated.rows += self.fetched.groups - before;
        inputs.iter().try_for_each(|input| input.analyze(device, self.fetched.groups - before))
    }

    /// Makes the final groups. It may run any of the query's functions, so the query must not have the device.
    pub fn close(&mut self) -> Result<()> {
        let (spec, scratch) = (&self.spec, self.expressions.evaluator.row_memory());
        let table = self.table.get_or_insert_with(|| Table::new(spec, self.memory));
        self.fetched.batches.iter_mut().try_for_each(|batch| {
            Merger::new(spec, batch.pre_aggregation, &self.expressions, table).merge(batch)
        })?;
        self.fetched.discard_batches();
        self.merged += self.fetched.groups;
        for (pre_aggregation, (groups, row)) in
            spec.pre_aggregations.iter().zip(&mut self.distinct).filter_map(|(a, b)| Some((a, b.as_mut()?)))
        {
            groups.combiner.close()?;
            let (set, width) = (pre_aggregation.sets[0], groups.combiner.width());
            // SAFETY: the slot has the set's keys and the calls' results, which the table copies before the reset.
            unsafe {
                while scratch.within(|| groups.next(*row))? {
                    check_for_interrupts();
                    let keys: Vec<_> = (0..width).map(|key| row.get(key)).collect();
                    let group = match (&pre_aggregation.classes, &keys[..]) {
                        (Some(_), [Some(number)]) => number.value(),
                        _ => scratch.within(|| table.group(set, &keys))?,
                    };
                    for (&(call, _), position) in pre_aggregation.calls.iter().zip(width..) {
                        table.aggregators[call].merge(group, Partial::Finished(row.get(position)))?;
                    }
                    self.merged += 1;
                    scratch.reset();
                }
            }
            groups.clear();
        }
        // SAFETY: they are the calls' parameters, and nothing is kept in the context.
        unsafe { table.finish(spec, &self.parameters, scratch) }
    }

    pub fn rewind(&mut self) {
        self.next_group = 0;
    }

    /// Puts the next group in `row`. False after the last.
    ///
    /// # Safety
    /// The regrouping has been closed. The slot is a virtual one for its results, and is not read once it has been cleared.
    pub unsafe fn next(&mut self, row: Slot) -> bool {
        let Some(table) = self.table.as_ref().filter(|table| self.next_group < table.len()) else {
            return false;
        };
        // SAFETY: the caller's promise.
        unsafe { table.show(&self.spec, self.next_group, row) };
        self.next_group += 1;
        true
    }
}
