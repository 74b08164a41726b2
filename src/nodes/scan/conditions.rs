//! Has PostgreSQL check a scan's conditions.

use std::cell::OnceCell;

use super::spec::{DEVICE_CONDITIONS, Placement};
use crate::pg::executor::evaluator::{Compiled, Evaluator};
use crate::pg::executor::privileges::User;
use crate::pg::executor::running::Running;
use crate::pg::nodes::node::Node;

struct Check {
    placement: Placement,
    node: Node,
    compiled: OnceCell<Compiled>,
}

/// All conditions, in the order in which they must be checked.
///
/// Each is compiled once, whichever rows it serves, and the plan node's own compiled filter is never run.
/// Two copies of a hashed subquery would not both learn that a parameter has changed.
pub struct Conditions {
    evaluator: Evaluator,
    user: User,
    checks: Vec<Check>,
    /// The indexes in `checks` of the conditions that the device does not decide.
    in_postgres: Vec<usize>,
}

impl Conditions {
    pub fn new(node: Running, placements: &[Placement]) -> Self {
        let (mut on_device, mut in_postgres) =
            (node.expressions(DEVICE_CONDITIONS).into_iter(), node.conditions().into_iter());
        let check = |&placement: &Placement| {
            let node = match placement {
                Placement::Device => on_device.next(),
                Placement::Both => on_device.next().and(in_postgres.next()),
                Placement::Postgres => in_postgres.next(),
            };
            Check { placement, node: node.expect("each condition is in the plan"), compiled: OnceCell::new() }
        };
        let checks: Vec<_> = placements.iter().map(check).collect();
        let in_postgres =
            (0..checks.len()).filter(|&index| checks[index].placement != Placement::Device).collect();
        Self { evaluator: node.evaluator(), user: node.user, checks, in_postgres }
    }

    /// Whether the row in focus passes. Unless it is `undecided`, it has passed the device's conditions.
    #[inline]
    pub fn hold(&self, undecided: bool) -> bool {
        if undecided {
            self.checks.iter().all(|check| self.passes(check))
        } else {
            self.first_hold(usize::MAX)
        }
    }

    /// Whether the row in focus passes those of the first `count` that the device does not decide.
    #[inline]
    pub fn first_hold(&self, count: usize) -> bool {
        self.first(count).all(|check| self.passes(check))
    }

    /// Whether the conditions that [`Self::first_hold`] checks can safely be checked twice for a row.
    pub fn first_are_repeatable(&self, count: usize) -> bool {
        !self.first(count).any(|check| check.node.is_volatile())
    }

    fn first(&self, count: usize) -> impl Iterator<Item = &Check> {
        self.in_postgres.iter().take_while(move |&&index| index < count).map(|&index| &self.checks[index])
    }

    fn passes(&self, check: &Check) -> bool {
        let compile = || self.user.acting(|| self.evaluator.compile_all(&[check.node]));
        self.evaluator.holds(*check.compiled.get_or_init(compile))
    }
}
