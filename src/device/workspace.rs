//! The query's workspace: one buffer, which grows as needed, and in which the backend finds room for arrays.

use std::cell::Cell;
use std::rc::{Rc, Weak};

use opencl_ext_core::bind::{Program, Tables};
use opencl_ext_core::bitmap::Bitmap;
use opencl_ext_core::format::segment::MAX_ROWS;
use opencl_ext_core::protocol::buffers::{BufferId, MAX_BUFFERS, Region, largest_within};
use opencl_ext_core::protocol::workspace::{Codes, Step, TOTALS, Task};
use opencl_ext_core::protocol::{Budget, Failure, Mode, Reply, Request, Sink};

use super::blocks::{Block, Workspace, padded};
use super::handle::Device;
use super::launch::{Inputs, MorselSlice};
use super::run::Outcome;
use crate::client;
use crate::error::{Error, Result};
use crate::pg::check_for_interrupts;

/// A workspace takes these in turn, since growing needs both for a moment.
const BUFFERS: [BufferId; 2] = [BufferId(MAX_BUFFERS as u8 - 1), BufferId(MAX_BUFFERS as u8 - 2)];
/// A request cannot be cancelled, so deferred steps are sent once there are this many.
const MAX_DEFERRED: usize = 12;
/// The most bytes that go through the bulk area at once.
const COPY_BYTES: usize = 8 << 20;

impl Device<'_> {
    /// Waits for its turn to take a workspace, in which it expects to need so many bytes.
    pub fn open_workspace(&mut self, expected: u64) -> Result<()> {
        let most = self.most_workspace(self.budget());
        let bytes = Workspace::size_for(most, expected);
        self.workspace = None;
        self.allocate(&[(BUFFERS[0], bytes)], bytes)?;
        let (blocks, deferred, sent_before) = (Vec::new(), Vec::new(), self.bytes_sent());
        self.workspace = Some(Workspace { buffer: BUFFERS[0], bytes, most, blocks, deferred, sent_before });
        Ok(())
    }

    fn most_workspace(&self, budget: Budget) -> u64 {
        let largest_buffer = self.context.opened().device.number_of("CL_DEVICE_MAX_MEM_ALLOC_SIZE");
        largest_within(budget.workspace.min(largest_buffer.unwrap_or(u64::MAX)))
    }

    fn bytes_sent(&self) -> u64 {
        self.counters.bytes_uploaded + self.counters.bytes_streamed
    }

    /// Whether the workspace has yet to borrow, and may. In a shared context the columns are other queries' too.
    pub fn may_borrow_memory(&self) -> bool {
        self.context.opened().mode == Mode::Backend && self.budget != Budget::lending(self.budget.limit)
    }

    /// Lets the workspace grow at the expense of the resident columns, for the rest of the query.
    pub fn borrow_memory(&mut self) {
        if self.may_borrow_memory() {
            self.budget = Budget::lending(self.budget.limit);
            self.space().most = self.most_workspace(self.budget);
        }
    }

    fn space(&mut self) -> &mut Workspace {
        self.workspace.as_mut().expect("the query has a workspace")
    }

    pub fn workspace(&mut self) -> BufferId {
        self.space().buffer
    }

    /// The most bytes that one block can have now, and the most that it can have once the workspace has grown.
    pub fn free_bytes(&mut self) -> (u64, u64) {
        let (gaps, most) = (self.space().gaps(), self.space().most);
        let largest = gaps.iter().map(|gap| gap.end - gap.start).max().unwrap_or(0);
        (largest, largest.max(most.saturating_sub(gaps[gaps.len() - 1].start)))
    }

    /// The bytes that no block has, once the workspace has grown.
    pub fn unused_bytes(&mut self) -> u64 {
        let used: u64 =
            self.space().blocks.iter().filter_map(Weak::upgrade).map(|block| block.len.get()).sum();
        self.space().most.saturating_sub(used)
    }

    pub fn block(&mut self, bytes: u64) -> Result<Rc<Block>> {
        let (len, gaps) = (padded(bytes), self.space().gaps());
        let position = gaps.iter().position(|gap| gap.end - gap.start >= len);
        let (position, last) = (position.unwrap_or(gaps.len() - 1), &gaps[gaps.len() - 1]);
        if gaps[position].end - gaps[position].start < len {
            self.grow(last.start, last.start + len)?;
        }
        let block = Rc::new(Block { address: gaps[position].start, len: Cell::new(len) });
        self.space().blocks.insert(position, Rc::downgrade(&block));
        Ok(block)
    }

    fn grow(&mut self, used: u64, needed: u64) -> Result<()> {
        self.catch_up()?;
        // Further passes are cheap over resident columns. Where the columns have to be sent anyway, their memory is better used here.
        if needed > self.space().most && self.bytes_sent() - self.space().sent_before > self.budget.chunks / 4
        {
            self.borrow_memory();
        }
        let &mut Workspace { buffer: old, bytes: old_bytes, most, .. } = self.space();
        let (new, bytes) = (BUFFERS[usize::from(old == BUFFERS[0])], Workspace::size_for(most, needed));
        if bytes < needed || self.group_bytes + old_bytes + bytes > self.budget().buffers {
            return Err(Error::NoRoom);
        }
        match self.try_allocate(&[(new, bytes)], None) {
            Ok(false) | Err(Error::Device(Failure::Full)) => return Err(Error::NoRoom),
            allocated => allocated?,
        };
        (self.space().buffer, self.space().bytes) = (new, bytes);
        self.counters.buffer_bytes = self.counters.buffer_bytes.max(bytes);
        if used > 0 {
            self.work(vec![Step::Move { from: old, bytes: used }])?;
        }
        self.try_allocate(&[(old, 0)], None).map(drop)
    }

    fn task(&mut self, mut task: Task) -> Result<[u64; TOTALS]> {
        check_for_interrupts();
        task.steps.splice(..0, std::mem::take(&mut self.space().deferred));
        let request = Request::Workspace(self.workspace(), task);
        let Reply::Totals(totals, kernel_time) = self.context.call(&request)? else {
            return Err(client::unexpected());
        };
        self.counters.kernel_time += kernel_time;
        Ok(totals)
    }

    pub fn work(&mut self, steps: Vec<Step>) -> Result<()> {
        if steps.is_empty() { Ok(()) } else { self.task(Task { steps, totals: None }).map(drop) }
    }

    /// Takes steps before anything else uses the workspace. They must not use the bulk area.
    pub fn defer(&mut self, steps: impl IntoIterator<Item = Step>) -> Result<()> {
        if self.space().deferred.len() >= MAX_DEFERRED {
            self.catch_up()?;
        }
        self.space().deferred.extend(steps);
        Ok(())
    }

    pub(super) fn take_deferred(&mut self) -> Option<(BufferId, Vec<Step>)> {
        let space = self.workspace.as_mut().filter(|space| !space.deferred.is_empty())?;
        Some((space.buffer, std::mem::take(&mut space.deferred)))
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        self.take_deferred().map_or(Ok(()), |(_, steps)| self.work(steps))
    }

    /// Clears the first bytes of a block, and then takes steps that count at its start.
    pub fn count(
        &mut self,
        (block, cleared): (&Block, u64),
        steps: impl IntoIterator<Item = Step>,
    ) -> Result<[u64; TOTALS]> {
        let steps =
            std::iter::once(Step::Clear { address: block.address, bytes: cleared }).chain(steps).collect();
        self.task(Task { steps, totals: Some(block.address) })
    }

    /// A block with these bytes.
    pub fn store(&mut self, content: &[u8]) -> Result<Rc<Block>> {
        let block = self.block(content.len() as u64)?;
        for (piece, address) in content.chunks(COPY_BYTES).zip((block.address..).step_by(COPY_BYTES)) {
            self.context.bulk()[..piece.len()].copy_from_slice(piece);
            self.work(vec![Step::Write { address, at: 0, bytes: piece.len() as u32 }])?;
        }
        Ok(block)
    }

    /// The first rows of some arrays, which together fit in the bulk area.
    pub fn read(&mut self, arrays: &[Codes], rows: u32) -> Result<Vec<Vec<u8>>> {
        let (mut steps, mut ranges, mut at) = (Vec::new(), Vec::new(), 0);
        for &Codes { address, width } in arrays {
            let bytes = rows * u32::from(width);
            steps.extend((bytes > 0).then_some(Step::Read { address, at, bytes }));
            ranges.push(at as usize..(at + bytes) as usize);
            at += bytes;
        }
        self.work(steps)?;
        Ok(ranges.into_iter().map(|range| self.context.bulk()[range].to_vec()).collect())
    }

    /// Runs a program on arrays, which the starts of its chunks number. The outcome has a selection for each
    /// [`MAX_ROWS`] rows, and `excluded` may have a bitmap for each.
    pub fn run_on_arrays(
        &mut self,
        (program, tables): (&Program, &Tables),
        (arrays, rows): (&[Codes], u32),
        excluded: &[Option<Bitmap>],
        sink: &Sink,
    ) -> Result<Outcome> {
        let (firsts, buffer) = ((0..rows).step_by(MAX_ROWS as usize), self.workspace());
        let mut launches = self.launches(firsts.clone().map(|_| program), tables, sink)?;
        let slice = |(number, first): (usize, u32)| {
            let rows = MAX_ROWS.min(rows - first);
            let region = |chunk: &opencl_ext_core::bind::Chunk| {
                let Codes { address, width } = arrays[chunk.span.start as usize];
                Region {
                    buffer,
                    offset: address + u64::from(first) * u64::from(width),
                    len: rows * u32::from(width),
                }
            };
            let (regions, excluded) = (program.chunks.iter().map(region).collect(), excluded.get(number));
            let inputs = Inputs::Buffered {
                regions,
                first_record: first,
                excluded: excluded.and_then(Option::as_ref),
            };
            MorselSlice {
                morsel: number,
                instructions: program.instructions[..].into(),
                rows,
                reports: program.reports(),
                inputs,
            }
        };
        let mut slices: Vec<_> = firsts.enumerate().map(slice).collect();
        launches.make_room(slices.iter().map(|slice| u64::from(slice.selection_words())).sum());
        self.run_slices(&mut launches, &mut slices, true, true).map(|()| launches.outcome)
    }
}
