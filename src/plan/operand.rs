//! An operand is an expression that reads no row. [`crate::eval::operands`] says when it is evaluated.

use opencl_ext_core::plan::Condition;
use serde::{Deserialize, Serialize};

use crate::types::Type;

/// PostgreSQL evaluates the operand for each row that passes this, and perhaps for others.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Guard {
    pub condition: Condition,
    /// The row must also pass those of the scan's first so many conditions that PostgreSQL checks.
    pub clauses: usize,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operand {
    /// Its type, or that of its elements.
    pub own: Type,
    /// Whether its functions hold no resource when they raise an error.
    pub catchable: bool,
    pub guard: Option<Guard>,
}
