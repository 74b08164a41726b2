//! Decides which nodes are offered at which stage of the planning.
//!
//! A node's fallback must be the plan that PostgreSQL would have made by itself, and `add_path` discards that plan's parts as soon
//! as a cheaper scan of ours appears. So a table gets no scan while a node above may yet take over its whole level.

use foldhash::HashMap;

use super::baseline::Baseline;
use super::declined::{self, Reason, Use};
use super::indexes::{indexes_of, may_read_an_index};
use super::join::paths::Offered;
use super::{aggregate, cost, join, scan};
use crate::pg::planner::level::Level;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::pg::planner::search::Search;
use crate::pg::planner::state::PlannerState;
use crate::{index, settings};

/// A join on the device that costs at most this share of PostgreSQL's plan is not compared with PostgreSQL's joins of our scans.
const CLEAR_WIN: f64 = 0.2;
/// A join on the device may cost this many times as much as PostgreSQL's joins of our scans, because only its fallback
/// is PostgreSQL's whole plan.
const PREFERENCE: f64 = 2.0;
/// Joins of our scans run in one process, so they must take clearly less time than PostgreSQL's plan.
const WORTHWHILE: f64 = 0.7;

#[derive(Default)]
struct Progress {
    /// The searches for a part of the level's join.
    searches: Vec<Search>,
    /// Whether the device can aggregate its one table, once that is known.
    is_aggregated: Option<bool>,
}

thread_local! {
    static PROGRESS: PlannerState<HashMap<Level, Progress>> = const { PlannerState::new() };
}

fn with_progress<T>(rel: Rel, work: impl FnOnce(&mut Progress) -> T) -> T {
    PlannerState::with(&PROGRESS, rel.planner_memory(), |all| work(all.entry(rel.level()).or_default()))
}

/// PostgreSQL has made the paths of a base relation or of a member.
pub fn after_table(rel: Rel) {
    for index in rel.withdraw_unreliable_indexes(index::estimator()) {
        let reason = Reason::Relation(rel, "has a NOT NULL constraint that is too new");
        declined::record(index, Use::Scan, &reason);
    }
    if scan::explicit::is_explicit(rel) {
        return rel.add_paths(scan::explicit::path(rel));
    }
    let (table, has_index) = (rel.top_parent(), rel.indexes(index::estimator()).next().is_some());
    if !table.is_whole() || rel.is_empty() {
        return;
    }
    let Some(native) = rel.cheapest() else { return };
    if declined::record_if_quick(native, rel.indexes(index::estimator()), Use::Scan) {
        return;
    }
    // The fallbacks are copied before any path is added, since adding one frees those that it beats.
    let mut paths = match join::paths::of_table(rel) {
        Some(Offered::Groups(cost)) if !native.beats(cost) => return,
        Some(Offered::Rows(path)) => vec![path],
        _ => Vec::new(),
    };
    if has_index && !is_aggregated(table, rel) {
        paths.extend(scan::paths::of_leaf(rel));
    }
    record_if_served(rel, &paths, native);
    rel.add_paths(paths);
}

/// Whether the aggregation of a level's one table is going to be offered, so that a leaf needs no scan.
fn is_aggregated(table: Rel, leaf: Rel) -> bool {
    // Without a condition there is no scan anyway.
    if leaf.restrictions().is_empty() {
        return false;
    }
    let known = (table != leaf).then(|| with_progress(table, |progress| progress.is_aggregated)).flatten();
    known.unwrap_or_else(|| {
        let is_possible = aggregate::paths::is_possible(table);
        (table != leaf).then(|| with_progress(table, |progress| progress.is_aggregated = Some(is_possible)));
        is_possible
    })
}

/// PostgreSQL has searched for the order of some joins. Gives the relation that the planning goes on with.
pub fn after_search(search: Search) -> Rel {
    let first = search.result;
    if !first.is_whole() {
        with_progress(first, |progress| progress.searches.push(search));
        return first;
    }
    join::grouped::forget();
    if first.is_empty() || !may_read_an_index(first) {
        return first;
    }
    let native = first.native_path().unwrap_or(first.best_path());
    if declined::record_if_quick(native, first.base_relations().flat_map(indexes_of), Use::Scan) {
        return first;
    }
    let offered = join::paths::of_join(first);
    let is_clear = |cost| settings::allows_sequential_scans() && cost < native.cost() * CLEAR_WIN;
    if offered.as_ref().is_some_and(|offered| is_clear(offered.cost())) || !add_scans(first, native) {
        return adding(first, offered, native);
    }
    let mut searches = with_progress(first, |progress| std::mem::take(&mut progress.searches));
    searches.push(search);
    let (former, second) = Search::repeat(&searches);
    let with_scans = second.native_path().unwrap_or(second.best_path());
    let wins = |offered: &Offered| match offered {
        _ if settings::allows_sequential_scans()
            && offered.cost() < native.cost().min(with_scans.cost() * PREFERENCE) =>
        {
            true
        }
        Offered::Rows(path) => path.is_cheaper_than(with_scans),
        Offered::Groups(cost) => !with_scans.beats(cost - cost::grouping(second.rows())),
    };
    let is_worthwhile = || {
        Baseline::new(with_scans).time() < Baseline::new(native).time() * WORTHWHILE
            || !settings::allows_sequential_scans()
    };
    if offered.as_ref().is_some_and(wins) || !is_worthwhile() {
        return adding(former.restore(), offered, native);
    }
    join::grouped::forget();
    second
}

/// Whether any table of a join has got a scan that could be part of a cheaper plan than `native`.
fn add_scans(join: Rel, native: Path) -> bool {
    if settings::ENABLED.get() && join.level().has_new_unique_index() {
        return false;
    }
    let tables = join.base_relations().filter(|&table| indexes_of(table).next().is_some());
    tables.map(|table| scan::paths::add_late(table, Some(native))).fold(false, |any, has_scan| any | has_scan)
}

/// A path for all of a level's rows does the level's whole work, unless those are grouped.
fn record_if_served(rel: Rel, paths: &[Path], native: Path) {
    if paths.iter().any(|path| path.is_cheaper_than(native)) && !rel.level().is_grouped() {
        declined::record_served(rel.level());
    }
}

fn adding(join: Rel, offered: Option<Offered>, native: Path) -> Rel {
    if let Some(Offered::Rows(path)) = offered {
        record_if_served(join, &[path], native);
        join.add_late_path(path);
    }
    join
}
