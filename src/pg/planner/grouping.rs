//! A query's GROUP BY, HAVING and aggregates, or its DISTINCT, as the planner has them.

use std::ffi::c_void;
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, Oid};

use super::limit::Limit;
use super::path::Path;
use super::rel::Rel;
use crate::pg::nodes::list::{integers, items, oids};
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

/// A deferrable key does not count, nor does that of a partitioned table before all its partitions have one.
fn has_primary_key_among(rel: Rel, keys: &[Node]) -> bool {
    let (table, relation, keys, mut constraints) =
        (rel.table(), rel.number(), Node::list(keys), ptr::null_mut());
    // SAFETY: the keys are expressions, and the last argument gets a list of constraints.
    unsafe {
        pg_guard_ffi_boundary(|| check_functional_grouping(table, relation, 0, keys, &mut constraints))
            && oids(constraints).all(|key| pg_sys::get_index_isvalid(pg_sys::get_constraint_index(key)))
    }
}

/// A GROUP BY with its aggregates, or a SELECT DISTINCT.
pub struct Grouping {
    /// The relation, or the join of several, whose rows are grouped.
    pub input: Rel,
    pub output: Rel,
    is_distinct: bool,
    /// The `SortGroupClause`s, the target list that they refer to, and the conditions of HAVING.
    clauses: *mut pg_sys::List,
    targets: *mut pg_sys::List,
    having: *mut pg_sys::List,
    /// What the groups must give.
    target: *mut pg_sys::PathTarget,
}

impl Grouping {
    /// Returns `None` at other stages, for DISTINCT ON, and if the input is a partition or is grouped itself.
    ///
    /// # Safety
    /// These are the arguments of the upper paths hook.
    pub unsafe fn new(
        root: *mut pg_sys::PlannerInfo,
        stage: pg_sys::UpperRelationKind::Type,
        (input, output): (*mut pg_sys::RelOptInfo, *mut pg_sys::RelOptInfo),
        extra: *mut c_void,
    ) -> Option<Self> {
        use pg_sys::RelOptKind::{RELOPT_BASEREL, RELOPT_JOINREL};
        use pg_sys::UpperRelationKind::{UPPERREL_DISTINCT, UPPERREL_GROUP_AGG};
        // SAFETY: the caller's promise. Both stages have an input, and the first has that kind of `extra`.
        unsafe {
            let query = &*(*root).parse;
            let (clauses, targets, having, target) = match stage {
                UPPERREL_GROUP_AGG => {
                    let extra = &*extra.cast::<pg_sys::GroupPathExtraData>();
                    (query.groupClause, extra.targetList, extra.havingQual.cast(), (*output).reltarget)
                }
                UPPERREL_DISTINCT if !query.hasDistinctOn && !query.hasTargetSRFs => {
                    let target = (*root).upper_targets[stage as usize];
                    (query.distinctClause, (*root).processed_tlist, ptr::null_mut(), target)
                }
                _ => return None,
            };
            matches!((*input).reloptkind, RELOPT_BASEREL | RELOPT_JOINREL).then_some(Self {
                input: Rel { root, raw: input },
                output: Rel { root, raw: output },
                is_distinct: stage == UPPERREL_DISTINCT,
                clauses,
                targets,
                having,
                target,
            })
        }
    }

    /// The GROUP BY, or else the DISTINCT, of a level that has been planned, for groups that must give `outputs`.
    pub fn of_level(input: Rel, is_distinct: bool, outputs: &[Node]) -> Self {
        let query = input.query();
        let (clauses, having) = if is_distinct {
            (query.distinctClause, ptr::null_mut())
        } else {
            (query.groupClause, query.havingQual.cast())
        };
        // SAFETY: both live as long as the planning.
        let (targets, target) = unsafe { ((*input.root).processed_tlist, pg_sys::create_empty_pathtarget()) };
        // SAFETY: it has just been made.
        unsafe { (*target).exprs = Node::list(outputs) };
        Self { input, output: input, is_distinct, clauses, targets, having, target }
    }

    pub fn has_grouping_sets(&self) -> bool {
        !self.input.query().groupingSets.is_null()
    }

    /// The position among [`Self::keys`] of each of these references to the target list.
    ///
    /// # Safety
    /// `references` is a list of integers.
    unsafe fn positions(&self, references: *mut pg_sys::List) -> Vec<usize> {
        // SAFETY: the caller's promise, and the clauses are of that struct.
        unsafe {
            let position = |reference: i32| {
                items::<pg_sys::SortGroupClause>(self.clauses)
                    .position(|clause| (*clause).tleSortGroupRef == reference as u32)
            };
            integers(references).map(|reference| position(reference).expect("it is a key")).collect()
        }
    }

    /// The positions of the keys in each grouping set. A plain GROUP BY has one set.
    pub fn sets(&self) -> Vec<Vec<usize>> {
        if !self.has_grouping_sets() {
            return vec![(0..self.keys().len()).collect()];
        }
        // SAFETY: by now the planner has expanded the sets into lists of references.
        unsafe { items(self.input.query().groupingSets).map(|set| self.positions(set)).collect() }
    }

    /// If `node` is a call of `grouping()`, the positions of its arguments among the keys. Without grouping sets it gives none,
    /// since the result is always 0 and the planner may have dropped such a key.
    pub fn grouping_arguments(&self, node: Node) -> Option<Vec<usize>> {
        // SAFETY: the struct is that of its tag.
        let positions = || unsafe { self.positions((*node.raw::<pg_sys::GroupingFunc>()).refs) };
        (node.tag() == pg_sys::NodeTag::T_GroupingFunc)
            .then(|| self.has_grouping_sets().then(positions).unwrap_or_default())
    }

    /// Each grouping expression, with its equality operator.
    pub fn keys(&self) -> Vec<(Node, Oid)> {
        // SAFETY: each clause refers to an entry of the target list.
        unsafe {
            let key = |clause: *mut pg_sys::SortGroupClause| {
                (Node::new(pg_sys::get_sortgroupclause_expr(clause, self.targets)), (*clause).eqop)
            };
            items(self.clauses).map(key).collect()
        }
    }

    /// The expressions that each group must give.
    pub fn outputs(&self) -> Vec<Node> {
        // SAFETY: it is a list of expressions.
        unsafe { Node::all((*self.target).exprs) }
    }

    /// The query's limit, if the groups go straight to it, or to the sort below it.
    pub fn limit(&self) -> Option<Limit> {
        Limit::of(self.input).filter(|_| self.is_distinct || self.input.query().distinctClause.is_null())
    }

    /// Adds a path that gives [`Self::outputs`].
    pub fn add_path(&self, path: Path) {
        // SAFETY: both live as long as the planning.
        unsafe { (*path.raw()).pathtarget = self.target };
        self.output.add_paths([path]);
    }

    /// Whether `keys` include the primary key of a column's table, and the rows that the query sees obey it.
    pub fn depends_on(&self, column: Node, keys: &[Node]) -> bool {
        let Kind::Var { relation, .. } = column.kind() else { return false };
        let Some(rel) = self.input.base_relations().find(|rel| rel.number() == relation) else {
            return false;
        };
        // A primary key is not unique across the tables that inherit from its table.
        let whole = !rel.entry().inh || rel.entry().relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE;
        // A partition's key may be deferrable although its parent's is not.
        let is_in_partitions = || {
            let columns: Vec<_> =
                keys.iter().copied().filter(|key| key.tag() == pg_sys::NodeTag::T_Var).collect();
            rel.leaves(&columns)
                .into_iter()
                .all(|(leaf, keys)| leaf == rel || has_primary_key_among(leaf, &keys))
        };
        whole && has_primary_key_among(rel, keys) && is_in_partitions() && rel.obeys_unique_indexes()
    }

    /// The conditions of HAVING in the order in which PostgreSQL checks them, which is the cheapest first.
    pub fn having(&self) -> Vec<Node> {
        // SAFETY: by now it is a list of conditions.
        let mut clauses = unsafe { Node::all(self.having) };
        // Costs are not negative, so their bits sort as they do.
        clauses.sort_by_cached_key(|&clause| self.input.evaluation_cost(&[clause]).per_tuple.to_bits());
        clauses
    }

    /// A copy of PostgreSQL's best path in the order of the query's ORDER BY, given its cheapest one.
    pub fn native_sorted_path(&self, cheapest: Path) -> Path {
        // SAFETY: the list is one of paths, and the keys live as long as the planning.
        let sorted = unsafe {
            let order = (*self.output.root).sort_pathkeys;
            Path::all((*self.output.raw).pathlist)
                .filter(move |path| pg_sys::pathkeys_contained_in(order, (*path.raw()).pathkeys))
        };
        let sorting = self.sorted(cheapest);
        Path::cheapest(sorted.filter_map(Path::copy).chain([sorting])).unwrap_or(sorting)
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
    pub fn native_path(&self) -> Option<Path> {
        // SAFETY: it is a list of paths.
        Path::cheapest(unsafe { Path::all((*self.output.raw).pathlist) })
    }
}
