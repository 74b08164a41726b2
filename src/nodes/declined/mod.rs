//! Explains why a query has not used an index, for `opencl.explain_declined`, `cl_stat_queries` and `cl_advise`.
//!
//! The planner's hooks record a verdict for each index that they consider. When the statement's last path has been
//! made, [`needs`] analyses the query for the causes of those verdicts. The plan carries a number, its *mark*, by which
//! each execution finds that explanation.

mod covering;
pub mod needs;
mod reason;
mod size;

use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::time::Duration;

use foldhash::HashMap;
use lru::LruCache;
use pgrx::pg_sys::{self, Oid};
pub use reason::{Cause, Reason};

use self::needs::Findings;
use super::advice::with_advice;
use super::cost;
use super::indexes::indexes_of;
use crate::device::IndexColumns;
use crate::index::Index;
use crate::pg::executor::privileges::{self, User};
use crate::pg::executor::statement::forget_plans;
use crate::pg::planner::level::Level;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::{IndexInfo, Rel};
use crate::pg::report::notice;
use crate::pg::storage::relation::{Relation, partition_root, relation_name};
use crate::settings;
use crate::stats::Explanation;

/// The mark of a plan of which there is nothing to say but [`Reason::Quick`].
const QUICK_MARK: u32 = 0;
/// The verdicts of so many plans are kept. A cached plan that has lost its own is still counted.
const KEPT_PLANNINGS: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// What an index was considered for. Each use builds on those before it.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Use {
    Scan,
    Join,
    Aggregate,
}

#[derive(Default)]
struct Planning {
    /// Who has planned it. The causes may quote what only that role may know.
    role: Oid,
    /// By index and purpose. `None` if it is in the plan.
    verdicts: HashMap<(Oid, Use), Option<Cause>>,
    /// The table that the query names, for each index. That of a partition is its ancestor.
    tables: HashMap<Oid, Oid>,
    /// The levels that the device is going to run whole.
    served: Vec<Level>,
    findings: Findings,
    /// The columns of the scans that have been withheld from a cold device, and what the statement loses by that.
    cold: (Vec<IndexColumns>, Duration),
    is_quick: bool,
    has_announced: bool,
}

thread_local! {
    static PLANNINGS: RefCell<ManuallyDrop<LruCache<u32, Planning>>> =
        RefCell::new(ManuallyDrop::new(LruCache::new(KEPT_PLANNINGS)));
    static LAST_MARK: Cell<u32> = const { Cell::new(QUICK_MARK) };
}

/// `work` must not call PostgreSQL, which could plan another query.
fn with_planning<T>(level: Level, work: impl FnOnce(&mut Planning) -> T) -> T {
    let mark = level.mark().filter(|&mark| mark != QUICK_MARK).unwrap_or_else(|| {
        LAST_MARK.set(LAST_MARK.get().wrapping_add(1).max(QUICK_MARK + 1));
        level.set_mark(LAST_MARK.get());
        LAST_MARK.get()
    });
    PLANNINGS.with_borrow_mut(|all| {
        if !all.contains(&mark) {
            let evicted = all.push(mark, Planning { role: User::current().oid(), ..Planning::default() });
            // Nothing else would have that plan made again once the device is ready.
            evicted.filter(|(_, planning)| !planning.cold.0.is_empty()).inspect(|_| forget_plans());
        }
        work(all.get_mut(&mark).expect("it has been added"))
    })
}

fn keep(index: IndexInfo, purpose: Use, cause: Option<Cause>) {
    let table = index.rel().top_parent().table();
    with_planning(index.rel().level(), |planning| {
        planning.verdicts.insert((index.oid(), purpose), cause);
        planning.tables.insert(index.oid(), table);
    })
}

/// Records why an index is not in the plan. The last word counts.
pub fn record(index: IndexInfo, purpose: Use, reason: &Reason) {
    record_each([index], purpose, reason);
}

/// Records a reason for each opencl index of a table or its partitions.
pub fn record_all(rel: Rel, purpose: Use, reason: &Reason) {
    record_each(indexes_of(rel), purpose, reason);
}

/// Whether PostgreSQL's `native` path is quicker than any launch. If so, that is recorded for `indexes`.
pub fn record_if_quick(native: Path, indexes: impl IntoIterator<Item = IndexInfo>, purpose: Use) -> bool {
    let is_quick = native.beats(cost::least_scan());
    if is_quick {
        record_each(indexes, purpose, &Reason::Quick);
    }
    is_quick
}

/// Records the same reason for some indexes of one statement.
fn record_each(indexes: impl IntoIterator<Item = IndexInfo>, purpose: Use, reason: &Reason) {
    let (is_explained, mut worded) = (settings::EXPLAIN_DECLINED.get(), None);
    for index in indexes {
        let level = index.rel().level();
        // This is all that the queries of a transactional workload pay.
        if matches!(reason, Reason::Quick) && !is_explained {
            return level.set_mark(level.mark().unwrap_or(QUICK_MARK));
        }
        let mut cause = worded.get_or_insert_with(|| reason.cause()).clone();
        if is_explained && settings::ENABLED.get() && !index.rel().is_secured() {
            let advised = |relation: Relation| with_advice(cause.problem.clone(), &Index::new(relation));
            cause.problem = Relation::with(index.oid(), pg_sys::NoLock, advised);
        }
        keep(index, purpose, Some(cause));
    }
}

/// Replaces the reasons that a table's indexes have for a purpose.
pub fn reword(rel: Rel, purpose: Use, reason: &Reason) {
    let has_reason = |index: &IndexInfo| {
        with_planning(rel.level(), |planning| planning.verdicts.contains_key(&(index.oid(), purpose)))
    };
    record_each(indexes_of(rel).filter(has_reason), purpose, reason);
}

/// Records that an index is in the plan of a level's statement.
pub fn record_use(level: Level, index: Oid, purpose: Use) {
    with_planning(level, |planning| planning.verdicts.insert((index, purpose), None));
}

/// Records that a path which does all of a level's work on the device is its cheapest.
pub fn record_served(level: Level) {
    with_planning(level, |planning| planning.served.push(level));
}

pub fn record_cold(level: Level, columns: IndexColumns, penalty: Duration) {
    with_planning(level, |Planning { cold, .. }| {
        cold.0.push(columns);
        cold.1 = cold.1.max(penalty);
    });
}

/// What [`record_cold`] has been told for the plan with this mark, if anything.
pub fn cold_scans(mark: u32) -> Option<(Vec<IndexColumns>, Duration)> {
    (mark != QUICK_MARK).then_some(())?;
    PLANNINGS.with_borrow(|all| Some(&all.peek(&mark)?.cold).filter(|cold| !cold.0.is_empty()).cloned())
}

/// Looks for the causes behind the verdicts, once the top level of a statement has its `last` relation.
pub fn conclude(last: Rel) {
    let (top, is_explained) = (last.level(), settings::EXPLAIN_DECLINED.get());
    if needs::is_wanted() {
        return needs::hand_over(last);
    }
    if top.mark().is_none_or(|mark| mark == QUICK_MARK) {
        return;
    }
    let mut served = with_planning(top, |planning| std::mem::take(&mut planning.served));
    let is_quick = served.is_empty() && needs::is_quick(last);
    if is_explained {
        served.clear();
    } else if is_quick || served.contains(&top) || !settings::ENABLED.get() {
        return with_planning(top, |planning| planning.is_quick = is_quick);
    }
    let findings =
        needs::of(top.with_planned_subqueries().into_iter().filter(|level| !served.contains(level)));
    with_planning(top, |planning| planning.findings = findings);
}

/// What some indexes have in common: the furthest purpose that they were considered for, if none has served it, and whether
/// any has served another.
struct Refusal {
    purpose: Use,
    is_partial: bool,
    causes: Vec<Cause>,
}

impl Planning {
    /// The refusals of the indexes, gathered by what `group` gives for each, in the order of those OIDs.
    fn refusals(&self, group: impl Fn(Oid) -> Oid) -> Vec<(Oid, Refusal)> {
        let mut all: Vec<_> = self
            .verdicts
            .iter()
            .map(|(&(index, purpose), cause)| (group(index), purpose, index, cause))
            .collect();
        all.sort_by_key(|&(group, purpose, index, _)| (group.to_u32(), purpose, index.to_u32()));
        let refusal = |verdicts: &[(Oid, Use, Oid, &Option<Cause>)]| {
            let &(group, purpose, ..) = verdicts.last()?;
            let furthest = verdicts.iter().filter(|verdict| verdict.1 == purpose);
            let recorded: Vec<_> = furthest.map(|verdict| verdict.3.clone()).collect::<Option<_>>()?;
            let is_told = |cause: &Cause| !cause.is_symptom || self.findings.causes.is_empty();
            // The empty partitions of a table say nothing of the rest.
            let has_other = recorded.iter().any(|cause| cause.problem != reason::QUICK);
            let recorded = recorded
                .into_iter()
                .filter(is_told)
                .filter(|cause| !has_other || cause.problem != reason::QUICK);
            let causes = self.findings.causes.iter().cloned().chain(recorded).collect();
            Some((
                group,
                Refusal { purpose, is_partial: verdicts.iter().any(|verdict| verdict.3.is_none()), causes },
            ))
        };
        all.chunk_by(|a, b| a.0 == b.0).filter_map(refusal).collect()
    }
}

/// Sends a notice for each index that the plan with this mark has passed over, unless that has been done.
pub fn announce(mark: u32) {
    if !settings::EXPLAIN_DECLINED.get() || privileges::is_borrowed() {
        return;
    }
    let Some(mut planning) = PLANNINGS.with_borrow_mut(|all| all.pop(&mark)) else { return };
    let is_due = !std::mem::replace(&mut planning.has_announced, true);
    let refusals = if is_due { planning.refusals(partition_root) } else { Vec::new() };
    PLANNINGS.with_borrow_mut(|all| all.put(mark, planning));
    for (index, Refusal { purpose, is_partial, causes }) in refusals {
        let purpose = match (is_partial, purpose) {
            (true, Use::Aggregate) => " for the aggregation",
            (true, _) => " for the join",
            (false, _) => "",
        };
        let (name, causes) = (relation_name(index), Cause::sentences(causes.iter()));
        notice(format!("opencl index \"{name}\" was not used{purpose}: {causes}")).notice();
    }
}

/// What the plan with this mark has left to PostgreSQL and why, and whether that is only because it is quick.
pub fn explanation(mark: u32) -> (Explanation, bool) {
    let quick = || (Explanation { reason: reason::QUICK.into(), missing_columns: Vec::new() }, true);
    if mark == QUICK_MARK {
        return quick();
    }
    PLANNINGS.with_borrow_mut(|all| match all.get(&mark) {
        None => Default::default(),
        Some(planning) if planning.is_quick && planning.verdicts.values().all(Option::is_some) => quick(),
        Some(planning) if planning.role != User::current().oid() => Default::default(),
        Some(planning) => {
            let refusals = planning.refusals(|index| planning.tables.get(&index).copied().unwrap_or(index));
            let reason = Cause::sentences(refusals.iter().flat_map(|(_, refusal)| &refusal.causes));
            (Explanation { reason, missing_columns: planning.findings.missing_columns.clone() }, false)
        }
    })
}
