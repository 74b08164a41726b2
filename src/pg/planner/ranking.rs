//! A query that wants only the first rows of each group: by DISTINCT ON, or by a limit on `row_number`, `rank` or `dense_rank`.

use pgrx::pg_sys::{self, NodeTag, SortGroupClause};

use super::limit::Sorting;
use super::rel::Rel;
use crate::pg::compat::run_conditions;
use crate::pg::fmgr::function::{defaults, function_name, operator_name};
use crate::pg::fmgr::operator_class::trusted_class;
use crate::pg::nodes::list::{items, list_of};
use crate::pg::nodes::node::{Kind, Node};

/// No row matters unless it has one of its group's `count` first values of the leading sort key.
pub struct Ranking {
    pub keys: Vec<Node>,
    pub sorting: Sorting,
    pub count: u64,
}

/// The greatest rank that passes a condition, if that compares it with a constant.
fn greatest_rank(operator: pg_sys::Oid, is_left: bool, other: Node) -> Option<u64> {
    let Kind::Const(Some(value)) = other.kind() else { return None };
    let bound = match other.type_oid() {
        pg_sys::INT2OID => (value.value() as i16).into(),
        pg_sys::INT4OID => (value.value() as i32).into(),
        pg_sys::INT8OID => value.value() as i64,
        _ => return None,
    };
    let greatest = match (operator_name(operator).as_str(), is_left) {
        ("<=", true) | (">=", false) => bound,
        ("<", true) | (">", false) => bound.saturating_sub(1),
        _ => return None,
    };
    Some(greatest.max(1) as u64)
}

/// The query's one window and the greatest rank that is wanted, if all its window functions are ranks.
fn limited_window(rel: &Rel) -> Option<(&pg_sys::WindowClause, u64)> {
    let mut functions = Vec::<*mut pg_sys::WindowFunc>::new();
    for target in rel.level().targets() {
        target.contains(&mut |node| {
            functions.extend((node.tag() == NodeTag::T_WindowFunc).then(|| node.raw()));
            false
        });
    }
    // SAFETY: the structs are those of their tags, and live as long as the planning.
    unsafe {
        let number = (**functions.first()?).winref;
        let is_rank = |&function: &*mut pg_sys::WindowFunc| {
            (*function).winref == number
                && ["row_number", "rank", "dense_rank"]
                    .contains(&function_name((*function).winfnoid).as_str())
        };
        functions.iter().all(is_rank).then_some(())?;
        let window = &*items::<pg_sys::WindowClause>(rel.query().windowClause)
            .find(|&clause| (*clause).winref == number)?;
        let conditions = run_conditions(window, &functions).into_iter();
        let ranks = conditions
            .filter_map(|(operator, is_left, other)| greatest_rank(operator, is_left, Node::new(other)));
        Some((window, ranks.min()?))
    }
}

impl Ranking {
    /// Returns it if the rows of `rel`, a table or a partition, go straight to the sort for it.
    pub fn on_scan(rel: Rel) -> Option<Self> {
        let (query, level) = (rel.query(), rel.level());
        let is_plain = (query.hasWindowFuncs || query.hasDistinctOn)
            && !(level.is_grouped() || query.hasTargetSRFs)
            && query.groupingSets.is_null()
            && rel.base_relations().count() == 1
            && !level.targets().into_iter().any(Node::is_volatile);
        let (grouped, sorted, count) = match is_plain.then_some(query.hasWindowFuncs)? {
            true => limited_window(&rel)
                .map(|(window, count)| (window.partitionClause, window.orderClause, count))?,
            false => (query.distinctClause, query.sortClause, 1),
        };
        // A branch of a UNION ALL may have another collation than the one that the query compares by.
        let inherited = |node: Node| {
            Some(rel.inherited(node)).filter(|inherited| inherited.collation() == node.collation())
        };
        // SAFETY: the clauses refer to the target list.
        unsafe {
            let key = |clause: *mut SortGroupClause| {
                let node = Node::new(pg_sys::get_sortgroupclause_expr(clause, (*rel.root).processed_tlist));
                let is_usual = trusted_class(node.type_oid()).is_some()
                    && defaults(node.type_oid()).equality == (*clause).eqop;
                inherited(node).filter(|_| is_usual)
            };
            let keys = items(grouped).map(key).collect::<Option<_>>()?;
            let is_key = |&clause: &*mut SortGroupClause| {
                items::<SortGroupClause>(grouped)
                    .any(|other| (*other).tleSortGroupRef == (*clause).tleSortGroupRef)
            };
            let first = list_of(items(sorted).find(|clause| !is_key(clause)));
            let sorting = *Sorting::of_clauses(rel, first).0.first()?;
            Some(Self { keys, sorting: Sorting { node: inherited(sorting.node)?, ..sorting }, count })
        }
    }
}
