//! Offers the scan to the planner.

use std::cell::Cell;
use std::ptr;

use pgrx::pg_sys;

use super::planning::{Division, Fusion, heap_columns};
use super::{Choice, Origin, Placement, Scan};
use crate::nodes::cost;
use crate::nodes::declined::{self, Reason, Use};
use crate::pg::custom::{self, Offer};
use crate::pg::node::{Node, add_attributes};
use crate::pg::path::Path;
use crate::pg::planner::{Clause, IndexInfo, Outer, Rel};
use crate::pg::select::{Planned, Select};
use crate::query::operators::type_of;
use crate::{index, settings};

const CTID: i16 = pg_sys::SelfItemPointerAttributeNumber as i16;
const TABLEOID: i16 = pg_sys::TableOidAttributeNumber as i16;

thread_local! {
    /// While it is planned, the query that a function has asked to run on the device, and whether
    /// that only estimates.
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

pub fn offer(rel: Rel) {
    let explicit = ptr::eq(EXPLICIT.get().0, rel.query());
    let mut indexes = rel.indexes(index::estimator()).peekable();
    if (indexes.peek().is_none() && !explicit) || rel.is_empty() || !rel.is_heap() {
        return;
    }
    if explicit {
        return rel.add_paths(explicit_path(rel, indexes));
    }
    // The fallbacks are copied before any path is added, since adding one frees those that it beats.
    let mut paths = Vec::new();
    for index in indexes {
        let offered = scan_paths(rel, index).map(|own| paths.extend(own));
        declined::record(index.oid(), Use::Scan, Some(&offered.err().unwrap_or(Reason::Dearer)));
    }
    rel.add_paths(paths);
}

/// The attributes that the scan must give, if it can be used at all.
fn admit(rel: Rel, index: IndexInfo) -> Result<Vec<i16>, Reason> {
    if !settings::ENABLED.get() {
        return Err(Reason::Disabled);
    }
    outputs(rel)
        .and_then(|attributes| if index.covers_query() { Ok(attributes) } else { Err(Reason::NotCovered) })
}

fn outputs(rel: Rel) -> Result<Vec<i16>, Reason> {
    if rel.is_sampled() {
        return Err(Reason::Sampled);
    }
    if rel.may_recheck() {
        return Err(Reason::ChangesRows);
    }
    let mut attributes = Vec::new();
    rel.outputs().into_iter().for_each(|node| add_attributes(node, rel.number(), &mut attributes));
    let outputs = attributes.len();
    rel.all_clauses()
        .into_iter()
        .for_each(|clause| add_attributes(clause.node(), rel.number(), &mut attributes));
    // Rows travel in a virtual slot, which has no tuple header.
    if attributes.iter().any(|&number| number < 0 && number != CTID && number != TABLEOID) {
        return Err(Reason::SystemColumn);
    }
    attributes.truncate(outputs);
    Ok(attributes)
}

fn divided(rel: Rel, index: IndexInfo, outer: Outer) -> Result<Division, Reason> {
    let mut division = Division::new(rel, Some(index), &index.columns(), &rel.clauses(outer));
    division.translator.excess.take().map_or(Ok(division), |limit| Err(Reason::TooLarge(limit)))
}

fn candidates(rel: Rel, index: IndexInfo, on_device: &[Clause]) -> f64 {
    (rel.tuples() * rel.selectivity(on_device)).min(index.rows()).max(1.0)
}

fn scan_paths(rel: Rel, index: IndexInfo) -> Result<Vec<Path>, Reason> {
    let mut attributes = admit(rel, index)?;
    if attributes.contains(&0) {
        attributes.retain(|&number| number < 0);
        attributes.extend(rel.with_table(|table| table.attributes()).iter().map(|own| own.number));
    }
    attributes.retain(|&number| number > 0);
    let mut columns = heap_columns(rel, &attributes);
    // WHERE CURRENT OF wants the address even where the query does not.
    attributes.push(CTID);
    columns.push(rel.ctid());
    let choice = Choice {
        origin: Origin::Index(index.oid().to_u32()),
        fallback: Some(attributes),
        fusion: None,
        estimates: false,
    };

    let (mut paths, mut own_conditions) = (Vec::new(), 0);
    for (outer, number) in
        std::iter::once(rel.least_outer()).chain(rel.useful_outers(&index.columns())).zip(0..)
    {
        let division = divided(rel, index, outer)?;
        let on_device = division.except(Placement::Postgres);
        if on_device.len() <= own_conditions {
            continue;
        }
        if number == 0 {
            own_conditions = on_device.len();
        }
        let candidates = candidates(rel, index, &on_device);
        let residual = rel.evaluation_cost(
            &division.except(Placement::Device).into_iter().map(Clause::node).collect::<Vec<_>>(),
        );
        let startup_cost = cost::device(index, on_device.len() as f64) + residual.startup;
        let pages = cost::heap_pages(rel, candidates, 1.0) * cost::serial_penalty(rel);
        let total_cost = startup_cost + pages + candidates * (2.0 * cost::units().1 + residual.per_tuple);
        let children = vec![rel.own_scan(outer, &columns)];
        let offer = Offer {
            outer: Some(outer),
            rows: rel.rows_for(outer),
            startup_cost,
            total_cost,
            children,
            notes: vec![Node::packed(&choice)],
        };
        paths.push(custom::path::<Scan>(rel, offer));
    }
    if paths.is_empty() { Err(Reason::NoCondition) } else { Ok(paths) }
}

/// The scan with the most conditions on the device: through an index, or else from the heap.
fn explicit_path(rel: Rel, indexes: impl Iterator<Item = IndexInfo>) -> Option<Path> {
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
    // Row security's own conditions make no index the better one.
    let score = |index, columns: &[Node]| {
        let on_device = Division::new(rel, index, columns, &clauses).except(Placement::Postgres);
        on_device.into_iter().filter(|&clause| !rel.is_secured() || rel.is_untrusted(clause)).count()
    };
    let indexed = indexes
        .filter(|index| index.covers_query())
        .map(|index| (score(Some(index), &index.columns()), index.oid()));
    let origin = match indexed.max_by_key(|&(score, _)| score) {
        Some((1.., index)) => Origin::Index(index.to_u32()),
        _ if score(None, &heap_columns(rel, &attributes)) > 0 => Origin::Heap(attributes),
        _ => return None,
    };
    let notes =
        vec![Node::packed(&Choice { origin, fallback: None, fusion: None, estimates: EXPLICIT.get().1 })];
    Some(custom::path::<Scan>(
        rel,
        Offer {
            outer: Some(outer),
            rows: rel.rows(),
            startup_cost: 0.0,
            total_cost: 0.0,
            children: Vec::new(),
            notes,
        },
    ))
}

/// A scan that aggregates on the device. It counts as giving no rows.
pub fn fused(rel: Rel, index: IndexInfo, fusion: &Fusion, expressions: &[Node]) -> Result<Path, Reason> {
    admit(rel, index)?;
    let mut division = divided(rel, index, rel.least_outer())?;
    if let Some(clause) = division.except(Placement::Device).first() {
        return Err(Reason::Expression(rel, clause.node(), "cannot be evaluated on the device"));
    }
    let aggregation = division.aggregation(rel, fusion, expressions);
    if let Some(limit) = division.translator.excess.take() {
        return Err(Reason::TooLarge(limit));
    }
    aggregation?;
    let operations =
        division.placed.len() as f64 + expressions.len() as f64 * rel.rows() / rel.tuples().max(1.0);
    let unsettled = 1.0 - rel.all_visible_fraction();
    let checked = candidates(rel, index, &division.except(Placement::Postgres)) * unsettled;
    // Only visibility is read of these rows, which is quicker than a scan's visit.
    let heap = cost::heap_pages(rel, checked, unsettled) * (cost::serial_penalty(rel) / 2.0).max(1.0)
        + checked * cost::units().0;
    let total_cost = cost::device(index, operations) + heap;
    let choice = Choice {
        origin: Origin::Index(index.oid().to_u32()),
        fallback: None,
        fusion: Some(fusion.clone()),
        estimates: false,
    };
    let notes = [&[Node::packed(&choice)], expressions].concat();
    Ok(custom::path::<Scan>(
        rel,
        Offer { outer: None, rows: 1.0, startup_cost: total_cost, total_cost, children: Vec::new(), notes },
    ))
}
