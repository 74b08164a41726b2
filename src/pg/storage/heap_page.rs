//! Reads the visibility of all rows of a heap page at once.

use std::ptr;

use opencl_ext_core::format::tids::Tid;
use opencl_ext_core::live::visible::Offsets;
use pgrx::pg_sys;

use super::heap::pointer_to;
use super::page::Locked;
use super::relation::Relation;
use super::snapshot::Snapshot;
use crate::pg::compat;

/// How pages come into shared buffers.
#[derive(Clone, Copy)]
pub struct Strategy(pg_sys::BufferAccessStrategy);

impl Strategy {
    pub const NORMAL: Self = Self(ptr::null_mut());

    /// Through a small ring, as in a sequential scan. It lies in the current memory context.
    pub fn bulk() -> Self {
        // SAFETY: no precondition.
        Self(unsafe { pg_sys::GetAccessStrategy(pg_sys::BufferAccessStrategyType::BAS_BULKREAD) })
    }
}

/// A page of a table, locked for reading.
pub struct HeapPage<'a>(Locked<'a>, Relation<'a>);

impl<'a> HeapPage<'a> {
    pub fn read(table: Relation<'a>, block: u32, strategy: Strategy) -> Self {
        assert!(table.is_heap());
        // SAFETY: the strategy is NULL, or has been made by PostgreSQL.
        Self(unsafe { Locked::with_strategy(table, block, compat::BUFFER_LOCK_SHARE, strategy.0) }, table)
    }

    fn items(&self) -> &[pg_sys::ItemIdData] {
        let content = self.0.content();
        let count = (content.len() / size_of::<pg_sys::ItemIdData>()).min(Offsets::LAST.into());
        // SAFETY: the line pointers of a heap page lie, aligned, between its header and `pd_lower`.
        unsafe { std::slice::from_raw_parts(content.as_ptr().cast(), count) }
    }

    /// A copy of the header of the tuple that a normal line pointer leads to.
    fn tuple(&self, page: *mut u8, item: &pg_sys::ItemIdData) -> Option<pg_sys::HeapTupleHeaderData> {
        // SAFETY: the page is locked. Others may set hint bits meanwhile, and either value of those is right.
        (item.lp_flags() == pg_sys::LP_NORMAL)
            .then(|| unsafe { ptr::read(page.add(item.lp_off() as usize).cast()) })
    }

    /// The offsets at which a HOT chain starts of which the snapshot sees a member.
    pub fn visible(&self, snapshot: Snapshot) -> Offsets {
        let (page, xmin, mut offsets) = (self.0.page(), snapshot.xmin(), Offsets::default());
        for (item, offset) in self.items().iter().zip(1..) {
            let is_visible = match self.tuple(page, item) {
                Some(tuple) if u32::from(tuple.t_infomask2) & pg_sys::HEAP_ONLY_TUPLE != 0 => false,
                Some(tuple) => is_plainly_visible(&tuple, xmin) || self.search_chain(offset, snapshot),
                None => item.lp_flags() == pg_sys::LP_REDIRECT && self.search_chain(offset, snapshot),
            };
            if is_visible {
                offsets.insert(offset);
            }
        }
        offsets
    }

    fn search_chain(&self, offset: u16, snapshot: Snapshot) -> bool {
        let (mut tid, mut tuple) = (pointer_to(Tid { block: self.0.block(), offset }), Default::default());
        let (table, buffer) = (self.1.raw(), self.0.buffer());
        // SAFETY: the page is pinned and locked.
        unsafe {
            pg_sys::heap_hot_search_buffer(
                &mut tid,
                table,
                buffer,
                snapshot.raw(),
                &mut tuple,
                ptr::null_mut(),
                true,
            )
        }
    }

    /// The transactions that have inserted, updated or deleted its rows, unless they are known to have ended before
    /// the snapshot's `xmin`. They may repeat.
    pub fn writers(&self, snapshot: Snapshot) -> impl Iterator<Item = u32> {
        let (page, xmin) = (self.0.page(), snapshot.xmin());
        let of_tuple = |tuple: pg_sys::HeapTupleHeaderData| {
            let (has, raw) =
                (|flags: u32| u32::from(tuple.t_infomask) & flags != 0, ptr::from_ref(&tuple).cast_mut());
            // SAFETY: it is a tuple's header, which is only read.
            unsafe {
                let xmax = if has(pg_sys::HEAP_XMAX_INVALID | pg_sys::HEAP_XMAX_LOCK_ONLY) {
                    pg_sys::TransactionId::INVALID
                } else if has(pg_sys::HEAP_XMAX_IS_MULTI) {
                    pg_sys::HeapTupleGetUpdateXid(raw)
                } else {
                    tuple.t_choice.t_heap.t_xmax
                };
                [pg_sys::htup::HeapTupleHeaderGetXmin(raw), xmax]
            }
        };
        let tuples = self.items().iter().filter_map(move |item| self.tuple(page, item));
        let xids = tuples.filter(move |tuple| !is_plainly_visible(tuple, xmin)).flat_map(of_tuple);
        xids.filter(|&xid| pg_sys::TransactionIdIsNormal(xid)).map(|xid| xid.into_inner())
    }
}

/// Whether the hint bits say that the tuple was committed before `xmin`, and has not been deleted. That decides
/// most of a page's tuples without a call.
fn is_plainly_visible(tuple: &pg_sys::HeapTupleHeaderData, xmin: u32) -> bool {
    let has = |flags: u32| u32::from(tuple.t_infomask) & flags == flags;
    // SAFETY: a tuple on a page has this member of the union.
    let inserter = unsafe { tuple.t_choice.t_heap.t_xmin }.into_inner();
    has(pg_sys::HEAP_XMIN_COMMITTED | pg_sys::HEAP_XMAX_INVALID)
        && (has(pg_sys::HEAP_XMIN_FROZEN) || (inserter.wrapping_sub(xmin) as i32) < 0)
}
