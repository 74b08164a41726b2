//! The expression of a look-up, in a form that survives copies of a plan.

use opencl_ext_core::bind::Delimited;
use serde::{Deserialize, Serialize};

use super::breakpoints::Breakpoint;
use super::buckets::Buckets;
use crate::pg::nodes::template::Frozen;
use crate::types::Type;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expression {
    /// The position of the column that it reads, which is its *subject*.
    pub column: usize,
    pub column_type: Type,
    /// If it reads only the first characters of a string, how many.
    pub prefix: Option<u32>,
    /// Otherwise, if it reads only the string's leading fields, which.
    pub delimited: Option<Delimited>,
    pub operands: Vec<usize>,
    pub result: Type,
    /// This field and `divides` are copied from [`super::breakpoints::Breakpoints`].
    pub breakpoints: Vec<Breakpoint>,
    pub divides: bool,
    pub buckets: Option<Buckets>,
    /// In order: a Var for the subject and for each operand, the expression over those Vars, and the
    /// expressions of the breakpoints.
    pub nodes: Frozen,
}
