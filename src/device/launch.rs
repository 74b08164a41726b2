//! Sends one batch of programs to the worker, and uploads the chunks that it lacks.

use std::borrow::Cow;
use std::ops::Range;

use opencl_ext_core::bind::{self, Tables};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::segment::Span;
use opencl_ext_core::program::{Instruction, Op, SelectionWord, Source as Place};
use opencl_ext_core::protocol::buffers::Region;
use opencl_ext_core::protocol::{ALIGNMENT, Chunk, Extent, Failure, Ran, Reply, Request, Run};

use super::Device;
use crate::client;
use crate::error::Result;
use crate::index::segment::Source;
use crate::pg::check_for_interrupts;

pub const MAX_BATCH_CHUNKS: usize = 1 << 16;

/// One program of a launch.
pub struct MorselSlice<'a> {
    /// The index of the morsel that the slice is part of.
    pub morsel: usize,
    pub instructions: Cow<'a, [Instruction]>,
    pub rows: u32,
    pub reports: bool,
    pub inputs: Inputs<'a>,
}

pub enum Inputs<'a> {
    /// The whole segment, less its deleted rows and the excluded ones.
    Resident { source: Source<'a>, chunks: Vec<Chunk>, excluded: Option<&'a Bitmap> },
    /// These rows of the segment, whose codes travel with the request.
    Streamed { source: Source<'a>, chunks: &'a [bind::Chunk], runs: Vec<Range<u32>> },
    /// Columns in the query's buffers, or the slots of a table from `first_record` on.
    Buffered { regions: Vec<Region>, first_record: u32 },
}

impl MorselSlice<'_> {
    pub fn selection_words(&self) -> u32 {
        if self.reports { self.rows.div_ceil(SelectionWord::ROWS) } else { 0 }
    }

    /// The bytes that travel with the request, besides the tables.
    pub fn request_bytes(&self) -> u64 {
        let data = match &self.inputs {
            Inputs::Resident { excluded, .. } => excluded.map_or(0, |rows| rows.as_bytes().len() as u64),
            Inputs::Streamed { source, chunks, .. } => chunks
                .iter()
                .map(|chunk| u64::from(self.streamed_bytes(*source, chunk.span)).next_multiple_of(ALIGNMENT))
                .sum(),
            Inputs::Buffered { .. } => 0,
        };
        data + ((self.instructions.len() + 4) * size_of::<Instruction>()) as u64
    }

    fn streamed_bytes(&self, source: Source, span: Span) -> u32 {
        span.len / source.segment.header.rows * self.rows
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
    /// Lays out `batch`, and fills in the lists of `run`. All slices have the same kind of inputs.
    fn new(batch: &[MorselSlice<'a>], run: &mut Run) -> Self {
        let mut layout = Self::default();
        for slice in batch {
            let (start, first_chunk) = (
                layout.instructions.len(),
                (run.chunks.len() + run.streamed.len() + run.regions.len()) as u64,
            );
            let mut first_record = 0;
            match &slice.inputs {
                Inputs::Streamed { source, chunks, .. } => {
                    run.streamed.extend(chunks.iter().map(|chunk| slice.streamed_bytes(*source, chunk.span)))
                }
                Inputs::Buffered { regions, first_record: first } => {
                    run.regions.extend(regions);
                    first_record = *first;
                }
                Inputs::Resident { source, chunks, excluded } => {
                    run.chunks.extend(chunks);
                    if let Some(mask) = source.segment.mask() {
                        layout.instructions.push(Instruction::new(
                            Op::Exclude,
                            Place::Bits,
                            run.chunks.len() as u64,
                        ));
                        run.chunks.push(mask);
                    }
                    layout.owners.resize(run.chunks.len(), *source);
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
                address: instruction.address + instruction.chunk().map_or(0, |_| first_chunk),
                ..instruction
            };
            layout.instructions.extend(slice.instructions.iter().map(renumbered));
            let instructions = (layout.instructions.len() - start) as u32;
            run.programs.push(Extent { rows: slice.rows, instructions, first_record });
        }
        layout
    }
}

impl Device<'_> {
    /// The sorted selection of each slice, and the hash tables that have overflowed.
    pub(super) fn launch(
        &mut self,
        batch: &[MorselSlice],
        tables: &Tables,
        mut run: Run,
    ) -> Result<(Vec<Vec<SelectionWord>>, u32)> {
        run.table_words = tables.words().len() as u32;
        let layout = Layout::new(batch, &mut run);
        let selection_at = run.sink.selection_at();
        let ran = self.exchange(batch, &layout, tables, &Request::Run(run))?;
        self.counters.kernel_time += ran.kernel_time;
        let bytes =
            self.context.bulk()[selection_at..].get(..ran.selection as usize * size_of::<SelectionWord>());
        let mut selection = vec![Vec::new(); batch.len()];
        for &word in bytemuck::cast_slice::<_, SelectionWord>(bytes.ok_or_else(client::unexpected)?) {
            let last_row = u32::from(word.number) * SelectionWord::ROWS
                + (word.selected | word.undecided).checked_ilog2().unwrap_or(0);
            batch
                .get(usize::from(word.program))
                .filter(|slice| last_row < slice.rows)
                .ok_or_else(client::unexpected)?;
            selection[usize::from(word.program)].push(word);
        }
        for words in &mut selection {
            check_for_interrupts();
            words.sort_unstable_by_key(|word| word.number);
        }
        Ok((selection, ran.overflowed))
    }

    fn exchange(
        &mut self,
        batch: &[MorselSlice],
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
            for slice in batch {
                if let Inputs::Streamed { source, chunks, runs } = &slice.inputs {
                    for &bind::Chunk { span, .. } in *chunks {
                        let bytes = u64::from(slice.streamed_bytes(*source, span));
                        source.gather(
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
                Reply::Missing(missing) => self.supply(&missing, &run.chunks, &layout.owners, tables)?,
                _ => return Err(client::unexpected()),
            }
        }
        Err(Failure::Full.into())
    }
}
