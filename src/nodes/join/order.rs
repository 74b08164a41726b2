//! Chooses the order of joins. PostgreSQL offers each legal way to split a join in two, and the cheapest for the device is
//! kept here, since `add_path` would discard a path that is only good as the input of another join.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use foldhash::HashMap;
use pgrx::pg_sys;

use crate::pg::planner::join::Split;
use crate::pg::planner::rel::Rel;
use crate::settings;

/// A pair costs more than a row that goes into a join, since it is written and its columns are gathered.
const PAIR_WEIGHT: f64 = 2.0;

/// For each join its best split, and how many rows that and the splits below it handle.
type Splits = HashMap<*mut pg_sys::RelOptInfo, (Split, f64)>;

thread_local! {
    /// By the memory context that the joins are in.
    static SPLITS: RefCell<ManuallyDrop<Vec<(pg_sys::MemoryContext, Splits)>>> = const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

/// Forgets the splits of a context, when that is reset.
struct Forget(pg_sys::MemoryContext);

impl Drop for Forget {
    fn drop(&mut self) {
        SPLITS.with_borrow_mut(|all| all.retain(|(context, _)| *context != self.0));
    }
}

pub fn consider(split: Split) {
    if !settings::ENABLED.get() {
        return;
    }
    let (memory, pairs) = (split.joined.planner_memory(), split.pairs().max(split.joined.rows()));
    if SPLITS.with_borrow(|all| all.iter().all(|(context, _)| *context != memory.raw())) {
        memory.keep(Forget(memory.raw()));
        SPLITS.with_borrow_mut(|all| all.push((memory.raw(), Splits::default())));
    }
    SPLITS.with_borrow_mut(|all| {
        let (_, splits) = all.iter_mut().find(|(context, _)| *context == memory.raw())?;
        let below = |side: &Rel| {
            Some(
                side.rows()
                    + if side.is_join() && !side.is_empty() { splits.get(&side.raw())?.1 } else { 0.0 },
            )
        };
        let work = split.sides.iter().map(below).sum::<Option<f64>>()? + PAIR_WEIGHT * pairs;
        splits
            .get(&split.joined.raw())
            .is_none_or(|&(_, least)| work < least)
            .then(|| splits.insert(split.joined.raw(), (split, work)))
    });
}

/// The best split of a join. There is none if a join below it has a condition that is checked only once.
pub fn best_split(rel: Rel) -> Option<Split> {
    SPLITS.with_borrow(|all| all.iter().find_map(|(_, splits)| Some(splits.get(&rel.raw())?.0)))
}
