//! Pages of an index, through shared buffers and the write-ahead log.
//!
//! A page's *content* is what lies between PostgreSQL's page header and `pd_lower`. The rest is the
//! hole, which the log leaves out.

use std::ops::Range;
use std::ptr;

use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::{self, ForkNumber};

use super::relation::Relation;
use crate::pg::catch::catch;
use crate::pg::{check_for_interrupts, compat};

const HEADER: usize = std::mem::offset_of!(pg_sys::PageHeaderData, pd_linp);
const LOWER: usize = std::mem::offset_of!(pg_sys::PageHeaderData, pd_lower);
const SIZE: usize = pg_sys::BLCKSZ as usize;
const _: () = assert!(SIZE == 8192 && HEADER == 24, "the format is for pages of 8 kB");

/// An empty page, aligned for direct I/O.
#[repr(align(4096))]
struct Zeros([u8; SIZE]);

/// Adds `count` adjacent empty pages to the end of a relation that only its builders use. The caller goes on to
/// write and log each.
///
/// Only the last page is written under the extension lock, so builders do not queue for it. The others are
/// written too, so that a full disk fails here and not when a buffer is evicted.
pub fn add_run(relation: Relation, count: u32) -> Range<u32> {
    assert!(count > 0, "a run has a page");
    let (raw, mode, mut zeros) = (relation.raw(), pg_sys::ExclusiveLock as i32, Zeros([0; SIZE]));
    // SAFETY: the relation is open, and no buffer has the block. Writing the buffer later asks for the sync.
    let mut write = |block| unsafe {
        let file = pg_sys::RelationGetSmgr(raw);
        pg_sys::smgrextend(file, ForkNumber::MAIN_FORKNUM, block, zeros.0.as_mut_ptr().cast(), true)
    };
    // SAFETY: the relation is open. An error releases the lock by aborting.
    unsafe { pg_sys::LockRelationForExtension(raw, mode) };
    let first = relation.blocks();
    // PostgreSQL refuses the greatest block number, with its error for a relation that is too large.
    let last = first.saturating_add(count - 1);
    write(last);
    // SAFETY: the lock is held.
    unsafe { pg_sys::UnlockRelationForExtension(raw, mode) };
    for block in first..last {
        check_for_interrupts();
        write(block);
    }
    first..last + 1
}

/// A pinned and locked page.
pub struct Locked<'a> {
    relation: Relation<'a>,
    buffer: pg_sys::Buffer,
    block: u32,
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the buffer is pinned and locked.
            unsafe { pg_sys::UnlockReleaseBuffer(self.buffer) }
        }
    }
}

impl<'a> Locked<'a> {
    pub fn shared(relation: Relation<'a>, block: u32) -> Self {
        Self::new(relation, block, compat::BUFFER_LOCK_SHARE)
    }

    fn new(relation: Relation<'a>, block: u32, mode: u32) -> Self {
        // SAFETY: there is no strategy.
        unsafe { Self::with_strategy(relation, block, mode, ptr::null_mut()) }
    }

    /// # Safety
    /// The strategy is NULL or alive.
    pub(super) unsafe fn with_strategy(
        relation: Relation<'a>,
        block: u32,
        mode: u32,
        strategy: pg_sys::BufferAccessStrategy,
    ) -> Self {
        let (fork, normal) = (ForkNumber::MAIN_FORKNUM, pg_sys::ReadBufferMode::RBM_NORMAL);
        // SAFETY: the relation is open; a block beyond its end raises.
        unsafe {
            let buffer = pg_sys::ReadBufferExtended(relation.raw(), fork, block, normal, strategy);
            compat::lock_buffer(buffer, mode);
            Self { relation, buffer, block }
        }
    }

    pub fn block(&self) -> u32 {
        self.block
    }

    pub(super) fn buffer(&self) -> pg_sys::Buffer {
        self.buffer
    }

    pub(super) fn page(&self) -> *mut u8 {
        // SAFETY: the buffer is pinned.
        unsafe { pg_sys::BufferGetPage(self.buffer).cast() }
    }

    pub fn content(&self) -> &[u8] {
        // SAFETY: the page is locked, and the length is kept within it.
        unsafe {
            let lower = usize::from(self.page().add(LOWER).cast::<u16>().read()).clamp(HEADER, SIZE);
            std::slice::from_raw_parts(self.page().add(HEADER), lower - HEADER)
        }
    }
}

/// A page that is locked for writing.
pub struct Writable<'a>(Locked<'a>);

impl<'a> std::ops::Deref for Writable<'a> {
    type Target = Locked<'a>;

    fn deref(&self) -> &Locked<'a> {
        &self.0
    }
}

/// A change to a page's content.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    /// The content becomes these parts.
    Replace(&'a [&'a [u8]]),
    /// The content's first bytes become these.
    Front(&'a [u8]),
}

impl<'a> Writable<'a> {
    pub fn existing(relation: Relation<'a>, block: u32) -> Self {
        Self(Locked::new(relation, block, compat::BUFFER_LOCK_EXCLUSIVE))
    }

    /// Adds a page to the end of the relation.
    pub fn added(relation: Relation<'a>) -> Self {
        Self::added_to(relation, ForkNumber::MAIN_FORKNUM)
    }

    /// Like [`Self::added`], but returns the operating system's message if the file cannot grow.
    pub fn try_added(relation: Relation<'a>) -> Result<Self, String> {
        // A full disk has a code of its own; a quota or a limit on the size of files has none.
        let refused = |code| matches!(code, Code::ERRCODE_DISK_FULL | Code::ERRCODE_INTERNAL_ERROR);
        let (raw, mode, mut zeros) = (relation.raw(), pg_sys::ExclusiveLock as i32, Zeros([0; SIZE]));
        // SAFETY: the relation is open, and the extension lock keeps others from adding the same block.
        // The file is written directly: a failure in the buffer manager would leave a buffer pinned.
        let added = unsafe {
            pg_sys::LockRelationForExtension(raw, mode);
            let (block, zeros) = (relation.blocks(), zeros.0.as_mut_ptr());
            let file = pg_sys::RelationGetSmgr(raw);
            let added = catch(refused, || {
                pg_sys::smgrextend(file, ForkNumber::MAIN_FORKNUM, block, zeros.cast(), false)
            });
            pg_sys::UnlockRelationForExtension(raw, mode);
            added.map(|()| block)
        };
        added.map(|block| Self::existing(relation, block))
    }

    fn added_to(relation: Relation<'a>, fork: ForkNumber::Type) -> Self {
        let (raw, mode) = (relation.raw(), pg_sys::ExclusiveLock as i32);
        // SAFETY: the relation is open, and the extension lock keeps others from adding the same block.
        unsafe {
            pg_sys::LockRelationForExtension(raw, mode);
            let buffer = pg_sys::ReadBufferExtended(
                raw,
                fork,
                pg_sys::InvalidBlockNumber,
                pg_sys::ReadBufferMode::RBM_NORMAL,
                ptr::null_mut(),
            );
            pg_sys::UnlockRelationForExtension(raw, mode);
            compat::lock_buffer(buffer, compat::BUFFER_LOCK_EXCLUSIVE);
            Self(Locked { relation, buffer, block: pg_sys::BufferGetBlockNumber(buffer) })
        }
    }

    /// Adds a page to the fork from which an unlogged relation is reset, which is always logged.
    pub fn add_initial(relation: Relation<'a>, parts: &[&[u8]]) {
        let page = Self::added_to(relation, ForkNumber::INIT_FORKNUM);
        Self::commit([(&page, Change::Replace(parts))]);
        // SAFETY: the buffer is locked for writing and dirty.
        critical(|| unsafe { pg_sys::log_newpage_buffer(page.buffer, true) });
    }

    /// Changes up to four pages of one relation in one record of the log.
    pub fn commit<const N: usize>(changes: [(&Self, Change); N]) {
        // SAFETY: the pages are locked for writing. The log gives a whole page's copy to change,
        // and the slices below cannot leave it.
        unsafe {
            let record = pg_sys::GenericXLogStart(changes[0].0.relation.raw());
            for (page, change) in changes {
                let flags =
                    if matches!(change, Change::Replace(_)) { pg_sys::GENERIC_XLOG_FULL_IMAGE } else { 0 };
                let copy = pg_sys::GenericXLogRegisterBuffer(record, page.buffer, flags as i32);
                if matches!(change, Change::Replace(_)) {
                    pg_sys::PageInit(copy, SIZE, 0);
                }
                let copy = std::slice::from_raw_parts_mut(copy.cast::<u8>(), SIZE);
                match change {
                    Change::Front(front) => copy[HEADER..][..front.len()].copy_from_slice(front),
                    Change::Replace(parts) => {
                        let mut lower = HEADER;
                        for part in parts {
                            copy[lower..][..part.len()].copy_from_slice(part);
                            lower += part.len();
                        }
                        copy[LOWER..][..2].copy_from_slice(&(lower as u16).to_ne_bytes());
                    }
                }
            }
            pg_sys::GenericXLogFinish(record);
        }
    }

    /// Replaces the content's first bytes and adds `bytes` to its end.
    ///
    /// The record is a generic one, a list of (offset, length, bytes), but is written here:
    /// `GenericXLogFinish` would copy and compare the whole page, at several times the cost of the
    /// insert that this serves.
    pub fn append(&self, front: &[u8], bytes: &[u8]) {
        let lower = HEADER + self.content().len();
        assert!(
            lower + bytes.len() <= SIZE && front.len() <= self.content().len(),
            "an append must fit its page"
        );
        let new_lower = ((lower + bytes.len()) as u16).to_ne_bytes();
        let fragments = [(LOWER, &new_lower[..]), (HEADER, front), (lower, bytes)];
        let mut delta = Vec::with_capacity(14 + front.len() + bytes.len());
        for (offset, bytes) in fragments {
            delta.extend([offset as u16, bytes.len() as u16].iter().flat_map(|field| field.to_ne_bytes()));
            delta.extend_from_slice(bytes);
        }
        let (page, logged) = (self.page(), self.relation.needs_wal());
        // SAFETY: the page is locked for writing, and the fragments lie within it.
        critical(|| unsafe {
            for (offset, bytes) in fragments {
                page.add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            }
            pg_sys::MarkBufferDirty(self.buffer);
            if logged {
                pg_sys::XLogBeginInsert();
                pg_sys::XLogRegisterBuffer(0, self.buffer, pg_sys::REGBUF_STANDARD as u8);
                pg_sys::XLogRegisterBufData(0, delta.as_mut_ptr().cast(), delta.len() as _);
                let position = pg_sys::XLogInsert(pg_sys::RmgrIds::RM_GENERIC_ID as u8, 0);
                // `PageSetLSN`: the high half comes first.
                page.cast::<[u32; 2]>().write([(position >> 32) as u32, position as u32]);
            }
        });
    }
}

/// Runs `work`, in which a page and its log record must change together, as a critical section.
fn critical<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: a backend has one thread.
    unsafe { pg_sys::CritSectionCount += 1 };
    let result = work();
    // SAFETY: as above.
    unsafe { pg_sys::CritSectionCount -= 1 };
    result
}
