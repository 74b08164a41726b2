//! Has PostgreSQL evaluate the query's expressions for each partial group, and adds that to its final groups.

use opencl_ext_core::bind::{Accumulated, Group, Sample};
use opencl_ext_core::value::Number;
use pgrx::pg_sys::Datum;

use super::fetch::{Batch, Content};
use super::spec::{Kind, PreAggregation, Regrouping};
use super::table::Table;
use crate::error::Result;
use crate::eval::aggregates::Partial;
use crate::pg::executor::evaluator::{Compiled, Evaluator};
use crate::pg::nodes::node::Node;
use crate::pg::storage::slot::Slot;
use crate::pg::{Nullable, check_for_interrupts};
use crate::types::{Type, numeric};

/// The expressions of a regrouping, which read a row of the pushed-down columns.
pub(super) struct Expressions {
    pub evaluator: Evaluator,
    row: Slot,
    conditions: Compiled,
    keys: Vec<Compiled>,
    arguments: Vec<Compiled>,
}

impl Expressions {
    /// It allocates in the current context, which must outlive it.
    pub fn new(evaluator: Evaluator, [columns, conditions, keys, arguments]: [&[Node]; 4]) -> Self {
        let (row, compile) = (Slot::for_values_of(columns), |&node: &Node| evaluator.compile(node));
        row.set_all_null();
        evaluator.focus(row);
        Self {
            evaluator,
            row,
            conditions: evaluator.compile_all(conditions),
            keys: keys.iter().map(compile).collect(),
            arguments: arguments.iter().map(compile).collect(),
        }
    }
}

pub(super) struct Merger<'a> {
    spec: &'a Regrouping,
    pre_aggregation: &'a PreAggregation,
    expressions: &'a Expressions,
    table: &'a mut Table,
    /// The keys that some set of the pre-aggregation has, and the values of all keys.
    needed: Vec<usize>,
    keys: Vec<Nullable>,
    /// The final groups of the partial group at hand.
    groups: Vec<usize>,
}

fn datum(value: Accumulated, value_type: Type) -> Datum {
    match (value, value_type) {
        (Accumulated::Float(value), Type::Float4) => {
            Type::Float4.number_datum(Number::from_f32(value as f32))
        }
        (Accumulated::Float(value), _) => value.to_bits().into(),
        (Accumulated::Exact { key, scale, display }, Type::Numeric) => numeric::datum(key, scale, display),
        (Accumulated::Exact { key, scale, display }, _) => {
            value_type.number_datum(Number { key: key as i64, scale, display: display as u8 })
        }
        (Accumulated::Argument(_), _) => unreachable!("a sample is a number"),
    }
}

impl<'a> Merger<'a> {
    pub fn new(
        spec: &'a Regrouping,
        pre_aggregation: usize,
        expressions: &'a Expressions,
        table: &'a mut Table,
    ) -> Self {
        let pre_aggregation = &spec.pre_aggregations[pre_aggregation];
        let is_needed = |key: &usize| pre_aggregation.sets.iter().any(|&set| spec.sets[set].contains(key));
        let (needed, keys) = ((0..spec.keys.len()).filter(is_needed).collect(), vec![None; spec.keys.len()]);
        Self { spec, pre_aggregation, expressions, table, needed, keys, groups: Vec::new() }
    }

    /// See [`super::fetch::Classify`]. The planner admits no key or condition that is known to run a query, since that
    /// query could not use the device.
    pub fn classify<'b>(&mut self, records: Vec<Group<'b>>) -> Result<Vec<(Group<'b>, u32)>> {
        let (classes, mut listed) =
            (self.pre_aggregation.classes.as_ref().expect("the stream has classes"), Vec::new());
        for record in records {
            if self.in_row_memory(|this| {
                this.load(record, &classes.columns, 0).and_then(|()| this.find_groups())
            })? {
                listed.push((record, self.groups[0] as u32));
            }
        }
        Ok(listed)
    }

    /// Adds a batch of the pre-aggregation to the table. It may run any of the query's functions.
    pub fn merge(&mut self, batch: &mut Batch) -> Result<()> {
        let (this, layout) = (self, &batch.layout);
        match &mut batch.content {
            Content::Records(spool) => spool.drain(|records| {
                layout.groups(records).try_for_each(|record| match this.pre_aggregation.kind {
                    Kind::Values | Kind::Modes => {
                        this.with_groups(record, |this| this.add_values(record.rows()))
                    }
                    _ => this.with_groups(record, |this| {
                        this.add_partials(|first| Partial::Record(record, first))
                    }),
                })
            }),
            Content::Sums(records, sums) => {
                layout.groups(records).zip(&*sums).try_for_each(|(record, sums)| {
                    this.with_groups(record, |this| this.add_partials(|_| Partial::Centred(sums)))
                })
            }
            Content::Samples(records, samples) => {
                samples.sort_by_key(|sample| sample.group);
                let mut rest = &samples[..];
                layout.groups(records).enumerate().try_for_each(|(number, record)| {
                    let of_group;
                    (of_group, rest) = rest.split_at(rest.partition_point(|sample| sample.group <= number));
                    this.with_groups(record, |this| {
                        of_group.iter().try_for_each(|sample| this.add_sample(sample))
                    })
                })
            }
        }
    }

    /// Runs `work` with the pushed-down columns and the final groups of a record, if that passes the conditions.
    fn with_groups(&mut self, record: Group, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (pre_aggregation, is_classified) = (self.pre_aggregation, self.pre_aggregation.classes.is_some());
        self.in_row_memory(|this| {
            this.load(record, &pre_aggregation.grouping.columns, is_classified.into())?;
            if is_classified {
                this.groups = vec![record.field(0) as usize];
            }
            if is_classified || this.find_groups()? { work(this) } else { Ok(()) }
        })
    }

    fn in_row_memory<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        check_for_interrupts();
        let memory = self.expressions.evaluator.row_memory();
        let outcome = memory.within(|| work(self));
        // SAFETY: the table has copied what it keeps, and the columns are set anew for each record.
        unsafe { memory.reset() };
        outcome
    }

    /// Sets some pushed-down columns to a record's keys, from the one numbered `first` on.
    fn load(&self, record: Group, columns: &[usize], first: usize) -> Result<()> {
        for (&column, key) in columns.iter().zip(first..) {
            // SAFETY: the value is of the column's type, and the pre-aggregation's expressions read only its columns.
            unsafe { self.expressions.row.set(column, self.spec.columns[column].datum(record.key(key)?)?) };
        }
        Ok(())
    }

    /// Finds the final groups of the pushed-down columns. False if those fail the conditions.
    fn find_groups(&mut self) -> Result<bool> {
        let Expressions { evaluator, conditions, keys, .. } = self.expressions;
        if !evaluator.holds(*conditions) {
            return Ok(false);
        }
        self.needed.iter().for_each(|&key| self.keys[key] = evaluator.value(keys[key]));
        self.groups.clear();
        for &set in &self.pre_aggregation.sets {
            let keys: Vec<_> = self.spec.sets[set].iter().map(|&key| self.keys[key]).collect();
            // SAFETY: they are the values of the set's keys.
            self.groups.push(unsafe { self.table.group(set, &keys) }?);
        }
        Ok(true)
    }

    fn argument(&self, call: usize, number: usize) -> Nullable {
        self.expressions.evaluator.value(self.expressions.arguments[2 * call + number])
    }

    fn add_values(&mut self, rows: u64) -> Result<()> {
        for &(call, _) in &self.pre_aggregation.calls {
            let arguments = [0, 1].map(|number| self.argument(call, number));
            for &group in &self.groups {
                // SAFETY: they are the call's arguments.
                unsafe { self.table.aggregators[call].add(group, arguments, rows) }?;
            }
        }
        Ok(())
    }

    fn add_partials<'b>(&mut self, partial: impl Fn(usize) -> Partial<'b>) -> Result<()> {
        for &(call, first) in &self.pre_aggregation.calls {
            if self.argument(call, 1).is_some() {
                for &group in &self.groups {
                    // SAFETY: the planner has given the call a pre-aggregation of the kind that it takes.
                    unsafe { self.table.aggregators[call].merge(group, partial(first)) }?;
                }
            }
        }
        Ok(())
    }

    fn add_sample(&mut self, sample: &Sample) -> Result<()> {
        let Kind::Quantiles(column) = self.pre_aggregation.kind else {
            unreachable!("only percentiles have samples")
        };
        // SAFETY: the value is of the column's type.
        unsafe { self.expressions.row.set(column, Some(datum(sample.value, self.spec.columns[column]))) };
        self.add_values(sample.rows).and_then(|()| self.table.count_addition())
    }
}
