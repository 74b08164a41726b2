//! Runs bound programs on the device, within its memory limit.
//!
//! A job runs on resident chunks where it can. The rows that those cannot decide, for want of low
//! bits, and all rows of a job that is not resident, are then *streamed*: their whole codes are
//! gathered from the index and sent along with the same program.

use std::ops::Range;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{Program, Tables};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::program::{GroupTable, Hit, Instruction};
use opencl_ext_core::protocol::{
    ALIGNMENT, BULK_BYTES, Budget, Failure, MAX_RUN_PROGRAMS, MAX_RUN_ROWS, Mode, OUTCOME_BYTES, Owner,
    Reply, Request, Run,
};

use pgrx::pg_sys::Oid;

use super::Counters;
use super::launch::{Inputs, MAX_BATCH_CHUNKS, Task};
use super::residence::{self, Residence};
use crate::client::{self, Context};
use crate::error::{Error, Result};
use crate::index::Index;
use crate::index::segment::Source;
use crate::index::view::take_gone;
use crate::pg::relation::{database, file_of};

/// Streamed rows go in batches that stay in the processor's cache on their way.
const STREAM_BYTES: u64 = 4 << 20;

/// A program for one segment.
pub struct Job<'a> {
    pub source: Source<'a>,
    pub program: &'a Program,
    /// Rows to leave out, besides the deleted ones.
    pub excluded: Option<&'a Bitmap>,
}

impl Job<'_> {
    fn rows(&self) -> u32 {
        self.source.segment.header.rows
    }

    /// The rows that are neither deleted nor excluded.
    fn included(&self) -> Result<Vec<Range<u32>>> {
        let deleted =
            self.source.segment.mask().map(|mask| Bitmap::from_bytes(&self.source.read(mask)?, self.rows()));
        let mut left_out = deleted.transpose()?.unwrap_or_else(|| Bitmap::new(self.rows()));
        self.excluded.inspect(|excluded| left_out.include(excluded));
        Ok(left_out.gaps(self.rows()))
    }
}

/// The device, for the length of one query's work on it.
pub struct Device<'a> {
    pub context: &'a mut Context,
    pub counters: &'a mut Counters,
    /// The index's `device_bits` for each column; empty where there is no index.
    pub(super) bits: Vec<u8>,
    pub(super) owner: Option<Owner>,
    /// If set, rows that need refining are only counted here.
    pub(super) unrefined: Option<u64>,
}

/// Runs `work` on the device. See [`client::with_context`] for `optional`.
pub fn with_device<T>(
    optional: bool,
    counters: &mut Counters,
    work: impl FnOnce(&mut Device) -> Result<T>,
) -> Result<T> {
    client::with_context(optional, |context| {
        counters.device.get_or_insert_with(|| context.opened().device.description());
        let result = work(&mut Device { context, counters, bits: Vec::new(), owner: None, unrefined: None });
        // Afterwards, because it is reading an index that finds out what is gone.
        result.and_then(|result| release_gone(context).map(|()| result))
    })
}

fn owner(index: Oid, (tablespace, file): (Oid, Oid)) -> Owner {
    Owner { database: database().to_u32(), index: index.to_u32(), file: (tablespace.to_u32(), file.to_u32()) }
}

/// Has the device drop what no index has any more.
pub fn release_gone(context: &mut Context) -> Result<()> {
    let (blobs, invalidated) = take_gone();
    context.forget(&blobs)?;
    // A shared worker also holds indexes that only backends now gone have read.
    if context.opened().mode == Mode::Shared && (context.take_newness() || invalidated) {
        let Reply::Owners(mut owners) = context.call(&Request::Owners { database: database().to_u32() })?
        else {
            return Err(client::unexpected());
        };
        owners
            .retain(|own| file_of(own.index.into()).is_none_or(|file| owner(own.index.into(), file) != *own));
        if !owners.is_empty() {
            context.call(&Request::Disown { owners })?;
        }
    }
    Ok(())
}

/// The launches that share one table of groups.
struct Series<'a> {
    tables: &'a Tables,
    template: Run,
    /// The most bytes that may travel with a request.
    request_bytes: u64,
    /// Whether more launches may follow one that brings back the groups.
    may_refine: bool,
    hits: Vec<Vec<Hit>>,
}

impl Series<'_> {
    /// How many of the tasks fit in one launch.
    fn fitting(&self, tasks: &[Task]) -> usize {
        let (mut bytes, mut hits, mut rows, mut chunks) = (0, 0, 0, 0);
        let fitting = tasks.iter().take(MAX_RUN_PROGRAMS).take_while(|task| {
            let (own, limit) = match &task.inputs {
                Inputs::Resident { chunks, .. } => (chunks.len() + 1, self.request_bytes),
                Inputs::Streamed { chunks, .. } => (chunks.len(), self.request_bytes.min(STREAM_BYTES)),
            };
            (bytes, hits) = (bytes + task.request_bytes(), hits + task.possible_hits());
            (rows, chunks) = (rows + u64::from(task.rows), chunks + own);
            bytes <= limit
                && hits <= self.template.hit_capacity
                && rows <= MAX_RUN_ROWS
                && chunks <= MAX_BATCH_CHUNKS
        });
        fitting.count().max(1)
    }
}

impl Device<'_> {
    /// Prepares for a query on `index`.
    pub fn turn_to(&mut self, index: &Index) {
        self.context.mark_warm(index.relation().oid());
        self.bits = index.device_bits();
        self.owner = Some(owner(index.relation().oid(), index.relation().file()));
    }

    pub fn budget(&self) -> Budget {
        Budget::new(self.context.memory_limit())
    }

    /// Less than the arena has, since chunks leave gaps in it.
    fn resident_budget(&self) -> u64 {
        self.budget().chunks.min(self.context.opened().room.unwrap_or(u64::MAX)) / 16 * 15
    }

    /// Runs every job, and gives the sorted hits of each; `None` if the table of groups overflowed.
    /// Until the next request, [`Self::groups`] has that table.
    pub fn run(
        &mut self,
        jobs: &[Job],
        tables: &Tables,
        groups: &GroupTable,
    ) -> Result<Option<Vec<Vec<Hit>>>> {
        let unrefined = self.unrefined;
        self.within_budget(|device, budget| {
            device.unrefined = unrefined;
            device.run_within(jobs, tables, groups, budget)
        })
    }

    /// Runs `work` with the bytes that it may make resident, and again with fewer while they do not fit.
    pub(super) fn within_budget<T>(
        &mut self,
        mut work: impl FnMut(&mut Self, u64) -> Result<T>,
    ) -> Result<T> {
        // The worker empties a full arena, so the same budget gets a second try.
        for eighths in [8, 8, 6, 3] {
            match work(self, self.resident_budget() / 8 * eighths) {
                Err(Error::Device(Failure::Full)) => {}
                outcome => return outcome,
            }
        }
        work(self, 0)
    }

    pub fn groups(&mut self, groups: &GroupTable) -> &[u64] {
        bytemuck::cast_slice(&self.context.bulk()[OUTCOME_BYTES..][..groups.bytes()])
    }

    fn run_within(
        &mut self,
        jobs: &[Job],
        tables: &Tables,
        groups: &GroupTable,
        resident_bytes: u64,
    ) -> Result<Option<Vec<Vec<Hit>>>> {
        let budget = self.budget();
        let longest = jobs.iter().map(|job| job.program.instructions.len()).max().unwrap_or(0);
        let fixed = (size_of_val(tables.words()) + longest * size_of::<Instruction>()) as u64;
        if fixed > budget.request / 2 {
            return Err(TooLarge("the query's look-up tables do not fit in opencl.memory_limit").into());
        }
        let (request_bytes, hit_limit) =
            (budget.request - fixed, (budget.hits / size_of::<Hit>() as u64) as u32);
        let reports = |job: &Job, own: Option<&Residence>| {
            job.program.reports() || own.is_some_and(Residence::is_approximate)
        };
        let residences = residence::choose(jobs, &self.bits, resident_bytes, |job, own| {
            let mask = job.excluded.map_or(0, |rows| rows.as_bytes().len() as u64);
            mask <= request_bytes / 2
                && (job.rows().div_ceil(Hit::ROWS) <= hit_limit || !reports(job, Some(own)))
        });
        let possible = jobs
            .iter()
            .zip(&residences)
            .filter(|(job, own)| reports(job, own.as_ref()))
            .map(|(job, _)| u64::from(job.rows().div_ceil(Hit::ROWS)));
        let hit_capacity = possible.sum::<u64>().min(hit_limit.into()) as u32;
        let template = Run {
            memory_limit: self.context.memory_limit(),
            groups: groups.clone(),
            hit_capacity,
            ..Run::default()
        };
        let may_refine = residences.iter().flatten().any(Residence::is_approximate);
        let mut series =
            Series { tables, template, request_bytes, may_refine, hits: vec![Vec::new(); jobs.len()] };

        let mut resident = Vec::new();
        for (place, (job, own)) in jobs.iter().zip(&residences).enumerate() {
            if let Some(own) = own {
                let inputs = Inputs::Resident { chunks: own.chunks().collect(), excluded: job.excluded };
                let (instructions, reports) = (own.instructions(job)?, reports(job, Some(own)));
                resident.push(Task {
                    job: place,
                    source: job.source,
                    instructions,
                    rows: job.rows(),
                    reports,
                    inputs,
                });
                if let Some(bits) = own.lossy_bits() {
                    self.counters.bits_resident =
                        Some(self.counters.bits_resident.map_or(bits, |fewest| fewest.min(bits)));
                }
            }
        }
        let streaming = resident.len() < jobs.len();
        if !self.run_tasks(&mut series, &mut resident, true, !streaming)? {
            return Ok(None);
        }

        let mut streamed = Vec::new();
        for (place, (job, own)) in jobs.iter().zip(&residences).enumerate() {
            let runs = match own {
                None => job.included()?,
                Some(own) if own.is_approximate() => self.undecided_runs(job, &mut series.hits[place]),
                Some(_) => continue,
            };
            slice(&mut streamed, place, job, runs, &series);
            if !self.run_tasks(&mut series, &mut streamed, false, false)? {
                return Ok(None);
            }
        }
        series.may_refine = false;
        // The groups come back with the last launch, so there must be one.
        if streaming && streamed.is_empty() {
            let inputs = Inputs::Streamed { chunks: &[], runs: Vec::new() };
            streamed.push(Task {
                job: 0,
                source: jobs[0].source,
                instructions: Vec::new().into(),
                rows: 1,
                reports: false,
                inputs,
            });
        }
        let complete = self.run_tasks(&mut series, &mut streamed, true, true)?;
        series.hits.iter_mut().for_each(Hit::coalesce);
        Ok(complete.then_some(series.hits))
    }

    /// Launches the tasks, but for a last batch that more could join, unless `all`. The last launch
    /// brings back the groups if `finish`. False if they overflowed.
    fn run_tasks(
        &mut self,
        series: &mut Series,
        tasks: &mut Vec<Task>,
        all: bool,
        finish: bool,
    ) -> Result<bool> {
        while !tasks.is_empty() {
            let count = series.fitting(tasks);
            if count == tasks.len() && !all {
                break;
            }
            let finish = finish && count == tasks.len();
            let run = Run { finish, last: finish && !series.may_refine, ..series.template.clone() };
            series.template.resume = true;
            // The worker may answer such a run before it has read it.
            if run.offset > 0 || !run.has_result() {
                series.template.offset = BULK_BYTES as u32 / 2 - run.offset;
            }
            let Some(hits) = self.launch(&tasks[..count], series.tables, run)? else { return Ok(false) };
            for (task, hits) in tasks.drain(..count).zip(hits) {
                match task.inputs {
                    Inputs::Resident { .. } => series.hits[task.job] = hits,
                    Inputs::Streamed { runs, .. } => {
                        series.hits[task.job].extend(Hit::scattered(&hits, &runs))
                    }
                }
            }
        }
        Ok(true)
    }

    /// Takes the rows that need refining out of a job's hits.
    fn undecided_runs(&mut self, job: &Job, hits: &mut Vec<Hit>) -> Vec<Range<u32>> {
        let runs = Hit::take_unrefined(hits);
        let count: u64 = runs.iter().map(|run| run.len() as u64).sum();
        self.counters.rows_undecided += count;
        self.counters.rows_decided += u64::from(job.rows()) - count;
        if let Some(unrefined) = &mut self.unrefined {
            *unrefined += count;
            return Vec::new();
        }
        self.counters.rows_refined += count;
        runs
    }
}

/// Adds tasks that stream these rows of a job, each small enough for a launch.
fn slice<'a>(tasks: &mut Vec<Task<'a>>, place: usize, job: &Job<'a>, runs: Vec<Range<u32>>, series: &Series) {
    let (chunks, reports) = (&job.program.chunks, job.program.reports());
    let row_bytes: u64 = chunks.iter().map(|span| u64::from(span.len / job.rows())).sum();
    let room = series.request_bytes.min(STREAM_BYTES).saturating_sub((chunks.len() as u64 + 2) * ALIGNMENT);
    let hit_rows = if reports { u64::from(series.template.hit_capacity * Hit::ROWS) } else { u64::MAX };
    let limit = (room / row_bytes.max(1)).min(hit_rows).clamp(1, job.rows().into()) as u32;
    let mut runs = runs.into_iter().peekable();
    while runs.peek().is_some() {
        let (mut own, mut rows) = (Vec::new(), 0);
        while let Some(run) = runs.peek_mut().filter(|_| rows < limit) {
            let end = run.end.min(run.start + (limit - rows));
            own.push(run.start..end);
            (rows, run.start) = (rows + end - run.start, end);
            runs.next_if(|run| run.is_empty());
        }
        let (instructions, inputs) =
            (job.program.instructions[..].into(), Inputs::Streamed { chunks, runs: own });
        tasks.push(Task { job: place, source: job.source, instructions, rows, reports, inputs });
    }
}
