//! Plans the scan of a SQL function such as `cl_select`. That scan runs on the device whatever it costs, and has no
//! fallback.

use std::cell::Cell;
use std::ptr;

use pgrx::pg_sys;

use super::paths::outputs;
use super::planning::{Pushdown, heap_columns};
use super::spec::{Origin, PathSpec, Placement, Sink};
use super::table::Scan;
use crate::index;
use crate::nodes::indexes::columns_of;
use crate::pg::executor::custom::{self, Offer};
use crate::pg::executor::select::{Planned, Select};
use crate::pg::nodes::node::{Node, add_attributes};
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::pg::storage::relation::Relation;
use crate::pg::storage::snapshot::Snapshot;
use crate::plan::operators::type_of;

thread_local! {
    /// The query that a SQL function is planning for the device, and whether the function wants only an
    /// estimate.
    static EXPLICIT: Cell<(*const pg_sys::Query, bool)> = const { Cell::new((ptr::null(), false)) };
}

/// Plans a query so that it scans on the device whatever that costs, and fails if the device does.
pub fn plan_explicitly(select: &Select, estimates: bool) -> Planned {
    struct Restore((*const pg_sys::Query, bool));
    impl Drop for Restore {
        fn drop(&mut self) {
            EXPLICIT.set(self.0);
        }
    }
    let _restore = Restore(EXPLICIT.replace((select.raw(), estimates)));
    select.plan()
}

/// Whether a SQL function is planning the relation's query.
pub fn is_explicit(rel: Rel) -> bool {
    ptr::eq(EXPLICIT.get().0, rel.query())
}

/// The scan with the most conditions on the device: through an index, or else from the heap.
pub fn path(rel: Rel) -> Option<Path> {
    (!rel.is_empty() && rel.is_heap()).then_some(())?;
    let (outer, mut attributes) = (rel.least_outer(), Vec::new());
    let clauses = rel.clauses(outer);
    clauses.iter().for_each(|clause| add_attributes(clause.node(), rel.number(), &mut attributes));
    if outputs(rel).is_err() {
        return None;
    }
    attributes.retain(|&number| {
        heap_columns(rel, &[number]).first().is_some_and(|&column| type_of(column).is_some())
    });
    attributes.truncate(pg_sys::INDEX_MAX_KEYS as usize);
    // The conditions of row security do not count toward an index's score.
    let score = |index, columns: &[Node]| {
        let on_device = Pushdown::new(rel, index, false, columns, &clauses).except(Placement::Postgres);
        on_device.into_iter().filter(|&clause| !rel.is_secured() || rel.is_untrusted(clause)).count()
    };
    // Only the heap can tell an old snapshot whether rows are missing, and this scan has no fallback.
    let too_old = rel.with_table(|table| Snapshot::active().is_too_old_for(table));
    let indexed = rel
        .indexes(index::estimator())
        .filter(|index| index.covers_query() && !too_old)
        .filter(|index| {
            !Relation::with(index.oid(), pg_sys::NoLock, |relation| Snapshot::active().predates(relation))
        })
        .map(|index| (score(Some(index), &columns_of(index)), index.oid()));
    let origin = match indexed.max_by_key(|&(score, _)| score) {
        Some((1.., index)) => Origin::Index(index.to_u32()),
        _ if score(None, &heap_columns(rel, &attributes)) > 0 => Origin::Heap(attributes),
        _ => return None,
    };
    let estimates = EXPLICIT.get().1 && matches!(origin, Origin::Index(_));
    let notes =
        vec![Node::packed(&PathSpec::new(origin, if estimates { Sink::CountBounds } else { Sink::Rows }))];
    Some(custom::path::<Scan>(
        rel,
        Offer {
            outer: Some(outer),
            rows: rel.rows(),
            startup_cost: 0.0,
            total_cost: 0.0,
            children: Vec::new(),
            penalty: 0.0,
            notes,
        },
    ))
}
