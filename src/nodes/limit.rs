//! Works out how many rows the Limit above a node will ask for.

use crate::pg::executor::evaluator::{Compiled, Evaluator};
use crate::pg::executor::explain::Explain;
use crate::pg::executor::running::Running;
use crate::pg::nodes::node::Node;

pub struct Wanted {
    /// The count and any offset; none if the node has no limit.
    expressions: Vec<Node>,
    evaluator: Evaluator,
    amounts: Vec<Compiled>,
}

impl Wanted {
    /// `list` is the index of the limit's expressions among the plan's lists.
    pub fn new(node: Running, list: usize) -> Self {
        let (expressions, evaluator) = (node.expressions(list), node.evaluator());
        Self {
            amounts: expressions.iter().map(|&amount| evaluator.compile(amount)).collect(),
            evaluator,
            expressions,
        }
    }

    /// Returns the limit plus the offset, or `None` if all rows are wanted. The Limit node has already
    /// refused a negative amount.
    pub fn rows(&self) -> Option<u64> {
        let amounts: Vec<_> = self.amounts.iter().map(|&amount| self.evaluator.value(amount)).collect();
        (*amounts.first()?).map(|_| {
            amounts.iter().flatten().fold(0u64, |sum, amount| sum.saturating_add(amount.value() as u64))
        })
    }

    pub fn explain(&self, explain: &Explain) {
        explain.sum(c"Device Limit", &self.expressions);
    }
}
