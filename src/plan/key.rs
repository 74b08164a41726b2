//! A key that rows are grouped or sorted by.

use serde::{Deserialize, Serialize};

use super::operators::type_of;
use crate::pg::fmgr::function::{defaults, is_deterministic};
use crate::pg::nodes::node::Node;
use crate::types::Type;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    pub own: Type,
    pub type_oid: u32,
    pub collation: u32,
    /// Whether values that the index tells apart, other than by display, are never equal.
    pub distinct: bool,
}

impl Key {
    pub fn of(node: Node) -> Option<Self> {
        let own = type_of(node).filter(|_| defaults(node.type_oid()).built_in)?;
        let distinct = own != Type::Interval
            && (own != Type::Bpchar || node.type_modifier() >= 0)
            && is_deterministic(node.collation());
        Some(Self { own, type_oid: node.type_oid().to_u32(), collation: node.collation().to_u32(), distinct })
    }

    pub fn integer() -> Self {
        Self { own: Type::Int8, type_oid: Type::Int8.oid().to_u32(), collation: 0, distinct: true }
    }
}
