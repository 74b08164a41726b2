//! Expression trees and lists.

pub mod list;
pub mod node;
pub mod template;
