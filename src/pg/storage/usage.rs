//! What the catalogue and the cumulative statistics say of a table's size, indexes and updates.

use pgrx::pg_sys::{self, Oid};

use super::relation::Relation;
use crate::pg::nodes::list::oids;
use crate::pg::text;

impl Relation<'_> {
    /// The planner's estimate of a table's rows.
    pub fn estimated_rows(self) -> f64 {
        let mut rows = 0.0;
        // SAFETY: the relation is open, and the widths are optional.
        unsafe { pg_sys::estimate_rel_size(self.raw(), std::ptr::null_mut(), &mut 0, &mut rows, &mut 0.0) };
        rows.max(0.0)
    }

    pub fn indexes(self) -> Vec<Oid> {
        // SAFETY: it returns a new list of OIDs.
        unsafe { oids(pg_sys::RelationGetIndexList(self.raw())).collect() }
    }

    pub fn is_partial_index(self) -> bool {
        // SAFETY: an open index has its catalogue row.
        unsafe {
            !pg_sys::heap_attisnull(
                (*self.raw()).rd_indextuple,
                pg_sys::Anum_pg_index_indpred as i32,
                std::ptr::null_mut(),
            )
        }
    }

    /// The rows that have been updated since the statistics were reset, and those of them that needed no index entry.
    pub fn updates(self) -> [f64; 2] {
        [pg_sys::pg_stat_get_tuples_updated, pg_sys::pg_stat_get_tuples_hot_updated].map(|function| {
            // SAFETY: each takes an OID and gives a bigint.
            let count = unsafe { pgrx::direct_function_call_as_datum(function, &[Some(self.oid().into())]) };
            count.map_or(0.0, |count| count.value() as f64)
        })
    }
}

pub fn namespace_name(namespace: Oid) -> String {
    // SAFETY: it returns NULL or a C string.
    unsafe { text::name(pg_sys::get_namespace_name_or_temp(namespace)) }
}
