//! Binds an aggregation to the segments of one scan.

use super::fields::{Fields, uniform_display};
use crate::Result;
use crate::bind::binder::Binder;
use crate::bind::compile::Program;
use crate::bind::filter::Filter;
use crate::bind::formula::Formula;
use crate::bind::scalar::{Bound, MAX_FLOAT};
use crate::bind::segment::{Located, Segment};
use crate::bind::tables::Tables;
use crate::bind::term::Term;
use crate::format::segment::Header;
use crate::plan::{Aggregate, AggregateFunction, Aggregation, Argument, Key, Scalar, Use, Uses};
use crate::program::Op;
use crate::value::{Class, MAX_SCALE, Number};

/// Where display scales differ, that of a minimum or maximum rides in so many low bits of its key.
pub(super) const DISPLAY_BITS: u32 = (MAX_SCALE as u32 + 1).ilog2();

/// Splits segments into sets, by their positions, in which the numbers that are read have one scale.
pub fn by_scale<'a>(aggregation: &Aggregation, headers: impl Iterator<Item = &'a Header>) -> Vec<Vec<usize>> {
    let mut uses = Uses::default();
    uses.aggregation(aggregation);
    uses.0.retain(|(_, purpose)| !matches!(purpose, Use::Lookup(_)));
    let mut sets: Vec<(&Header, Vec<usize>)> = Vec::new();
    for (position, header) in headers.enumerate() {
        let alike = |other: &Header| {
            uses.0.iter().all(|&(column, _)| header.columns[column].scale() == other.columns[column].scale())
        };
        match sets.iter_mut().find(|(first, _)| alike(first)) {
            Some((_, positions)) => positions.push(position),
            None => sets.push((header, vec![position])),
        }
    }
    sets.into_iter().map(|(_, positions)| positions).collect()
}

/// An aggregate's input in each segment, whose rechecks the part's filters have.
#[derive(Clone)]
pub(super) struct Inputs {
    pub function: AggregateFunction,
    pub values: Vec<Bound>,
    /// 1 where the value is not NULL, and 0 where it is.
    pub present: Vec<Term>,
    /// The argument as a key, and about how many pairs of it and a group there are.
    pub argument: Option<(Fields, u64)>,
}

impl Inputs {
    pub fn is_extreme(&self) -> bool {
        matches!(self.function, AggregateFunction::Min | AggregateFunction::Max)
    }
}

/// An aggregation of some segments. It needs neither them nor the host any more.
#[derive(Clone)]
pub struct Part {
    pub tables: Tables,
    /// The filter of each segment. Its recheck includes the rows whose keys or inputs the device cannot compute.
    pub(super) filters: Vec<Filter>,
    pub(super) keys: Vec<Fields>,
    pub(super) aggregates: Vec<Inputs>,
    pub(super) rows: u64,
    pub(super) estimated_groups: u64,
    pub(super) estimated_rows: u64,
    pub(super) completes: bool,
}

impl Part {
    pub fn has_recheck(&self) -> bool {
        !self.filters.iter().all(Filter::is_exact)
    }

    /// For each segment that may have any, the program that reports the rows which are left to the host.
    pub fn undecided(&mut self) -> Result<Vec<(usize, Program)>> {
        let mut programs = Vec::new();
        for (position, Filter { possible, recheck }) in self.filters.iter().enumerate() {
            let rows = possible.clone().and(recheck.clone());
            if rows != Formula::Constant(false) {
                let writer = Program::filtered(&rows, &Formula::Constant(true), &mut self.tables)?;
                programs.push((position, writer.finish()));
            }
        }
        Ok(programs)
    }

    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// About how many groups there are if the aggregates' arguments count as keys.
    pub fn estimated_records(&self) -> u64 {
        let counted = self.aggregates.iter().filter(|inputs| !inputs.is_extreme());
        let arguments = counted.filter_map(|inputs| inputs.argument.as_ref());
        arguments.fold(self.estimated_groups, |records, &(_, pairs)| records.max(pairs))
    }

    /// The bytes of its keys' distinct values.
    pub fn memory(&self) -> usize {
        let arguments = self.aggregates.iter().filter_map(|inputs| inputs.argument.as_ref());
        self.keys.iter().chain(arguments.map(|(fields, _)| fields)).map(|fields| fields.domain.memory()).sum()
    }
}

impl Binder<'_> {
    /// `segments` are one of the sets of [`by_scale`], each with its filter.
    pub fn part(
        &mut self,
        aggregation: &Aggregation,
        segments: &[&dyn Segment],
        mut filters: Vec<Filter>,
    ) -> Result<Part> {
        let keys = aggregation.keys.iter().map(|key| self.fields(key, segments, &mut filters));
        let keys = keys.collect::<Result<_>>()?;
        let aggregates =
            aggregation.aggregates.iter().map(|aggregate| self.inputs(aggregate, segments, &mut filters));
        let aggregates = aggregates.collect::<Result<_>>()?;
        Ok(Part {
            tables: self.tables.clone(),
            filters,
            keys,
            aggregates,
            rows: segments.iter().map(|segment| u64::from(segment.header().rows)).sum(),
            estimated_groups: aggregation.estimated_groups,
            estimated_rows: aggregation.estimated_rows,
            completes: aggregation.completes,
        })
    }

    /// Adds the rows for which it cannot compute the aggregate to the rechecks of `filters`.
    fn inputs(
        &mut self,
        aggregate: &Aggregate,
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Inputs> {
        let &Aggregate { function, ref input, ref argument } = aggregate;
        let mut bounds = Vec::with_capacity(segments.len());
        for &segment in segments {
            bounds.push(self.input(function, input, segment)?);
        }
        // Columns have one scale in a part, but a look-up may meet a finer one in a later segment.
        let scale = bounds.iter().map(|bound| bound.scale).max().unwrap_or(0);
        let carries_display = matches!(function, AggregateFunction::Min | AggregateFunction::Max)
            && uniform_display(&bounds).is_none();
        let (mut values, mut present) = (Vec::with_capacity(bounds.len()), Vec::with_capacity(bounds.len()));
        for (bound, filter) in bounds.into_iter().zip(&mut *filters) {
            let mut bound = bound.at_scale(scale);
            if carries_display && !bound.float {
                bound = bound.within(i64::MIN >> DISPLAY_BITS, i64::MAX >> DISPLAY_BITS).with_short_display();
            }
            filter.add_recheck(std::mem::replace(&mut bound.recheck, Formula::Constant(false)));
            present.push(bound.present.to_term(&mut self.tables)?);
            values.push(bound);
        }
        let mut inputs = Inputs { function, values, present, argument: None };
        if let Some(Argument { key, estimated_pairs }) = argument {
            inputs.argument = Some((self.argument(key, &inputs, segments, filters)?, *estimated_pairs));
        }
        Ok(inputs)
    }

    /// An aggregate's argument as a key, which counts as NULL wherever the aggregate's FILTER fails.
    fn argument(
        &mut self,
        key: &Key,
        inputs: &Inputs,
        segments: &[&dyn Segment],
        filters: &mut [Filter],
    ) -> Result<Fields> {
        let mut unknown: Vec<_> = filters.iter().cloned().map(Filter::without_recheck).collect();
        let mut fields = self.fields(key, segments, &mut unknown)?;
        for (segment, (filter, unknown)) in filters.iter_mut().zip(unknown).enumerate() {
            filter.add_recheck(unknown.recheck.and(inputs.values[segment].present.clone()));
            fields.segments[segment].present = inputs.present[segment].clone();
        }
        Ok(fields)
    }

    /// An aggregate's input, to be rechecked also where the device's result would differ from PostgreSQL's.
    fn input(&mut self, function: AggregateFunction, input: &Scalar, segment: &dyn Segment) -> Result<Bound> {
        let bound = self.scalar(input, segment)?.checked();
        if !bound.float || function == AggregateFunction::Count {
            return Ok(bound);
        }
        let mut bound = bound.without_negative_zero();
        let odd = match (input, function) {
            (Scalar::Column(column), AggregateFunction::Sum) => {
                let single = self.classes[*column] == Class::Float32;
                let limit = i128::from(
                    if single { Number::from_f32(f32::MAX) } else { Number::from_f64(MAX_FLOAT) }.key,
                );
                Located::new(segment, *column)
                    .with_keys(&[(i64::MIN.into(), -limit - 1), (limit + 1, i64::MAX.into())])
            }
            (Scalar::Column(_), _) => Formula::Constant(false),
            _ => {
                let negative_zero =
                    Formula::Term(bound.term.clone().binary(Op::Equal, Term::constant(i64::MIN)));
                bound.present.clone().and(bound.beyond(MAX_FLOAT).or(negative_zero))
            }
        };
        bound.recheck = bound.recheck.or(odd);
        Ok(bound)
    }
}
