//! Binds an aggregation.
//!
//! Each scan binds its segments as a [`Part`]. A [`Pass`] numbers the keys of several parts alike, so that they
//! fill one table of groups, whose slots a [`Layout`] reads. An [`Extraction`] turns the slots into columns for
//! the operators above. A [`Projection`] numbers the keys in the same way, but writes them out for each row.

mod cells;
mod coding;
mod columns;
mod domain;
mod extraction;
mod fields;
mod interned;
mod layout;
mod packing;
mod part;
mod pass;
mod projection;
mod sizing;
mod spelling;
mod unify;

pub use coding::{Coding, RelationSegment};
pub use extraction::{Extraction, GroupSegment};
pub use layout::{Accumulated, Group, Layout};
pub use part::{Part, by_scale};
pub use pass::Pass;
pub use projection::Projection;
pub use sizing::{Demand, Fit, Sizes};
