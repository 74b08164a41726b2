//! Lets an indexed path into a jsonb value serve the other ways in which a query can spell it.

mod conditions;
pub mod path;
pub mod spellings;
