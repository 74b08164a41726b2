//! Makes the paths of the scans that return rows: plain ones, top-N, and the first rows of each group.

use opencl_ext_core::plan::{AggregateFunction, FirstRows};
use pgrx::pg_sys;

use super::cold::unless_cold;
use super::planning::{Pushdown, TABLEOID, heap_columns};
use super::spec::{Origin, PathSpec, Placement, Sink, TopN};
use super::table::Scan;
use crate::nodes::baseline::Baseline;
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::indexes::columns_of;
use crate::nodes::{cost, estimates};
use crate::pg::executor::custom::{self, Offer};
use crate::pg::nodes::node::{Node, add_attributes};
use crate::pg::planner::limit::{Limit, Sorting};
use crate::pg::planner::path::Path;
use crate::pg::planner::ranking::Ranking;
use crate::pg::planner::rel::{Clause, IndexInfo, Outer, Rel};
use crate::plan::aggregation::Outline;
use crate::plan::key::Key;
use crate::plan::operators::{type_of, unlabelled};
use crate::{index, settings};

const CTID: i16 = pg_sys::SelfItemPointerAttributeNumber as i16;
/// The most distinct values that PostgreSQL sorts for a top-N scan.
const MAX_SORTED_ENTRIES: f64 = 200_000.0;
/// The first rows of each group take a launch for each rank.
const MAX_RANK: u64 = 100;

/// The scans through each index of a table without members.
pub fn of_leaf(rel: Rel) -> Vec<Path> {
    let mut paths = Vec::new();
    for index in rel.indexes(index::estimator()).filter(|_| rel.is_heap()) {
        let offered = scan_paths(rel, index).map(|scans| paths.extend(scans));
        declined::record(index, Use::Scan, &offered.err().unwrap_or(Reason::Dearer));
    }
    unless_cold(rel, paths)
}

/// Adds the scans of a relation that PostgreSQL has joined already, unless they cost more than the `whole` plan. Says whether
/// it has any.
pub fn add_late(rel: Rel, whole: Option<Path>) -> bool {
    if rel.is_empty() {
        return false;
    }
    if rel.has_members() {
        let members = rel.members(&[]).into_iter();
        let has_scan =
            members.map(|(member, _)| add_late(member, whole)).fold(false, |any, added| any | added);
        has_scan.then(|| rel.append_again());
        return has_scan;
    }
    if rel
        .cheapest()
        .is_some_and(|native| declined::record_if_quick(native, rel.indexes(index::estimator()), Use::Scan))
    {
        return false;
    }
    let has_scan = rel.paths().any(|path| custom::notes::<Scan>(path).is_some());
    let is_useful = |path: &Path| whole.is_none_or(|whole| path.is_cheaper_than(whole));
    has_scan || rel.add_spare_paths(of_leaf(rel).into_iter().filter(is_useful))
}

/// The attributes that the scan must give, if it can be used at all.
pub(super) fn admit(rel: Rel, index: IndexInfo) -> Result<Vec<i16>, Reason> {
    if !settings::ENABLED.get() {
        return Err(Reason::Disabled);
    }
    outputs(rel)
        .and_then(|attributes| if index.covers_query() { Ok(attributes) } else { Err(Reason::NotCovered) })
}

pub(super) fn outputs(rel: Rel) -> Result<Vec<i16>, Reason> {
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

pub(super) fn push_down(
    rel: Rel,
    index: IndexInfo,
    outer: Outer,
    deferred: &[Node],
) -> Result<Pushdown, Reason> {
    let mut pushdown =
        Pushdown::deferring(rel, Some(index), true, &columns_of(index), (&rel.clauses(outer), deferred));
    pushdown.translator.excess.take().map_or(Ok(pushdown), |limit| Err(Reason::TooLarge(limit)))
}

pub(super) fn candidates(rel: Rel, index: IndexInfo, pushdown: &Pushdown) -> f64 {
    (rel.tuples() * rel.selectivity(&pushdown.except(Placement::Postgres))).min(index.rows()).max(1.0)
}

/// How the device selects among the rows that pass the conditions.
#[derive(Clone, Copy)]
struct Selection {
    /// The share of the rows that is kept, the launches that this takes, and any further cost.
    share: f64,
    launches: f64,
    further: f64,
    /// What PostgreSQL's sort of the others would cost.
    spared: f64,
}

const ALL: Selection = Selection { share: 1.0, launches: 1.0, further: 0.0, spared: 0.0 };

/// A scan that fetches rows through an index, and has a fallback.
struct Fetching {
    rel: Rel,
    index: IndexInfo,
    spec: PathSpec,
    /// What the fallback gives.
    columns: Vec<Node>,
    /// For a top-N, the fallback if it gives its rows in the query's order.
    sorted_fallback: Option<Path>,
}

impl Fetching {
    fn new(rel: Rel, index: IndexInfo) -> Result<Self, Reason> {
        let mut attributes = admit(rel, index)?;
        if attributes.contains(&0) {
            attributes.retain(|&number| number < 0);
            attributes
                .extend(rel.with_table(|table| table.attributes()).iter().map(|attribute| attribute.number));
        }
        attributes.retain(|&number| number > 0);
        let mut columns = heap_columns(rel, &attributes);
        // WHERE CURRENT OF wants the address even where the query does not.
        attributes.push(CTID);
        columns.push(rel.ctid());
        let spec = PathSpec { fallback: Some(attributes), ..PathSpec::new(Origin::of(index), Sink::Rows) };
        Ok(Self { rel, index, spec, columns, sorted_fallback: None })
    }

    fn path(&self, outer: Outer, pushdown: &Pushdown, selection: Selection, notes: &[Node]) -> Path {
        let Selection { share, launches, further, spared } = selection;
        let Self { rel, index, .. } = *self;
        let candidates = (candidates(rel, index, pushdown) * share).max(1.0);
        let residual = rel.evaluation_cost(
            &pushdown.except(Placement::Device).into_iter().map(Clause::node).collect::<Vec<_>>(),
        );
        let startup_cost = cost::device(index, launches, pushdown.operations(), pushdown.translator.work)
            + cost::shortage(index.rows() * pushdown.operations(), 0.0)
            + further
            + residual.startup;
        let covered = pushdown.covered(rel);
        let fetched = covered.as_ref().map_or(1.0, |_| crate::nodes::visibility::checked_share(rel));
        let projection = covered.map_or(0.0, |(attributes, _)| {
            cost::projection(rel, index, candidates * (1.0 - fetched), &heap_columns(rel, &attributes))
        });
        let rows = cost::fetching(rel, candidates * fetched, fetched)
            + projection
            + candidates * (2.0 * cost::units().1 + residual.per_tuple);
        let native = rel.native_scan(outer, &self.columns);
        let baseline = Baseline::new(native);
        // Under its limit, a sorted fallback is over soon after its first row.
        let penalty = match self.sorted_fallback {
            Some(sorted) => {
                Baseline::new(sorted).penalty(startup_cost + rows + sorted.cost() - sorted.startup_cost())
            }
            None => baseline.penalty(startup_cost + rows - spared),
        };
        let startup_cost = startup_cost + baseline.correction();
        let mut total_cost = startup_cost + rows;
        // The planner sorts only the cheapest scan, however few rows another gives.
        if let Some(cheapest) =
            rel.cheapest().filter(|cheapest| spared > 0.0 && total_cost - spared < cheapest.cost())
        {
            total_cost = total_cost.min(cheapest.cost() * 0.98);
        }
        let offer = Offer {
            outer: Some(outer),
            rows: (rel.rows_for(outer) * share).round().max(1.0),
            startup_cost: startup_cost.min(total_cost),
            total_cost,
            children: vec![self.sorted_fallback.unwrap_or(native)],
            penalty,
            notes: [&[Node::packed(&self.spec)], notes].concat(),
        };
        custom::path::<Scan>(rel, offer)
    }

    /// Returns a scan of the first rows of each group, if the query wants no others.
    fn first_rows_path(&mut self) -> Option<Path> {
        let rel = self.rel;
        let Ranking { keys, sorting, count } =
            Ranking::on_scan(rel).filter(|ranking| ranking.count <= MAX_RANK)?;
        let mut pushdown = push_down(rel, self.index, rel.least_outer(), &[]).ok()?;
        let is_number = type_of(sorting.node).is_some_and(|key_type| !key_type.is_opaque());
        (is_number && pushdown.undecided().is_none() && rel.least_outer().is_empty()).then_some(())?;
        let (groups, expressions) = (
            estimates::groups(rel, rel.rows(), &keys),
            [&keys[..], &[sorting.node, Node::boolean(true)]].concat(),
        );
        let outline = Outline {
            keys: keys.len(),
            calls: vec![(AggregateFunction::Min, None)],
            estimated_groups: groups as u64,
            completes: false,
            regrouped: None,
        };
        pushdown
            .aggregation(rel, &outline, &expressions)
            .ok()
            .filter(|_| pushdown.translator.excess.is_none())?;
        let ties = rel.rows() / rel.groups_among(rel.rows(), &expressions[..=keys.len()]);
        let (share, launches) = ((groups * count as f64 * ties / rel.rows()).min(1.0), count as f64 + 1.0);
        pushdown.translator.work.evaluations += groups * launches;
        let (further, sort) =
            (launches * cost::aggregation(rel.rows(), groups), |rows| cost::sort(rows, rows));
        let merged = sort(rel.rows() / rel.processes()) + cost::gathering(rel.rows());
        let spared = merged.min(sort(rel.rows())) - sort(rel.rows() * share);
        let first = FirstRows { descending: sorting.descending, nulls_first: sorting.nulls_first, count };
        self.spec.sink = Sink::FirstRows(outline, first);
        (share < 1.0).then(|| {
            self.path(
                rel.least_outer(),
                &pushdown,
                Selection { share, launches, further, spared },
                &expressions,
            )
        })
    }

    /// Returns a top-N scan, if the query has a suitable ORDER BY and LIMIT.
    fn top_n_path(mut self, mut pushdown: Pushdown) -> Option<Path> {
        let rel = self.rel;
        let limit = Limit::on_scan(rel)
            .filter(|_| pushdown.except(Placement::Device).is_empty() && rel.least_outer().is_empty())?;
        // PostgreSQL sorts the values that the rows have, unless their bytes give the order.
        let sorted_entries = |key: &Sorting| {
            let (_, column_type) = pushdown
                .translator
                .column(key.node)
                .filter(|(_, known)| known.has_order() && Key::of(key.node).is_some())?;
            let is_sorted = column_type.is_opaque() && !column_type.sorts_bytewise(key.node.collation());
            Some(if is_sorted { rel.groups_among(rel.rows(), &[key.node]) } else { 0.0 })
        };
        let entries =
            limit.keys.iter().map_while(sorted_entries).take_while(|&count| count < MAX_SORTED_ENTRIES);
        let entries: Vec<_> = entries.collect();
        let keys = &limit.keys[..entries.len()];
        let nodes: Vec<_> = keys.iter().map(|key| key.node).collect();
        let all_ties = !limit.complete || keys.len() < limit.keys.len();
        let directions = keys.iter().map(|key| (key.descending, key.nulls_first)).collect();
        (!keys.is_empty()).then_some(())?;
        let is_plain =
            limit.complete && limit.keys.iter().all(|key| self.columns.contains(&unlabelled(key.node)));
        // PostgreSQL's parallel sort can keep an earlier bound when it is scanned again.
        let varies = |amount: &Node| amount.contains(&mut |part| part.executor_parameter().is_some());
        self.sorted_fallback = (is_plain && (rel.level().is_top() || !limit.amounts.iter().any(varies)))
            .then(|| rel.native_sorted_scan(&self.columns))
            .flatten();
        self.spec.sink =
            Sink::TopN(TopN { directions, all_ties, has_sorted_fallback: self.sorted_fallback.is_some() });
        let sorted = entries.iter().zip(&nodes).filter(|&(&count, _)| count > 0.0);
        pushdown.translator.work.evaluations +=
            sorted.map(|(&count, &key)| cost::sorting(rel, key, count)).sum::<f64>();
        // PostgreSQL's own guess at a limit that is a parameter is a tenth of the rows.
        let wanted = Limit::estimate(rel).unwrap_or(rel.rows() / 10.0);
        let ties = if all_ties { rel.rows() / rel.groups_among(rel.rows(), &nodes) } else { 0.0 };
        let share = ((wanted + ties) / rel.rows()).min(1.0);
        let spared =
            cost::sort(rel.rows() / rel.processes(), wanted) - cost::sort(rel.rows() * share, wanted);
        let selection =
            Selection { share, launches: 3.0, further: 2.0 * cost::aggregation(rel.rows(), 1.0), spared };
        Some(self.path(rel.least_outer(), &pushdown, selection, &[nodes, limit.amounts].concat()))
    }
}

/// In a larger join no scan is offered as the inner side of a nested loop. Such paths double the time of the search.
const MAX_NESTED_RELATIONS: usize = 8;

fn scan_paths(rel: Rel, index: IndexInfo) -> Result<Vec<Path>, Reason> {
    let (mut fetching, base) = (Fetching::new(rel, index)?, push_down(rel, index, rel.least_outer(), &[])?);
    let mut paths = Vec::new();
    paths.extend((base.operations() > 0.0).then(|| fetching.path(rel.least_outer(), &base, ALL, &[])));
    let is_small = rel.base_relations().count() <= MAX_NESTED_RELATIONS;
    for outer in rel.useful_outers(&columns_of(index)).into_iter().filter(|_| is_small) {
        let pushdown = push_down(rel, index, outer, &[])?;
        paths.extend(
            (pushdown.operations() > base.operations()).then(|| fetching.path(outer, &pushdown, ALL, &[])),
        );
    }
    paths.extend(fetching.first_rows_path());
    paths.extend(fetching.top_n_path(base));
    if paths.is_empty() { Err(Reason::NoCondition) } else { Ok(paths) }
}
