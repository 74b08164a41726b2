//! A key that rows are grouped or sorted by.

use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::operators::type_of;
use crate::pg::fmgr::function::{defaults, is_deterministic, operator_function};
use crate::pg::fmgr::operator_class::{has_composite, trusted_class};
use crate::pg::nodes::node::Node;
use crate::types::Type;

/// How PostgreSQL finds equal values. A plan keeps the functions, since a composite type can lose them.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Matching {
    Hash {
        hash: u32,
        equal: u32,
    },
    /// The comparison function of a type that has no hash function that agrees with its equality.
    Order(u32),
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Key {
    pub key_type: Type,
    pub type_oid: u32,
    pub collation: u32,
    /// Whether values that differ in the index are always unequal in SQL. A difference in a number's display
    /// does not count.
    pub distinct: bool,
    pub matching: Matching,
}

impl Key {
    pub fn of(node: Node) -> Option<Self> {
        let key_type = type_of(node).filter(|_| trusted_class(node.type_oid()).is_some())?;
        let key = Self::of_type(key_type, node.collation())?;
        let distinct = key.distinct
            || (key_type == Type::Bpchar && node.type_modifier() >= 0 && is_deterministic(node.collation()));
        Some(Self { type_oid: node.type_oid().to_u32(), distinct, ..key })
    }

    /// `None` for a type whose values can be neither hashed nor sorted, or if [`Type::hash_ignores_collation`].
    pub fn of_type(key_type: Type, collation: Oid) -> Option<Self> {
        let class = Some(defaults(key_type.oid())).filter(|_| !key_type.hash_ignores_collation(collation))?;
        let matching = match (class.hash.to_u32(), class.compare.to_u32()) {
            (0, 0) => return None,
            // A field may be a `name` with a collation of its own, which its hash would ignore.
            (_, compare @ 1..) if key_type.is_other() && has_composite(key_type.oid()) => {
                Matching::Order(compare)
            }
            (0, compare) => Matching::Order(compare),
            (hash, _) => Matching::Hash { hash, equal: operator_function(class.equality).to_u32() },
        };
        let distinct = !key_type.is_opaque()
            || (key_type.has_bytewise_equality() && key_type != Type::Bpchar && is_deterministic(collation));
        Some(Self {
            key_type,
            type_oid: key_type.oid().to_u32(),
            collation: collation.to_u32(),
            distinct,
            matching,
        })
    }

    pub fn integer() -> Self {
        Self::of_type(Type::Int8, Oid::INVALID).expect("a bigint can be hashed")
    }
}
