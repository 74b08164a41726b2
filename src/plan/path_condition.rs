//! Tracks the *path condition* during translation: what a row must pass for PostgreSQL to evaluate the current node.
//!
//! In `a > 0 AND b > (SELECT …)`, the path condition of the subquery is `a > 0`. It becomes that operand's guard.

use opencl_ext_core::plan::Condition;

use super::operand::Guard;

/// Each guard repeats all conditions before it, and may cost a launch.
const MAX_GUARDS: usize = 32;

#[derive(Default)]
pub struct PathCondition {
    /// A row that passes all these is sure to get here.
    conditions: Vec<Condition>,
    /// How many of the scan's ANDed conditions come before the current node.
    pub clauses: usize,
    guards: usize,
}

impl PathCondition {
    /// From here on, only rows that pass `condition` count.
    pub fn assume(&mut self, condition: Condition) {
        self.conditions.push(condition);
    }

    pub fn depth(&self) -> usize {
        self.conditions.len()
    }

    /// Drops the assumptions that were made since [`Self::depth`] returned `depth`.
    pub fn truncate(&mut self, depth: usize) {
        self.conditions.truncate(depth);
    }

    /// Whether the device could ever tell that a row gets here.
    pub fn can_be_shown(&self) -> bool {
        self.conditions.iter().all(|condition| condition.can_be_known(true))
    }

    /// Returns the guard for an operand at the current node, or `None` once there are too many guards.
    pub fn guard(&mut self) -> Option<Guard> {
        self.guards += 1;
        (self.guards <= MAX_GUARDS)
            .then(|| Guard { condition: Condition::All(self.conditions.clone()), clauses: self.clauses })
    }
}
