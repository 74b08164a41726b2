//! A test of a column against an operand or another column.

use serde::{Deserialize, Serialize};

use super::operators::Predicate;
use crate::types::Type;

/// A column as an operator sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ColumnRef {
    pub stored: Type,
    pub seen_as: Type,
    /// The casts that are applied to the column, innermost first. `exact` says whether they all keep its
    /// value.
    pub casts: Vec<u32>,
    pub exact: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Against {
    /// If `any` is set, the operand is a list: under ANY for true, and under ALL for false.
    Operand {
        operand: usize,
        any: Option<bool>,
    },
    Column(ColumnRef),
}

/// A test selects the values for which `column op other` has the value `truth`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Test {
    pub side: ColumnRef,
    pub function: u32,
    pub collation: u32,
    pub predicate: Predicate,
    /// Whether the column is the operator's right side.
    pub commuted: bool,
    pub against: Against,
    pub truth: bool,
}
