//! The operators, which the SQL functions and the plan nodes share. Each binds a plan to the segments of an
//! index, and runs the resulting programs on the device.

pub mod aggregate;
pub mod combine;
pub mod matches;
pub mod read;
mod segments;
pub mod select;
pub mod top_groups;
pub mod top_n;
mod visibility;
