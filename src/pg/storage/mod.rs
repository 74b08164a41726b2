//! Relations, their pages and tuples, and snapshots.

pub mod heap;
pub mod index_keys;
pub mod page;
pub mod relation;
pub mod slot;
pub mod snapshot;
pub mod temporary;
pub mod truncation;
pub mod visibility_map;
