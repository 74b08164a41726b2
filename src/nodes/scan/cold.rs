//! Withholds a scan from the planner while the device is cold, if its fallback would not be PostgreSQL's whole plan.
//!
//! Such a scan lies below an Append, a join or an aggregate, or in a subquery. PostgreSQL alone could have run those in
//! parallel together with the scan, which it cannot do above a node of ours that falls back.

use super::planning::Pushdown;
use super::spec::{Origin, PathSpec};
use super::table::Scan;
use crate::device::{IndexColumns, crowd};
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::{cost, indexes};
use crate::pg::executor::custom;
use crate::pg::executor::statement::is_only_explained;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::{client, index, settings};

/// Gives back the scans of a table without members, or none.
pub fn unless_cold(rel: Rel, paths: Vec<Path>) -> Vec<Path> {
    let (table, level) = (rel.top_parent(), rel.level());
    let is_whole_plan = (level.is_top() || level.is_limited())
        && table == rel
        && rel.is_whole()
        && !level.is_grouped()
        && !level.is_distinct();
    if is_whole_plan || !settings::allows_sequential_scans() || !settings::FALLBACK.get() {
        return paths;
    }
    let Some(best) = paths.iter().copied().max_by(|&a, &b| custom::penalty(a).total_cmp(&custom::penalty(b)))
    else {
        return paths;
    };
    // Each partition's scan would wait for its own sake alone, but the others gain as much by a loader.
    let leaf_penalty = cost::least_time(custom::penalty(best));
    let penalty = cost::least_time(custom::penalty(best) * (table.rows() / rel.rows().max(1.0)).max(1.0));
    let wait = client::profile().opening * 2;
    if leaf_penalty.is_zero()
        || leaf_penalty > wait
        || is_only_explained()
        || client::is_ready()
        || !crowd::may_fall_back(penalty, wait)
    {
        return paths;
    }
    let spec: PathSpec = custom::notes::<Scan>(best).expect("it is a scan")[0].unpacked();
    for index in rel.indexes(index::estimator()) {
        declined::record(index, Use::Scan, &Reason::Cold);
        if matches!(spec.origin, Origin::Index(oid) if oid == index.oid().to_u32()) {
            let pushdown = Pushdown::new(
                rel,
                Some(index),
                true,
                &indexes::columns_of(index),
                &rel.clauses(rel.least_outer()),
            );
            declined::record_cold(level, IndexColumns::of(index.oid().to_u32(), &pushdown.tree), penalty);
        }
    }
    Vec::new()
}
