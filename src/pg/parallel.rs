//! Parallel workers that share a struct with their leader, and each send it one result.
//!
//! PostgreSQL gives them the leader's transaction, snapshots, settings and user. It raises their errors in the
//! leader, and ends them when the leader's transaction aborts.

use std::ffi::{CStr, c_char};
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use opencl_ext_core::format::to_bytes;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, shm_mq_result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::background::sleep;
use super::library;
use super::memory::Memory;
use super::report::Report;

/// The keys of the parts of the shared memory.
const COMMON: u64 = 1;
const SLOTS: u64 = 2;
const QUERY: u64 = 3;

struct Common<T> {
    /// The leader and the workers that it has got. It is 0 until they have been launched.
    participants: AtomicUsize,
    shared: T,
}

/// What one worker hands to the leader. A longer result passes through the queue in pieces.
#[repr(C)]
struct Slot {
    queue: [u64; 2048],
    buffer_usage: pg_sys::BufferUsage,
    wal_usage: pg_sys::WalUsage,
}

/// One of the processes that share the work. The leader has number 0.
#[derive(Clone, Copy)]
pub struct Participant {
    pub number: usize,
    pub count: usize,
}

/// The leader's side. It has no `Drop`, because an abort ends the workers.
#[must_use]
pub struct Workers<T> {
    context: *mut pg_sys::ParallelContext,
    common: *mut Common<T>,
    slots: *mut Slot,
    queues: Vec<*mut pg_sys::shm_mq_handle>,
}

impl<T: Sync> Workers<T> {
    /// Enters parallel mode, and starts up to `wanted` workers in `function` of this library. Returns `None` if it
    /// gets none.
    ///
    /// # Safety
    /// `shared` holds no pointer, and the function calls [`work`] with the same `T`.
    pub unsafe fn launch(function: &CStr, wanted: usize, shared: T) -> Option<Self> {
        const { assert!(align_of::<Common<T>>() <= pg_sys::MAXIMUM_ALIGNOF as usize) };
        // SAFETY: each part of the shared memory is announced with its size, and then filled. The queues' handles
        // are in the context of the parallel context, which lasts until an abort has detached them.
        unsafe {
            if wanted == 0 || pg_sys::IsInParallelMode() || !pg_sys::ActiveSnapshotSet() {
                return None;
            }
            let query = pg_sys::debug_query_string;
            let query = if query.is_null() { c"" } else { CStr::from_ptr(query) }.to_bytes_with_nul();
            let parts =
                [(COMMON, size_of::<Common<T>>()), (SLOTS, wanted * size_of::<Slot>()), (QUERY, query.len())];
            pg_sys::EnterParallelMode();
            let context =
                pg_sys::CreateParallelContext(library::NAME.as_ptr(), function.as_ptr(), wanted as i32);
            for (_, size) in parts {
                (*context).estimator.space_for_chunks +=
                    size.next_multiple_of(pg_sys::ALIGNOF_BUFFER as usize);
                (*context).estimator.number_of_keys += 1;
            }
            pg_sys::InitializeParallelDSM(context);
            let [common, slots, text] = parts.map(|(key, size)| {
                let part = pg_sys::shm_toc_allocate((*context).toc, size);
                pg_sys::shm_toc_insert((*context).toc, key, part);
                part
            });
            let mut workers =
                Self { context, common: common.cast(), slots: slots.cast(), queues: Vec::new() };
            workers.common.write(Common { participants: AtomicUsize::new(0), shared });
            text.cast::<u8>().copy_from_nonoverlapping(query.as_ptr(), query.len());
            pg_sys::LaunchParallelWorkers(context);
            for number in 0..(*context).nworkers_launched as usize {
                let space = &raw mut (*workers.slots.add(number)).queue;
                let queue = pg_sys::shm_mq_create(space.cast(), size_of_val(&*space));
                pg_sys::shm_mq_set_receiver(queue, pg_sys::MyProc);
                let process = (*(*context).worker.add(number)).bgwhandle;
                let attach = || pg_sys::shm_mq_attach(queue, (*context).seg, process);
                workers.queues.push(Memory::new(pg_sys::TopTransactionContext).within(attach));
            }
            if workers.queues.is_empty() {
                workers.end();
                return None;
            }
            (*workers.common).participants.store(workers.leader().count, Ordering::Release);
            Some(workers)
        }
    }

    pub fn leader(&self) -> Participant {
        Participant { number: 0, count: self.queues.len() + 1 }
    }

    pub fn shared(&self) -> &T {
        // SAFETY: the shared memory is attached until `end`.
        unsafe { &(*self.common).shared }
    }

    /// Waits for the workers' results, which it returns in their order, and leaves parallel mode. It calls
    /// `meanwhile` about ten times a second.
    pub fn finish<R: DeserializeOwned>(self, meanwhile: impl Fn(&T)) -> Vec<R> {
        let receive = |&queue| loop {
            let (mut length, mut data) = (0, ptr::null_mut());
            // SAFETY: the queue is attached, and a message stays in place until the next call.
            unsafe {
                match pg_sys::shm_mq_receive(queue, &mut length, &mut data, true) {
                    shm_mq_result::SHM_MQ_WOULD_BLOCK => {}
                    shm_mq_result::SHM_MQ_DETACHED => return None,
                    _ => return postcard::from_bytes(std::slice::from_raw_parts(data.cast(), length)).ok(),
                }
            }
            meanwhile(self.shared());
            sleep(Duration::from_millis(100));
        };
        // Every queue is emptied before the wait, since a worker cannot finish while its queue is full.
        let results: Vec<Option<R>> = self.queues.iter().map(receive).collect();
        // SAFETY: the context is alive. This raises the error of a worker that has failed.
        unsafe { pg_sys::WaitForParallelWorkersToFinish(self.context) };
        let Some(results) = results.into_iter().collect() else {
            Report::new(
                Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                "a parallel worker ended without a result",
            )
            .raise()
        };
        meanwhile(self.shared());
        for number in 0..self.queues.len() {
            // SAFETY: the worker has filled its slot, and has finished.
            unsafe {
                let slot = self.slots.add(number);
                pg_sys::InstrAccumParallelQuery(&raw mut (*slot).buffer_usage, &raw mut (*slot).wal_usage);
            }
        }
        self.end();
        results
    }

    fn end(self) {
        // SAFETY: the queues and the context are alive, and nothing borrows the shared memory.
        unsafe {
            self.queues.into_iter().for_each(|queue| pg_sys::shm_mq_detach(queue));
            pg_sys::DestroyParallelContext(self.context);
            pg_sys::ExitParallelMode();
        }
    }
}

/// The worker's side. It runs `task`, and sends the result to the leader.
///
/// # Safety
/// The pointers are those that PostgreSQL passes to the function that [`Workers::launch`] has named, with this `T`.
pub unsafe fn work<T: Sync, R: Serialize>(
    segment: *mut pg_sys::dsm_segment,
    contents: *mut pg_sys::shm_toc,
    task: impl FnOnce(&T, Participant) -> R,
) {
    // SAFETY: the caller's promise. The leader has made this worker's queue once it has set `participants`.
    unsafe {
        let [common, slots, query] =
            [COMMON, SLOTS, QUERY].map(|key| pg_sys::shm_toc_lookup(contents, key, false));
        let (common, number) = (&*common.cast::<Common<T>>(), pg_sys::ParallelWorkerNumber as usize);
        pg_sys::debug_query_string =
            pg_sys::MemoryContextStrdup(pg_sys::TopMemoryContext, query.cast::<c_char>());
        pg_sys::pgstat_report_activity(pg_sys::BackendState::STATE_RUNNING, pg_sys::debug_query_string);
        let count = loop {
            match common.participants.load(Ordering::Acquire) {
                0 => sleep(Duration::from_millis(1)),
                count => break count,
            }
        };
        let slot = slots.cast::<Slot>().add(number);
        let queue = (&raw mut (*slot).queue).cast();
        pg_sys::shm_mq_set_sender(queue, pg_sys::MyProc);
        let queue = pg_sys::shm_mq_attach(queue, segment, ptr::null_mut());
        pg_sys::InstrStartParallelQuery();
        let result = to_bytes(&task(&common.shared, Participant { number: number + 1, count }));
        pg_sys::InstrEndParallelQuery(&raw mut (*slot).buffer_usage, &raw mut (*slot).wal_usage);
        // The send fails only if the leader has gone, and then nobody wants the result.
        pg_sys::shm_mq_send(queue, result.len(), result.as_ptr().cast(), false, true);
        pg_sys::shm_mq_detach(queue);
    }
}

/// Whether this backend has set up parallel workers, and has yet to finish with them.
pub fn has_workers() -> bool {
    // SAFETY: no precondition.
    unsafe { pg_sys::ParallelContextActive() }
}
