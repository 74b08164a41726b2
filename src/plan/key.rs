//! A key that rows are grouped or sorted by.

use serde::{Deserialize, Serialize};

use super::operators::type_of;
use crate::pg::fmgr::function::{defaults, is_deterministic};
use crate::pg::nodes::node::Node;
use crate::types::Type;

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    pub key_type: Type,
    pub type_oid: u32,
    pub collation: u32,
    /// Whether values that differ in the index are always unequal in SQL. A difference in display scale does
    /// not count.
    pub distinct: bool,
}

impl Key {
    pub fn of(node: Node) -> Option<Self> {
        let key_type = type_of(node).filter(|_| defaults(node.type_oid()).built_in)?;
        let distinct = key_type != Type::Interval
            && (key_type != Type::Bpchar || node.type_modifier() >= 0)
            && is_deterministic(node.collation());
        Some(Self {
            key_type,
            type_oid: node.type_oid().to_u32(),
            collation: node.collation().to_u32(),
            distinct,
        })
    }

    pub fn integer() -> Self {
        Self { key_type: Type::Int8, type_oid: Type::Int8.oid().to_u32(), collation: 0, distinct: true }
    }
}
