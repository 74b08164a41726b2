//! Sends bound programs to the worker, in batches that fit the device, and uploads what it lacks.

use opencl_ext_core::bind::{Program, Tables};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::program::{GroupTable, Hit, Instruction, Op, Source as Place};
use opencl_ext_core::protocol::{
    Chunk, Extent, Failure, MAX_RUN_PROGRAMS, MAX_RUN_ROWS, OUTCOME_BYTES, Ran, Reply, Request, Run,
    chunk_share,
};

use super::Counters;
use crate::client::{self, Context};
use crate::error::{Error, Result};
use crate::index::segment::Source;
use crate::index::view::take_gone;

/// Uploads go through this much of the region at a time, which then stays in the cache.
const UPLOAD_BYTES: usize = 8 << 20;
/// The most instructions and chunks in one batch, beyond its first program's.
const MAX_BATCH_INSTRUCTIONS: usize = 1 << 20;
const MAX_BATCH_CHUNKS: usize = 1 << 16;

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

    /// The program's chunks, then the segment's mask.
    fn chunks(&self) -> impl Iterator<Item = Chunk> {
        let segment = self.source.segment;
        self.program.chunks.iter().map(|&span| segment.chunk(span)).chain(segment.mask())
    }

    fn bytes(&self) -> u64 {
        self.chunks().map(|chunk| u64::from(chunk.len).next_multiple_of(128)).sum()
    }

    fn possible_hits(&self) -> u32 {
        if self.program.reports() { self.rows().div_ceil(Hit::ROWS) } else { 0 }
    }
}

/// The device, for the length of one query's work on it.
pub struct Device<'a> {
    pub context: &'a mut Context,
    pub counters: &'a mut Counters,
}

/// What a run has found.
pub struct Outcome {
    /// For each job, in order of rows.
    pub hits: Vec<Vec<Hit>>,
    pub overflowed: bool,
}

/// Runs `work` on the device. See [`client::with_context`] for `optional`.
pub fn with_device<T>(
    optional: bool,
    counters: &mut Counters,
    work: impl FnOnce(&mut Device) -> Result<T>,
) -> Result<T> {
    client::with_context(optional, |context| {
        counters.device.get_or_insert_with(|| context.opened().device.description());
        let result = work(&mut Device { context, counters });
        // Afterwards, because it is reading an index that finds out what is gone.
        result.and_then(|result| context.forget(&take_gone()).map(|()| result))
    })
}

impl Device<'_> {
    /// Runs every job. Until the next request, [`Self::groups`] has the table that they filled.
    pub fn run(&mut self, jobs: &[Job], tables: &Tables, groups: &GroupTable) -> Result<Outcome> {
        // The arena's gaps can keep chunks out that would fit by their sizes alone.
        let mut budget = chunk_share(self.context.memory_limit());
        loop {
            let batches = batches(jobs, budget);
            match self.run_batches(&batches, tables, groups) {
                Err(Error::Device(Failure::Full)) if batches.len() < jobs.len() => budget /= 2,
                outcome => return outcome,
            }
        }
    }

    pub fn groups(&mut self, groups: &GroupTable) -> &[u64] {
        bytemuck::cast_slice(&self.context.bulk()[OUTCOME_BYTES..][..groups.bytes()])
    }

    fn run_batches(&mut self, batches: &[&[Job]], tables: &Tables, groups: &GroupTable) -> Result<Outcome> {
        let hit_capacity =
            batches.iter().map(|batch| batch.iter().map(Job::possible_hits).sum()).max().unwrap_or(0);
        let mut outcome = Outcome { hits: Vec::new(), overflowed: false };
        for (number, batch) in batches.iter().enumerate() {
            let run = Run {
                memory_limit: self.context.memory_limit(),
                groups: groups.clone(),
                hit_capacity,
                resume: number > 0,
                finish: number + 1 == batches.len(),
                ..Run::default()
            };
            let ran = self.launch(batch, tables, run)?;
            self.counters.kernel_time += ran.kernel_time;
            if ran.overflowed {
                return Ok(Outcome { overflowed: true, ..outcome });
            }
            let bytes = self
                .context
                .bulk()
                .get(OUTCOME_BYTES + groups.bytes()..)
                .and_then(|rest| rest.get(..ran.hits as usize * size_of::<Hit>()));
            let first = outcome.hits.len();
            outcome.hits.resize(first + batch.len(), Vec::new());
            for &hit in bytemuck::cast_slice::<_, Hit>(bytes.ok_or_else(client::unexpected)?) {
                let last_row = u32::from(hit.word) * Hit::ROWS
                    + (hit.selected | hit.undecided).checked_ilog2().unwrap_or(0);
                batch
                    .get(usize::from(hit.program))
                    .filter(|job| last_row < job.rows())
                    .ok_or_else(client::unexpected)?;
                outcome.hits[first + usize::from(hit.program)].push(hit);
            }
            for hits in &mut outcome.hits[first..] {
                crate::pg::check_for_interrupts();
                hits.sort_unstable_by_key(|hit| hit.word);
            }
        }
        Ok(outcome)
    }

    fn launch(&mut self, batch: &[Job], tables: &Tables, mut run: Run) -> Result<Ran> {
        let (mut instructions, mut words) = (Vec::new(), tables.words().len());
        let mut owners = Vec::new();
        for job in batch {
            let (start, first_chunk) = (instructions.len(), run.chunks.len() as u64);
            run.chunks.extend(job.chunks());
            owners.resize(run.chunks.len(), job.source);
            if job.source.segment.mask().is_some() {
                instructions.push(Instruction::new(Op::Exclude, Place::Bits, run.chunks.len() as u64 - 1));
            }
            if let Some(excluded) = job.excluded {
                let argument = excluded.words().len() as u32;
                instructions.push(Instruction {
                    argument,
                    ..Instruction::new(Op::Exclude, Place::Table, words as u64)
                });
                words += excluded.words().len();
            }
            instructions.extend(job.program.instructions.iter().map(|&own| {
                let reads_chunk = Place::ALL[usize::from(own.source)].row_bits().is_some();
                Instruction { place: own.place + if reads_chunk { first_chunk } else { 0 }, ..own }
            }));
            run.programs.push(Extent { rows: job.rows(), instructions: (instructions.len() - start) as u32 });
        }
        run.table_words = words as u32;
        let request = Request::Run(run);
        let Request::Run(run) = &request else { unreachable!() };
        // The first answer may be a list of what is missing; once that is there, it stays for the second.
        for _ in 0..2 {
            let masks = batch.iter().filter_map(|job| job.excluded).map(Bitmap::as_bytes);
            let mut bulk = self.context.bulk();
            for part in [bytemuck::cast_slice(&instructions), bytemuck::cast_slice(tables.words())]
                .into_iter()
                .chain(masks)
            {
                bulk.split_off_mut(..part.len()).expect("a batch fits the region").copy_from_slice(part);
            }
            match self.context.call(&request)? {
                Reply::Ran(ran) => return Ok(ran),
                Reply::Missing(places) => self.upload(&places, &run.chunks, &owners)?,
                _ => break,
            }
        }
        Err(client::unexpected())
    }

    /// Makes chunks resident, as many as the memory limit takes, and gives the bytes of those.
    pub fn load<'s>(&mut self, wanted: impl Iterator<Item = (Chunk, Source<'s>)>) -> Result<u64> {
        let (memory_limit, mut bytes) = (self.context.memory_limit(), 0);
        let fitting = wanted.take_while(|(chunk, _)| {
            bytes += u64::from(chunk.len);
            bytes <= chunk_share(memory_limit) / 8 * 7
        });
        let (chunks, owners): (Vec<_>, Vec<_>) = fitting.unzip();
        for (chunks, owners) in chunks.chunks(MAX_BATCH_CHUNKS).zip(owners.chunks(MAX_BATCH_CHUNKS)) {
            let Reply::Missing(places) =
                self.context.call(&Request::Reserve { chunks: chunks.into(), memory_limit })?
            else {
                return Err(client::unexpected());
            };
            self.upload(&places, chunks, owners)?;
        }
        Ok(chunks.iter().map(|chunk| u64::from(chunk.len)).sum())
    }

    fn upload(&mut self, places: &[u32], all: &[Chunk], owners: &[Source]) -> Result<()> {
        let (mut chunks, mut used) = (Vec::new(), 0);
        for (number, &place) in places.iter().enumerate() {
            let (&chunk, owner) =
                all.get(place as usize).zip(owners.get(place as usize)).ok_or_else(client::unexpected)?;
            owner.read_into(chunk, &mut self.context.bulk()[used..][..chunk.len as usize])?;
            chunks.push(chunk);
            used += chunk.len as usize;
            if used >= UPLOAD_BYTES || number + 1 == places.len() {
                self.context.call(&Request::Upload { chunks: std::mem::take(&mut chunks) })?;
                self.counters.bytes_uploaded += std::mem::take(&mut used) as u64;
            }
        }
        Ok(())
    }
}

/// Splits jobs so that each batch's chunks take at most `budget` bytes, and its messages fit.
fn batches<'j, 'a>(mut jobs: &'j [Job<'a>], budget: u64) -> Vec<&'j [Job<'a>]> {
    let mut batches = Vec::new();
    while !jobs.is_empty() {
        let (mut bytes, mut rows, mut instructions, mut chunks) = (0, 0, 0, 0);
        let fitting = jobs.iter().take(MAX_RUN_PROGRAMS).take_while(|job| {
            bytes += job.bytes();
            rows += u64::from(job.rows());
            instructions += job.program.instructions.len();
            chunks += job.program.chunks.len() + 1;
            bytes <= budget
                && rows <= MAX_RUN_ROWS
                && instructions <= MAX_BATCH_INSTRUCTIONS
                && chunks <= MAX_BATCH_CHUNKS
        });
        let batch;
        (batch, jobs) = jobs.split_at(fitting.count().max(1));
        batches.push(batch);
    }
    batches
}
