//! Expression trees and lists.

pub mod list;
mod make;
pub mod node;
pub mod template;
