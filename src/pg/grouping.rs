//! A query's GROUP BY, HAVING and aggregates, as the planner has them.

use std::ptr;

use pgrx::pg_sys::{self, Oid};

use super::list::items;
use super::node::Node;
use super::path::Path;
use super::planner::Rel;

pub struct Grouping {
    /// The one relation whose rows are grouped.
    pub input: Rel,
    pub output: Rel,
    extra: *mut pg_sys::GroupPathExtraData,
}

impl Grouping {
    /// `None` unless the input is a base relation.
    ///
    /// # Safety
    /// These are the arguments of the upper paths hook at the grouping stage.
    pub unsafe fn new(
        root: *mut pg_sys::PlannerInfo,
        input: *mut pg_sys::RelOptInfo,
        output: *mut pg_sys::RelOptInfo,
        extra: *mut pg_sys::GroupPathExtraData,
    ) -> Option<Self> {
        // SAFETY: the caller's promise.
        let base = unsafe { (*input).reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL };
        base.then_some(Self { input: Rel { root, raw: input }, output: Rel { root, raw: output }, extra })
    }

    pub fn has_grouping_sets(&self) -> bool {
        !self.input.query().groupingSets.is_null()
    }

    /// Each grouping expression, with its equality operator.
    pub fn keys(&self) -> Vec<(Node, Oid)> {
        let query = self.input.query();
        // SAFETY: each clause refers to an entry of the target list.
        unsafe {
            let key = |clause: *mut pg_sys::SortGroupClause| {
                (
                    Node::new(pg_sys::get_sortgroupclause_expr(clause, (*self.extra).targetList)),
                    (*clause).eqop,
                )
            };
            items(query.groupClause).map(key).collect()
        }
    }

    pub fn having(&self) -> Vec<Node> {
        // SAFETY: by now it is a list of conditions.
        unsafe { Node::all((*self.extra).havingQual.cast()) }
    }

    pub fn estimate_groups(&self, keys: &[Node]) -> f64 {
        // SAFETY: they are expressions of this query.
        unsafe {
            pg_sys::estimate_num_groups(
                self.input.root,
                Node::list(keys),
                self.input.rows(),
                ptr::null_mut(),
                ptr::null_mut(),
            )
        }
    }

    /// PostgreSQL's best way to compute it.
    pub fn own_path(&self) -> Option<Path> {
        // SAFETY: it is a list of paths.
        Path::cheapest(unsafe { Path::all((*self.output.raw).pathlist) })
    }
}
