//! A query's UNION, INTERSECT and EXCEPT, once its branches have been planned.

use pgrx::pg_sys::SetOperation::{SETOP_EXCEPT, SETOP_INTERSECT, SETOP_UNION};
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::level::Level;
use super::path::Path;
use super::rel::Rel;
use crate::pg::nodes::list::{integers, items, list_of, oids};
use crate::pg::nodes::node::Node;
use crate::pg::{check_stack_depth, compat};

/// Whether a row is in the result, from the branches that have it.
pub enum Membership {
    Branch(usize),
    Union(Box<[Membership; 2]>),
    Intersect(Box<[Membership; 2]>),
    Except(Box<[Membership; 2]>),
}

/// Set operations whose result has each row once.
pub struct SetOperation {
    pub branches: Vec<Level>,
    pub membership: Membership,
    /// The columns of the result, as Vars of the first branch, and the operator that each is compared by.
    pub columns: Vec<(Node, Oid)>,
}

/// Adds the branches below `node`. `None` for an EXCEPT ALL, which must count the rows, or a branch that is not planned yet.
///
/// # Safety
/// `node` is a part of the set operations of the query that `root` plans.
unsafe fn membership(
    root: *mut pg_sys::PlannerInfo,
    node: *mut pg_sys::Node,
    branches: &mut Vec<Rel>,
) -> Option<Membership> {
    check_stack_depth();
    // SAFETY: the caller's promise. A part is an operation, or refers to an entry of the range table.
    unsafe {
        if (*node).type_ == NodeTag::T_RangeTblRef {
            let raw = *(*root).simple_rel_array.add((*node.cast::<pg_sys::RangeTblRef>()).rtindex as usize);
            branches.push((!raw.is_null()).then_some(Rel { root, raw })?);
            return Some(Membership::Branch(branches.len() - 1));
        }
        let operation = &*node.cast::<pg_sys::SetOperationStmt>();
        let sides = Box::new([
            membership(root, operation.larg, branches)?,
            membership(root, operation.rarg, branches)?,
        ]);
        match operation.op {
            SETOP_UNION => Some(Membership::Union(sides)),
            SETOP_INTERSECT => Some(Membership::Intersect(sides)),
            SETOP_EXCEPT if !operation.all => Some(Membership::Except(sides)),
            _ => None,
        }
    }
}

impl SetOperation {
    pub fn of(Level(root): Level) -> Option<Self> {
        // SAFETY: the level is being planned or has been. Its operation has a type, a modifier, a collation and a clause for each
        // column.
        unsafe {
            let top = (*(*root).parse).setOperations;
            let operation =
                top.cast::<pg_sys::SetOperationStmt>().as_ref().filter(|statement| !statement.all)?;
            (!(*root).hasRecursion && !(*root).simple_rel_array.is_null()).then_some(())?;
            let mut branches = Vec::new();
            let membership = membership(root, top, &mut branches)?;
            let types = oids(operation.colTypes)
                .zip(integers(operation.colTypmods))
                .zip(oids(operation.colCollations));
            let variable = |(((type_oid, modifier), collation), number)| {
                Node::variable(branches[0].number(), number, (type_oid, modifier, collation))
            };
            let equalities =
                items::<pg_sys::SortGroupClause>(operation.groupClauses).map(|clause| (*clause).eqop);
            let columns = types.zip(1..).map(variable).zip(equalities).collect();
            Some(Self {
                branches: branches.into_iter().map(Rel::subquery).collect::<Option<_>>()?,
                membership,
                columns,
            })
        }
    }

    /// Whether `rel` is its whole result, and not that of some of its branches.
    pub fn is_result(&self, rel: Rel) -> bool {
        // SAFETY: it is a set of relations.
        unsafe { pg_sys::bms_num_members(rel.data().relids) as usize == self.branches.len() }
    }
}

impl Rel {
    /// Adds a path for the result of set operations, which gives `columns`. The relation's own Vars belong to no table, so only
    /// an Append, which takes its input's columns by their position, can give those. The finished plan does without it.
    pub fn add_set_path(self, path: Path, columns: &[Node]) {
        // SAFETY: the columns have the types of the relation's.
        let append = unsafe {
            (*path.0).pathtarget = self.target(columns);
            compat::append_path(self.root, self.raw, list_of([path.0]))
        };
        self.add_paths([Path(append.cast())]);
    }
}
