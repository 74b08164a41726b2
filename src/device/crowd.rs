//! Limits how many of a server's statements fall back at once because the device is cold.
//!
//! A statement's penalty assumes that PostgreSQL's plan has the cores to itself. Fallbacks that run together share the cores,
//! whereas one wait makes the shared context ready for all. So each such statement holds a slot, and there are only as many
//! slots as penalties fit into the wait.

use std::cell::Cell;
use std::fs::File;
use std::time::Duration;

use crate::pg::memory::Memory;
use crate::runtime_dir;

/// A statement that would have more slots than this is too quick to be counted.
const MOST_SLOTS: u32 = 64;

thread_local! {
    static SLOT: Cell<Option<File>> = const { Cell::new(None) };
}

/// Frees the slot when the transaction ends, for a statement that fails or is only planned.
struct UntilTransactionEnds;

impl Drop for UntilTransactionEnds {
    fn drop(&mut self) {
        leave();
    }
}

/// Whether a statement that loses `penalty` by falling back could be one too many, where the device needs `wait` or more.
pub(super) fn is_counted(penalty: Duration, wait: Duration) -> bool {
    !penalty.is_zero() && wait <= penalty.saturating_mul(MOST_SLOTS)
}

/// Whether the running statement may fall back and lose `penalty`, rather than `wait`. If so, it counts until [`leave`].
pub fn may_fall_back(penalty: Duration, wait: Duration) -> bool {
    if !is_counted(penalty, wait) {
        return true;
    }
    if let Some(held) = SLOT.take() {
        SLOT.set(Some(held));
        return true;
    }
    // A device cannot be reached without the runtime directory either.
    let Ok(free) = runtime_dir::fallback_slot((wait.div_duration_f64(penalty) as i32).max(1)) else {
        return true;
    };
    let Some(slot) = free else { return false };
    Memory::of_transaction().keep(UntilTransactionEnds);
    SLOT.set(Some(slot));
    true
}

/// The statement is over.
pub fn leave() {
    SLOT.take();
}
