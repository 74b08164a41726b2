//! A subquery in FROM whose rows a grouping reads.

use pgrx::pg_sys::{self, NodeTag};

use super::path::Path;
use super::rel::Rel;
use crate::pg::nodes::node::{Kind, Node};

pub struct Subquery {
    rel: Rel,
    /// The path that gives its rows, below any projection.
    pub path: Path,
    /// The subquery's target list.
    outputs: Vec<Node>,
}

impl Subquery {
    /// Finds `rel` below a path that groups it. `None` unless every row of [`Self::path`] reaches the grouping.
    pub fn below(grouping: Path, rel: Rel) -> Option<Self> {
        let is_plain = rel.data().reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL
            && rel.entry().rtekind == pg_sys::RTEKind::RTE_SUBQUERY
            && !rel.entry().inh
            && rel.data().baserestrictinfo.is_null()
            && rel.least_outer().is_empty();
        is_plain.then_some(())?;
        // SAFETY: each struct is that of its tag, and a subquery that has a scan has been planned.
        unsafe {
            let mut path = grouping.raw();
            while (*path).type_ != NodeTag::T_SubqueryScanPath {
                path = match (*path).type_ {
                    NodeTag::T_AggPath => (*path.cast::<pg_sys::AggPath>()).subpath,
                    NodeTag::T_GroupPath => (*path.cast::<pg_sys::GroupPath>()).subpath,
                    #[cfg(not(feature = "pg19"))]
                    NodeTag::T_UpperUniquePath => (*path.cast::<pg_sys::UpperUniquePath>()).subpath,
                    #[cfg(feature = "pg19")]
                    NodeTag::T_UniquePath => (*path.cast::<pg_sys::UniquePath>()).subpath,
                    NodeTag::T_SortPath | NodeTag::T_IncrementalSortPath => {
                        (*path.cast::<pg_sys::SortPath>()).subpath
                    }
                    NodeTag::T_ProjectionPath => (*path.cast::<pg_sys::ProjectionPath>()).subpath,
                    _ => return None,
                };
            }
            path = (*path.cast::<pg_sys::SubqueryScanPath>()).subpath;
            while (*path).type_ == NodeTag::T_ProjectionPath {
                path = (*path.cast::<pg_sys::ProjectionPath>()).subpath;
            }
            let outputs = Node::of_targets((*rel.data().subroot).processed_tlist);
            (!outputs.iter().any(|output| output.is_volatile())).then(|| Self {
                rel,
                path: Path::new(path),
                outputs,
            })
        }
    }

    /// The subquery's expression for one of its columns.
    pub fn output(&self, column: Node) -> Option<Node> {
        match column.kind() {
            Kind::Var { relation, attribute: number @ 1.. } if relation == self.rel.number() => {
                self.outputs.get(number as usize - 1).copied()
            }
            _ => None,
        }
    }
}
