//! Where the scans of `cl_approx_count` leave their bounds, one scan for each partition.

use std::cell::Cell;

thread_local! {
    static BOUNDS: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

pub fn add(at_least: u64, at_most: u64) {
    let (low, high) = BOUNDS.get();
    BOUNDS.set((low + at_least, high + at_most));
}

/// The bounds that are added while `work` runs.
pub fn collect(work: impl FnOnce()) -> (u64, u64) {
    let outer = BOUNDS.take();
    work();
    BOUNDS.replace(outer)
}
