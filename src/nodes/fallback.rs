//! PostgreSQL's own plan, which a node keeps for when the device cannot answer.

use std::time::Duration;

use super::cost;
use crate::device::{Alternative, Counters, IndexColumns};
use crate::error::{Error, Severity};
use crate::pg::executor::child::Child;
use crate::pg::executor::explain::Explain;
use crate::pg::executor::running::Running;
use crate::pg::report::notice;
use crate::settings;
use crate::stats::Outcome;

/// Whether a query that the planner has sent to the device may go on without it.
fn is_allowed() -> bool {
    settings::FALLBACK.get()
}

/// Describes the fallback of a node that reads these columns, unless falling back is not allowed.
pub fn alternative(penalty: Duration, columns: &dyn Fn() -> Vec<IndexColumns>) -> Option<Alternative<'_>> {
    is_allowed().then_some(Alternative::new(penalty, columns))
}

/// The reason to fall back after `error`, which is raised instead if that is not allowed.
pub fn reason_for(error: &Error, index: &str) -> String {
    match error.severity() {
        Severity::Limit => {}
        Severity::Fault if is_allowed() => {
            error.report(index).explain("The query goes on without the device.").warn()
        }
        _ => error.report(index).raise(),
    }
    error.to_string()
}

pub struct Fallback {
    node: Running,
    /// The fallback's index among the node's children.
    number: usize,
    /// It is started only when it is needed.
    child: Option<Child>,
    reason: Option<String>,
    permanent: bool,
    /// A child that has been started for another purpose, and that EXPLAIN does not show until it runs.
    hidden: Option<Child>,
}

impl Fallback {
    pub fn new(node: Running, number: usize) -> Self {
        Self { node, number, child: None, reason: None, permanent: false, hidden: None }
    }

    /// At least how much longer the fallback takes than a device that is ready.
    pub fn penalty(&self) -> Duration {
        cost::least_time(self.node.penalty())
    }

    /// Starts the child at once. EXPLAIN shows only the node at its bottom, unless the query falls back.
    pub fn start_hidden(&mut self) -> Child {
        let child = *self.hidden.insert(self.node.start_child(self.number));
        self.node.show_only(child.bottom());
        child
    }

    pub fn start(&mut self, reason: String) -> Child {
        // A node that is scanned many times would flood the log.
        if self.reason.is_none() && settings::LOG_FALLBACKS.get() {
            notice(format!("opencl_ext fell back to PostgreSQL's plan: {reason}")).log();
        }
        self.reason.get_or_insert(reason);
        *self.child.get_or_insert_with(|| {
            let hidden = self.hidden.take().inspect(|&child| self.node.show_only(child));
            let child = hidden.unwrap_or_else(|| {
                let child = self.node.user.acting(|| self.node.start_child(self.number));
                child.forget_parameters();
                child
            });
            self.permanent = child.has_hashed_subplan();
            child
        })
    }

    /// The child, if it has run and must also serve every rescan.
    ///
    /// The child has its own copy of each of the node's conditions. Two copies of a hashed subquery share one
    /// plan, and in some releases of PostgreSQL only the first to run learns that a parameter has changed.
    /// So they must not take turns.
    pub fn taken_for_good(&self) -> Option<Child> {
        self.child.filter(|_| self.permanent)
    }

    pub fn rescan(&self) {
        self.child.or(self.hidden).inspect(|child| child.rescan());
    }

    /// # Safety
    /// Afterwards the value is only dropped.
    pub unsafe fn end(&self) {
        // SAFETY: the caller's promise.
        self.child.or(self.hidden).inspect(|child| unsafe { child.end() });
    }

    /// Adds a node's work to its statement's. The counts are left out where they would reveal rows that row security hides.
    pub fn report(&self, counters: &Counters, is_secured: bool, outcome: &mut Outcome) {
        outcome.fallback = outcome.fallback.take().or_else(|| self.reason.clone());
        outcome.has_used_device |= counters.device.is_some();
        if !is_secured {
            outcome.kernel_time += counters.kernel_time;
            outcome.heap_fetches += counters.heap_fetches;
        }
    }

    pub fn explain(&self, explain: &Explain) {
        self.reason.as_ref().inspect(|reason| explain.text(c"Fallback", reason));
    }
}
