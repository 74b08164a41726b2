//! A query's ORDER BY and LIMIT, as the planner has them.

use pgrx::pg_sys::{self, NodeTag};

use super::rel::Rel;
use crate::pg::fmgr::function::defaults;
use crate::pg::fmgr::operator_class::trusted_class;
use crate::pg::nodes::list::items;
use crate::pg::nodes::node::Node;

/// A sort key in its type's built-in order, or the reverse.
#[derive(Clone, Copy)]
pub struct Sorting {
    pub node: Node,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Sorting {
    /// Returns the query's leading sort keys that use their type's default order, and whether the query has
    /// no others.
    pub fn of(rel: Rel) -> (Vec<Self>, bool) {
        // SAFETY: they are the query's.
        unsafe { Self::of_clauses(rel, rel.query().sortClause) }
    }

    /// # Safety
    /// `clauses` is a list of `SortGroupClause`s that refer to the query's target list.
    pub(super) unsafe fn of_clauses(rel: Rel, clauses: *mut pg_sys::List) -> (Vec<Self>, bool) {
        // SAFETY: the caller's promise.
        unsafe {
            let sorting = |clause: *mut pg_sys::SortGroupClause| {
                let node = Node::new(pg_sys::get_sortgroupclause_expr(clause, (*rel.root).processed_tlist));
                let operators = trusted_class(node.type_oid()).map(|_| defaults(node.type_oid()))?;
                let descending = [operators.less, operators.greater]
                    .iter()
                    .position(|&operator| operator == (*clause).sortop)?
                    == 1;
                Some(Self { node, descending, nulls_first: (*clause).nulls_first })
            };
            let clauses = items(clauses);
            let keys: Vec<_> = clauses.clone().map_while(sorting).collect();
            let all = keys.len() == clauses.len();
            (keys, all)
        }
    }
}

pub struct Limit {
    /// The leading sort keys that use their type's default order.
    pub keys: Vec<Sorting>,
    /// Whether `keys` are all the sort keys, and the query has no WITH TIES.
    pub complete: bool,
    /// The expressions of LIMIT and, if there is one, of OFFSET. They are safe to evaluate twice.
    pub amounts: Vec<Node>,
}

impl Limit {
    /// Returns the query's limit, unless a window function or a set-returning function lies between the
    /// grouping and the sort.
    pub(super) fn of(rel: Rel) -> Option<Self> {
        let query = rel.query();
        if query.hasWindowFuncs || query.hasTargetSRFs {
            return None;
        }
        // SAFETY: each is NULL or an expression.
        unsafe {
            let amounts: Vec<_> = std::iter::once(Node::optional(query.limitCount)?)
                .chain(Node::optional(query.limitOffset))
                .collect();
            let mut runs_a_query =
                |node: Node| matches!(node.tag(), NodeTag::T_SubPlan | NodeTag::T_AlternativeSubPlan);
            if amounts.iter().any(|amount| amount.is_volatile() || amount.contains(&mut runs_a_query)) {
                return None;
            }
            let (keys, all) = Sorting::of(rel);
            Some(Self {
                keys,
                complete: all && query.limitOption != pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES,
                amounts,
            })
        }
    }

    /// Returns the query's limit, if its rows are not grouped.
    pub fn on_rows(rel: Rel) -> Option<Self> {
        let level = rel.level();
        Self::of(rel)
            .filter(|_| !level.is_grouped() && !level.is_distinct() && rel.query().groupingSets.is_null())
    }

    /// Returns the query's limit, if the rows of `rel`, a table or a partition, go straight to the sort.
    pub fn on_scan(rel: Rel) -> Option<Self> {
        let mut limit = Self::on_rows(rel).filter(|_| rel.base_relations().count() == 1)?;
        // A branch of a UNION ALL may have another collation than the one that the query sorts by.
        let inherited = |key: &Sorting| {
            let node = rel.inherited(key.node);
            (node.collation() == key.node.collation()).then_some(Sorting { node, ..*key })
        };
        let keys: Vec<_> = limit.keys.iter().map_while(inherited).collect();
        (limit.complete, limit.keys) = (limit.complete && keys.len() == limit.keys.len(), keys);
        Some(limit)
    }

    /// How many rows the planner expects a limit on the scan to let through, if it can tell.
    pub fn estimate(rel: Rel) -> Option<f64> {
        // SAFETY: it lives as long as the planning.
        Some(unsafe { (*rel.root).limit_tuples }).filter(|&rows| rows >= 0.0)
    }
}
