//! Chooses the order of joins. PostgreSQL offers each legal way to split a join in two, and the cheapest for the device is
//! kept here, since `add_path` would discard a path that is only good as the input of another join.

use foldhash::HashMap;
use pgrx::pg_sys;

use crate::pg::planner::join::{JoinType, Split};
use crate::pg::planner::rel::Rel;
use crate::pg::planner::state::PlannerState;
use crate::plan::joins::{LEFT, RIGHT};
use crate::settings;

/// A pair costs more than a row that goes into a join, since it is written and its columns are gathered.
const PAIR_WEIGHT: f64 = 2.0;

/// The best way so far to make a join.
#[derive(Clone, Copy)]
pub struct Choice {
    pub split: Split,
    /// About how many pairs have equal keys, and how many rows the join gives.
    pub pairs: f64,
    pub rows: f64,
    /// How many rows the split and those below it handle, apart from its own result.
    work: f64,
}

type Splits = HashMap<*mut pg_sys::RelOptInfo, Choice>;

thread_local! {
    static SPLITS: PlannerState<Splits> = const { PlannerState::new() };
}

pub fn consider(split: Split) {
    if !settings::ENABLED.get() {
        return;
    }
    PlannerState::with(&SPLITS, split.joined.planner_memory(), |splits| {
        let side = |side: Rel| match side.is_join() && !side.is_empty() {
            true => splits.get(&side.raw()).map(|below| (below.rows, below.work + PAIR_WEIGHT * below.rows)),
            false => Some((side.rows(), 0.0)),
        };
        let [(left, left_work), (right, right_work)] = [side(split.sides[LEFT])?, side(split.sides[RIGHT])?];
        let (pairs, rows) = estimates(&split, [left, right]);
        let work = left + left_work + right + right_work + PAIR_WEIGHT * (pairs - rows).max(0.0);
        let choice = Choice { split, pairs: pairs.max(rows), rows, work };
        let best = splits.entry(split.joined.raw()).or_insert(choice);
        *best = Choice { rows: best.rows.max(rows), ..if work < best.work { choice } else { *best } };
        Some(())
    });
}

/// The pairs and the rows of a split whose sides have so many rows. PostgreSQL takes several keys to be independent, which
/// the columns of a composite key are not. A join that it finds tiny for that reason would come first, and be the largest.
fn estimates(split: &Split, sides: [f64; 2]) -> (f64, f64) {
    let (planned, [independent, composite]) = (split.joined.rows(), split.key_selectivities());
    let [left, right] = split.sides.map(|side| side.rows().max(1.0));
    let pairs = composite * sides[LEFT] * sides[RIGHT];
    let rows = match split.join_type {
        JoinType::Inner => pairs * (planned / (independent * left * right)).min(1.0),
        _ => planned * sides[LEFT] / left,
    };
    (pairs, rows.max(planned))
}

/// The best split of a join. There is none if a join below it has a condition that is checked only once.
pub fn best_split(rel: Rel) -> Option<Choice> {
    PlannerState::with(&SPLITS, rel.planner_memory(), |splits| splits.get(&rel.raw()).copied())
}
