//! Custom plan nodes, the evaluation of expressions, EXPLAIN, and privileges.

pub mod callees;
pub mod custom;
pub mod evaluator;
pub mod explain;
pub mod privileges;
pub mod select;
