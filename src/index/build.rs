//! CREATE INDEX.

use opencl_ext_core::Result;
use opencl_ext_core::format::builder::Builder;
use opencl_ext_core::format::directory::Meta;
use opencl_ext_core::format::reserve::reserve_pages;
use opencl_ext_core::format::space::Extents;
use pgrx::{PgSqlErrorCode as Code, pg_sys};

use super::Index;
use super::store::{meta_content, page_content};
use crate::pg::entry::enter;
use crate::pg::memory::{Memory, copy_value};
use crate::pg::report::Report;
use crate::pg::storage::heap::{self, Entry};
use crate::pg::storage::page::{Change, Writable};
use crate::pg::storage::relation::Relation;
use crate::{settings, types};

const SCANNING: i64 = 2;

pub extern "C-unwind" fn phase_name(phase: i64) -> *mut std::ffi::c_char {
    match phase {
        SCANNING => c"scanning table and writing segments".as_ptr().cast_mut(),
        _ => c"initializing".as_ptr().cast_mut(),
    }
}

fn progress(field: u32, value: i64) {
    // SAFETY: the field is one of CREATE INDEX's.
    unsafe { pg_sys::pgstat_progress_update_param(field as i32, value) }
}

/// The two pages of an index that has no rows.
fn empty_pages() -> Result<[Vec<u8>; 2]> {
    let meta = Meta::empty();
    Ok([meta_content(&meta)?, page_content(meta.tail_stamp(meta.tail_first.ordinal), &[])])
}

pub unsafe extern "C-unwind" fn build(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    info: *mut pg_sys::IndexInfo,
) -> *mut pg_sys::IndexBuildResult {
    // SAFETY: PostgreSQL calls this, and holds both open meanwhile; `info` is the index's.
    unsafe { enter(|| copy_value(fill(Relation::new(table), &Index::new(Relation::new(index)), info))) }
}

/// # Safety
/// `info` describes `index`, which is on `table`.
unsafe fn fill(table: Relation, index: &Index, info: *mut pg_sys::IndexInfo) -> pg_sys::IndexBuildResult {
    if !table.is_heap() {
        let message = format!("an opencl index needs a heap table, which \"{}\" is not", table.name());
        Report::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise();
    }
    for content in index.or_raise(empty_pages()) {
        Writable::commit([(&Writable::added(index.relation()), Change::Replace(&[&content]))]);
    }
    progress(pg_sys::PROGRESS_CREATEIDX_SUBPHASE, SCANNING);

    let mut builder = Builder::new(&index.classes, settings::maintenance_memory());
    let (mut entries, mut rows, scratch) = (Vec::new(), 0, Memory::child());
    let mut flush = |builder: &mut Builder| {
        rows += i64::from(builder.rows());
        entries.extend(index.or_raise(index.store.write_segment(builder, &mut Extents::default())));
        progress(pg_sys::PROGRESS_CREATEIDX_TUPLES_DONE, rows);
    };
    let mut add = |Entry { tid, values, nulls }: Entry| {
        // SAFETY: the datums have the index's types.
        let pushed =
            scratch.within(|| builder.push(tid, unsafe { types::values(&index.types, values, nulls) }));
        index.or_raise(pushed);
        // SAFETY: the context holds only this row's detoasted values, which are no longer needed.
        unsafe { scratch.reset() };
        if builder.is_full() {
            flush(&mut builder);
        }
    };
    // SAFETY: the caller's promise.
    let heap_tuples = unsafe { heap::scan_for_index(table, index.relation(), info, None, &mut add) };
    flush(&mut builder);
    index.or_raise(index.store.publish(
        &entries,
        &mut Extents::default(),
        reserve_pages(&entries),
        |_, _| {},
    ));
    pg_sys::IndexBuildResult { heap_tuples, index_tuples: rows as f64 }
}

pub unsafe extern "C-unwind" fn build_empty(index: pg_sys::Relation) {
    // SAFETY: PostgreSQL calls this, and holds the index open meanwhile.
    unsafe {
        enter(|| {
            let index = Index::new(Relation::new(index));
            for content in index.or_raise(empty_pages()) {
                Writable::add_initial(index.relation(), &[&content]);
            }
        })
    }
}
