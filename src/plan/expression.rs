//! The expression of a look-up, in a form that survives copies of a plan.

use serde::{Deserialize, Serialize};

use super::breakpoints::Breakpoint;
use super::buckets::Buckets;
use crate::pg::nodes::template::Frozen;
use crate::types::Type;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Subject {
    /// The column's type, and its position in the index.
    Column(Type, usize),
    Side {
        side: usize,
        position: usize,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expression {
    pub subject: Subject,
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
