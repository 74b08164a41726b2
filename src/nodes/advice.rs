//! Advice that goes with the reason why an index has not served a query.

use crate::index::Index;

/// Adds to `reason` that REINDEX would help, if it would. That depends on all rows, so it must not be told to a
/// query from which row security hides some.
pub fn with_advice(reason: String, index: &Index) -> String {
    // An index that cannot be read is reported by the queries that use it.
    if !index.gains_by_reindex().unwrap_or(false) {
        return reason;
    }
    let name = index.relation().name();
    format!("{reason}; REINDEX would store the strings that \"{name}\" keeps as hashes in format 1")
}
