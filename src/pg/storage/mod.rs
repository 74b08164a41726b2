//! Relations, their pages and tuples, and snapshots.

pub mod heap;
pub mod heap_page;
pub mod index_keys;
pub mod page;
pub mod relation;
pub mod slot;
pub mod snapshot;
pub mod temporary;
pub mod transactions;
pub mod truncation;
pub mod usage;
pub mod visibility_map;
pub mod wal;
