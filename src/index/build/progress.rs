//! What a build shows in `pg_stat_progress_create_index`.

use pgrx::pg_sys;

const SCANNING: i64 = 2;

pub extern "C-unwind" fn phase_name(phase: i64) -> *mut std::ffi::c_char {
    match phase {
        SCANNING => c"scanning table and writing segments".as_ptr().cast_mut(),
        _ => c"initializing".as_ptr().cast_mut(),
    }
}

fn report(field: u32, value: i64) {
    // SAFETY: the field is one of CREATE INDEX's.
    unsafe { pg_sys::pgstat_progress_update_param(field as i32, value) }
}

pub fn begin_scan() {
    report(pg_sys::PROGRESS_CREATEIDX_SUBPHASE, SCANNING);
}

pub fn blocks(done: u32, total: u32) {
    report(pg_sys::PROGRESS_SCAN_BLOCKS_TOTAL, total.into());
    report(pg_sys::PROGRESS_SCAN_BLOCKS_DONE, done.into());
}

pub fn rows(done: u64) {
    report(pg_sys::PROGRESS_CREATEIDX_TUPLES_DONE, done as i64);
}
