//! Limits how many of a server's statements fall back at once because the device is cold.
//!
//! A statement's penalty assumes that PostgreSQL's plan has the cores to itself. Fallbacks that run together share the cores,
//! whereas one wait makes the shared context ready for all. So each such statement holds a slot, and there are only as many
//! slots as penalties fit into the wait.

use std::cell::RefCell;
use std::fs::File;
use std::time::Duration;

use crate::pg::memory::Memory;
use crate::runtime_dir;

/// A statement that would have more slots than this is too quick to be counted.
const MOST_SLOTS: u32 = 64;

/// What has been decided for the running statement. It holds for all its nodes.
enum Verdict {
    FallsBack { _slot: File },
    Waits,
}

thread_local! {
    static VERDICT: RefCell<Option<Verdict>> = const { RefCell::new(None) };
}

/// Frees the slot when the transaction ends, for a statement that fails or is only planned.
struct UntilTransactionEnds;

impl Drop for UntilTransactionEnds {
    fn drop(&mut self) {
        leave();
    }
}

/// Whether the running statement may fall back and lose `penalty`, rather than `wait`. If so, it counts until [`leave`].
pub fn may_fall_back(penalty: Duration, wait: Duration) -> bool {
    if VERDICT.with_borrow(Option::is_none) && is_counted(penalty, wait) {
        // Without the runtime directory there is no device to wait for.
        let Ok(free) = runtime_dir::fallback_slot((wait.div_duration_f64(penalty) as i32).max(1)) else {
            return true;
        };
        Memory::of_transaction().keep(UntilTransactionEnds);
        VERDICT.set(Some(free.map_or(Verdict::Waits, |_slot| Verdict::FallsBack { _slot })));
    }
    VERDICT.with_borrow(|verdict| !matches!(verdict, Some(Verdict::Waits)))
}

/// Whether a statement that loses `penalty` by falling back takes a slot, where the device needs `wait`.
pub(super) fn is_counted(penalty: Duration, wait: Duration) -> bool {
    !penalty.is_zero() && wait <= penalty.saturating_mul(MOST_SLOTS)
}

/// The statement is over.
pub fn leave() {
    VERDICT.set(None);
}
