//! Custom plan nodes, the evaluation of expressions, EXPLAIN, and privileges.

pub mod callees;
pub mod child;
pub mod custom;
pub mod evaluator;
pub mod explain;
pub mod privileges;
pub mod running;
pub mod select;
pub mod sorter;
pub mod statement;
pub mod store;
