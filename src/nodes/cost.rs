//! What the device path costs, in the planner's units. One unit is about 4 µs of a sequential scan of a cached table.
//!
//! A kernel's work is counted in *operations*. Two cores of a CPU take 0.2 ns for one, and other devices less by their speed.

use std::time::Duration;

use opencl_ext_core::protocol::Budget;
use pgrx::pg_sys;

use super::visibility::checked_share;
use crate::client;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{IndexInfo, Rel};
use crate::plan::aggregation::Outline;
use crate::plan::operators::type_of;
use crate::plan::translate::Work;
use crate::types::Type;

/// The least time that a unit of PostgreSQL's costs is likely to stand for.
const LEAST_SECONDS: f64 = 2.5e-6;
/// A round trip to the worker, with a launch. A CPU must also wake its threads, which takes as long again.
const LAUNCH: f64 = 25.0;
/// Reading the index's directory and binding a segment, for each input.
const BINDING: f64 = 25.0;
/// One operation, as a fraction of `cpu_operator_cost`.
const DEVICE_OPERATION: f64 = 0.02;
/// The operations for adding a row to its group, and for finding that in a table which is larger than the cache.
const AGGREGATING: f64 = 10.0;
const HASHING: f64 = 120.0;
const CACHED_GROUPS: f64 = 16384.0;
/// The operations for matching an entry of a dictionary against a pattern.
const MATCHING: f64 = 50.0;
/// The usual bytes of a code, and what it costs to send a byte that is not resident, in `cpu_operator_cost`.
const CODE_BYTES: f64 = 3.0;
const STREAMING: f64 = 0.1;
/// Evaluating a look-up for one value, in the same unit.
const EVALUATION: f64 = 4.0;
/// Bringing one row to the backend and evaluating something for it.
const RECHECK: f64 = 0.1;
/// Visiting a cached page of the heap out of order, in `seq_page_cost`, and a row on it, in `cpu_tuple_cost`.
const CACHED_PAGE: f64 = 0.6;
const FETCHED_ROW: f64 = 6.0;
/// Reading a cached page of the index, and checking its CRC.
const INDEX_PAGE: f64 = 0.5;
/// A dictionary with more entries is not kept decoded, so each row's entry is unpacked at this cost.
const SMALL_DICTIONARY: f64 = 8192.0;
const UNPACKING: f64 = 0.3;
/// Reading and unpacking a page of a dictionary, in evaluations.
const DICTIONARY_PAGE: f64 = 400.0;
pub const SEGMENT_ROWS: f64 = (1 << 20) as f64;

/// The costs of an operator and of a tuple.
pub fn units() -> (f64, f64) {
    // SAFETY: a backend has one thread.
    unsafe { (pg_sys::cpu_operator_cost, pg_sys::cpu_tuple_cost) }
}

/// Returns the cost of `launches` launches that each run `operations` operations on every row of an index, plus the `work` on
/// its dictionaries and look-ups.
pub fn device(index: IndexInfo, launches: f64, operations: f64, work: Work) -> f64 {
    BINDING + launches * launch(index.rows(), operations) + self::work(work)
}

pub fn kernel(operations: f64) -> f64 {
    operations * units().0 * DEVICE_OPERATION / client::profile().speed
}

pub fn launch(rows: f64, operations: f64) -> f64 {
    LAUNCH * (1.0 + client::profile().speed.sqrt().recip()) + kernel(rows * operations.max(1.0))
}

/// Adding so many rows to a table that ends up with so many keys.
pub fn aggregation(rows: f64, keys: f64) -> f64 {
    kernel(rows * (AGGREGATING + HASHING * (1.0 - CACHED_GROUPS / keys.max(CACHED_GROUPS))))
}

/// The cost of filling an aggregation's table, and the set of each of its DISTINCT aggregates. It is 0 for a
/// regrouping, which counts its own passes.
pub fn groups(rows: f64, outline: &Outline) -> f64 {
    let tables = outline.calls.iter().filter_map(|&(_, pairs)| pairs).chain([outline.estimated_groups]);
    tables.filter(|_| outline.regrouped.is_none()).map(|keys| aggregation(rows, keys as f64)).sum()
}

pub fn work(Work { evaluations, matches }: Work) -> f64 {
    evaluations * units().0 * EVALUATION + kernel(matches * MATCHING)
}

/// What more it costs under the memory limit to read so many `codes` of indexes, and to join them in so many bytes. Each
/// partition of a join reads the codes again, and whatever is not resident is sent each time.
pub fn shortage(codes: f64, workspace: f64) -> f64 {
    let limit = client::profile().memory_limit().min(1 << 60);
    let (budget, bytes) = (Budget::new(limit), codes * CODE_BYTES);
    let is_streamed = bytes > budget.chunks as f64;
    let budget = if is_streamed && workspace > budget.workspace as f64 && !client::is_shared() {
        Budget::lending(limit)
    } else {
        budget
    };
    let passes = (workspace / budget.workspace as f64).max(1.0);
    let streamed = (bytes - budget.chunks as f64).max(0.0);
    unless_forced(passes * streamed * STREAMING * units().0 + (passes - 1.0) * launch(codes, AGGREGATING))
}

/// Checking in the heap those of a table's `candidates` that are on pages which are not all-visible.
pub fn visibility(rel: Rel, candidates: f64) -> f64 {
    let not_all_visible = checked_share(rel);
    let checked = candidates * not_all_visible;
    // Only the visibility of these rows is read, which is much quicker than their values.
    fetching(rel, checked, not_all_visible) - checked * (FETCHED_ROW * units().1 - units().0)
}

/// The share of a table of so many pages that is likely to be in memory.
pub fn cached_share(pages: f64) -> f64 {
    (crate::settings::cache_pages() / pages.max(1.0)).min(1.0)
}

/// Fetching `rows` rows that are spread over a `share` of the table. A page that is not cached costs what a bitmap scan's does.
pub fn fetching(rel: Rel, rows: f64, share: f64) -> f64 {
    let (all, cached) = ((rel.pages() * share).max(1.0), cached_share(rel.pages()));
    let (pages, (random, sequential)) = ((all * (1.0 - (-rows / all).exp())).min(rows), rel.page_costs());
    let from_disk = random - (random - sequential) * (pages / all).sqrt();
    pages * (cached * CACHED_PAGE * sequential + (1.0 - cached) * from_disk) + rows * FETCHED_ROW * units().1
}

/// Reading some columns of `rows` rows from an index. A page has the codes of some 2,000 rows.
pub fn projection(rel: Rel, index: IndexInfo, rows: f64, columns: &[Node]) -> f64 {
    let pages = rows.min(index.rows() / 2000.0 + 1.0);
    let is_unpacked = |&&column: &&Node| {
        type_of(column).is_some_and(Type::is_opaque) && rel.distinct_values(column).0 > SMALL_DICTIONARY
    };
    (pages * INDEX_PAGE + rows * 2.0 * units().0) * columns.len() as f64
        + rows * UNPACKING * columns.iter().filter(is_unpacked).count() as f64
}

/// How many evaluations it takes to read so many scattered entries of a column's dictionaries, and to sort them.
pub fn sorting(rel: Rel, column: Node, entries: f64) -> f64 {
    let stored = (rel.distinct_values(column).0 * (rel.tuples() / SEGMENT_ROWS).ceil()).min(rel.tuples());
    let pages = stored * rel.average_width(column) / f64::from(pg_sys::BLCKSZ);
    entries.min(pages) * DICTIONARY_PAGE + entries * entries.max(1.0).log2() / 2.0
}

/// What PostgreSQL charges for sending so many rows from its workers.
pub fn gathering(rows: f64) -> f64 {
    // SAFETY: a backend has one thread.
    rows * unsafe { pg_sys::parallel_tuple_cost }
}

/// What PostgreSQL charges for sorting so many rows, of which only some are `wanted`.
pub fn sort(rows: f64, wanted: f64) -> f64 {
    2.0 * units().0 * rows * rows.min(2.0 * wanted).max(2.0).log2()
}

/// Reading a whole table in the backend, and checking these conditions for each row.
pub fn heap_scan(rel: Rel, conditions: &[Node]) -> f64 {
    rel.pages() * rel.page_costs().1 + rel.tuples() * (units().1 + rel.evaluation_cost(conditions).per_tuple)
}

/// Encoding rows for the device, or decoding those that it gives.
pub fn loading(rows: f64, columns: usize) -> f64 {
    rows * (units().1 + 2.0 * columns as f64 * units().0)
}

/// Having PostgreSQL decide so many rows, or fetch them from a cached heap.
pub fn rechecking(rows: f64) -> f64 {
    rows * RECHECK
}

/// No join of so many relations costs less on the device.
pub fn least_join(relations: usize) -> f64 {
    4.0 * LAUNCH * relations as f64
}

/// The cost of further work on the device, where PostgreSQL's alternative scans there too and so has no sequential scan to
/// disable. With `enable_seqscan` off the device is wanted whatever it costs.
pub fn unless_forced(cost: f64) -> f64 {
    if crate::settings::allows_sequential_scans() { cost } else { 0.0 }
}

/// No path on the device costs less.
pub fn least_scan() -> f64 {
    LAUNCH
}

/// The least that PostgreSQL charges for grouping so many rows.
pub fn grouping(rows: f64) -> f64 {
    rows * units().0
}

/// About the least time that PostgreSQL takes for so many units.
pub fn least_time(cost: f64) -> Duration {
    Duration::try_from_secs_f64(cost * LEAST_SECONDS).unwrap_or(Duration::MAX)
}
