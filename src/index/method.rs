//! What PostgreSQL is told of the access method. It offers no scan of its own: the plan nodes read it.

use std::ptr;
use std::sync::LazyLock;

use pgrx::pg_sys;

use super::{build, insert, options, vacuum};
use crate::pg::memory::copy_value;

/// Before 19 PostgreSQL frees the routine. From 19 on it keeps the pointer for as long as it likes.
pub fn routine() -> *mut pg_sys::IndexAmRoutine {
    static LASTING: LazyLock<pg_sys::IndexAmRoutine> = LazyLock::new(description);
    if pg_sys::PG_MAJORVERSION_NUM >= 19 {
        ptr::from_ref(&*LASTING).cast_mut()
    } else {
        copy_value(description())
    }
}

fn description() -> pg_sys::IndexAmRoutine {
    pg_sys::IndexAmRoutine {
        type_: pg_sys::NodeTag::T_IndexAmRoutine,
        amsupport: 1,
        amoptsprocnum: 1,
        amcanmulticol: true,
        amoptionalkey: true,
        amusemaintenanceworkmem: true,
        amparallelvacuumoptions: pg_sys::VACUUM_OPTION_PARALLEL_BULKDEL as u8,
        #[cfg(any(feature = "pg17", feature = "pg18", feature = "pg19"))]
        amcanbuildparallel: true,
        ambuild: Some(build::build),
        ambuildempty: Some(build::build_empty),
        ambuildphasename: Some(build::phase_name),
        aminsert: Some(insert::insert),
        ambulkdelete: Some(vacuum::bulk_delete),
        amvacuumcleanup: Some(vacuum::cleanup),
        amcostestimate: Some(estimate),
        amoptions: Some(options::parse),
        amvalidate: Some(validate),
        ..Default::default()
    }
}

/// The address by which the planner's indexes of this method are known, without a catalogue look-up.
pub fn estimator() -> usize {
    estimate as *const () as usize
}

/// The planner calls this for a partial index, before it notices that the method offers no scan.
#[inline(never)]
#[allow(clippy::too_many_arguments, reason = "PostgreSQL sets the signature")]
unsafe extern "C-unwind" fn estimate(
    _root: *mut pg_sys::PlannerInfo,
    _path: *mut pg_sys::IndexPath,
    _loops: f64,
    startup: *mut pg_sys::Cost,
    total: *mut pg_sys::Cost,
    selectivity: *mut pg_sys::Selectivity,
    correlation: *mut f64,
    pages: *mut f64,
) {
    // SAFETY: these are the call's results.
    unsafe { (*startup, *total, *selectivity, *correlation, *pages) = (1e10, 1e10, 1.0, 0.0, 0.0) }
}

/// The operator class has nothing that the method relies on.
extern "C-unwind" fn validate(_class: pg_sys::Oid) -> bool {
    true
}
