//! The `opencl` index access method.

mod build;
pub mod check;
mod columns;
mod delete;
pub mod group;
mod hashes;
mod insert;
pub mod maintain;
mod method;
mod open;
mod options;
mod relation;
mod sealer;
pub mod segment;
mod shrink;
mod store;
pub mod tail;
mod vacuum;
pub mod view;

pub use columns::{MAX_COLUMNS, column_names, columns_of};
pub use method::{estimator, routine};
pub use open::OpenIndex;
pub use options::{ALL_BITS, declare_for_column};
pub use relation::Index;
pub use store::Store;

use crate::pg::database_worker;

pub fn init() {
    opencl_ext_core::interrupt::install(database_worker::check_for_interrupts);
    options::register();
    view::watch_invalidations();
}
