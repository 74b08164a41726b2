//! The planner's relations, indexes and conditions.

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, NodeTag, Oid};

use super::path::Path;
use crate::pg::nodes::list::items;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::storage::relation::Relation;

/// A relation of the query that is being planned: a table, a partition, a join or the result of grouping.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Rel {
    pub(super) root: *mut pg_sys::PlannerInfo,
    pub(super) raw: *mut pg_sys::RelOptInfo,
}

/// One of the ANDed conditions on a relation.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Clause(*mut pg_sys::RestrictInfo);

#[derive(Clone, Copy)]
pub struct IndexInfo {
    pub(super) raw: *mut pg_sys::IndexOptInfo,
    rel: Rel,
}

/// The relations whose current row a parameterised path needs.
#[derive(Clone, Copy)]
pub struct Outer(pub(super) pg_sys::Relids);

impl Clause {
    /// # Safety
    /// `list` is a list of `RestrictInfo` that outlives the wrappers.
    pub unsafe fn all(list: *mut pg_sys::List) -> Vec<Self> {
        // SAFETY: the caller's promise. Conditions that hold for all rows or none get a node of their own.
        unsafe {
            items::<pg_sys::RestrictInfo>(list)
                .filter(|&clause| !(*clause).pseudoconstant)
                .map(Self)
                .collect()
        }
    }

    pub(super) fn raw(self) -> *mut pg_sys::RestrictInfo {
        self.0
    }

    /// Whether it must not see the rows that `other` rejects.
    pub fn must_follow(self, other: Self) -> bool {
        // SAFETY: both live as long as the planning.
        unsafe { (*self.0).security_level > (*other.0).security_level && !(*self.0).leakproof }
    }

    pub fn node(self) -> Node {
        // SAFETY: a clause has its expression.
        unsafe { Node::new((*self.0).clause) }
    }
}

impl IndexInfo {
    fn data(&self) -> &pg_sys::IndexOptInfo {
        // SAFETY: it lives as long as the planning.
        unsafe { &*self.raw }
    }

    pub fn rel(self) -> Rel {
        self.rel
    }

    pub fn oid(self) -> Oid {
        self.data().indexoid
    }

    pub fn pages(self) -> f64 {
        self.data().pages.into()
    }

    pub fn rows(self) -> f64 {
        self.data().tuples
    }

    pub fn is_partial(self) -> bool {
        !self.data().indpred.is_null()
    }

    /// Whether the index has every row that the query wants.
    pub fn covers_query(self) -> bool {
        !self.is_partial() || self.data().predOK
    }

    /// Returns the conditions on the table that the index's predicate implies.
    pub fn implied(self) -> foldhash::HashSet<Clause> {
        if !self.is_partial() {
            return Default::default();
        }
        // SAFETY: both are lists of clauses.
        let [all, left] = unsafe {
            [(*self.data().rel).baserestrictinfo, self.data().indrestrictinfo].map(|list| Clause::all(list))
        };
        &foldhash::HashSet::from_iter(all) - &left.into_iter().collect()
    }

    /// Returns the columns and expressions that CREATE INDEX has listed.
    pub fn keys(self) -> Vec<Node> {
        // SAFETY: it is a target list.
        unsafe { Node::of_targets(self.data().indextlist) }
    }
}

impl Rel {
    /// # Safety
    /// `raw` is a relation of the query that `root` plans, and the wrapper is used only during that planning.
    pub unsafe fn new(root: *mut pg_sys::PlannerInfo, raw: *mut pg_sys::RelOptInfo) -> Self {
        Self { root, raw }
    }

    pub fn raw(self) -> *mut pg_sys::RelOptInfo {
        self.raw
    }

    pub(super) fn data(&self) -> &pg_sys::RelOptInfo {
        // SAFETY: it lives as long as the planning.
        unsafe { &*self.raw }
    }

    pub(super) fn entry(&self) -> &pg_sys::RangeTblEntry {
        assert!(self.number() > 0, "only a base relation has an entry");
        // SAFETY: a base relation has its entry.
        unsafe { &**(*self.root).simple_rte_array.add(self.number() as usize) }
    }

    pub fn query(&self) -> &pg_sys::Query {
        // SAFETY: it lives as long as the planning.
        unsafe { &*(*self.root).parse }
    }

    /// Returns the relation's index in the range table.
    pub fn number(self) -> u32 {
        self.data().relid
    }

    pub fn table(self) -> Oid {
        self.entry().relid
    }

    pub fn pages(self) -> f64 {
        self.data().pages.into()
    }

    pub fn tuples(self) -> f64 {
        self.data().tuples
    }

    pub fn rows(self) -> f64 {
        self.data().rows
    }

    pub fn all_visible_fraction(self) -> f64 {
        self.data().allvisfrac
    }

    pub fn is_sampled(self) -> bool {
        !self.entry().tablesample.is_null()
    }

    /// Whether the relation is one heap table, without partitions or children.
    pub fn is_heap(self) -> bool {
        let stored = matches!(self.entry().relkind as u8, pg_sys::RELKIND_RELATION | pg_sys::RELKIND_MATVIEW);
        self.entry().rtekind == pg_sys::RTEKind::RTE_RELATION
            && stored
            && !self.entry().inh
            && self.with_table(|table| table.is_heap())
    }

    pub fn with_table<T>(self, work: impl FnOnce(Relation) -> T) -> T {
        Relation::with(self.table(), pg_sys::NoLock, work)
    }

    /// Whether the planner has proved that the relation has no rows.
    pub fn is_empty(self) -> bool {
        // A call into PostgreSQL is dear for a small transaction, whose first path is mostly an index scan.
        let is_scanned = self.paths().next().is_some_and(|path| path.tag() == pg_sys::NodeTag::T_IndexPath);
        // SAFETY: it is a relation.
        !is_scanned && unsafe { pg_sys::is_dummy_rel(self.raw) }
    }

    /// Whether the query changes or locks rows, and so may have to recheck a newer version of one.
    pub fn may_recheck(self) -> bool {
        // SAFETY: it lives as long as the planning.
        let marks = unsafe { (*self.root).rowMarks };
        !marks.is_null()
            || !matches!(self.query().commandType, pg_sys::CmdType::CMD_SELECT | pg_sys::CmdType::CMD_INSERT)
    }

    /// Whether row security hides rows from this query.
    pub fn is_secured(self) -> bool {
        // SAFETY: it lives as long as the planning.
        unsafe { (*self.root).qual_security_level > 0 }
    }

    /// Whether `clause` may see only rows that have passed the conditions of a lower security level.
    pub fn is_untrusted(self, clause: Clause) -> bool {
        // SAFETY: it lives as long as the planning.
        unsafe { (*clause.0).security_level > self.data().baserestrict_min_security }
    }

    /// Whether `clause` comes from a policy of row security.
    pub fn is_policy(self, clause: Clause) -> bool {
        // SAFETY: both live as long as the planning.
        unsafe { (*clause.0).security_level < (*self.root).qual_security_level }
    }

    /// Returns the relation's usable indexes of one access method, which is identified by its cost estimator.
    pub fn indexes(self, estimator: usize) -> impl Iterator<Item = IndexInfo> + use<> {
        // SAFETY: it is a list of `IndexOptInfo`.
        let all = unsafe { items(self.data().indexlist) }.map(move |raw| IndexInfo { raw, rel: self });
        all.filter(move |index| {
            !index.data().hypothetical
                && index.data().amcostestimate.is_some_and(|function| function as usize == estimator)
        })
    }

    /// Returns the relation's conditions, and the join conditions that a path parameterised by `outer`
    /// checks.
    pub fn clauses(self, outer: Outer) -> Vec<Clause> {
        // SAFETY: both are lists of clauses.
        unsafe {
            let joined =
                self.parameters(outer).as_ref().map_or(ptr::null_mut(), |parameters| parameters.ppi_clauses);
            [Clause::all(self.data().baserestrictinfo), Clause::all(joined)].concat()
        }
    }

    /// Returns the relation's own conditions, with those that hold for all rows or none. Those of row security come first.
    pub fn restrictions(self) -> Vec<Clause> {
        // SAFETY: it is a list of clauses.
        unsafe {
            let mut all: Vec<_> =
                items::<pg_sys::RestrictInfo>(self.data().baserestrictinfo).map(Clause).collect();
            all.sort_by_key(|clause| ((*clause.0).security_level, (*clause.0).eval_cost.per_tuple.to_bits()));
            all
        }
    }

    /// Returns the relation's conditions and all its join conditions.
    pub fn all_clauses(self) -> Vec<Clause> {
        // SAFETY: both are lists of clauses.
        unsafe { [Clause::all(self.data().baserestrictinfo), Clause::all(self.data().joininfo)].concat() }
    }

    /// Estimates how many rows the relation returns for each row of `outer`.
    pub fn rows_for(self, outer: Outer) -> f64 {
        // SAFETY: it is NULL or the planner's own.
        unsafe { self.parameters(outer).as_ref() }.map_or(self.rows(), |parameters| parameters.ppi_rows)
    }

    pub fn add_paths(self, paths: impl IntoIterator<Item = Path>) {
        // SAFETY: the paths are this relation's.
        paths.into_iter().for_each(|path| unsafe { pg_sys::add_path(self.raw, path.0) });
    }

    pub fn parameters(self, outer: Outer) -> *mut pg_sys::ParamPathInfo {
        // SAFETY: `outer` includes the lateral references and excludes this relation.
        unsafe { pg_sys::get_baserel_parampathinfo(self.root, self.raw, outer.0) }
    }

    /// Returns the relations that every path of this one needs. Those are its lateral references, and usually
    /// there are none.
    pub fn least_outer(self) -> Outer {
        Outer(self.data().lateral_relids)
    }

    /// Returns each set of outer relations that would make a join condition on `columns` usable in a scan.
    pub fn useful_outers(self, mut columns: &[Node]) -> Vec<Outer> {
        #[pg_guard]
        unsafe extern "C-unwind" fn is_column(
            _root: *mut pg_sys::PlannerInfo,
            _rel: *mut pg_sys::RelOptInfo,
            _class: *mut pg_sys::EquivalenceClass,
            member: *mut pg_sys::EquivalenceMember,
            columns: *mut c_void,
        ) -> bool {
            // SAFETY: the argument is the slice below.
            unsafe { (*columns.cast::<&[Node]>()).contains(&Node::new((*member).em_expr)) }
        }
        let mut outers: Vec<Outer> = Vec::new();
        // SAFETY: the lists are of clauses, and the sets are copied before they change.
        unsafe {
            let mut clauses = Clause::all(self.data().joininfo);
            if self.data().has_eclass_joins {
                let (state, prohibited) = ((&raw mut columns).cast(), self.data().lateral_referencers);
                clauses.extend(Clause::all(pg_sys::generate_implied_equalities_for_column(
                    self.root,
                    self.raw,
                    Some(is_column),
                    state,
                    prohibited,
                )));
            }
            for clause in
                clauses.into_iter().filter(|clause| pg_sys::join_clause_is_movable_to(clause.0, self.raw))
            {
                let needed = pg_sys::bms_union((*clause.0).clause_relids, self.data().lateral_relids);
                let needed = pg_sys::bms_difference(needed, self.data().relids);
                if !needed.is_null() && !outers.iter().any(|outer| pg_sys::bms_equal(outer.0, needed)) {
                    outers.push(Outer(needed));
                }
            }
        }
        outers
    }

    /// Returns the expressions that the relation must output.
    pub fn outputs(self) -> Vec<Node> {
        // SAFETY: a relation has its target.
        unsafe { Node::all((*self.data().reltarget).exprs) }
    }

    /// Makes a reference to the relation's `ctid`.
    pub fn ctid(self) -> Node {
        let attribute = pg_sys::SelfItemPointerAttributeNumber as i16;
        // SAFETY: it returns a new node.
        unsafe {
            Node::new(pg_sys::makeVar(self.number() as i32, attribute, pg_sys::TIDOID, -1, Oid::INVALID, 0))
        }
    }

    /// Whether `node` has the same value for all rows of `relation` within one scan or, without one, for all groups.
    pub fn is_constant_in(relation: Option<u32>, node: Node) -> bool {
        let mut varies = |node: Node| match node.tag() {
            NodeTag::T_Var => relation
                .is_none_or(|wanted| matches!(node.kind(), Kind::Var { relation, .. } if relation == wanted)),
            tag => matches!(
                tag,
                NodeTag::T_Aggref
                    | NodeTag::T_GroupingFunc
                    | NodeTag::T_PlaceHolderVar
                    | NodeTag::T_SubPlan
                    | NodeTag::T_AlternativeSubPlan
                    | NodeTag::T_CurrentOfExpr
            ),
        };
        node.tag() == NodeTag::T_Const
            || !(node.contains(&mut varies)
                || node.uses_outer_subject()
                || node.is_volatile()
                || node.returns_set())
    }
}

impl Outer {
    pub fn is_empty(self) -> bool {
        self.0.is_null()
    }
}
