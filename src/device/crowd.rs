//! Limits how many of a server's statements fall back at once because the device is cold.
//!
//! A statement's penalty assumes that PostgreSQL's plan has the cores to itself. Fallbacks that run together share the cores,
//! whereas one wait makes the shared context ready for all. So each such statement holds a slot, and there are only as many
//! slots as penalties fit into the wait.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::time::{Duration, Instant};

use crate::pg::memory::Memory;
use crate::pg::{background, compat, parallel};
use crate::runtime_dir;

/// A statement that would have more slots than this is too quick to be counted.
const MOST_SLOTS: u32 = 64;

/// How long a statement queues while it can neither fall back nor start a worker, and how often it tries both.
const LONGEST_QUEUE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);
/// A timeout's setting divided by this bounds the queue too. How much of the timeout has passed is not considered.
const TIMEOUT_PARTS: u32 = 4;
/// After queueing in vain, a backend does not queue for this long. Else each rescan and each partition would queue anew.
const BACK_OFF: Duration = Duration::from_secs(300);

/// The running statement's claim to a slot, once it is counted. All its nodes share this.
struct Claim {
    /// How many slots it may choose from.
    slots: i32,
    held: Option<File>,
}

thread_local! {
    static CLAIM: RefCell<Option<Claim>> = const { RefCell::new(None) };
    static GAVE_UP: Cell<Option<Instant>> = const { Cell::new(None) };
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
    if begins_to_count(penalty, wait) {
        Memory::of_transaction().keep(UntilTransactionEnds);
        CLAIM.set(Some(Claim { slots: (wait.div_duration_f64(penalty) as i32).max(1), held: None }));
    }
    take_slot()
}

/// False if the statement needs a slot and none is free.
fn take_slot() -> bool {
    CLAIM.with_borrow_mut(|claim| match claim {
        Some(Claim { slots, held: held @ None }) => {
            // Without the runtime directory there is no device to wait for.
            let Ok(free) = runtime_dir::fallback_slot(*slots) else { return true };
            *held = free;
            held.is_some()
        }
        _ => true,
    })
}

/// Repeats `attempt` until it has found a worker, or until the statement is to fall back.
pub(super) fn queue<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let mut outcome = attempt();
    let has_given_up = GAVE_UP.get().is_some_and(|time| time.elapsed() < BACK_OFF);
    // The statement's own parallel workers would not end meanwhile.
    if outcome.is_some() || has_given_up || parallel::has_workers() {
        return outcome;
    }
    let since = Instant::now();
    let longest =
        compat::least_timeout().map_or(LONGEST_QUEUE, |time| LONGEST_QUEUE.min(time / TIMEOUT_PARTS));
    // This comes first, so that a statement that is cancelled here has queued in vain too.
    GAVE_UP.set(Some(since));
    while outcome.is_none() && !take_slot() {
        if since.elapsed() + POLL > longest {
            return None;
        }
        background::sleep(POLL);
        outcome = attempt();
    }
    GAVE_UP.set(None);
    outcome
}

/// Whether the running statement begins to count if it loses `penalty` by falling back, where the device needs `wait`.
pub(super) fn begins_to_count(penalty: Duration, wait: Duration) -> bool {
    CLAIM.with_borrow(Option::is_none) && !penalty.is_zero() && wait <= penalty.saturating_mul(MOST_SLOTS)
}

/// The statement is over.
pub fn leave() {
    CLAIM.set(None);
}
