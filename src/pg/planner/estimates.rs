//! What the planner estimates of a relation.

use std::ptr;

use pgrx::pg_sys::{self, Oid};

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

    fn with_statistics<T>(
        self,
        expression: Node,
        work: impl FnOnce(&mut pg_sys::VariableStatData) -> T,
    ) -> T {
        let mut statistics = pg_sys::VariableStatData::default();
        // SAFETY: it is an expression of this query, and its statistics are released as they say.
        unsafe {
            pg_sys::examine_variable(self.root, expression.raw(), 0, &mut statistics);
            let result = work(&mut statistics);
            if let Some(free) = statistics.freefunc.filter(|_| !statistics.statsTuple.is_null()) {
                pg_sys::ffi::pg_guard_ffi_boundary(|| free(statistics.statsTuple));
            }
            result
        }
    }

    /// How many distinct values an expression has in its whole table, and whether that is only a guess.
    pub fn distinct_values(self, expression: Node) -> (f64, bool) {
        self.with_statistics(expression, |statistics| {
            let mut guessed = false;
            // SAFETY: the planner has filled the struct.
            let count = unsafe { pg_sys::get_variable_numdistinct(statistics, &mut guessed) };
            (count, guessed || (statistics.statsTuple.is_null() && !statistics.isunique))
        })
    }

    /// The usual bytes of an expression's values.
    pub fn average_width(self, expression: Node) -> f64 {
        // SAFETY: the tuple is NULL or a row of pg_statistic.
        self.with_statistics(expression, |statistics| unsafe {
            let row = pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_statistic>(statistics.statsTuple)
                .as_ref();
            let usual = || pg_sys::get_typavgwidth(expression.type_oid(), expression.type_modifier());
            row.map_or_else(usual, |row| row.stawidth).into()
        })
    }

    /// Calls `visit` with an expression's most common values and the bounds of its histogram. It must not keep them.
    pub fn each_sampled_value(self, expression: Node, mut visit: impl FnMut(pg_sys::Datum)) {
        self.with_statistics(expression, |statistics| {
            let (row, values) = (statistics.statsTuple, pg_sys::ATTSTATSSLOT_VALUES as i32);
            for kind in [pg_sys::STATISTIC_KIND_MCV, pg_sys::STATISTIC_KIND_HISTOGRAM] {
                let mut slot = pg_sys::AttStatsSlot::default();
                // SAFETY: the row is one of pg_statistic, and the slot has so many values of its type.
                unsafe {
                    if !row.is_null()
                        && pg_sys::get_attstatsslot(&mut slot, row, kind as i32, Oid::INVALID, values)
                    {
                        let count =
                            if slot.valuetype == expression.type_oid() { slot.nvalues as usize } else { 0 };
                        (0..count).for_each(|at| visit(*slot.values.add(at)));
                        pg_sys::free_attstatsslot(&mut slot);
                    }
                }
            }
        })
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
