//! Binds a plan to segments. Constants become codes, and any test that a segment's minimum and maximum decide is
//! dropped.
//!
//! A condition becomes [`formula`]s and a scalar a [`term`]; [`compile`] writes both as a program.

mod aggregate;
mod binder;
mod compile;
mod components;
mod condition;
mod division;
mod entries;
mod extremes;
mod filter;
mod floats;
mod formula;
mod host;
mod images;
mod key_filter;
mod known;
mod lookup;
mod order;
mod prepare;
mod prepared;
mod ranks;
mod rounding;
mod runs;
mod scalar;
mod scope;
mod segment;
mod tables;
mod term;
mod values;

pub use aggregate::{
    Accumulated, CentredSums, Coding, Demand, Extraction, Fit, Group, GroupSegment, Layout, Modes, Part,
    Pass, Projection, Ranks, RelationSegment, Run, Sample, Sizes, View, by_scale,
};
pub use binder::Binder;
pub use compile::Program;
pub use condition::MAX_PAIRS;
pub use filter::Filter;
pub use host::{Delimited, Host, Verdict};
pub use images::Image;
pub use known::Runs;
pub use order::Runner;
pub use prepare::{FEW_ENTRIES, HOST_ENTRIES, Marking, Search};
pub use prepared::Room;
pub use scalar::MAX_FLOAT;
pub use segment::{Segment, link_of};
pub use tables::Tables;
pub use term::Chunk;
