//! Filters, computes and unites: appends the rows of bound parts to a new intermediate result.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{Part, Program, Projection, Tables};
use opencl_ext_core::plan::Condition;
use opencl_ext_core::protocol::Sink;
use opencl_ext_core::protocol::workspace::MAX_ROWS;

use super::bound::{Bound, Rows};
use super::pruning::Pruning;
use super::relation::{Array, Column, Relation};
use super::{Emit, Run};
use crate::device::{Device, Outcome, padded};
use crate::error::{Error, Result};
use crate::exec::aggregate::AggregateSource;
use crate::pg::nodes::node::Node;
use crate::plan::joins::Branch;

/// The first attempt has room for at least so many rows.
const LEAST_ROWS: u64 = 1 << 10;
pub(super) const UNKNOWN_VALUE: opencl_ext_core::Error =
    TooLarge("a joined row has a value that the device cannot hold");

/// Runs the programs of the part at a position.
pub(super) type Runner<'a> = &'a dyn Fn(&mut Device, usize, (&[Program], &Tables), &Sink) -> Result<Outcome>;

/// The first attempt takes the room that the workspace has free. If that is too little, it has counted the rows.
pub(super) fn append(device: &mut Device, parts: &[&Part], run: Runner) -> Result<Relation> {
    let mut projection = Projection::new(parts)?;
    let widths = || projection.codings.iter().flat_map(Column::widths);
    let (row_bytes, padding) = (widths().map(u64::from).sum::<u64>(), widths().count() as u64 * padded(0));
    let most: u64 = parts.iter().map(|part| part.rows()).sum();
    if most > u32::MAX.into() {
        return Err(TooLarge("a joined table has too many rows").into());
    }
    let fitting = device.free_bytes().0.saturating_sub(padding).checked_div(row_bytes).unwrap_or(most);
    let mut capacity = fitting.max(LEAST_ROWS).min(most).min(MAX_ROWS.into()) as u32;
    loop {
        let columns = projection.codings.iter().map(|coding| Column::new(device, coding.clone(), capacity));
        let columns = columns.collect::<Result<Vec<_>>>()?;
        let arrays: Vec<_> =
            columns.iter().map(|column| column.arrays.each_ref().map(Array::codes)).collect();
        let (sink, mut rows) =
            (Sink { output: Some(device.workspace()), output_rows: capacity, ..Sink::default() }, 0);
        for part in 0..parts.len() {
            let programs = projection.programs(parts, part, rows, &arrays)?;
            let outcome = run(device, part, (&programs, &projection.tables[part]), &sink)?;
            if outcome.has_reports() {
                return Err(UNKNOWN_VALUE.into());
            }
            rows += outcome.appended;
        }
        if rows <= capacity {
            for Array { block, width } in columns.iter().flat_map(|column| &column.arrays) {
                block.iter().for_each(|block| block.truncate(u64::from(rows) * u64::from(*width)));
            }
            return Ok(Relation::new(rows, columns));
        }
        capacity = Some(rows).filter(|&rows| rows <= MAX_ROWS).ok_or(Error::NoRoom)?;
    }
}

impl Run<'_, '_> {
    pub(super) fn select(&mut self, branches: &[Branch], prunings: &[Pruning], emit: Emit) -> Result<()> {
        self.bind_branches(branches, prunings, &mut |run, bound| {
            let batch = run.project(bound)?;
            emit(run, batch)
        })
    }

    pub(super) fn project(&mut self, bound: Vec<Bound>) -> Result<Relation> {
        if let [Bound { rows: Rows::Relation(relation, _), unchanged: Some(columns), .. }] = &bound[..] {
            return Ok(relation.with_columns(columns.iter().copied()));
        }
        let run = |device: &mut Device, part: usize, code: (&[Program], &Tables), sink: &Sink| {
            device.within_budget(|device, bytes| bound[part].run(device, code, sink, bytes))
        };
        let mut relation =
            append(self.device, &bound.iter().map(AggregateSource::part).collect::<Vec<_>>(), &run)?;
        for (key, column) in relation.columns.iter_mut().enumerate() {
            let common = bound[0].within[key]
                .iter()
                .filter(|id| bound.iter().all(|bound| bound.within[key].contains(id)));
            column.within = common.copied().collect();
        }
        let offered: f64 = bound.iter().map(|bound| bound.rows.all() as f64 / bound.rows.share()).sum();
        Ok(Relation { share: (f64::from(relation.rows) / offered).max(f64::MIN_POSITIVE), ..relation })
    }

    /// The rows that pass a condition which needs no PostgreSQL.
    pub(super) fn keep(&mut self, relation: Relation, condition: &Condition) -> Result<Relation> {
        if relation.rows == 0 {
            Ok(relation)
        } else {
            self.project(vec![Self::bind_copy(relation, condition)?])
        }
    }

    pub(super) fn union(&mut self, mut batches: Vec<Relation>, variables: &[Node]) -> Result<Relation> {
        if batches.len() <= 1 {
            return Ok(batches.pop().unwrap_or_else(|| Relation::empty(variables)));
        }
        for column in 0..variables.len() {
            let codings =
                batches.iter().map(|batch| &batch.columns[column].coding).filter(|coding| !coding.is_null());
            let chains: Vec<_> = codings.map(|coding| coding.chain()).collect();
            if !chains.windows(2).all(|pair| pair[0].zip(pair[1]).is_some_and(|(a, b)| a.is_same(b))) {
                for batch in &mut batches {
                    batch.columns[column] = self.decoded(&batch.columns[column], batch.rows)?;
                }
            }
        }
        let share = batches.iter().map(|batch| batch.share).fold(0.0, f64::max);
        let bound = batches.into_iter().map(|batch| Self::bind_copy(batch, &Condition::All(Vec::new())));
        Ok(Relation { share, ..self.project(bound.collect::<Result<_>>()?)? })
    }
}
