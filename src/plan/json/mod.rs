//! Lets an indexed path into a jsonb value serve the other ways in which a query can spell it.

mod conditions;
mod path;
pub mod spellings;
