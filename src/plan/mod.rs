//! Translates PostgreSQL's expression nodes into a [`Plan`], which names columns and operands but no values.

pub mod aggregation;
mod averages;
pub mod breakpoints;
pub mod buckets;
pub mod clock;
mod comparisons;
pub mod components;
mod conditions;
pub mod expression;
mod functions;
pub mod joins;
pub mod json;
pub mod key;
mod lookups;
pub mod operand;
pub mod operators;
mod path_condition;
mod prefixes;
pub mod purity;
mod quotients;
mod rounding;
mod scalars;
mod shifts;
mod spans;
pub mod statistics;
pub mod test;
mod times;
pub mod translate;

use opencl_ext_core::plan::Tree;
use serde::{Deserialize, Serialize};

/// A query for the device. It holds no pointer, so it survives copies of PostgreSQL's plan.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub tree: Tree,
    pub tests: Vec<test::Test>,
    pub operands: Vec<operand::Operand>,
    pub lookups: Vec<expression::Expression>,
    /// The sort keys of a top-N, where they have a built-in order.
    pub sorted_by: Vec<Option<key::Key>>,
}

impl Plan {
    /// A plan that has no tests, operands or look-ups.
    pub fn plain(tree: Tree) -> Self {
        let (tests, operands, lookups, sorted_by) = Default::default();
        Self { tree, tests, operands, lookups, sorted_by }
    }
}
