//! The joins of a query's relations, as the planner has them.

use pgrx::pg_sys;

use super::path::Path;
use super::rel::Rel;
use crate::pg::compat;
use crate::pg::memory::Memory;
use crate::pg::nodes::list::items;
use crate::pg::nodes::node::Node;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JoinType {
    Inner,
    Left,
    Full,
    Semi,
    Anti,
}

/// One legal way to make a join of two smaller relations.
#[derive(Clone, Copy)]
pub struct Split {
    pub joined: Rel,
    pub sides: [Rel; 2],
    pub join_type: JoinType,
    clauses: *mut pg_sys::List,
}

impl Split {
    /// `None` for the mirror image of another call, for a join of partitions or of partial groups, and for one that GEQO only tries out.
    ///
    /// # Safety
    /// These are the arguments of the hook for a join's paths.
    pub unsafe fn new(
        root: *mut pg_sys::PlannerInfo,
        [joined, outer, inner]: [*mut pg_sys::RelOptInfo; 3],
        join_type: pg_sys::JoinType::Type,
        extra: *mut pg_sys::JoinPathExtraData,
    ) -> Option<Self> {
        let join_type = match join_type {
            pg_sys::JoinType::JOIN_INNER => JoinType::Inner,
            pg_sys::JoinType::JOIN_LEFT => JoinType::Left,
            pg_sys::JoinType::JOIN_FULL => JoinType::Full,
            pg_sys::JoinType::JOIN_SEMI => JoinType::Semi,
            pg_sys::JoinType::JOIN_ANTI => JoinType::Anti,
            _ => return None,
        };
        let [joined, outer, inner] = [joined, outer, inner].map(|raw| Rel { root, raw });
        // SAFETY: the caller's promise. GEQO's trials are in a context of their own.
        let (lasts, clauses) =
            unsafe { (pg_sys::CurrentMemoryContext == (*root).planner_cxt, (*extra).restrictlist) };
        (lasts && joined.is_join() && !compat::is_eagerly_aggregated(joined.data())).then_some(Self {
            joined,
            sides: [outer, inner],
            join_type,
            clauses,
        })
    }

    fn clauses(&self) -> impl Iterator<Item = &pg_sys::RestrictInfo> {
        // SAFETY: it is a list of clauses, which lives as long as the planning.
        unsafe { items::<pg_sys::RestrictInfo>(self.clauses).map(|clause| &*clause) }
    }

    /// The conditions that say which rows match, and those that filter the result of an outer or anti-join.
    pub fn conditions(&self) -> [Vec<Node>; 2] {
        let is_outer = !matches!(self.join_type, JoinType::Inner | JoinType::Semi);
        let mut conditions = [Vec::new(), Vec::new()];
        for clause in self.clauses() {
            // SAFETY: the sets and the expression live as long as the planning.
            unsafe {
                let filters = clause.is_pushed_down
                    || !pg_sys::bms_is_subset(clause.required_relids, self.joined.data().relids);
                conditions[usize::from(is_outer && filters)].push(Node::new(clause.clause));
            }
        }
        conditions
    }

    /// What share of all pairs of rows have equal keys: if the keys are independent, and if those between two tables are
    /// a composite key of the smaller.
    pub fn key_selectivities(&self) -> [f64; 2] {
        let selectivity = |clause: &pg_sys::RestrictInfo| {
            let known =
                if self.join_type == JoinType::Inner { clause.norm_selec } else { clause.outer_selec };
            let least = 1.0 / self.sides[0].rows().max(self.sides[1].rows()).max(1.0);
            if (0.0..=1.0).contains(&known) && matches!(self.join_type, JoinType::Inner | JoinType::Left) {
                known
            } else {
                least
            }
        };
        let keys = || self.clauses().filter(|clause| clause.can_join && !clause.mergeopfamilies.is_null());
        let independent = keys().map(selectivity).product::<f64>();
        let Some(tables) = keys().nth(1).map(|key| key.clause_relids) else { return [independent; 2] };
        // SAFETY: all are sets of relations.
        let (is_between_them, is_read) = unsafe {
            (keys().all(|key| pg_sys::bms_equal(key.clause_relids, tables)), |table: &Rel| {
                pg_sys::bms_is_member(table.number() as i32, tables)
            })
        };
        let sizes =
            self.joined.base_relations().filter(is_read).map(|table| table.tuples().max(table.rows()));
        let composite = if is_between_them { 1.0 / sizes.fold(f64::MAX, f64::min).max(1.0) } else { 0.0 };
        [independent, composite.min(keys().map(selectivity).fold(1.0, f64::min)).max(independent)]
    }
}

impl Rel {
    pub fn is_join(self) -> bool {
        self.data().reloptkind == pg_sys::RelOptKind::RELOPT_JOINREL
    }

    pub fn is_partitionwise(self) -> bool {
        let join = self.data();
        self.is_join()
            && !(join.part_scheme.is_null() || join.boundinfo.is_null() || join.part_rels.is_null())
            && join.nparts > 0
    }

    /// Whether it has all the relations of its query.
    pub fn is_whole(self) -> bool {
        // SAFETY: both live as long as the planning.
        unsafe {
            // This spares most queries a call. The array's first place is unused, so a size of two means one relation.
            let is_alone = (*self.root).simple_rel_array_size == 2
                && self.data().reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL;
            (is_alone || pg_sys::bms_is_subset((*self.root).all_baserels, self.data().relids))
                && self.data().top_parent_relids.is_null()
        }
    }

    /// The context that lasts as long as the planning.
    pub fn planner_memory(self) -> Memory {
        // SAFETY: it lives as long as the planning.
        unsafe { Memory::new((*self.root).planner_cxt) }
    }

    /// Whether its rows have all that `node` reads of the query's relations.
    pub fn supplies(self, node: Node) -> bool {
        let mut is_foreign = |part: Node| match part.kind() {
            // SAFETY: it is a set of relations.
            crate::pg::nodes::node::Kind::Var { relation, .. } => unsafe {
                !pg_sys::bms_is_member(relation as i32, self.data().relids)
            },
            _ => false,
        };
        match self.placeholder(node) {
            // SAFETY: both are sets of relations.
            Some(placeholder) => unsafe { pg_sys::bms_is_subset(placeholder.ph_eval_at, self.data().relids) },
            None => !node.contains(&mut is_foreign),
        }
    }

    /// What the planner knows of an expression that must be computed below an outer join, if `node` is one.
    fn placeholder(&self, node: Node) -> Option<&pg_sys::PlaceHolderInfo> {
        // SAFETY: the struct is that of its tag, and the list is one of such infos.
        unsafe {
            let id = (node.tag() == pg_sys::NodeTag::T_PlaceHolderVar)
                .then(|| (*node.raw::<pg_sys::PlaceHolderVar>()).phid)?;
            items::<pg_sys::PlaceHolderInfo>((*self.root).placeholder_list)
                .map(|info| &*info)
                .find(|info| info.phid == id)
        }
    }

    /// The expression of a placeholder.
    pub fn held_by(self, node: Node) -> Option<Node> {
        // SAFETY: a placeholder has its expression.
        self.placeholder(node).map(|placeholder| unsafe { Node::new((*placeholder.ph_var).phexpr) })
    }

    /// The one of its outputs that is this Var or placeholder, whichever outer joins have nulled either.
    pub fn output_like(self, node: Node) -> Option<Node> {
        let id = |node| self.placeholder(node).map(|placeholder| placeholder.phid);
        let is_same = |&output: &Node| {
            output.plain() == node || id(output).is_some_and(|output_id| Some(output_id) == id(node))
        };
        self.outputs().into_iter().find(is_same)
    }

    /// Whether an outer join can put NULLs in place of this base relation's columns.
    pub fn is_nullable(self) -> bool {
        // SAFETY: the list is of that struct.
        unsafe {
            items::<pg_sys::SpecialJoinInfo>((*self.root).join_info_list).any(|special| {
                let has = |side| pg_sys::bms_is_member(self.number() as i32, side);
                match (*special).jointype {
                    pg_sys::JoinType::JOIN_SEMI => false,
                    join_type => {
                        has((*special).syn_righthand)
                            || (join_type == pg_sys::JoinType::JOIN_FULL && has((*special).syn_lefthand))
                    }
                }
            })
        }
    }

    /// Returns the base relations of the query that this relation belongs to.
    pub fn base_relations(self) -> impl Iterator<Item = Self> {
        self.all_relations().filter(|rel| rel.data().reloptkind == pg_sys::RelOptKind::RELOPT_BASEREL)
    }

    /// Returns the query's base relations together with their partitions, children and branches.
    pub(super) fn all_relations(self) -> impl Iterator<Item = Self> {
        // SAFETY: the array has that many entries, each NULL or a relation.
        let entries = unsafe { 0..(*self.root).simple_rel_array_size as usize };
        // SAFETY: as above.
        let all = entries.map(move |number| unsafe { *(*self.root).simple_rel_array.add(number) });
        all.filter(|raw| !raw.is_null()).map(move |raw| Self { raw, ..self })
    }

    /// An expression of the relation as SQL, for a message. That of a join must read only one of its tables.
    pub fn describe(self, expression: Node) -> String {
        let relation = expression.variables().first().and_then(|variable| match variable.kind() {
            crate::pg::nodes::node::Kind::Var { relation, .. } => {
                self.all_relations().find(|rel| rel.number() == relation)
            }
            _ => None,
        });
        let rel = if self.is_join() { relation } else { Some(self) };
        rel.map_or("an expression".into(), |rel| expression.describe(rel.table(), rel.number()))
    }

    /// Returns the relation's alias in the query.
    pub fn alias(self) -> String {
        // SAFETY: every entry has its names.
        unsafe { crate::pg::text::name((*self.entry().eref).aliasname) }
    }

    /// The name that the query has for one of a base relation's columns.
    pub fn column_name(self, attribute: i16) -> Option<String> {
        // SAFETY: every entry has its names, which are a list of strings.
        unsafe {
            let name = items::<pg_sys::String>((*self.entry().eref).colnames)
                .nth(usize::try_from(attribute - 1).ok()?)?;
            Some(crate::pg::text::name((*name).sval))
        }
    }

    /// Returns a copy of PostgreSQL's best path for the whole of a query's relations.
    pub fn native_path(self) -> Option<Path> {
        if !self.is_join() {
            return Some(self.native_scan(self.least_outer(), &self.outputs()));
        }
        self.best_path().copy().map(|serial| self.or_parallel(serial, self.data().reltarget))
    }

    /// Adds a path after the planner has chosen among the others.
    pub fn add_late_path(self, path: Path) {
        self.add_paths([path]);
        // SAFETY: it has paths.
        unsafe { pg_sys::set_cheapest(self.raw) }
    }
}
