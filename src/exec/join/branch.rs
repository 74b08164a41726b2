//! Binds a step to the rows of an input or of an intermediate result.
//!
//! PostgreSQL decides at once the rows whose conditions the device cannot. Those that fail are excluded, as invisible
//! ones are, so that from then on the device knows exactly which rows there are.

use std::rc::Rc;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{self, Binder, Filter, Part, Program, Tables, by_scale};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::plan::{self, AggregateFunction, Aggregation, Condition, Key, Use, Uses};
use opencl_ext_core::protocol::Sink;
use opencl_ext_core::value::Class;

use super::input::Reading;
use super::pruning::Pruning;
use super::relation::{FilterId, Relation};
use super::{Run, in_scratch};
use crate::device::{Device, Morsel, Outcome};
use crate::error::{Error, Result};
use crate::eval::conditions::Checker;
use crate::eval::host::HostEvaluator;
use crate::exec::aggregate::AggregateSource;
use crate::exec::count::counter;
use crate::exec::matches::Matches;
use crate::exec::segments::prune;
use crate::exec::visibility::invisible_rows;
use crate::index::segment::Segment;
use crate::pg::check_for_interrupts;
use crate::pg::nodes::node::Node;
use crate::plan::Plan;
use crate::plan::joins::{Branch, Source, column_type};
use crate::settings;

/// Beyond this many undecided rows, and a sixteenth of all, PostgreSQL's own plan is quicker.
const MANY_UNDECIDED: u64 = 100_000;

/// Rows that programs can run on, less those that the bitmaps exclude.
pub(super) enum Rows {
    Segments(usize, Rc<Reading>, Vec<Rc<Segment>>, Vec<Option<Bitmap>>),
    /// It has a bitmap for each [`MAX_ROWS`] rows, or none at all.
    Relation(Relation, Vec<Option<Bitmap>>),
}

pub(super) struct Bound {
    pub part: Part,
    pub rows: Rows,
    /// The source's columns that the keys are, if the step keeps all rows and computes nothing.
    pub unchanged: Option<Vec<usize>>,
    /// For each key, the key filters that all its values are known to have passed.
    pub within: Vec<Vec<FilterId>>,
}

impl Rows {
    /// Runs each program on the segment at its position.
    fn run<'p>(
        &self,
        device: &mut Device,
        (programs, tables): (impl Iterator<Item = (usize, &'p Program)>, &Tables),
        sink: &Sink,
        resident_bytes: u64,
    ) -> Result<Outcome> {
        match self {
            Self::Segments(_, reading, segments, excluded) => {
                let morsel = |(at, program): (usize, _)| Morsel {
                    source: reading.source(&segments[at]),
                    program,
                    excluded: excluded[at].as_ref(),
                };
                let morsels: Vec<_> = programs.map(morsel).collect();
                // Rows that no index holds serve no other query, so they travel with the launch.
                let resident_bytes = if reading.indexed.is_some() { resident_bytes } else { 0 };
                reading.on_device(device, |device| device.run_within(&morsels, tables, sink, resident_bytes))
            }
            Self::Relation(relation, excluded) => {
                let (_, program) = programs.last().expect("a relation is one segment");
                device.run_on_arrays((program, tables), (&relation.arrays(), relation.rows), excluded, sink)
            }
        }
    }

    /// The same for a sink that can start again. `None` if there is no program.
    pub fn run_all(
        &self,
        device: &mut Device,
        (programs, tables): (&[(usize, Program)], &Tables),
        sink: &Sink,
    ) -> Result<Option<Outcome>> {
        let programs = || programs.iter().map(|(position, program)| (*position, program));
        let run = |device: &mut Device| {
            device.within_budget(|device, bytes| self.run(device, (programs(), tables), sink, bytes))
        };
        programs().next().map(|_| run(device)).transpose()
    }

    pub fn share(&self) -> f64 {
        if let Self::Relation(relation, _) = self { relation.share } else { 1.0 }
    }

    /// How many rows there are before any segment is skipped.
    pub fn all(&self) -> u64 {
        match self {
            Self::Segments(_, reading, ..) => reading.rows(),
            Self::Relation(relation, _) => relation.rows.into(),
        }
    }
}

impl AggregateSource for Bound {
    fn part(&self) -> &Part {
        &self.part
    }

    fn run(
        &self,
        device: &mut Device,
        (programs, tables): (&[Program], &Tables),
        sink: &Sink,
        resident_bytes: u64,
    ) -> Result<Outcome> {
        self.rows.run(device, (programs.iter().enumerate(), tables), sink, resident_bytes)
    }
}

/// The opaque columns of which a plan needs the strings themselves, and not just which of them are equal.
fn columns_to_decode(condition: &Condition, aggregation: &Aggregation) -> Vec<usize> {
    let mut uses = Uses::default();
    uses.condition(condition);
    uses.aggregation(aggregation);
    let read = uses.0.into_iter().filter(|(_, purpose)| !matches!(purpose, Use::Codes | Use::Key));
    let extremes = aggregation
        .aggregates
        .iter()
        .filter(|aggregate| matches!(aggregate.function, AggregateFunction::Min | AggregateFunction::Max));
    let compared = extremes.filter_map(|aggregate| match aggregate.argument.as_ref()?.key {
        Key::Column(column) => Some(column),
        _ => None,
    });
    let chosen = aggregation
        .keys
        .iter()
        .filter_map(|key| if let Key::Choice { column, .. } = *key { Some(column) } else { None });
    read.map(|(column, _)| column).chain(compared).chain(chosen).collect()
}

/// The key filters that each key has passed. A computed key has passed none.
fn filters_of(keys: &[Key], of_column: impl Fn(usize) -> Vec<FilterId>) -> Vec<Vec<FilterId>> {
    keys.iter()
        .map(|key| if let Key::Column(column) = *key { of_column(column) } else { Vec::new() })
        .collect()
}

impl Run<'_, '_> {
    /// Binds branches whose keys are pruned, and gives `each` the parts of all inputs together and then those of each batch
    /// of an operator.
    pub(super) fn bind_branches(
        &mut self,
        branches: &[Branch],
        prunings: &[Pruning],
        each: &mut dyn FnMut(&mut Run, Vec<Bound>) -> Result<()>,
    ) -> Result<()> {
        let (tree, mut bound) = (self.tree, Vec::new());
        let below = |step: usize| -> Vec<_> {
            let moved = |pruning: &Pruning| match tree.steps[step].aggregation().keys[pruning.column] {
                Key::Column(column) => Some(pruning.of(column)),
                _ => None,
            };
            prunings.iter().filter_map(moved).collect()
        };
        for &Branch { source, step } in branches {
            if let Source::Input(input) = source {
                bound.extend(in_scratch(|| self.bind_input(input, step, &below(step)))?);
            }
        }
        if !bound.is_empty() {
            each(self, bound)?;
        }
        for &Branch { source, step } in branches {
            let Source::Operator(operator) = source else { continue };
            self.produce(operator, &below(step), &mut |run, batch| {
                let bound = run.bind_relation(batch, &run.variables(operator), step)?;
                bound.map_or(Ok(()), |bound| each(run, vec![bound]))
            })?;
        }
        Ok(())
    }

    fn bind_input(&mut self, input: usize, number: usize, prunings: &[Pruning]) -> Result<Vec<Bound>> {
        let (step, values) = (&self.tree.steps[number], self.joiner.values(number));
        let (reading, aggregation) = (Rc::new(self.joiner.readings[input].clone()), step.aggregation());
        // SAFETY: the values are those of the plan's operands.
        let mut host = unsafe { HostEvaluator::new(&step.plan, &values) };
        host.user = self.joiner.node.user;
        let mut binder = Binder::new(&reading.classes, &mut host);
        binder.memory = settings::backend_memory();
        let mut first_row = reading.first_row;
        for segment in &*reading.segments {
            binder.first_rows.insert(&segment.header, first_row);
            first_row += u64::from(segment.header.rows);
        }
        let classes = self.tree.string_classes.iter().zip(&self.chains);
        let members =
            classes.flat_map(|(class, chain)| class.members.iter().zip(std::iter::repeat(chain.as_ref())));
        let chains: Vec<_> = members
            .filter_map(|(&(of, column), chain)| Some((column, chain.filter(|_| of == input)?)))
            .collect();
        chains.iter().for_each(|&(column, chain)| binder.number_in(column, chain.clone()));
        let mut conditions = step.plan.tree.pipeline().steps;
        conditions.extend(prunings.iter().filter_map(|pruning| {
            let chain = chains.iter().find(|&&(column, _)| column == pruning.column).map(|&(_, chain)| chain);
            pruning.condition(reading.classes[pruning.column], chain)
        }));

        let condition = Condition::All(conditions);
        let mut heap = self.joiner.inputs[input].heap.as_mut();
        let (survivors, excluded) = reading.on_device(self.device, |device| {
            let survivors = prune(
                device,
                &mut binder,
                (&condition, plan::Sink::Aggregate(aggregation)),
                reading.sources(),
            )?;
            let invisible = match reading.indexed.as_ref().zip(heap.as_mut()) {
                Some(((.., pages), heap)) => {
                    invisible_rows(device, (&mut binder, &survivors), pages, &mut heap.fetcher)?
                }
                None => vec![None; survivors.len()],
            };
            Ok((survivors, invisible))
        })?;
        let scanned: u64 =
            survivors.iter().map(|survivor| u64::from(survivor.source.segment.header.rows)).sum();
        *self.joiner.scanned[input].get_or_insert(0) += scanned;
        let segments: Vec<&dyn bind::Segment> =
            survivors.iter().map(|survivor| &survivor.source as _).collect();
        let filters: Vec<_> = survivors.iter().map(|survivor| survivor.filter.clone()).collect();
        let mut rows = Rows::Segments(
            input,
            reading.clone(),
            survivors.iter().map(|s| s.source.segment.clone()).collect(),
            excluded,
        );
        let settled = self.settle((&mut binder, number), (&mut rows, &segments, &filters), &[]);

        let Rows::Segments(.., all, mut excluded) = rows else { unreachable!("the rows are an input's") };
        let bound = reading.on_device(self.device, |_| {
            settled?;
            if self.tree.inputs[input].is_fetched {
                for survivor in &survivors {
                    let first_row = binder.first_rows[&std::ptr::from_ref(&survivor.source.segment.header)];
                    self.joiner.readings[input].addresses.push((first_row, survivor.source.tids()?));
                }
            }
            let bind = |positions: Vec<usize>| {
                let filters = positions.iter().map(|&at| filters[at].clone().without_recheck()).collect();
                let part = binder.part(
                    aggregation,
                    &positions.iter().map(|&at| segments[at]).collect::<Vec<_>>(),
                    filters,
                )?;
                let (chosen, excluded): (Vec<_>, _) =
                    positions.iter().map(|&at| (all[at].clone(), excluded[at].take())).unzip();
                let within = filters_of(&aggregation.keys, |column| {
                    let deciding = prunings.iter().filter(|pruning| {
                        pruning.column == column && pruning.decides(reading.classes[column], &chosen)
                    });
                    deciding.filter_map(|pruning| Some(pruning.exact?.id)).collect()
                });
                Ok(Bound {
                    part,
                    rows: Rows::Segments(input, reading.clone(), chosen, excluded),
                    unchanged: None,
                    within,
                })
            };
            by_scale(aggregation, all.iter().map(|segment| &segment.header)).into_iter().map(bind).collect()
        });
        drop(binder);
        self.device.counters.entries_evaluated += host.entries_evaluated;
        bound
    }

    /// `None` if no row can pass. `variables` stand for the relation's columns.
    pub(super) fn bind_relation(
        &mut self,
        mut relation: Relation,
        variables: &[Node],
        number: usize,
    ) -> Result<Option<Bound>> {
        let step = &self.tree.steps[number];
        let (condition, aggregation) = (step.plan.tree.pipeline().condition(), step.aggregation());
        for column in columns_to_decode(&condition, aggregation) {
            relation.columns[column] = self.decoded(&relation.columns[column], relation.rows)?;
        }
        let classes: Vec<_> = variables.iter().map(|&variable| column_type(variable).class()).collect();
        in_scratch(|| {
            let values = self.joiner.values(number);
            // SAFETY: the values are those of the plan's operands.
            let mut host = unsafe { HostEvaluator::new(&step.plan, &values) };
            host.user = self.joiner.node.user;
            let (mut binder, segment) = (Binder::new(&classes, &mut host), relation.segment());
            binder.memory = settings::backend_memory();
            binder.find_scope(&condition, std::iter::once(segment.clone()))?;
            let filter = binder.filter(&condition, &segment)?;
            if filter.rejects_all() {
                return Ok(None);
            }
            let column = |key: &Key| if let Key::Column(column) = *key { Some(column) } else { None };
            let unchanged = aggregation
                .keys
                .iter()
                .map(column)
                .collect::<Option<_>>()
                .filter(|_| filter.admits_all() && filter.is_exact());
            let within = filters_of(&aggregation.keys, |column| relation.columns[column].within.clone());
            let mut rows = Rows::Relation(relation, Vec::new());
            self.settle(
                (&mut binder, number),
                (&mut rows, &[&segment], std::slice::from_ref(&filter)),
                variables,
            )?;
            Ok(Some(Bound {
                part: binder.part(aggregation, &[&segment], vec![filter.without_recheck()])?,
                rows,
                unchanged,
                within,
            }))
        })
    }

    /// Binds the copying of a relation's rows that pass a condition which needs no PostgreSQL.
    pub(super) fn bind_copy(relation: Relation, condition: &Condition) -> Result<Bound> {
        let class = |column: &super::relation::Column| {
            if column.coding.is_opaque() { Class::Opaque } else { Class::Exact }
        };
        let (classes, plan): (Vec<_>, _) =
            (relation.columns.iter().map(class).collect(), Plan::plain(plan::Tree::Scan));
        let part = in_scratch(|| {
            // SAFETY: the plan has no operands.
            let mut host = unsafe { HostEvaluator::new(&plan, &[]) };
            let (mut binder, segment) = (Binder::new(&classes, &mut host), relation.segment());
            let copies =
                Aggregation { keys: (0..classes.len()).map(Key::Column).collect(), ..Aggregation::default() };
            let filter = binder.filter(condition, &segment)?;
            binder.part(&copies, &[&segment], vec![filter])
        })?;
        let within = relation.columns.iter().map(|column| column.within.clone()).collect();
        Ok(Bound { part, rows: Rows::Relation(relation, Vec::new()), unchanged: None, within })
    }

    /// Excludes the rows that fail the step's conditions, among those that the filters cannot decide.
    fn settle(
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
