//! Has PostgreSQL check a join's conditions for the rows that the device cannot decide.
//!
//! A join reaches rows in another order than PostgreSQL's own plan does, and reaches some that the plan would not.
//! So an error is caught and the query falls back, after which PostgreSQL raises it only if it meets it too.

use opencl_ext_core::Error::TooLarge;

use crate::error::Result;
use crate::pg::catch::{catch, is_about_values};
use crate::pg::executor::evaluator::{Compiled, Evaluator};
use crate::pg::nodes::node::Node;
use crate::pg::storage::slot::Slot;

pub struct Checker {
    evaluator: Evaluator,
    conditions: Compiled,
}

impl Checker {
    /// It allocates in the current context. The planner has admitted only functions whose errors can be caught.
    pub fn new(evaluator: Evaluator, conditions: &[Node]) -> Result<Self> {
        // SAFETY: the parameters are those of the plan's expressions.
        let is_set_later = |number| unsafe { evaluator.is_pending(number) };
        let mut is_pending = |part: Node| part.executor_parameter().is_some_and(is_set_later);
        if conditions.iter().any(|condition| condition.contains(&mut is_pending)) {
            return Err(TooLarge("only PostgreSQL can tell whether a row reaches a subquery").into());
        }
        Ok(Self { evaluator, conditions: evaluator.compile_all_here(conditions) })
    }

    pub fn passes(&self, row: Slot) -> Result<bool> {
        self.evaluator.focus(row);
        // SAFETY: the functions hold no resource when they raise, and nothing is kept of what they allocate.
        unsafe {
            let outcome = catch(is_about_values, || self.evaluator.holds(self.conditions));
            self.evaluator.row_memory().reset();
            outcome.map_err(|_| TooLarge("a condition raises an error for some row").into())
        }
    }
}
