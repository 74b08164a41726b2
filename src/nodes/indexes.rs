//! Finds the indexes that a query could use.

use crate::pg::planner::rel::{IndexInfo, Rel};

/// The opencl indexes of a relation, or of its members.
pub fn indexes_of(rel: Rel) -> impl Iterator<Item = IndexInfo> {
    rel.leaves(&[]).into_iter().flat_map(|(leaf, _)| leaf.indexes(crate::index::estimator()))
}
