//! Runs bound programs on the device, within its memory limit.
//!
//! A morsel runs on resident chunks where it can. The rows that those cannot decide, for want of low
//! bits, and all rows of a morsel that is not resident, are then *streamed*: their whole codes are
//! gathered from the index and sent along with the same program.

use std::ops::Range;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::Tables;
use opencl_ext_core::program::{GroupTable, Hit, Instruction};
use opencl_ext_core::protocol::{ALIGNMENT, BULK_BYTES, MAX_RUN_PROGRAMS, MAX_RUN_ROWS, OUTCOME_BYTES, Run};

use super::Device;
use super::launch::{Inputs, MAX_BATCH_CHUNKS, Task};
use super::morsel::Morsel;
use super::residence::{self, Residence};
use crate::error::Result;

/// Streamed rows go in batches that stay in the processor's cache on their way.
const STREAM_BYTES: u64 = 4 << 20;

/// The launches that share one table of groups.
struct Pipeline<'a> {
    tables: &'a Tables,
    template: Run,
    /// The most bytes that may travel with a request.
    request_bytes: u64,
    /// Whether more launches may follow one that brings back the groups.
    may_refine: bool,
    hits: Vec<Vec<Hit>>,
}

impl Pipeline<'_> {
    /// How many of the tasks fit in one launch.
    fn fitting(&self, tasks: &[Task]) -> usize {
        let (mut bytes, mut hits, mut rows, mut chunks) = (0, 0, 0, 0);
        let fitting = tasks.iter().take(MAX_RUN_PROGRAMS).take_while(|task| {
            let (task_chunks, limit) = match &task.inputs {
                Inputs::Resident { chunks, .. } => (chunks.len() + 1, self.request_bytes),
                Inputs::Streamed { chunks, .. } => (chunks.len(), self.request_bytes.min(STREAM_BYTES)),
            };
            (bytes, hits) = (bytes + task.request_bytes(), hits + task.possible_hits());
            (rows, chunks) = (rows + u64::from(task.rows), chunks + task_chunks);
            bytes <= limit
                && hits <= self.template.hit_capacity
                && rows <= MAX_RUN_ROWS
                && chunks <= MAX_BATCH_CHUNKS
        });
        fitting.count().max(1)
    }
}

impl Device<'_> {
    /// Runs every morsel, and gives the sorted hits of each; `None` if the table of groups overflowed.
    /// Until the next request, [`Self::groups`] has that table.
    pub fn run(
        &mut self,
        morsels: &[Morsel],
        tables: &Tables,
        groups: &GroupTable,
    ) -> Result<Option<Vec<Vec<Hit>>>> {
        let unrefined = self.unrefined;
        self.within_budget(|device, budget| {
            device.unrefined = unrefined;
            device.run_within(morsels, tables, groups, budget)
        })
    }

    pub fn groups(&mut self, groups: &GroupTable) -> &[u64] {
        bytemuck::cast_slice(&self.context.bulk()[OUTCOME_BYTES..][..groups.bytes()])
    }

    fn run_within(
        &mut self,
        morsels: &[Morsel],
        tables: &Tables,
        groups: &GroupTable,
        resident_bytes: u64,
    ) -> Result<Option<Vec<Vec<Hit>>>> {
        let budget = self.budget();
        let longest = morsels.iter().map(|morsel| morsel.program.instructions.len()).max().unwrap_or(0);
        let fixed = (size_of_val(tables.words()) + longest * size_of::<Instruction>()) as u64;
        if fixed > budget.request / 2 {
            return Err(TooLarge("the query's look-up tables do not fit in opencl.memory_limit").into());
        }
        let (request_bytes, hit_limit) =
            (budget.request - fixed, (budget.hits / size_of::<Hit>() as u64) as u32);
        let reports = |morsel: &Morsel, residence: Option<&Residence>| {
            morsel.program.reports() || residence.is_some_and(Residence::is_approximate)
        };
        let residences = residence::choose(morsels, &self.bits, resident_bytes, |morsel, resident| {
            let mask = morsel.excluded.map_or(0, |rows| rows.as_bytes().len() as u64);
            mask <= request_bytes / 2
                && (morsel.rows().div_ceil(Hit::ROWS) <= hit_limit || !reports(morsel, Some(resident)))
        });
        let possible = morsels
            .iter()
            .zip(&residences)
            .filter(|(morsel, residence)| reports(morsel, residence.as_ref()))
            .map(|(morsel, _)| u64::from(morsel.rows().div_ceil(Hit::ROWS)));
        let hit_capacity = possible.sum::<u64>().min(hit_limit.into()) as u32;
        let template = Run {
            memory_limit: self.context.memory_limit(),
            groups: groups.clone(),
            hit_capacity,
            ..Run::default()
        };
        let may_refine = residences.iter().flatten().any(Residence::is_approximate);
        let mut pipeline =
            Pipeline { tables, template, request_bytes, may_refine, hits: vec![Vec::new(); morsels.len()] };

        let mut resident = Vec::new();
        for (index, (morsel, residence)) in morsels.iter().zip(&residences).enumerate() {
            if let Some(residence) = residence {
                let inputs =
                    Inputs::Resident { chunks: residence.chunks().collect(), excluded: morsel.excluded };
                let (instructions, reports) =
                    (residence.instructions(morsel)?, reports(morsel, Some(residence)));
                resident.push(Task {
                    morsel: index,
                    source: morsel.source,
                    instructions,
                    rows: morsel.rows(),
                    reports,
                    inputs,
                });
                if let Some(bits) = residence.lossy_bits() {
                    self.counters.bits_resident =
                        Some(self.counters.bits_resident.map_or(bits, |fewest| fewest.min(bits)));
                }
            }
        }
        let streaming = resident.len() < morsels.len();
        if !self.run_tasks(&mut pipeline, &mut resident, true, !streaming)? {
            return Ok(None);
        }

        let mut streamed = Vec::new();
        for (index, (morsel, residence)) in morsels.iter().zip(&residences).enumerate() {
            let runs = match residence {
                None => morsel.included()?,
                Some(residence) if residence.is_approximate() => {
                    self.undecided_runs(morsel, &mut pipeline.hits[index])
                }
                Some(_) => continue,
            };
            slice(&mut streamed, index, morsel, runs, &pipeline);
            if !self.run_tasks(&mut pipeline, &mut streamed, false, false)? {
                return Ok(None);
            }
        }
        pipeline.may_refine = false;
        // The groups come back with the last launch, so there must be one.
        if streaming && streamed.is_empty() {
            let inputs = Inputs::Streamed { chunks: &[], runs: Vec::new() };
            streamed.push(Task {
                morsel: 0,
                source: morsels[0].source,
                instructions: Vec::new().into(),
                rows: 1,
                reports: false,
                inputs,
            });
        }
        let complete = self.run_tasks(&mut pipeline, &mut streamed, true, true)?;
        pipeline.hits.iter_mut().for_each(Hit::coalesce);
        Ok(complete.then_some(pipeline.hits))
    }

    /// Launches the tasks in batches. Unless `all` is set, a last batch that has room for more tasks stays in
    /// `tasks`. If `finish` is set, the last launch brings back the groups. Returns false if the table of
    /// groups overflowed.
    fn run_tasks(
        &mut self,
        pipeline: &mut Pipeline,
        tasks: &mut Vec<Task>,
        all: bool,
        finish: bool,
    ) -> Result<bool> {
        while !tasks.is_empty() {
            let count = pipeline.fitting(tasks);
            if count == tasks.len() && !all {
                break;
            }
            let finish = finish && count == tasks.len();
            let run = Run { finish, last: finish && !pipeline.may_refine, ..pipeline.template.clone() };
            pipeline.template.resume = true;
            // The worker may answer such a run before it has read it.
            if run.offset > 0 || !run.has_result() {
                pipeline.template.offset = BULK_BYTES as u32 / 2 - run.offset;
            }
            let Some(hits) = self.launch(&tasks[..count], pipeline.tables, run)? else { return Ok(false) };
            for (task, hits) in tasks.drain(..count).zip(hits) {
                match task.inputs {
                    Inputs::Resident { .. } => pipeline.hits[task.morsel] = hits,
                    Inputs::Streamed { runs, .. } => {
                        pipeline.hits[task.morsel].extend(Hit::scattered(&hits, &runs))
                    }
                }
            }
        }
        Ok(true)
    }

    /// Takes the rows that need refining out of a morsel's hits.
    fn undecided_runs(&mut self, morsel: &Morsel, hits: &mut Vec<Hit>) -> Vec<Range<u32>> {
        let runs = Hit::take_unrefined(hits);
        let count: u64 = runs.iter().map(|run| run.len() as u64).sum();
        self.counters.rows_undecided += count;
        self.counters.rows_decided += u64::from(morsel.rows()) - count;
        if let Some(unrefined) = &mut self.unrefined {
            *unrefined += count;
            return Vec::new();
        }
        self.counters.rows_refined += count;
        runs
    }
}

/// Adds tasks that stream these rows of a morsel, each small enough for a launch.
fn slice<'a>(
    tasks: &mut Vec<Task<'a>>,
    index: usize,
    morsel: &Morsel<'a>,
    runs: Vec<Range<u32>>,
    pipeline: &Pipeline,
) {
    let (chunks, reports) = (&morsel.program.chunks, morsel.program.reports());
    let row_bytes: u64 = chunks.iter().map(|span| u64::from(span.len / morsel.rows())).sum();
    let room = pipeline.request_bytes.min(STREAM_BYTES).saturating_sub((chunks.len() as u64 + 2) * ALIGNMENT);
    let hit_rows = if reports { u64::from(pipeline.template.hit_capacity * Hit::ROWS) } else { u64::MAX };
    let limit = (room / row_bytes.max(1)).min(hit_rows).clamp(1, morsel.rows().into()) as u32;
    let mut runs = runs.into_iter().peekable();
    while runs.peek().is_some() {
        let (mut task_runs, mut rows) = (Vec::new(), 0);
        while let Some(run) = runs.peek_mut().filter(|_| rows < limit) {
            let end = run.end.min(run.start + (limit - rows));
            task_runs.push(run.start..end);
            (rows, run.start) = (rows + end - run.start, end);
            runs.next_if(|run| run.is_empty());
        }
        let (instructions, inputs) =
            (morsel.program.instructions[..].into(), Inputs::Streamed { chunks, runs: task_runs });
        tasks.push(Task { morsel: index, source: morsel.source, instructions, rows, reports, inputs });
    }
}
