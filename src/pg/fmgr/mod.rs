//! Calls of functions, and the layout of their values.

pub mod array;
pub mod call;
pub mod function;
pub mod jsonb;
mod make;
pub mod operator_class;
