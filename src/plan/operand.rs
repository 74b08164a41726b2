//! An operand is an expression that reads no row. [`crate::eval::operands`] says when it is evaluated.

use opencl_ext_core::plan::Condition;
use serde::{Deserialize, Serialize};

use crate::types::Type;

/// A condition on rows. PostgreSQL is sure to evaluate the operand for each row that passes it, and may do so
/// for others.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Guard {
    pub condition: Condition,
    /// The number of the scan's conditions that come before the operand. The row must also pass those of them
    /// that PostgreSQL checks.
    pub clauses: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operand {
    /// The operand's type or, for a list, the type of its elements.
    pub value_type: Type,
    /// Whether its functions hold no resource when they raise an error.
    pub catchable: bool,
    pub guard: Option<Guard>,
}
