//! GROUP BY, and the operators above it.
//!
//! Each scan binds its segments as an [`Input`], and returns the rows that the device cannot decide. Those, and
//! the rows of any partition without the index, become groups in the backend's [`combine::Combiner`]. Then all inputs
//! fill one table on the device. A group that the backend has too is taken out of that table and merged, so what
//! is left there is complete, and HAVING, top-N or another aggregation can run on it.

mod above;
mod combine;
mod decoding;
mod groups;
mod hash;
mod input;
mod overlap;
mod records;
mod select;
mod sort;
mod source;
mod spool;

pub use above::{Consumer, Stage, run};
pub use combine::Shape;
pub(super) use decoding::decode_strings;
pub use groups::Groups;
pub use hash::TOO_MANY_TO_REGROUP;
pub(super) use hash::{Filled, HashAggregate, Rows};
pub use input::{Input, Origin, Partial};
pub(super) use input::{bind, find_undecided};
pub(super) use records::{all_records, decoded_records, each_pass, records};
pub use sort::Ranking;
pub use source::AggregateSource;
pub(super) use spool::Spool;
