//! What the device path costs, in the planner's units. One unit is about 3 µs on a cached table.

use pgrx::pg_sys;

use crate::client;
use crate::pg::planner::rel::{IndexInfo, Rel};

/// A round trip to the worker, with a launch.
const LAUNCH: f64 = 25.0;
/// Making a context takes about 100,000 units, and uploading a page of the index about one. Later
/// queries profit too, so a query is charged only a share.
const CONTEXT_SHARE: f64 = 1000.0;
const UPLOAD_SHARE: f64 = 0.05;
/// One operation on one row, as a fraction of `cpu_operator_cost`: that of a slow device.
const DEVICE_OPERATION: f64 = 0.02;
/// Evaluating a look-up for one value, in the same unit.
const EVALUATION: f64 = 4.0;
/// Reading a cached page of the index, and checking its CRC.
const INDEX_PAGE: f64 = 0.5;

/// The costs of an operator and of a tuple.
pub fn units() -> (f64, f64) {
    // SAFETY: a backend has one thread.
    unsafe { (pg_sys::cpu_operator_cost, pg_sys::cpu_tuple_cost) }
}

/// Returns the cost of `launches` launches that each run `operations` operations on every row of an index,
/// plus `evaluations` evaluations of look-ups by PostgreSQL.
pub fn device(index: IndexInfo, launches: f64, operations: f64, evaluations: f64) -> f64 {
    let (has_context, resident) = client::warmth(index.oid());
    let warm_up = if has_context { 0.0 } else { CONTEXT_SHARE }
        + if resident { 0.0 } else { index.pages() * UPLOAD_SHARE };
    let launch = LAUNCH + index.rows() * operations.max(1.0) * units().0 * DEVICE_OPERATION;
    warm_up + launches * launch + evaluations * units().0 * EVALUATION
}

/// Visiting the pages that hold `rows` rows, spread over a `share` of the table, as a bitmap scan would.
pub fn heap_pages(rel: Rel, rows: f64, share: f64) -> f64 {
    let all = (rel.pages() * share).max(1.0);
    let pages = (all * (1.0 - (-rows / all).exp())).min(rows);
    let (random, sequential) = rel.page_costs();
    pages * (random - (random - sequential) * (pages / all).sqrt())
}

/// Reading `columns` columns of `rows` rows from an index. A page has the codes of some 2,000 rows.
pub fn projection(index: IndexInfo, rows: f64, columns: usize) -> f64 {
    let pages = rows.min(index.rows() / 2000.0 + 1.0);
    (pages * INDEX_PAGE + rows * 2.0 * units().0) * columns as f64
}

/// PostgreSQL does not divide the cost of pages among a parallel scan's processes, though on a cached
/// table they do share the time. Our visits are serial, so they count for more beside such a scan.
pub fn serial_penalty(rel: Rel) -> f64 {
    rel.processes().sqrt()
}
