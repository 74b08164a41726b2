//! Sends one batch of programs to the worker, and uploads the chunks that it lacks.

use std::borrow::Cow;
use std::ops::Range;

use opencl_ext_core::bind::{self, Tables};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::program::{Instruction, Op, SelectionWord, Source as Place};
use opencl_ext_core::protocol::buffers::Region;
use opencl_ext_core::protocol::{ALIGNMENT, Chunk, Extent, Failure, Ran, Reply, Request, Run};

use super::handle::Device;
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
    /// The whole segment, less its deleted, hidden and excluded rows.
    Resident { source: Source<'a>, chunks: Vec<Chunk>, excluded: Option<&'a Bitmap> },
    /// These rows of the segment, whose codes travel with the request. If `numbered`, so do their numbers.
    Streamed { source: Source<'a>, chunks: &'a [bind::Chunk], runs: Vec<Range<u32>>, numbered: bool },
    /// Columns in the query's buffers, or the slots of a table from `first_record` on.
    Buffered { regions: Vec<Region>, first_record: u32, excluded: Option<&'a Bitmap> },
}

impl MorselSlice<'_> {
    pub fn selection_words(&self) -> u32 {
        if self.reports { self.rows.div_ceil(SelectionWord::ROWS) } else { 0 }
    }

    /// The bytes that travel with the request, besides the tables.
    pub fn request_bytes(&self) -> u64 {
        let bytes = |excluded: &Option<&Bitmap>| excluded.map_or(0, |rows| rows.as_bytes().len() as u64);
        let data = match &self.inputs {
            Inputs::Resident { source, excluded, .. } => {
                bytes(excluded) + source.segment.hidden.table_bytes(self.rows)
            }
            Inputs::Buffered { excluded, .. } => bytes(excluded),
            Inputs::Streamed { .. } => {
                self.streamed().map(|bytes| u64::from(bytes).next_multiple_of(ALIGNMENT)).sum()
            }
        };
        data + ((self.instructions.len() + 4) * size_of::<Instruction>()) as u64
    }

    /// The length of each chunk that it streams.
    fn streamed(&self) -> impl Iterator<Item = u32> {
        let (chunks, numbered) = match self.inputs {
            Inputs::Streamed { chunks, numbered, .. } => (chunks, numbered),
            _ => (&[][..], false),
        };
        chunks
            .iter()
            .map(|chunk| chunk.width.into())
            .chain(numbered.then_some(4))
            .map(|width: u32| width * self.rows)
    }
}

/// A batch as the worker is given it.
#[derive(Default)]
struct Layout<'a> {
    instructions: Vec<Instruction>,
    /// Where each resident chunk comes from.
    owners: Vec<Source<'a>>,
    /// The tables of the instructions that leave rows out. They follow the query's.
    exclusions: Vec<Cow<'a, [u64]>>,
}

impl<'a> Layout<'a> {
    fn exclude(&mut self, op: Op, table: Cow<'a, [u64]>, run: &mut Run) {
        let (argument, address) = (table.len() as u32, run.table_words.into());
        self.instructions.push(Instruction { argument, ..Instruction::new(op, Place::Table, address) });
        run.table_words += argument;
        self.exclusions.push(table);
    }

    /// Lays out `batch`, and fills in the lists of `run`. All slices have the same kind of inputs.
    fn new(batch: &[MorselSlice<'a>], run: &mut Run) -> Self {
        let instructions = Vec::with_capacity(batch.iter().map(|slice| slice.instructions.len() + 1).sum());
        let mut layout = Self { instructions, ..Self::default() };
        for slice in batch {
            let (start, first_chunk) = (
                layout.instructions.len(),
                (run.chunks.len() + run.streamed.len() + run.regions.len()) as u64,
            );
            let (first_record, excluded) = match &slice.inputs {
                Inputs::Streamed { .. } => {
                    run.streamed.extend(slice.streamed());
                    (0, None)
                }
                Inputs::Buffered { regions, first_record, excluded } => {
                    run.regions.extend(regions);
                    (*first_record, *excluded)
                }
                Inputs::Resident { source, chunks, excluded } => {
                    run.chunks.extend(chunks);
                    for mask in source.segment.masks() {
                        layout.instructions.push(Instruction::new(
                            Op::Exclude,
                            Place::Bits,
                            run.chunks.len() as u64,
                        ));
                        run.chunks.push(mask);
                    }
                    if !source.segment.hidden.listed.is_empty() {
                        layout.exclude(
                            Op::ExcludeListed,
                            source.segment.hidden.table(slice.rows).into(),
                            run,
                        );
                    }
                    layout.owners.resize(run.chunks.len(), *source);
                    (0, *excluded)
                }
            };
            if let Some(excluded) = excluded {
                layout.exclude(Op::Exclude, excluded.words().into(), run);
            }
            let renumbered = |&instruction: &Instruction| match slice.inputs {
                Inputs::Streamed { chunks, .. } if instruction.source == Place::Record as u8 => Instruction {
                    source: Place::Codes4 as u8,
                    address: first_chunk + chunks.len() as u64,
                    ..instruction
                },
                _ => Instruction {
                    address: instruction.address + instruction.chunk().map_or(0, |_| first_chunk),
                    ..instruction
                },
            };
            layout.instructions.extend(slice.instructions.iter().map(renumbered));
            let instructions = (layout.instructions.len() - start) as u32;
            run.programs.push(Extent { rows: slice.rows, instructions, first_record });
        }
        layout
    }
}

impl Device<'_> {
    /// The sorted selection of each slice, and what else the launch has counted.
    pub(super) fn launch(
        &mut self,
        batch: &[MorselSlice],
        tables: &Tables,
        mut run: Run,
    ) -> Result<(Vec<Vec<SelectionWord>>, Ran)> {
        run.table_words = tables.words().len() as u32;
        let layout = Layout::new(batch, &mut run);
        // Only a run without resident chunks carries the deferred steps: the worker skips a run that lacks a chunk.
        if run.chunks.is_empty() {
            run.prelude = self.take_deferred();
        }
        self.catch_up()?;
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
        Ok((selection, ran))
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
                .chain(layout.exclusions.iter().map(|table| bytemuck::cast_slice(table)))
                .for_each(|part| take(part.len()).copy_from_slice(part));
            for slice in batch {
                let Inputs::Streamed { source, chunks, runs, .. } = &slice.inputs else { continue };
                for (number, bytes) in slice.streamed().enumerate() {
                    let into = &mut take(bytes.next_multiple_of(ALIGNMENT as u32) as usize)[..bytes as usize];
                    match chunks.get(number) {
                        Some(chunk) => source.gather(chunk.span, runs, into)?,
                        None => {
                            let rows = runs.iter().cloned().flatten();
                            into.as_chunks_mut()
                                .0
                                .iter_mut()
                                .zip(rows)
                                .for_each(|(code, row)| *code = row.to_le_bytes())
                        }
                    }
                    self.counters.bytes_streamed += u64::from(bytes);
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
