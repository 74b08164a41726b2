//! The expression of a look-up, in a form that survives copies of a plan.

use serde::{Deserialize, Serialize};

use super::breakpoints::Breakpoint;
use crate::pg::nodes::template::Frozen;
use crate::types::Type;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Subject {
    Column(Type),
    Side { side: usize, place: usize },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Expression {
    pub subject: Subject,
    pub operands: Vec<usize>,
    pub result: Type,
    /// This and the next are as in [`super::breakpoints::Breakpoints`].
    pub breakpoints: Vec<Breakpoint>,
    pub divides: bool,
    /// References to the subject and the operands, the expression of those, and the values of the breakpoints.
    pub nodes: Frozen,
}
