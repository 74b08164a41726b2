//! Lets an indexed path into a jsonb value serve the other ways in which a query can write it.

mod conditions;
pub mod indexed_paths;
pub mod path;
