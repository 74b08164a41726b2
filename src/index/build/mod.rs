//! CREATE INDEX.

mod parallel;
mod progress;
mod segments;

use opencl_ext_core::Result;
use opencl_ext_core::format::directory::Meta;
use opencl_ext_core::format::reserve::reserve_pages;
use opencl_ext_core::format::space::Extents;
use pgrx::{PgSqlErrorCode as Code, pg_sys};

pub use progress::phase_name;

use self::segments::Written;
use super::columns;
use super::relation::Index;
use super::store::{meta_content, page_content};
use crate::pg::entry::enter;
use crate::pg::memory::copy_value;
use crate::pg::report::Report;
use crate::pg::storage::heap::Rows;
use crate::pg::storage::page::{Change, Writable};
use crate::pg::storage::relation::Relation;
use crate::settings;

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
    unsafe { enter(|| copy_value(fill(Relation::new(table), Relation::new(index), info))) }
}

/// # Safety
/// `info` is what PostgreSQL has passed for building `index`, which is on `table`.
unsafe fn fill(table: Relation, index: Relation, info: *mut pg_sys::IndexInfo) -> pg_sys::IndexBuildResult {
    columns::validate(index);
    let index = &Index::new(index);
    if !table.is_heap() {
        let message = format!("an opencl index needs a heap table, which \"{}\" is not", table.name());
        Report::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).raise();
    }
    for content in index.or_raise(empty_pages()) {
        Writable::commit([(&Writable::added(index.relation()), Change::Replace(&[&content]))]);
    }
    progress::begin_scan();
    // SAFETY: the caller's promise.
    let Written { entries, heap_rows, has_broken_hot_chain } =
        unsafe { parallel::write(table, index, info).unwrap_or_else(|| write_serially(table, index, info)) };
    // SAFETY: the caller's promise.
    unsafe { (*info).ii_BrokenHotChain = has_broken_hot_chain };
    index.or_raise(index.store.publish(
        &entries,
        &mut Extents::default(),
        reserve_pages(&entries),
        |_, _| {},
    ));
    let index_tuples = entries.iter().map(|entry| f64::from(entry.rows)).sum();
    pg_sys::IndexBuildResult { heap_tuples: heap_rows, index_tuples }
}

/// # Safety
/// `info` describes `index`, which is on `table`.
unsafe fn write_serially(table: Relation, index: &Index, info: *mut pg_sys::IndexInfo) -> Written {
    let mut done = 0;
    let mut count = |_, rows| {
        done += rows;
        progress::rows(done);
    };
    // SAFETY: the caller's promise.
    unsafe { segments::write((table, index, info), Rows::All, settings::maintenance_memory(), &mut count) }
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
