//! What the planner estimates of a relation.

use std::ptr;

use pgrx::pg_sys;

use super::rel::{Clause, Rel};
use crate::pg::nodes::list::{items, list_of};
use crate::pg::nodes::node::Node;

impl Rel {
    /// The share of rows that pass these conditions.
    pub fn selectivity(self, clauses: &[Clause]) -> f64 {
        let list = list_of(clauses.iter().map(|clause| clause.raw()));
        // SAFETY: the list is one of this relation's clauses.
        unsafe {
            pg_sys::clauselist_selectivity(
                self.root,
                list,
                self.number() as i32,
                pg_sys::JoinType::JOIN_INNER,
                ptr::null_mut(),
            )
        }
    }

    /// Estimates how many distinct combinations of `expressions` occur in `rows` rows of the relation.
    pub fn groups_among(self, rows: f64, expressions: &[Node]) -> f64 {
        // SAFETY: they are expressions of this query.
        unsafe {
            pg_sys::estimate_num_groups(
                self.root,
                Node::list(expressions),
                rows,
                ptr::null_mut(),
                ptr::null_mut(),
            )
        }
    }

    /// How many distinct values an expression has in its whole table, and whether that is only a guess.
    pub fn distinct_values(self, expression: Node) -> (f64, bool) {
        let (mut statistics, mut guessed) = (pg_sys::VariableStatData::default(), false);
        // SAFETY: it is an expression of this query, and its statistics are released as they say.
        unsafe {
            pg_sys::examine_variable(self.root, expression.raw(), 0, &mut statistics);
            let count = pg_sys::get_variable_numdistinct(&mut statistics, &mut guessed);
            if let Some(free) = statistics.freefunc.filter(|_| !statistics.statsTuple.is_null()) {
                pg_sys::ffi::pg_guard_ffi_boundary(|| free(statistics.statsTuple));
            }
            (count, guessed || (statistics.statsTuple.is_null() && !statistics.isunique))
        }
    }

    /// Estimates the start-up cost and the cost for each row of evaluating `expressions`.
    pub fn evaluation_cost(self, expressions: &[Node]) -> pg_sys::QualCost {
        let mut cost = pg_sys::QualCost::default();
        // SAFETY: they are expressions of this query.
        unsafe { pg_sys::cost_qual_eval(&mut cost, Node::list(expressions), self.root) };
        cost
    }

    /// Returns the costs of a random and of a sequential page read in the relation's tablespace.
    pub fn page_costs(self) -> (f64, f64) {
        let (mut random, mut sequential) = (0.0, 0.0);
        // SAFETY: the pointers are to locals.
        unsafe { pg_sys::get_tablespace_page_costs(self.data().reltablespace, &mut random, &mut sequential) };
        (random, sequential)
    }

    /// Returns how many processes PostgreSQL would use to scan the relation.
    pub fn processes(self) -> f64 {
        // SAFETY: it is a list of paths.
        let workers = unsafe {
            items::<pg_sys::Path>(self.data().partial_pathlist).map(|path| (*path).parallel_workers).max()
        };
        1.0 + f64::from(workers.unwrap_or(0))
    }
}
