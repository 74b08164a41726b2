//! Runs bound programs on the device, within its memory limit.
//!
//! A morsel runs on resident chunks where it can. The rows that those cannot decide, for want of low
//! bits, and all rows of a morsel that is not resident, are then *streamed*: their whole codes are
//! gathered from the index and sent along with the same program.

use std::ops::Range;

use opencl_ext_core::Error::TooLarge;
use opencl_ext_core::bind::{Program, Tables};
use opencl_ext_core::group_table::GroupTable;
use opencl_ext_core::program::{Instruction, SelectionWord};
use opencl_ext_core::protocol::{
    ALIGNMENT, BULK_BYTES, MAX_RUN_PROGRAMS, MAX_RUN_ROWS, OUTCOME_BYTES, Run, Sink,
};

use super::handle::Device;
use super::launch::{Inputs, MAX_BATCH_CHUNKS, MorselSlice};
use super::morsel::Morsel;
use super::residence::{self, Residence};
use crate::error::Result;

/// Streamed rows go in batches that stay in the processor's cache on their way.
const STREAM_BYTES: u64 = 4 << 20;

pub struct Outcome {
    /// The sorted selection of each morsel.
    pub selection: Vec<Vec<SelectionWord>>,
    /// These two are as in [`opencl_ext_core::protocol::Ran`].
    pub overflowed: u32,
    pub appended: u32,
}

impl Outcome {
    pub fn has_reports(&self) -> bool {
        self.selection.iter().any(|selection| !selection.is_empty())
    }
}

/// The launches that share one sink.
pub(super) struct Launches<'a> {
    tables: &'a Tables,
    pub template: Run,
    /// The most bytes that may travel with a request, and the most words of a selection that may come back.
    request_bytes: u64,
    selection_limit: u32,
    /// Whether more launches may follow one that brings back the groups.
    may_refine: bool,
    pub outcome: Outcome,
}

impl Launches<'_> {
    /// Gives each launch room for so many words of a selection, or as many as the memory limit allows.
    pub fn make_room(&mut self, selection: u64) {
        self.template.selection_capacity = selection.min(self.selection_limit.into()) as u32;
    }

    /// How many of the slices fit in one launch.
    fn fitting(&self, slices: &[MorselSlice]) -> usize {
        let (mut bytes, mut selection, mut rows, mut chunks) = (0, 0, 0, 0);
        let fitting = slices.iter().take(MAX_RUN_PROGRAMS).take_while(|slice| {
            let (slice_chunks, limit) = match &slice.inputs {
                Inputs::Resident { chunks, .. } => (chunks.len() + 2, self.request_bytes),
                Inputs::Streamed { chunks, .. } => (chunks.len(), self.request_bytes.min(STREAM_BYTES)),
                Inputs::Buffered { regions, .. } => (regions.len(), self.request_bytes),
            };
            (bytes, selection) = (bytes + slice.request_bytes(), selection + slice.selection_words());
            (rows, chunks) = (rows + u64::from(slice.rows), chunks + slice_chunks);
            bytes <= limit
                && selection <= self.template.selection_capacity
                && rows <= MAX_RUN_ROWS
                && chunks <= MAX_BATCH_CHUNKS
        });
        fitting.count().max(1)
    }
}

impl Device<'_> {
    /// Runs every morsel. Until the next request, [`Self::groups`] and [`Self::sketches`] have what else came back.
    pub fn run(&mut self, morsels: &[Morsel], tables: &Tables, sink: &Sink) -> Result<Outcome> {
        let unrefined = self.unrefined;
        self.within_budget(|device, budget| {
            device.unrefined = unrefined;
            device.run_within(morsels, tables, sink, budget)
        })
    }

    /// The content of a table that needs no buffer.
    pub fn groups(&mut self, groups: &GroupTable) -> &[u64] {
        bytemuck::cast_slice(&self.context.bulk()[OUTCOME_BYTES..][..groups.bytes() as usize])
    }

    /// The registers of each hash table's sketch, one sketch after another.
    pub fn sketches(&mut self, sink: &Sink) -> &[u32] {
        bytemuck::cast_slice(&self.context.bulk()[sink.sketches_at()..sink.selection_at()])
    }

    /// Starts a series of launches for these programs.
    pub(super) fn launches<'t, 'p>(
        &self,
        programs: impl ExactSizeIterator<Item = &'p Program>,
        tables: &'t Tables,
        sink: &Sink,
    ) -> Result<Launches<'t>> {
        let (budget, selection) = (self.budget(), vec![Vec::new(); programs.len()]);
        let longest = programs.map(|program| program.instructions.len()).max().unwrap_or(0);
        let fixed = (size_of_val(tables.words()) + longest * size_of::<Instruction>()) as u64;
        if fixed > budget.request / 2 {
            return Err(TooLarge("the query's look-up tables do not fit in opencl.memory_limit").into());
        }
        let records = self.workspace.as_ref().map(|workspace| (workspace.buffer, 0));
        Ok(Launches {
            tables,
            template: Run { budget, sink: sink.clone(), records, ..Run::default() },
            request_bytes: budget.request - fixed,
            selection_limit: (budget.selection / size_of::<SelectionWord>() as u64) as u32,
            may_refine: false,
            outcome: Outcome { selection, overflowed: 0, appended: 0 },
        })
    }

    /// As [`Self::run`], with at most `resident_bytes` resident. A run that adds to a buffer cannot simply be
    /// repeated when those do not fit, so its caller chooses the budget.
    pub fn run_within(
        &mut self,
        morsels: &[Morsel],
        tables: &Tables,
        sink: &Sink,
        resident_bytes: u64,
    ) -> Result<Outcome> {
        let mut launches = self.launches(morsels.iter().map(|morsel| morsel.program), tables, sink)?;
        let Launches { request_bytes, selection_limit, .. } = launches;
        let reports = |morsel: &Morsel, residence: Option<&Residence>| {
            morsel.program.reports() || residence.is_some_and(Residence::is_approximate)
        };
        let residences =
            residence::choose(morsels, tables, &self.bits, resident_bytes, |morsel, resident| {
                let mask = morsel.excluded.map_or(0, |rows| rows.as_bytes().len() as u64)
                    + morsel.source.segment.hidden.table_bytes(morsel.rows());
                mask <= request_bytes / 2
                    && (morsel.rows().div_ceil(SelectionWord::ROWS) <= selection_limit
                        || !reports(morsel, Some(resident)))
            });
        let streams =
            |residence: &Option<Residence>| residence.as_ref().is_none_or(Residence::is_approximate);
        if morsels
            .iter()
            .zip(&residences)
            .any(|(morsel, residence)| streams(residence) && morsel.program.derives())
        {
            return Err(TooLarge("the dictionaries do not fit in opencl.memory_limit").into());
        }
        let possible = morsels
            .iter()
            .zip(&residences)
            .filter(|(morsel, residence)| reports(morsel, residence.as_ref()))
            .map(|(morsel, _)| u64::from(morsel.rows().div_ceil(SelectionWord::ROWS)));
        launches.make_room(possible.sum());
        launches.may_refine = residences.iter().flatten().any(Residence::is_approximate);

        let mut resident = Vec::with_capacity(morsels.len());
        for (index, (morsel, residence)) in morsels.iter().zip(&residences).enumerate() {
            if let Some(residence) = residence {
                let inputs = Inputs::Resident {
                    source: morsel.source,
                    chunks: residence.chunks().collect(),
                    excluded: morsel.excluded,
                };
                let (instructions, reports) =
                    (residence.instructions(morsel)?, reports(morsel, Some(residence)));
                resident.push(MorselSlice {
                    morsel: index,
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
        self.run_slices(&mut launches, &mut resident, true, !streaming)?;

        let mut streamed = Vec::new();
        for (index, (morsel, residence)) in morsels.iter().zip(&residences).enumerate() {
            let runs = match residence {
                None => morsel.included()?,
                Some(residence) if residence.is_approximate() => {
                    self.undecided_runs(morsel, &mut launches.outcome.selection[index])
                }
                Some(_) => continue,
            };
            add_slices(&mut streamed, index, morsel, runs, &launches);
            self.run_slices(&mut launches, &mut streamed, false, false)?;
        }
        launches.may_refine = false;
        // The groups come back with the last launch, so there must be one.
        if streaming && streamed.is_empty() {
            let inputs = Inputs::Streamed {
                source: morsels[0].source,
                chunks: &[],
                runs: Vec::new(),
                numbered: false,
            };
            streamed.push(MorselSlice {
                morsel: 0,
                instructions: Vec::new().into(),
                rows: 1,
                reports: false,
                inputs,
            });
        }
        self.run_slices(&mut launches, &mut streamed, true, true)?;
        launches.outcome.selection.iter_mut().for_each(SelectionWord::coalesce);
        Ok(launches.outcome)
    }

    /// Launches the slices in batches. Unless `all` is set, a last batch that has room for more slices stays in
    /// `slices`. If `finish` is set, the last launch brings back the groups.
    pub(super) fn run_slices(
        &mut self,
        launches: &mut Launches,
        slices: &mut Vec<MorselSlice>,
        all: bool,
        finish: bool,
    ) -> Result<()> {
        while !slices.is_empty() {
            let count = launches.fitting(slices);
            if count == slices.len() && !all {
                break;
            }
            let finish = finish && count == slices.len();
            let run = Run { finish, last: finish && !launches.may_refine, ..launches.template.clone() };
            launches.template.resume = true;
            // The worker may answer such a run before it has read it.
            if run.offset > 0 || !run.has_result() {
                launches.template.offset = BULK_BYTES as u32 / 2 - run.offset;
            }
            let (selection, ran) = self.launch(&slices[..count], launches.tables, run)?;
            launches.outcome.overflowed |= ran.overflowed;
            launches.outcome.appended = launches.outcome.appended.max(ran.appended);
            for (slice, selection) in slices.drain(..count).zip(selection) {
                match slice.inputs {
                    Inputs::Resident { .. } | Inputs::Buffered { .. } => {
                        launches.outcome.selection[slice.morsel] = selection
                    }
                    Inputs::Streamed { runs, .. } => launches.outcome.selection[slice.morsel]
                        .extend(SelectionWord::scattered(&selection, &runs)),
                }
            }
        }
        Ok(())
    }

    /// Takes the rows that need refining out of a morsel's selection.
    fn undecided_runs(&mut self, morsel: &Morsel, selection: &mut Vec<SelectionWord>) -> Vec<Range<u32>> {
        let runs = SelectionWord::take_unrefined(selection);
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

/// Adds slices that stream these rows of a morsel, each small enough for a launch.
fn add_slices<'a>(
    slices: &mut Vec<MorselSlice<'a>>,
    index: usize,
    morsel: &Morsel<'a>,
    runs: Vec<Range<u32>>,
    launches: &Launches,
) {
    let (chunks, reports) = (&morsel.program.chunks, morsel.program.reports());
    let numbered = morsel.program.numbers_rows();
    let row_bytes = chunks.iter().map(|chunk| u64::from(chunk.width)).sum::<u64>() + 4 * u64::from(numbered);
    let room = launches.request_bytes.min(STREAM_BYTES).saturating_sub((chunks.len() as u64 + 2) * ALIGNMENT);
    let selection_rows = if reports {
        u64::from(launches.template.selection_capacity * SelectionWord::ROWS)
    } else {
        u64::MAX
    };
    let limit = (room / row_bytes.max(1)).min(selection_rows).clamp(1, morsel.rows().into()) as u32;
    let mut runs = runs.into_iter().peekable();
    while runs.peek().is_some() {
        let (mut slice_runs, mut rows) = (Vec::new(), 0);
        while let Some(run) = runs.peek_mut().filter(|_| rows < limit) {
            let end = run.end.min(run.start + (limit - rows));
            slice_runs.push(run.start..end);
            (rows, run.start) = (rows + end - run.start, end);
            runs.next_if(|run| run.is_empty());
        }
        let (instructions, inputs) = (
            morsel.program.instructions[..].into(),
            Inputs::Streamed { source: morsel.source, chunks, runs: slice_runs, numbered },
        );
        slices.push(MorselSlice { morsel: index, instructions, rows, reports, inputs });
    }
}
