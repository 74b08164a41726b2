//! Groups the rows of a tree: for a join above, or for the plan node's result.

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{Pass, Program, Tables};
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::plan::GroupColumn;
use opencl_ext_core::protocol::Sink;
use opencl_ext_core::value::Class;

use super::bound::Bound;
use super::pruning::Pruning;
use super::relation::Relation;
use super::select::{UNKNOWN_VALUE, append};
use super::{Emit, Run, collect};
use crate::device::{BufferMorsel, Device, Stored};
use crate::error::{Error, Result};
use crate::exec::aggregate::{AggregateSource, Filled, HashAggregate, Rows};
use crate::plan::joins::{Branch, Groups};

fn as_sources(bound: &[Bound]) -> Vec<&dyn AggregateSource> {
    bound.iter().map(|bound| bound as _).collect()
}

impl Run<'_, '_> {
    /// As [`Self::bind_branches`], once it is sure that the device knows the keys and the arguments of all rows.
    fn bind_grouped(
        &mut self,
        branches: &[Branch],
        prunings: &[Pruning],
        each: &mut dyn FnMut(&mut Run, Vec<Bound>) -> Result<()>,
    ) -> Result<()> {
        self.bind_branches(branches, prunings, &mut |run, mut bound| {
            for Bound { part, rows, .. } in &mut bound {
                let programs = part.undecided()?;
                if rows
                    .run_all(run.device, (&programs, &part.tables), &Sink::default())?
                    .is_some_and(|outcome| outcome.has_reports())
                {
                    return Err(UNKNOWN_VALUE.into());
                }
            }
            each(run, bound)
        })
    }

    fn bind_all(&mut self, branches: &[Branch], prunings: &[Pruning]) -> Result<Vec<Bound>> {
        let mut all = Vec::new();
        self.bind_grouped(branches, prunings, &mut |_, bound| collect(&mut all, bound))?;
        Ok(all)
    }

    pub(super) fn aggregate(&mut self, groups: &Groups, prunings: &[Pruning], emit: Emit) -> Result<()> {
        let work = |run: &mut Run, hashes| {
            let Some((key, hashes)) = groups.divided.zip(hashes) else {
                return run.grouped(&groups.branches, &groups.columns, prunings);
            };
            let pruning = run.partition_filter(hashes, None)?.of(groups.columns.len());
            let columns = [&groups.columns[..], &[(GroupColumn::Key(key), Class::Exact)]].concat();
            let batches = run.grouped(
                &groups.branches,
                &columns,
                &[prunings, std::slice::from_ref(&pruning)].concat(),
            )?;
            batches.into_iter().map(|batch| run.keep_partition(batch, pruning.keys)).collect()
        };
        self.in_partitions(groups.divided.is_some(), work, |run, batches| {
            batches.into_iter().try_for_each(|batch| emit(run, batch))
        })
    }

    /// Groups the rows of `branches`, and returns `columns` of the groups in batches. A group that the prunings do not
    /// want may lack some of its rows.
    fn grouped(
        &mut self,
        branches: &[Branch],
        columns: &[(GroupColumn, Class)],
        prunings: &[Pruning],
    ) -> Result<Vec<Relation>> {
        let of_key = |pruning: &Pruning| {
            if let (GroupColumn::Key(key), _) = columns[pruning.column] {
                Some(pruning.of(key))
            } else {
                None
            }
        };
        let bound = self.bind_all(branches, &prunings.iter().filter_map(of_key).collect::<Vec<_>>())?;
        if bound.is_empty() {
            return Ok(Vec::new());
        }
        let pass = Pass::new(&bound.iter().map(AggregateSource::part).collect::<Vec<_>>(), true, false, &[])?;
        let pass = pass
            .filter(|pass| pass.layout.complete)
            .ok_or(TooLarge("a subquery's groups cannot be completed on the device"))?;
        let (sources, mut batches) = (as_sources(&bound), Vec::new());
        let mut hash =
            HashAggregate::new(&pass, Rows::Scans(&sources), None, (self.device.room_for_groups(), false));
        hash.stays = true;
        let buffer = hash.buffers().groups;
        while let Some(Filled::Stored(table, _)) = hash.next(self.device, None)? {
            let run = |device: &mut Device, _, (programs, tables): (&[Program], &Tables), sink: &Sink| {
                let morsel = |first_slot| BufferMorsel {
                    program: &programs[0],
                    first_slot,
                    rows: MAX_ROWS.min(table.slots - first_slot),
                    columns: (buffer, 0),
                };
                let morsels: Vec<_> = (0..table.slots).step_by(MAX_ROWS as usize).map(morsel).collect();
                device.run_on_buffers(&morsels, Stored { table: &table, buffer }, tables, sink)
            };
            batches.push(append(self.device, &[&pass.groups(columns, &table)?], &run)?);
        }
        self.device.free_large(&[buffer, hash.buffers().output])?;
        let share = bound.iter().map(|bound| bound.rows.share()).fold(0.0, f64::max);
        Ok(batches.into_iter().map(|batch| Relation { share, ..batch }).collect())
    }

    /// Has `aggregate` group the rows of these branches, and tells it whether it has them all. If they do not fit the
    /// workspace together, it gets each batch alone, and the backend merges the groups.
    pub fn group(
        &mut self,
        branches: &[Branch],
        mut aggregate: impl FnMut(&mut Device, (&[&dyn AggregateSource], bool)) -> Result<()>,
    ) -> Result<()> {
        let mut group =
            |run: &mut Run, bound: Vec<Bound>, whole| aggregate(run.device, (&as_sources(&bound), whole));
        match self.bind_all(branches, &[]) {
            Ok(bound) if bound.is_empty() => Ok(()),
            Err(Error::NoRoom) => {
                self.bind_grouped(branches, &[], &mut |run, bound| group(run, bound, false))
            }
            bound => group(self, bound?, true),
        }
    }
}
