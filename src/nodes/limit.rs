//! How many rows the Limit above a node will ask for.

use crate::pg::custom::Running;
use crate::pg::eval::Operands;
use crate::pg::explain::Explain;
use crate::pg::node::Node;

pub struct Wanted {
    /// The count and any offset; none if the node has no limit.
    expressions: Vec<Node>,
    amounts: Operands,
}

impl Wanted {
    /// `list` is the place of those expressions in the plan.
    pub fn new(node: Running, list: usize) -> Self {
        let expressions = node.expressions(list);
        Self { amounts: Operands::new(node.evaluator(), &expressions), expressions }
    }

    /// `None` for all rows. The Limit has refused a negative amount by now.
    pub fn rows(&self) -> Option<u64> {
        let amounts = self.amounts.values();
        (*amounts.first()?).map(|_| {
            amounts.iter().flatten().fold(0u64, |sum, amount| sum.saturating_add(amount.value() as u64))
        })
    }

    pub fn explain(&self, explain: &Explain) {
        explain.sum(c"Device Limit", &self.expressions);
    }
}
