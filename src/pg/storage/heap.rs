//! Reads the heap: the rows that an index names, or all of them.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};

use opencl_ext_core::format::tids::Tid;
use pgrx::{itemptr, pg_guard, pg_sys};

use super::relation::Relation;
use super::slot::Slot;
use super::snapshot::Snapshot;
use crate::pg::compat;

// These are declared without pgrx's guard, so that all rows of a page can be handled inside one guard.
unsafe extern "C-unwind" {
    fn heap_hot_search_buffer(
        tid: pg_sys::ItemPointer,
        relation: pg_sys::Relation,
        buffer: pg_sys::Buffer,
        snapshot: pg_sys::Snapshot,
        tuple: pg_sys::HeapTuple,
        all_dead: *mut bool,
        first_call: bool,
    ) -> bool;
    fn ExecStoreHeapTuple(
        tuple: pg_sys::HeapTuple,
        slot: *mut pg_sys::TupleTableSlot,
        free: bool,
    ) -> *mut pg_sys::TupleTableSlot;
    fn slot_getsomeattrs_int(slot: *mut pg_sys::TupleTableSlot, attributes: i32);
}

pub fn tid_of(pointer: &pg_sys::ItemPointerData) -> Tid {
    let (block, offset) = itemptr::item_pointer_get_both(*pointer);
    Tid { block, offset }
}

pub fn pointer_to(tid: Tid) -> pg_sys::ItemPointerData {
    let mut pointer = pg_sys::ItemPointerData::default();
    itemptr::item_pointer_set_all(&mut pointer, tid.block, tid.offset);
    pointer
}

/// Asks the processor to load a line of memory.
pub fn prefetch<T>(_address: *const T) {
    // SAFETY: a prefetch reads nothing, and never faults.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_address.cast());
    }
}

/// Finds visible tuples one page at a time, and keeps that page pinned.
pub struct Fetcher {
    /// The constructor's caller vouches for this lifetime.
    table: Relation<'static>,
    snapshot: Snapshot,
    serial: u64,
    blocks: u32,
    buffer: Option<pg_sys::Buffer>,
    /// The page that will be visited next, already pinned.
    ahead: Option<(u32, pg_sys::Buffer)>,
    /// For each offset asked for, its visible version; `t_data` is NULL where there is none.
    tuples: Vec<pg_sys::HeapTupleData>,
}

impl Fetcher {
    /// # Safety
    /// The table stays open, and the snapshot alive, while the fetcher is used.
    pub unsafe fn new(table: Relation, snapshot: Snapshot) -> Self {
        // SAFETY: the caller's promise.
        let table = unsafe { Relation::new(table.raw()) };
        static MADE: AtomicU64 = AtomicU64::new(0);
        let serial = MADE.fetch_add(1, Ordering::Relaxed);
        Self { table, snapshot, serial, blocks: 0, buffer: None, ahead: None, tuples: Vec::new() }
    }

    pub fn table(&self) -> Relation<'_> {
        self.table
    }

    pub fn snapshot(&self) -> Snapshot {
        self.snapshot
    }

    /// No other fetcher of this backend has it.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// Follows the HOT chains that start at these offsets of a page.
    pub fn visit(&mut self, block: u32, offsets: impl Iterator<Item = u16>) {
        let ahead = self.ahead.take_if(|(pinned, _)| *pinned == block).map(|(_, buffer)| buffer);
        self.release();
        self.tuples.extend(offsets.map(|offset| pg_sys::HeapTupleData {
            t_self: pointer_to(Tid { block, offset }),
            ..Default::default()
        }));
        if block >= self.blocks {
            self.blocks = self.table.blocks();
        }
        // VACUUM may have cut off the page before this query locked the table.
        if block >= self.blocks {
            return;
        }
        let (table, snapshot, tuples) = (self.table.raw(), self.snapshot.raw(), &mut self.tuples[..]);
        // SAFETY: the block exists, and its page is locked while it is searched. The search checks
        // each offset against the page. Nothing inside the boundary has a destructor.
        unsafe {
            let buffer = *self.buffer.insert(ahead.unwrap_or_else(|| pg_sys::ReadBuffer(table, block)));
            compat::lock_buffer(buffer, compat::BUFFER_LOCK_SHARE);
            compat::test_for_old_snapshot(snapshot, table, buffer);
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                for tuple in tuples {
                    let mut tid = tuple.t_self;
                    if !heap_hot_search_buffer(
                        &mut tid,
                        table,
                        buffer,
                        snapshot,
                        tuple,
                        ptr::null_mut(),
                        true,
                    ) {
                        tuple.t_data = ptr::null_mut();
                    }
                }
            });
            compat::lock_buffer(buffer, compat::BUFFER_LOCK_UNLOCK);
        }
    }

    /// Pins the page of the row that comes after this page's, and prefetches the tuple. Fetching scattered
    /// rows is bound by memory latency, so the next one loads while the current ones go to the client.
    pub fn expect(&mut self, next: Tid) {
        if next.block >= self.blocks || self.ahead.is_some() {
            return;
        }
        // SAFETY: the block exists.
        let (_, buffer) =
            *self.ahead.insert((next.block, unsafe { pg_sys::ReadBuffer(self.table.raw(), next.block) }));
        // SAFETY: the buffer is pinned.
        let page = unsafe { pg_sys::BufferGetPage(buffer) };
        // A page fills from its end, with tuples that are likely as long as this page's.
        let (offset, length) = (
            usize::from(next.offset),
            self.tuples.first().map_or(0, |tuple| tuple.t_len as usize).next_multiple_of(8),
        );
        let tuple = (pg_sys::BLCKSZ as usize).saturating_sub(offset * length);
        for at in [0, 24 + 4 * offset].into_iter().chain((tuple.saturating_sub(128)..tuple + 320).step_by(64))
        {
            prefetch(page.wrapping_add(at));
        }
    }

    pub fn is_visible(&self, index: usize) -> bool {
        !self.tuples[index].t_data.is_null()
    }

    /// Shows the first `attributes` columns of a visible tuple in `into`, a virtual slot, by way of
    /// `staging`, a heap slot.
    ///
    /// # Safety
    /// Both slots have the table's row type. They point into the pinned page, so neither they nor their values
    /// are read after the next [`Self::visit`] or [`Self::release`].
    pub unsafe fn load(&mut self, index: usize, attributes: usize, staging: Slot, into: Slot) {
        assert!(self.is_visible(index) && attributes <= staging.width());
        let tuple = &raw mut self.tuples[index];
        into.clear();
        // SAFETY: the pin keeps the tuple in place, and the slot is one for it.
        unsafe {
            pg_sys::ffi::pg_guard_ffi_boundary(|| {
                ExecStoreHeapTuple(tuple, staging.raw(), false);
                if attributes > 0 {
                    slot_getsomeattrs_int(staging.raw(), attributes as i32);
                }
            });
            into.show(staging, attributes);
            into.set_table(self.table);
            into.set_tid((*tuple).t_self);
        }
    }

    /// Unpins the pages. After an error the abort does it.
    pub fn release(&mut self) {
        self.tuples.clear();
        for buffer in self.buffer.take().into_iter().chain(self.ahead.take().map(|(_, buffer)| buffer)) {
            // SAFETY: the buffer is pinned.
            unsafe { pg_sys::ReleaseBuffer(buffer) };
        }
    }
}

/// The keys of an index entry.
pub struct Entry<'a> {
    pub tid: Tid,
    pub values: &'a [pg_sys::Datum],
    pub nulls: &'a [bool],
}

impl Entry<'_> {
    /// # Safety
    /// The pointers are those that PostgreSQL gives an access method for `index`.
    pub unsafe fn new(
        index: Relation,
        tid: pg_sys::ItemPointer,
        values: *mut pg_sys::Datum,
        nulls: *mut bool,
    ) -> Self {
        use std::slice::from_raw_parts;
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                tid: tid_of(&*tid),
                values: from_raw_parts(values, index.width()),
                nulls: from_raw_parts(nulls, index.width()),
            }
        }
    }
}

/// The rows that [`scan_for_index`] visits. A range of blocks is not empty, and lies within the table.
pub enum Rows {
    /// All that a build must include. PostgreSQL reports the scan's progress.
    All,
    /// The rows in these blocks that a build must include, if it is not concurrent.
    Blocks(Range<u32>),
    /// The rows in these blocks that the snapshot sees.
    Visible(Snapshot, Range<u32>),
}

/// Calls `visit` with the entry of each row that belongs in an index, and counts the table's rows.
///
/// # Safety
/// `info` describes `index`, which is on `table`.
pub unsafe fn scan_for_index(
    table: Relation,
    index: Relation,
    info: *mut pg_sys::IndexInfo,
    rows: Rows,
    mut visit: &mut dyn FnMut(Entry),
) -> f64 {
    #[pg_guard]
    unsafe extern "C-unwind" fn callback(
        index: pg_sys::Relation,
        tid: pg_sys::ItemPointer,
        values: *mut pg_sys::Datum,
        nulls: *mut bool,
        _alive: bool,
        visit: *mut c_void,
    ) {
        // SAFETY: the state is the closure below.
        unsafe {
            (*visit.cast::<&mut dyn FnMut(Entry)>())(Entry::new(Relation::new(index), tid, values, nulls))
        }
    }
    // SAFETY: the table is a heap, whose method has this function; it ends a scan that it is given.
    // A synchronised scan would start in the middle, and spoil the segments' heap order.
    unsafe {
        let (progress, whole) = (matches!(rows, Rows::All), (0, pg_sys::InvalidBlockNumber));
        let (scan, (first, count)) = match rows {
            Rows::All => (ptr::null_mut(), whole),
            Rows::Blocks(blocks) => (ptr::null_mut(), (blocks.start, blocks.len() as u32)),
            // A scan that is passed in keeps its flags and limits, and PostgreSQL asserts that the other
            // arguments have their defaults.
            Rows::Visible(snapshot, blocks) => {
                (*info).ii_Concurrent = true;
                let scan = begin_scan(table, snapshot);
                pg_sys::heap_setscanlimits(scan, blocks.start, blocks.len() as u32);
                (scan, whole)
            }
        };
        let run = (*(*table.raw()).rd_tableam).index_build_range_scan.expect("a heap can be scanned");
        let (allow_sync, state) = (!scan.is_null(), (&raw mut visit).cast());
        pg_sys::ffi::pg_guard_ffi_boundary(|| {
            run(
                table.raw(),
                index.raw(),
                info,
                allow_sync,
                false,
                progress,
                first,
                count,
                Some(callback),
                state,
                scan,
            )
        })
    }
}

fn begin_scan(table: Relation, snapshot: Snapshot) -> pg_sys::TableScanDesc {
    use pg_sys::ScanOptions::{SO_ALLOW_PAGEMODE, SO_ALLOW_STRAT, SO_TYPE_SEQSCAN};
    let flags = SO_TYPE_SEQSCAN | SO_ALLOW_STRAT | SO_ALLOW_PAGEMODE;
    // SAFETY: the table is an open heap.
    unsafe { pg_sys::heap_beginscan(table.raw(), snapshot.raw(), 0, ptr::null_mut(), ptr::null_mut(), flags) }
}

/// A sequential scan.
pub struct TableScan {
    scan: pg_sys::TableScanDesc,
    /// For one page, where the HOT chain of each tuple starts.
    roots_block: Option<u32>,
    roots: Vec<u16>,
}

impl TableScan {
    /// # Safety
    /// The table stays open, and the snapshot alive, until the scan ends.
    pub unsafe fn begin(table: Relation, snapshot: Snapshot) -> Self {
        Self {
            scan: begin_scan(table, snapshot),
            roots_block: None,
            roots: vec![0; pg_sys::BLCKSZ as usize / 4],
        }
    }

    /// Puts the next row's first `attributes` columns in `staging`, a heap slot, and gives the
    /// address at which [`Fetcher`] finds that row.
    ///
    /// # Safety
    /// The slot has the table's row type. It points into the pinned page, so neither it nor its values are read
    /// after the next call or the end of the scan.
    pub unsafe fn next(&mut self, attributes: usize, staging: Slot) -> Option<Tid> {
        // SAFETY: the scan is open, and pins the tuple's page until its next call.
        unsafe {
            let tuple =
                pg_sys::heap_getnext(self.scan, pg_sys::ScanDirection::ForwardScanDirection).as_mut()?;
            pg_sys::ExecStoreHeapTuple(tuple, staging.raw(), false);
            pg_sys::slot_getsomeattrs_int(staging.raw(), attributes as i32);
            let mut tid = tid_of(&tuple.t_self);
            if pg_sys::htup::HeapTupleHeaderIsHeapOnly(tuple.t_data) {
                let buffer = (*self.scan.cast::<pg_sys::HeapScanDescData>()).rs_cbuf;
                if self.roots_block != Some(tid.block) {
                    compat::lock_buffer(buffer, compat::BUFFER_LOCK_SHARE);
                    pg_sys::heap_get_root_tuples(pg_sys::BufferGetPage(buffer), self.roots.as_mut_ptr());
                    compat::lock_buffer(buffer, compat::BUFFER_LOCK_UNLOCK);
                    self.roots_block = Some(tid.block);
                }
                tid.offset = self.roots[usize::from(tid.offset) - 1];
            }
            Some(tid)
        }
    }

    pub fn end(self) {
        // SAFETY: the scan is open.
        unsafe { pg_sys::heap_endscan(self.scan) }
    }
}
