//! Binds an aggregation.
//!
//! Each scan binds its segments as a [`Part`]. A [`Pass`] numbers the keys of several parts alike, so that they
//! fill one table of groups, whose slots a [`Layout`] reads. An [`Extraction`] turns the slots into columns for
//! the operators above. A [`Projection`] numbers the keys in the same way, but writes them out for each row.
//!
//! A [`View`] is a part with only some of its keys and aggregates. A [`follow_up`] pass goes over the rows again, with
//! what an earlier pass has found out about each group.

mod cells;
pub(super) mod coding;
mod columns;
mod decoding;
mod domain;
mod extraction;
mod fields;
mod first_rows;
mod follow_up;
mod grid;
mod internable;
mod interned;
mod layout;
mod listing;
mod modes;
mod moments;
mod packing;
mod part;
mod pass;
mod projection;
mod quantiles;
mod relation;
mod sizing;
mod unify;
mod view;

pub use coding::Coding;
pub use extraction::{Extraction, GroupSegment};
pub use follow_up::Run;
pub use layout::{Accumulated, Group, Layout};
pub use modes::Modes;
pub use moments::CentredSums;
pub use part::{Part, by_scale};
pub use pass::Pass;
pub use projection::Projection;
pub use quantiles::{Ranks, Sample};
pub use relation::RelationSegment;
pub use sizing::{Demand, Fit, Sizes};
pub use view::View;
