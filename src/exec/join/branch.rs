//! Binds a step of a tree to the rows of an input or of an intermediate result.

use std::rc::Rc;

use opencl_ext_core::bind::{self, Binder, by_scale};
use opencl_ext_core::plan::{self, AggregateFunction, Aggregation, Condition, Key, Use, Uses};
use opencl_ext_core::value::Class;

use super::bound::{Bound, Rows};
use super::pruning::Pruning;
use super::relation::{FilterId, Relation};
use super::{Run, in_scratch};
use crate::error::Result;
use crate::eval::host::HostEvaluator;
use crate::exec::segments::prune;
use crate::exec::visibility::invisible_rows;
use crate::pg::nodes::node::Node;
use crate::plan::Plan;
use crate::plan::joins::{Branch, Source, column_type};
use crate::settings;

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
        let rechecked = self.recheck((&mut binder, number), (&mut rows, &segments, &filters), &[]);

        let Rows::Segments(.., all, mut excluded) = rows else { unreachable!("the rows are an input's") };
        let bound = reading.on_device(self.device, |_| {
            rechecked?;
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
            self.recheck(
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
}
