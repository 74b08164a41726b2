//! Device memory for the queries' intermediate results, and the queue of those that wait for some.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use memmap2::{Advice, MmapMut};
use opencl_ext_core::protocol::Failure;
use opencl_ext_core::protocol::buffers::{Allocation, BufferId, MAX_BUFFERS, rounded};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR, ClMem};
use opencl3::types::cl_mem;
use parking_lot::{Condvar, Mutex};

use crate::arena::take_memory;
use crate::device::Device;
use crate::driver::Result;
use crate::launch::require;

/// How long a request waits before it is answered, so that the backend can see a cancel.
const PATIENCE: Duration = Duration::from_millis(100);
/// A query that needs less than this share of the memory does not queue behind larger ones.
const SMALL_SHARE: u64 = 256;
const HUGE_PAGE_BYTES: u64 = 2 << 20;

struct Pooled {
    buffer: Buffer<u8>,
    bytes: u64,
    /// The buffer's memory, on a CPU. It is dropped after the buffer.
    _pages: Option<MmapMut>,
}

impl Pooled {
    /// A hash table in small pages would miss a CPU's TLB for nearly every row, so it gets huge ones.
    fn new(device: &Device, bytes: u64) -> Result<Self> {
        if !device.is_cpu || bytes < HUGE_PAGE_BYTES {
            let buffer = take_memory(&device.context, CL_MEM_READ_WRITE, bytes)?.ok_or(Failure::Full)?;
            return Ok(Self { buffer, bytes, _pages: None });
        }
        let mut pages = MmapMut::map_anon(bytes as usize).map_err(|_| Failure::Full)?;
        // Without huge pages it is only slower.
        let _ = pages.advise(Advice::HugePage);
        let (flags, memory) = (CL_MEM_READ_WRITE | CL_MEM_USE_HOST_PTR, pages.as_mut_ptr().cast());
        // SAFETY: the pages outlive the buffer, which is dropped only when no command is using it.
        let buffer = unsafe { Buffer::create(&device.context, flags, bytes as usize, memory) };
        Ok(Self { buffer: buffer.map_err(|_| Failure::Full)?, bytes, _pages: Some(pages) })
    }
}

#[derive(Default)]
struct State {
    /// What has been set aside for queries, and how much of that their buffers take.
    granted: u64,
    used: u64,
    /// Buffers that no query has, the oldest first. Making one can take longer than a query.
    idle: VecDeque<Pooled>,
    waiting: VecDeque<u64>,
    tickets: u64,
}

impl State {
    fn idle_bytes(&self) -> u64 {
        self.idle.iter().map(|pooled| pooled.bytes).sum()
    }
}

#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
    changed: Condvar,
}

impl Pool {
    pub fn bytes(&self) -> u64 {
        let state = self.state.lock();
        state.used + state.idle_bytes()
    }

    /// Frees idle buffers until all fit in `limit`.
    pub fn trim(&self, limit: u64) {
        let mut state = self.state.lock();
        while state.used + state.idle_bytes() > limit && state.idle.pop_front().is_some() {}
    }

    fn take(&self, device: &Device, bytes: u64, limit: u64) -> Result<Pooled> {
        let mut state = self.state.lock();
        state.used += bytes;
        let fitting = state.idle.iter().rposition(|pooled| pooled.bytes == bytes);
        if let Some(pooled) = fitting.and_then(|position| state.idle.remove(position)) {
            return Ok(pooled);
        }
        drop(state);
        let attempt = |limit| {
            self.trim(limit);
            Pooled::new(device, bytes)
        };
        let buffer = attempt(limit)
            .or_else(|failure| if failure == Failure::Full { attempt(0) } else { Err(failure) });
        buffer.inspect_err(|_| self.state.lock().used -= bytes)
    }

    fn give_back(&self, pooled: Pooled) {
        let mut state = self.state.lock();
        state.used -= pooled.bytes;
        state.idle.push_back(pooled);
    }
}

/// One client's buffers. No command may be using one when it is replaced or released.
pub struct Buffers {
    pool: Arc<Pool>,
    buffers: [Option<Pooled>; MAX_BUFFERS],
    granted: u64,
    /// Its number in the queue.
    ticket: Option<u64>,
}

impl Buffers {
    pub fn new(pool: Arc<Pool>) -> Self {
        Self { pool, buffers: Default::default(), granted: 0, ticket: None }
    }

    /// Whether it has memory, or waits for some.
    pub fn is_active(&self) -> bool {
        self.granted > 0 || self.ticket.is_some()
    }

    pub fn granted(&self) -> u64 {
        self.granted
    }

    /// A buffer and its size, or a null one.
    pub fn get(&self, id: Option<BufferId>) -> Result<(cl_mem, u64)> {
        let Some(BufferId(number)) = id else { return Ok((std::ptr::null_mut(), 0)) };
        let pooled = self.buffers.get(usize::from(number)).and_then(Option::as_ref);
        let pooled = pooled.ok_or_else(|| Failure::Refused("there is no such buffer".into()))?;
        Ok((pooled.buffer.get(), pooled.bytes))
    }

    /// False if other queries have the memory.
    pub fn allocate(&mut self, device: &Device, request: &Allocation) -> Result<bool> {
        let limit = request.budget.buffers;
        if request.first.is_some() && self.granted > 0 {
            self.release();
        }
        for &(BufferId(number), bytes) in &request.buffers {
            require(usize::from(number) < MAX_BUFFERS && bytes <= limit, "a buffer is impossible")?;
            self.free(number.into());
        }
        let wanted = request.buffers.iter().filter(|&&(_, bytes)| bytes > 0);
        let held = self.buffers.iter().flatten().map(|pooled| pooled.bytes);
        let total: u64 = held.chain(wanted.clone().map(|&(_, bytes)| rounded(bytes))).sum();
        require(total <= limit, "the buffers exceed the memory limit")?;
        if !self.admit(total.max(request.first.unwrap_or(0).min(limit)), limit) {
            return Ok(false);
        }
        for &(BufferId(number), bytes) in wanted {
            self.free(number.into());
            self.buffers[usize::from(number)] = Some(self.pool.take(device, rounded(bytes), limit)?);
        }
        Ok(true)
    }

    /// Raises its grant to `bytes`. Only a client that has none waits, first come first served.
    fn admit(&mut self, bytes: u64, limit: u64) -> bool {
        let (more, deadline) = (bytes.saturating_sub(self.granted), Instant::now() + PATIENCE);
        let mut state = self.pool.state.lock();
        loop {
            let has_turn = self.granted > 0
                || bytes <= limit / SMALL_SHARE
                || state.waiting.front().is_none_or(|&first| Some(first) == self.ticket);
            if more == 0 || (has_turn && state.granted + more <= limit) {
                state.granted += more;
                self.granted += more;
                if let Some(ticket) = self.ticket.take() {
                    state.waiting.retain(|&waiting| waiting != ticket);
                    self.pool.changed.notify_all();
                }
                return true;
            }
            if self.granted > 0 {
                return false;
            }
            if self.ticket.is_none() {
                state.tickets += 1;
                let ticket = *self.ticket.insert(state.tickets);
                state.waiting.push_back(ticket);
            }
            if self.pool.changed.wait_until(&mut state, deadline).timed_out() {
                return false;
            }
        }
    }

    fn free(&mut self, number: usize) {
        if let Some(pooled) = self.buffers[number].take() {
            self.pool.give_back(pooled);
        }
    }

    pub fn release(&mut self) {
        if !self.is_active() {
            return;
        }
        (0..MAX_BUFFERS).for_each(|number| self.free(number));
        let (ticket, mut state) = (self.ticket.take(), self.pool.state.lock());
        state.granted -= std::mem::take(&mut self.granted);
        state.waiting.retain(|&waiting| Some(waiting) != ticket);
        self.pool.changed.notify_all();
    }
}
