//! Finds the indexes that a query could use.

use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::{IndexInfo, Rel};

/// The opencl indexes of a relation, or of its members.
pub fn indexes_of(rel: Rel) -> impl Iterator<Item = IndexInfo> {
    rel.leaves(&[]).into_iter().flat_map(|(leaf, _)| leaf.indexes(crate::index::estimator()))
}

/// The columns of an opencl index, as expressions of its relation.
pub fn columns_of(index: IndexInfo) -> Vec<Node> {
    crate::index::columns_of(&index.keys())
}

/// Whether a table that a relation's level of the query may read has an opencl index.
pub fn may_read_an_index(rel: Rel) -> bool {
    rel.level()
        .relations_with_subqueries()
        .into_iter()
        .any(|table| table.indexes(crate::index::estimator()).next().is_some())
}
