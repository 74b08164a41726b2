//! One level of a query, once it has been planned: a subquery in FROM, a WITH query, or the subquery of an expression.

use std::ffi::CStr;

use pgrx::pg_sys::{self, NodeTag, RTEKind, SubLinkType};

use super::rel::{Clause, Rel};
use crate::pg::nodes::list::{integers, items};
use crate::pg::nodes::node::Node;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Level(pub(super) *mut pg_sys::PlannerInfo);

/// A WITH query that is computed once for all its readers.
pub struct Cte {
    pub level: Level,
    pub is_shared: bool,
    /// The planner charges this to every path, whichever reads it.
    pub cost: f64,
}

pub enum SublinkKind {
    Exists,
    Scalar,
    /// The test reads the subquery's columns as these parameters.
    Any {
        test: Node,
        columns: Vec<usize>,
    },
}

/// The subquery of an expression.
pub struct Sublink {
    pub kind: SublinkKind,
    pub level: Level,
    /// The parameters that it reads, and their expressions in the query around it.
    pub arguments: Vec<(usize, Node)>,
}

impl Level {
    fn data(&self) -> &pg_sys::PlannerInfo {
        // SAFETY: it lives as long as the planning.
        unsafe { &*self.0 }
    }

    fn query(&self) -> &pg_sys::Query {
        // SAFETY: it lives as long as the planning.
        unsafe { &*self.data().parse }
    }

    /// The level of the subplan with this number, which is counted from 1.
    fn of_subplan(self, number: i32) -> Option<Self> {
        // SAFETY: it is a list of levels.
        unsafe { items((*self.data().glob).subroots) }.nth(usize::try_from(number - 1).ok()?).map(Self)
    }

    /// The join of all its relations, if it does no more with their rows than to group them and compute columns.
    pub fn input(self) -> Option<Rel> {
        let (query, root) = (self.query(), self.0);
        let is_plain = query.commandType == pg_sys::CmdType::CMD_SELECT
            && !(query.hasWindowFuncs
                || query.hasTargetSRFs
                || query.hasDistinctOn
                || self.data().hasRecursion)
            && [query.setOperations, query.limitCount, query.limitOffset].iter().all(|node| node.is_null())
            && [query.groupingSets, query.rowMarks, self.data().rowMarks].iter().all(|list| list.is_null())
            && !self.data().all_baserels.is_null()
            && !self.targets().into_iter().any(Node::is_volatile);
        // SAFETY: it is a list of relations.
        let joins = unsafe { items(self.data().join_rel_list) }.map(|raw| Rel { root, raw });
        is_plain.then(|| self.any().base_relations().chain(joins).find(|rel| rel.is_whole()))?
    }

    /// The expression of each of its columns.
    pub fn targets(self) -> Vec<Node> {
        // SAFETY: it is a target list.
        unsafe { Node::of_targets(self.data().processed_tlist) }
    }

    pub fn is_grouped(self) -> bool {
        self.query().hasAggs || self.data().hasHavingQual || !self.query().groupClause.is_null()
    }

    /// Whether the rows of its relations go straight to its grouping, or else to its DISTINCT.
    pub fn may_group(self) -> bool {
        let query = self.query();
        self.is_grouped() || !(query.hasDistinctOn || query.hasTargetSRFs || query.hasWindowFuncs)
    }

    pub fn has_limit(self) -> bool {
        !(self.query().limitCount.is_null() && self.query().limitOffset.is_null())
    }

    pub fn is_distinct(self) -> bool {
        !self.query().distinctClause.is_null()
    }

    /// The subquery that an expression of this level is, or whose result it is if that has no arguments.
    pub fn sublink(self, node: Node) -> Option<Sublink> {
        // SAFETY: each struct is that of its tag, and the lists are of subplans, of numbers and of expressions.
        unsafe {
            let subplan = match node.tag() {
                NodeTag::T_SubPlan => node.raw::<pg_sys::SubPlan>(),
                NodeTag::T_AlternativeSubPlan => {
                    items((*node.raw::<pg_sys::AlternativeSubPlan>()).subplans).next()?
                }
                _ => self.setter(node.executor_parameter()?)?,
            };
            let numbers = |list| integers(list).map(|number| number as usize);
            let kind = match (*subplan).subLinkType {
                SubLinkType::EXISTS_SUBLINK => SublinkKind::Exists,
                SubLinkType::EXPR_SUBLINK => SublinkKind::Scalar,
                SubLinkType::ANY_SUBLINK => SublinkKind::Any {
                    test: Node::new((*subplan).testexpr),
                    columns: numbers((*subplan).paramIds).collect(),
                },
                _ => return None,
            };
            let arguments = numbers((*subplan).parParam).zip(Node::all((*subplan).args)).collect();
            Some(Sublink { kind, level: self.of_subplan((*subplan).plan_id)?, arguments })
        }
    }

    fn setter(self, parameter: usize) -> Option<*mut pg_sys::SubPlan> {
        // SAFETY: the lists are of subplans and of numbers.
        unsafe {
            items::<pg_sys::SubPlan>(self.data().init_plans)
                .find(|&plan| integers((*plan).setParam).any(|set| set as usize == parameter))
        }
    }

    /// Whether one of its own subqueries sets this parameter, which can then be read only within its plan.
    pub fn sets(self, parameter: usize) -> bool {
        self.setter(parameter).is_some()
    }

    /// Itself, and all subqueries that have been planned so far.
    pub fn with_planned_subqueries(self) -> Vec<Self> {
        // SAFETY: it is a list of levels.
        let subplans = unsafe { items((*self.data().glob).subroots) }.map(Self);
        let (mut levels, mut next): (Vec<_>, _) =
            ([self].into_iter().chain(subplans.filter(|level| !level.0.is_null())).collect(), 0);
        while let Some(level) = levels.get(next).copied() {
            levels.extend(level.any().all_relations().filter_map(Rel::subquery));
            next += 1;
        }
        levels
    }

    /// The cost of one run of each subquery that the statement has planned by itself.
    pub fn cost_of_subplans(self) -> f64 {
        // SAFETY: it is a list of plans or NULLs.
        unsafe {
            let plans = items::<pg_sys::Plan>((*self.data().glob).subplans);
            plans.filter_map(|plan| plan.as_ref()).map(|plan| plan.total_cost).sum()
        }
    }

    /// The relations of those levels.
    pub fn relations_with_subqueries(self) -> Vec<Rel> {
        self.with_planned_subqueries().into_iter().flat_map(|level| level.any().all_relations()).collect()
    }

    /// A stand-in that knows only its level.
    fn any(self) -> Rel {
        Rel { root: self.0, raw: std::ptr::null_mut() }
    }

    pub fn base_relations(self) -> Vec<Rel> {
        self.any().base_relations().collect()
    }

    /// The conditions that read several of its relations, and those expressions of each that equal another's.
    pub fn join_conditions(self) -> Vec<Node> {
        // SAFETY: the lists are of those structs.
        unsafe {
            let clauses = self.any().base_relations().flat_map(|rel| Clause::all(rel.data().joininfo));
            let classes = items::<pg_sys::EquivalenceClass>(self.data().eq_classes).filter(|&class| {
                pg_sys::bms_num_members((*class).ec_relids) > 1 && !(*class).ec_sources.is_null()
            });
            let members = classes.flat_map(|class| items::<pg_sys::EquivalenceMember>((*class).ec_members));
            let members =
                members.filter(|&member| !(*member).em_is_child).map(|member| Node::new((*member).em_expr));
            clauses.map(Clause::node).chain(members).collect()
        }
    }

    /// Whether it is a subquery whose rows the query around it may join or group.
    pub fn is_joined_to_another(self) -> bool {
        !self.is_top() && self.input().is_some()
    }

    pub fn is_top(self) -> bool {
        self.data().parent_root.is_null()
    }

    /// The conditions of HAVING.
    pub fn having(self) -> Vec<Node> {
        // SAFETY: by now it is a list of conditions.
        unsafe { Node::all(self.query().havingQual.cast()) }
    }

    /// Whether its paths can be made into two plans. Making one changes what the planner knows of partitions, of locked rows,
    /// of grouping sets and of `min` and `max` by an index. Two plans would share the state of a subquery or of a recursion.
    fn can_be_planned_twice(self) -> bool {
        let (level, any) = (self.data(), self.any());
        // SAFETY: the lists are of relations and of their paths.
        let mut groupings = unsafe {
            items::<pg_sys::RelOptInfo>(
                level.upper_rels[pg_sys::UpperRelationKind::UPPERREL_GROUP_AGG as usize],
            )
            .flat_map(|rel| items::<pg_sys::Path>((*rel).pathlist))
            .map(|path| (*path).type_)
        };
        [level.append_rel_list, level.rowMarks, level.init_plans, self.query().groupingSets]
            .iter()
            .all(|list| list.is_null())
            && groupings.all(|tag| tag != NodeTag::T_MinMaxAggPath)
            && any.all_relations().all(|rel| {
                !rel.entry().self_reference && rel.subquery().is_none_or(Self::can_be_planned_twice)
            })
    }

    /// Whether only a certain number of its rows is wanted, as under EXISTS or LIMIT.
    pub fn is_limited(self) -> bool {
        self.data().tuple_fraction >= 1.0
    }

    /// Whether it may be the query of a cursor, whose `WHERE CURRENT OF` needs a plain scan.
    pub fn may_be_cursor(self) -> bool {
        self.data().query_level == 1 && self.data().tuple_fraction > 0.0 && self.query().limitCount.is_null()
    }
}

impl Rel {
    pub fn level(self) -> Level {
        Level(self.root)
    }

    pub fn is_table(self) -> bool {
        self.entry().rtekind == RTEKind::RTE_RELATION
    }

    /// Whether its rows are those of its partitions, children or branches.
    pub fn has_members(self) -> bool {
        self.entry().inh
    }

    /// Whether it is a view that hides rows from the conditions on it.
    pub fn is_barrier(self) -> bool {
        !self.is_join() && self.entry().security_barrier
    }

    pub fn subquery(self) -> Option<Level> {
        Some(Level(self.data().subroot)).filter(|level| !level.0.is_null())
    }

    pub fn cte(self) -> Option<Cte> {
        let entry =
            Some(self.entry()).filter(|entry| entry.rtekind == RTEKind::RTE_CTE && !entry.self_reference)?;
        let owner = (0..entry.ctelevelsup).fold(self.level(), |level, _| Level(level.data().parent_root));
        // SAFETY: that level has the WITH query, and the number of a plan for each. The names are C strings.
        unsafe {
            let mut all = items::<pg_sys::CommonTableExpr>(owner.query().cteList)
                .zip(integers(owner.data().cte_plan_ids));
            let (cte, number) =
                all.find(|&(cte, _)| CStr::from_ptr((*cte).ctename) == CStr::from_ptr(entry.ctename))?;
            let level = owner.of_subplan(number).filter(|_| !(*cte).cterecursive)?;
            let plan = items::<pg_sys::Plan>((*owner.data().glob).subplans).nth(number as usize - 1)?;
            Some(Cte { level, is_shared: (*cte).cterefcount > 1, cost: (*plan).total_cost })
        }
    }

    /// Whether PostgreSQL's path for it can serve a node of ours as well as that node's fallback, and gives the same rows
    /// to both.
    pub fn can_be_read_twice(self) -> bool {
        let is_repeatable = |(leaf, _): (Self, _)| {
            let entry = leaf.entry();
            let sources = [
                entry.subquery.cast(),
                entry.functions.cast(),
                entry.tablefunc.cast(),
                entry.values_lists.cast(),
            ];
            // SAFETY: each is NULL or a tree of nodes.
            let is_volatile =
                sources.into_iter().any(|source| unsafe { pg_sys::contain_volatile_functions(source) })
                    || leaf.restrictions().into_iter().any(|clause| clause.node().is_volatile());
            !(is_volatile || leaf.is_sampled() || entry.self_reference)
                && leaf.subquery().is_none_or(Level::can_be_planned_twice)
        };
        self.leaves(&[]).into_iter().all(is_repeatable)
    }
}
