//! Sends one batch of programs to the worker, and uploads the chunks that it lacks.

use std::borrow::Cow;
use std::ops::Range;

use opencl_ext_core::bind::Tables;
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::segment::Span;
use opencl_ext_core::program::{Hit, Instruction, Op, Source as Place};
use opencl_ext_core::protocol::{ALIGNMENT, Chunk, Extent, Failure, OUTCOME_BYTES, Ran, Reply, Request, Run};

use super::Device;
use crate::client;
use crate::error::Result;
use crate::index::segment::Source;
use crate::pg::check_for_interrupts;

/// Uploads go through this much of the region at a time, which then stays in the cache.
const UPLOAD_BYTES: usize = 8 << 20;
pub const MAX_BATCH_CHUNKS: usize = 1 << 16;

/// One program of a launch.
pub struct Task<'a> {
    /// The index of the morsel that the task is part of.
    pub morsel: usize,
    pub source: Source<'a>,
    pub instructions: Cow<'a, [Instruction]>,
    pub rows: u32,
    pub reports: bool,
    pub inputs: Inputs<'a>,
}

pub enum Inputs<'a> {
    /// The whole segment, less its deleted rows and the excluded ones.
    Resident { chunks: Vec<Chunk>, excluded: Option<&'a Bitmap> },
    /// These rows of the segment, whose codes travel with the request.
    Streamed { chunks: &'a [Span], runs: Vec<Range<u32>> },
}

impl Task<'_> {
    pub fn possible_hits(&self) -> u32 {
        if self.reports { self.rows.div_ceil(Hit::ROWS) } else { 0 }
    }

    /// The bytes that travel with the request, besides the tables.
    pub fn request_bytes(&self) -> u64 {
        let data = match &self.inputs {
            Inputs::Resident { excluded, .. } => excluded.map_or(0, |rows| rows.as_bytes().len() as u64),
            Inputs::Streamed { chunks, .. } => chunks
                .iter()
                .map(|&span| u64::from(self.streamed_bytes(span)).next_multiple_of(ALIGNMENT))
                .sum(),
        };
        data + ((self.instructions.len() + 4) * size_of::<Instruction>()) as u64
    }

    fn streamed_bytes(&self, span: Span) -> u32 {
        span.len / self.source.segment.header.rows * self.rows
    }
}

/// A batch as the worker is given it.
#[derive(Default)]
struct Layout<'a> {
    instructions: Vec<Instruction>,
    /// Where each resident chunk comes from.
    owners: Vec<Source<'a>>,
    masks: Vec<&'a Bitmap>,
}

impl<'a> Layout<'a> {
    /// Lays out `batch`, and fills in the lists of `run`. The tasks are either all resident or all streamed.
    fn new(batch: &[Task<'a>], run: &mut Run) -> Self {
        let mut layout = Self::default();
        for task in batch {
            let (start, first_chunk) =
                (layout.instructions.len(), (run.chunks.len() + run.streamed.len()) as u64);
            match &task.inputs {
                Inputs::Streamed { chunks, .. } => {
                    run.streamed.extend(chunks.iter().map(|&span| task.streamed_bytes(span)))
                }
                Inputs::Resident { chunks, excluded } => {
                    run.chunks.extend(chunks);
                    if let Some(mask) = task.source.segment.mask() {
                        layout.instructions.push(Instruction::new(
                            Op::Exclude,
                            Place::Bits,
                            run.chunks.len() as u64,
                        ));
                        run.chunks.push(mask);
                    }
                    layout.owners.resize(run.chunks.len(), task.source);
                    if let Some(excluded) = excluded {
                        let argument = excluded.words().len() as u32;
                        layout.instructions.push(Instruction {
                            argument,
                            ..Instruction::new(Op::Exclude, Place::Table, run.table_words.into())
                        });
                        run.table_words += argument;
                        layout.masks.push(excluded);
                    }
                }
            }
            let renumbered = |&instruction: &Instruction| Instruction {
                place: instruction.place + instruction.chunk().map_or(0, |_| first_chunk),
                ..instruction
            };
            layout.instructions.extend(task.instructions.iter().map(renumbered));
            run.programs
                .push(Extent { rows: task.rows, instructions: (layout.instructions.len() - start) as u32 });
        }
        layout
    }
}

impl Device<'_> {
    /// The sorted hits of each task; `None` if the table of groups overflowed.
    pub(super) fn launch(
        &mut self,
        batch: &[Task],
        tables: &Tables,
        mut run: Run,
    ) -> Result<Option<Vec<Vec<Hit>>>> {
        run.table_words = tables.words().len() as u32;
        let layout = Layout::new(batch, &mut run);
        let hits_at = OUTCOME_BYTES + run.groups.bytes();
        let ran = self.exchange(batch, &layout, tables, &Request::Run(run))?;
        self.counters.kernel_time += ran.kernel_time;
        if ran.overflowed {
            return Ok(None);
        }
        let bytes = self.context.bulk()[hits_at..].get(..ran.hits as usize * size_of::<Hit>());
        let mut hits = vec![Vec::new(); batch.len()];
        for &hit in bytemuck::cast_slice::<_, Hit>(bytes.ok_or_else(client::unexpected)?) {
            let last_row =
                u32::from(hit.word) * Hit::ROWS + (hit.selected | hit.undecided).checked_ilog2().unwrap_or(0);
            batch
                .get(usize::from(hit.program))
                .filter(|task| last_row < task.rows)
                .ok_or_else(client::unexpected)?;
            hits[usize::from(hit.program)].push(hit);
        }
        for task_hits in &mut hits {
            check_for_interrupts();
            task_hits.sort_unstable_by_key(|hit| hit.word);
        }
        Ok(Some(hits))
    }

    fn exchange(
        &mut self,
        batch: &[Task],
        layout: &Layout,
        tables: &Tables,
        request: &Request,
    ) -> Result<Ran> {
        let Request::Run(run) = request else { unreachable!("a launch is a run") };
        // Each answer but the last is a list of what is missing, which stays once it is there.
        for _ in 0..=2 * run.chunks.len() {
            let mut bulk = &mut self.context.bulk()[run.offset as usize..];
            let mut take = |bytes: usize| bulk.split_off_mut(..bytes).expect("a batch fits the region");
            let parts = [bytemuck::cast_slice(&layout.instructions), bytemuck::cast_slice(tables.words())];
            parts
                .into_iter()
                .chain(layout.masks.iter().map(|mask| mask.as_bytes()))
                .for_each(|part| take(part.len()).copy_from_slice(part));
            for task in batch {
                if let Inputs::Streamed { chunks, runs } = &task.inputs {
                    for &span in *chunks {
                        let bytes = u64::from(task.streamed_bytes(span));
                        task.source.gather(
                            span,
                            runs,
                            &mut take(bytes.next_multiple_of(ALIGNMENT) as usize)[..bytes as usize],
                        )?;
                        self.counters.bytes_streamed += bytes;
                    }
                }
            }
            match self.context.call(request)? {
                Reply::Ran(ran) => return Ok(ran),
                Reply::Missing(missing) => self.upload(&missing, &run.chunks, &layout.owners)?,
                _ => return Err(client::unexpected()),
            }
        }
        Err(Failure::Full.into())
    }

    /// Makes chunks resident, as many as the memory limit takes, and gives the bytes of those.
    pub fn load<'s>(&mut self, wanted: impl Iterator<Item = (Chunk, Source<'s>)>) -> Result<u64> {
        let wanted: Vec<_> = wanted.collect();
        self.within_budget(|device, budget| device.load_within(&wanted, budget))
    }

    fn load_within(&mut self, wanted: &[(Chunk, Source)], budget: u64) -> Result<u64> {
        let (memory_limit, mut bytes) = (self.context.memory_limit(), 0);
        let fitting = wanted.iter().copied().take_while(|(chunk, _)| {
            bytes += u64::from(chunk.len).next_multiple_of(ALIGNMENT);
            bytes <= budget
        });
        let (chunks, owners): (Vec<_>, Vec<_>) = fitting.unzip();
        for (chunks, owners) in chunks.chunks(MAX_BATCH_CHUNKS).zip(owners.chunks(MAX_BATCH_CHUNKS)) {
            for _ in 0..=chunks.len() {
                match self.context.call(&Request::Reserve { chunks: chunks.into(), memory_limit })? {
                    Reply::Missing(missing) if missing.is_empty() => break,
                    Reply::Missing(missing) => self.upload(&missing, chunks, owners)?,
                    _ => return Err(client::unexpected()),
                }
            }
        }
        self.context.call(&Request::Reserve { chunks: Vec::new(), memory_limit })?;
        Ok(chunks.iter().map(|chunk| u64::from(chunk.len)).sum())
    }

    fn upload(&mut self, missing: &[u32], all: &[Chunk], owners: &[Source]) -> Result<()> {
        let (mut chunks, mut used) = (Vec::new(), 0);
        for (number, &index) in missing.iter().enumerate() {
            let (&chunk, owner) =
                all.get(index as usize).zip(owners.get(index as usize)).ok_or_else(client::unexpected)?;
            owner.read_into(chunk, &mut self.context.bulk()[used..][..chunk.len as usize])?;
            chunks.push(chunk);
            used += chunk.len as usize;
            if used >= UPLOAD_BYTES || number + 1 == missing.len() {
                self.context
                    .call(&Request::Upload { chunks: std::mem::take(&mut chunks), owner: self.owner })?;
                self.counters.bytes_uploaded += std::mem::take(&mut used) as u64;
            }
        }
        Ok(())
    }
}
