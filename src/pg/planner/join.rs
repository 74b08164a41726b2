//! The join of all of a query's relations, as the planner has it.

use std::ffi::c_int;
use std::ptr;

use pgrx::pg_sys;
use pgrx::pg_sys::JoinType::{JOIN_ANTI, JOIN_SEMI};
use serde::{Deserialize, Serialize};

use super::path::Path;
use super::rel::{Clause, Rel};
use crate::pg::nodes::list::items;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::{compat, text};

unsafe extern "C-unwind" {
    fn geqo(
        root: *mut pg_sys::PlannerInfo,
        levels: c_int,
        rels: *mut pg_sys::List,
    ) -> *mut pg_sys::RelOptInfo;
    fn standard_join_search(
        root: *mut pg_sys::PlannerInfo,
        levels: c_int,
        rels: *mut pg_sys::List,
    ) -> *mut pg_sys::RelOptInfo;
}

/// Runs PostgreSQL's standard search for a join order, as the planner does when no hook is installed.
///
/// # Safety
/// These are the hook's arguments. An error jumps over the caller.
pub unsafe extern "C-unwind" fn own_search(
    root: *mut pg_sys::PlannerInfo,
    levels: c_int,
    rels: *mut pg_sys::List,
) -> *mut pg_sys::RelOptInfo {
    // SAFETY: the caller's promise.
    unsafe {
        if pg_sys::enable_geqo && levels >= pg_sys::geqo_threshold {
            geqo(root, levels, rels)
        } else {
            standard_join_search(root, levels, rels)
        }
    }
}

/// How a relation takes part in a join.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinType {
    Inner,
    /// The relation is the subquery of IN or EXISTS.
    Semi,
    /// The relation is the subquery of NOT EXISTS.
    Anti,
}

#[derive(Clone, Copy)]
pub struct Join(Rel);

/// Returns the set's member, if it has exactly one.
///
/// # Safety
/// `set` is a set of relations.
unsafe fn only(set: pg_sys::Relids) -> Option<u32> {
    let mut member = 0;
    // SAFETY: the caller's promise.
    unsafe { pg_sys::bms_get_singleton_member(set, &mut member) }.then_some(member as u32)
}

impl Join {
    /// Returns `None` unless `rel` joins all the relations of its query.
    pub fn new(rel: Rel) -> Option<Self> {
        // SAFETY: both live as long as the planning.
        let whole = unsafe { pg_sys::bms_is_subset((*rel.root).all_baserels, (*rel.raw).relids) };
        (rel.is_join() && whole).then_some(Self(rel))
    }

    pub fn rel(self) -> Rel {
        self.0
    }

    fn root(&self) -> &pg_sys::PlannerInfo {
        // SAFETY: it lives as long as the planning.
        unsafe { &*self.0.root }
    }

    pub fn members(self) -> Vec<Rel> {
        self.0.base_relations().collect()
    }

    /// Whether the query has only inner joins, and semi- and anti-joins against single relations, and no
    /// expression that must be evaluated at one particular join.
    pub fn is_plain(self) -> bool {
        let root = self.root();
        // SAFETY: the lists are of these structs.
        unsafe {
            let simple = |special: *mut pg_sys::SpecialJoinInfo| {
                matches!((*special).jointype, JOIN_SEMI | JOIN_ANTI)
                    && only((*special).syn_righthand).is_some()
            };
            items(root.join_info_list).all(simple)
                && items::<pg_sys::EquivalenceClass>(root.eq_classes).all(|class| !(*class).ec_broken)
                && root.placeholder_list.is_null()
                && !(root.hasLateralRTEs
                    && self.members().iter().any(|member| !member.least_outer().is_empty()))
                && !root.hasPseudoConstantQuals
        }
    }

    pub fn join_type(self, member: Rel) -> JoinType {
        // SAFETY: the list is of that struct.
        unsafe {
            let mut specials = items::<pg_sys::SpecialJoinInfo>(self.root().join_info_list);
            match specials.find(|&special| {
                pg_sys::bms_is_member(member.number() as i32, (*special).syn_righthand)
                    && matches!((*special).jointype, JOIN_SEMI | JOIN_ANTI)
            }) {
                None => JoinType::Inner,
                Some(special) if (*special).jointype == JOIN_SEMI => JoinType::Semi,
                Some(_) => JoinType::Anti,
            }
        }
    }

    /// Returns all conditions between the joined relations. Columns that are all equal to each other are each
    /// compared with the column of `centre`.
    pub fn clauses(self, centre: Rel) -> Vec<Clause> {
        let mut all = Vec::new();
        // SAFETY: the lists are of clauses, classes and their members, and the union is a new set.
        unsafe {
            for member in self.members() {
                all.extend(Clause::all((*member.raw).joininfo));
                if member.raw != centre.raw {
                    let (outer, inner) = ((*centre.raw).relids, member.raw);
                    let both = pg_sys::bms_union(outer, (*inner).relids);
                    all.extend(Clause::all(compat::implied_equalities(self.0.root, both, outer, inner)));
                }
            }
            for class in items::<pg_sys::EquivalenceClass>(self.root().eq_classes) {
                let members = items::<pg_sys::EquivalenceMember>((*class).ec_members)
                    .filter(|&member| !(*member).em_is_child);
                let owners: Vec<_> = members.map(|member| only((*member).em_relids)).collect();
                let radiates = !owners.contains(&None) && owners.contains(&Some(centre.number()));
                if !((*class).ec_has_const || radiates || only((*class).ec_relids).is_some()) {
                    all.extend(Clause::all((*class).ec_sources));
                }
            }
        }
        let mut seen = foldhash::HashSet::default();
        all.retain(|clause| seen.insert(clause.raw()));
        all
    }

    /// The one relation that `node` reads, if it reads just one.
    pub fn owner(self, node: Node) -> Option<u32> {
        // SAFETY: it is an expression of this query.
        unsafe { only(pg_sys::pull_varnos(self.0.root, node.raw())) }
    }

    /// The columns of a member that `expressions` read.
    pub fn columns_of(self, member: Rel, expressions: &[Node]) -> Vec<Node> {
        let mut columns = Vec::new();
        for expression in expressions {
            expression.contains(&mut |node| {
                let of_member =
                    matches!(node.kind(), Kind::Var { relation, .. } if relation == member.number());
                columns.extend((of_member && !columns.contains(&node)).then_some(node));
                false
            });
        }
        columns
    }

    /// Returns a copy of PostgreSQL's best path for the join.
    pub fn own_path(self) -> Option<Path> {
        // SAFETY: it has its target.
        self.0.best_path().copy().map(|serial| self.0.or_parallel(serial, unsafe { (*self.0.raw).reltarget }))
    }

    pub fn add_path(self, path: Path) {
        self.0.add_paths([path]);
        // SAFETY: it has paths.
        unsafe { pg_sys::set_cheapest(self.0.raw) }
    }
}

impl Clause {
    /// Whether the clause can be checked only after `rel` has been joined.
    pub fn needs(self, rel: Rel) -> bool {
        // SAFETY: it lives as long as the planning.
        unsafe { pg_sys::bms_is_member(rel.number() as i32, (*self.raw()).required_relids) }
    }

    /// Whether the clause filters the result of an outer or anti-join, rather than being the join's
    /// condition.
    pub fn is_pushed_down(self) -> bool {
        // SAFETY: it lives as long as the planning.
        unsafe { (*self.raw()).is_pushed_down }
    }
}

impl Rel {
    pub fn is_join(self) -> bool {
        // SAFETY: it lives as long as the planning.
        unsafe { (*self.raw).reloptkind == pg_sys::RelOptKind::RELOPT_JOINREL }
    }

    /// Returns the base relations of the query that this relation belongs to.
    pub fn base_relations(self) -> impl Iterator<Item = Self> {
        // SAFETY: the array has that many entries, each NULL or a relation.
        let all = unsafe {
            &*ptr::slice_from_raw_parts(
                (*self.root).simple_rel_array,
                (*self.root).simple_rel_array_size as usize,
            )
        };
        let base = |raw: &&*mut pg_sys::RelOptInfo| {
            // SAFETY: as above.
            unsafe { raw.as_ref() }.is_some_and(|rel| rel.reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL)
        };
        all.iter().filter(base).map(move |&raw| Self { raw, ..self })
    }

    /// Returns the relation's alias in the query.
    pub fn alias(self) -> String {
        // SAFETY: every entry has its names.
        unsafe { text::name((*self.entry().eref).aliasname) }
    }
}
