//! A query's GROUP BY, HAVING and aggregates, as the planner has them.

use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use super::path::Path;
use super::rel::Rel;
use crate::pg::nodes::list::items;
use crate::pg::nodes::node::{Kind, Node};

unsafe extern "C-unwind" {
    fn check_functional_grouping(
        table: Oid,
        relation: u32,
        level: u32,
        keys: *mut pg_sys::List,
        constraints: *mut *mut pg_sys::List,
    ) -> bool;
}

pub struct Grouping {
    /// The relation, or the join of several, whose rows are grouped.
    pub input: Rel,
    pub output: Rel,
    extra: *mut pg_sys::GroupPathExtraData,
}

impl Grouping {
    /// Returns `None` if the input is a partition.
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
        let base = unsafe {
            matches!(
                (*input).reloptkind,
                pg_sys::RelOptKind::RELOPT_BASEREL | pg_sys::RelOptKind::RELOPT_JOINREL
            )
        };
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

    /// Whether `keys` include the primary key of a column's table.
    pub fn depends_on(&self, column: Node, keys: &[Node]) -> bool {
        let Kind::Var { relation, .. } = column.kind() else { return false };
        let Some(rel) = self.input.base_relations().find(|rel| rel.number() == relation) else {
            return false;
        };
        // A primary key is not unique across the tables that inherit from its table.
        let whole = !rel.entry().inh || rel.entry().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE;
        let (table, keys) = (rel.table(), Node::list(keys));
        // SAFETY: the keys are expressions, and the last argument gets a list.
        whole
            && unsafe {
                pg_guard_ffi_boundary(|| {
                    check_functional_grouping(table, relation, 0, keys, &mut ptr::null_mut())
                })
            }
    }

    pub fn having(&self) -> Vec<Node> {
        // SAFETY: by now it is a list of conditions.
        unsafe { Node::all((*self.extra).havingQual.cast()) }
    }

    /// Adds a sort above `path`, unless it already has the order of the query's ORDER BY.
    pub fn sorted(&self, path: Path) -> Path {
        // SAFETY: the path gives the keys that the query is sorted by.
        unsafe {
            let order = (*self.output.root).sort_pathkeys;
            if pg_sys::pathkeys_contained_in(order, (*path.raw()).pathkeys) {
                return path;
            }
            Path::new(pg_sys::create_sort_path(self.output.root, self.output.raw, path.raw(), order, -1.0))
        }
    }

    /// Marks `path` as having the order of the query's ORDER BY.
    pub fn declare_sorted(&self, path: Path) {
        // SAFETY: both live as long as the planning.
        unsafe { (*path.raw()).pathkeys = (*self.output.root).sort_pathkeys }
    }

    /// Returns PostgreSQL's cheapest path for the grouping.
    pub fn own_path(&self) -> Option<Path> {
        // SAFETY: it is a list of paths.
        Path::cheapest(unsafe { Path::all((*self.output.raw).pathlist) })
    }
}
