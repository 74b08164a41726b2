//! Runs the scans of several queries in one launch, which spares each its own round trip to the device.

use std::sync::Arc;
use std::time::Duration;

use opencl_ext_core::protocol::{ALIGNMENT, Budget, MAX_RUN_ROWS, Run};

use crate::arena::{Block, SLABS};
use crate::device::Device;
use crate::driver::Result;
use crate::launch::{BufferSizes, Launch, Placed, body_bytes};
use crate::queue::{Queue, out_bytes};

/// Each member is given the room of the largest, so large ones run alone.
const MAX_WORK_BYTES: usize = 128 << 10;
const MAX_OUT_BYTES: usize = 32 << 10;
/// Its members wait for each other, so a batch has at most the rows of so many whole launches. On a CPU it has those of one.
const MAX_LAUNCHES: u64 = 16;

/// A scan that can be part of a batch.
pub struct Member {
    launch: Launch,
    out_bytes: usize,
    rows: u64,
    /// They keep the launch's slabs alive, and its chunks in place.
    _blocks: Vec<Arc<Block>>,
}

// SAFETY: the launch's handles of slabs may be used by any thread, and the blocks keep them valid.
unsafe impl Send for Member {}

/// The kernel's output for one member, and that member's share of the kernel's time.
pub type Output = Result<(Vec<u8>, Duration)>;

/// Whether the run is a query's whole scan, which reads only resident chunks and has a small result.
pub fn admits(run: &Run) -> bool {
    let is_whole = !run.resume && run.finish && run.last;
    let reads_more =
        run.prelude.is_some() || run.records.is_some() || run.regions.len() + run.streamed.len() > 0;
    let writes_buffers = run.sink.groups_buffer.is_some() || run.sink.output.is_some();
    let is_small = out_bytes(run) <= MAX_OUT_BYTES && body_bytes(run) <= MAX_WORK_BYTES;
    is_whole && is_small && !reads_more && !writes_buffers
}

impl Member {
    pub fn new(device: &Device, run: &Run, blocks: Vec<Arc<Block>>, bulk: &[u8]) -> Result<Self> {
        let chunks: Vec<_> = blocks.iter().zip(&run.chunks).map(Placed::new).collect();
        let request = bulk.get(run.offset as usize..).unwrap_or_default();
        let launch = Launch::new(run, request, &chunks, BufferSizes::default(), &device.shape)?;
        let rows = run.programs.iter().map(|extent| u64::from(extent.rows)).sum();
        Ok(Self { launch, out_bytes: out_bytes(run), rows, _blocks: blocks })
    }

    pub fn can_join(&self, batch: &[Self], device: &Device, budget: Budget) -> bool {
        let most_rows = MAX_RUN_ROWS * if device.is_cpu { 1 } else { MAX_LAUNCHES };
        let all = || batch.iter().chain([self]);
        let largest =
            all().map(|member| member.out_bytes.max(member.launch.work.len() * 8)).max().unwrap_or(0);
        let mut slabs: Vec<_> = all().flat_map(|member| &member.launch.slabs).collect();
        slabs.sort_unstable();
        slabs.dedup();
        all().map(|member| member.rows).sum::<u64>() <= most_rows
            && (largest * (batch.len() + 1)) as u64 <= budget.request
            && slabs.len() <= SLABS
    }
}

pub fn launch(
    device: &Device,
    queue: &mut Queue,
    budget: Budget,
    batch: &mut [Member],
) -> Result<Vec<Output>> {
    let largest = batch.iter().map(|member| member.out_bytes).max().unwrap_or(0);
    let out_stride = largest.next_multiple_of(ALIGNMENT as usize);
    let launch = Launch::merge(batch.iter_mut().map(|member| &mut member.launch).collect(), out_stride)?;
    let mut output = vec![0; out_stride * batch.len()];
    // SAFETY: each member has been checked against its chunks and no buffer, and its output fits the stride.
    let share = unsafe { queue.run_batch(device, budget, &launch, &mut output) }? / batch.len() as u32;
    let outputs = batch.iter().zip(output.chunks(out_stride));
    Ok(outputs.map(|(member, output)| Ok((output[..member.out_bytes].to_vec(), share))).collect())
}
