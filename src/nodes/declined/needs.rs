//! What a query needs of each table's index, whether or not there is one, and what no index would give it.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::mem::ManuallyDrop;

use pgrx::pg_sys::NodeTag;

use super::covering::{CoveringColumns, Demand, Obstacle};
use super::reason::{ADVISE, Cause, INDEX_IT, Reason};
use super::size;
use crate::eval::aggregates::Call;
use crate::index;
use crate::nodes::cost;
use crate::nodes::indexes::columns_of;
use crate::nodes::parts::unknown_aggregate;
use crate::pg::check_stack_depth;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::level::Level;
use crate::pg::planner::limit::{Limit, Sorting};
use crate::pg::planner::ranking::Ranking;
use crate::pg::planner::rel::{IndexInfo, Rel};
use crate::pg::storage::relation::{attribute_name, is_catalogue, relation_name};
use crate::pg::text::listed;
use crate::stats::{IndexColumn, MissingColumns};

const LEAKPROOF: &str =
    "Under row security, use a leakproof operator, or compare an indexed expression by one.";
/// The most obstacles that are named for a table.
const MAX_OBSTACLES: usize = 8;
/// A larger expression is always split, so that a deep one is not searched again at each level.
const MAX_SPLIT_NODES: usize = 200;

#[derive(Default)]
pub struct Findings {
    pub missing_columns: Vec<MissingColumns>,
    /// The missing columns in words, and the obstacles.
    pub causes: Vec<Cause>,
    /// The causes that the advice would not remove.
    pub obstacles: Vec<Cause>,
}

thread_local! {
    /// While a caller wants the findings, those of the latest statement. The one that it plans is the last to end.
    static WANTED: RefCell<ManuallyDrop<Option<Findings>>> = const { RefCell::new(ManuallyDrop::new(None)) };
}

/// The findings of the statement that `plan` plans.
pub fn of_planning(plan: impl FnOnce()) -> Findings {
    struct Restore(Option<Findings>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WANTED.with_borrow_mut(|wanted| **wanted = self.0.take());
        }
    }
    let _restore = Restore(WANTED.with_borrow_mut(|wanted| wanted.replace(Findings::default())));
    plan();
    WANTED.with_borrow_mut(|wanted| wanted.take()).unwrap_or_default()
}

pub(super) fn is_wanted() -> bool {
    WANTED.with_borrow(|wanted| wanted.is_some())
}

/// Whether the statement whose `last` relation this is costs less than any launch. Its paths lack the cost of its InitPlans.
pub(super) fn is_quick(last: Rel) -> bool {
    last.cheapest().is_some_and(|path| path.beats(cost::least_scan() - last.level().cost_of_subplans()))
}

pub(super) fn hand_over(last: Rel) {
    let mut findings = of(last.level().with_planned_subqueries().into_iter());
    if is_quick(last) {
        findings.obstacles.push(Reason::Quick.cause());
    }
    WANTED.with_borrow_mut(|wanted| **wanted = Some(findings));
}

pub(super) fn of(levels: impl Iterator<Item = Level>) -> Findings {
    let mut findings = Findings::default();
    for level in levels {
        let (relations, mut demands) = (level.base_relations(), Vec::new());
        let may_regroup = (level.is_grouped() || level.is_distinct())
            && matches!(relations[..], [rel] if !rel.restrictions().iter().any(|clause| clause.node().is_volatile()));
        for expression in level.join_conditions().into_iter().chain(computed(level, &relations)) {
            findings.split(&relations, expression.plain(), &mut demands);
        }
        for &rel in &relations {
            let of_relation =
                demands.iter().filter(|&&(number, _)| number == rel.number()).map(|&(_, node)| node);
            findings.relation(rel, &of_relation.collect::<Vec<_>>(), (may_regroup, relations.len() > 1));
        }
    }
    findings
}

/// What the device would compute of a level's rows. It leaves the columns that a query only shows to the heap.
fn computed(level: Level, relations: &[Rel]) -> Vec<Node> {
    let Some(&first) = relations.first() else { return Vec::new() };
    if let Some(Ranking { keys, sorting, .. }) = Ranking::on_scan(first) {
        return [keys, vec![sorting.node]].concat();
    }
    if level.is_grouped() || (level.is_distinct() && level.may_group()) || level.is_joined_to_another() {
        return [level.targets(), level.having()].concat();
    }
    let sortings = Limit::on_rows(first).map(|limit| limit.keys).unwrap_or_default();
    sortings.into_iter().map(|Sorting { node, .. }| node).collect()
}

impl Findings {
    fn obstruct(&mut self, cause: Cause) {
        self.causes.push(cause.clone());
        self.obstacles.push(cause);
    }

    /// Adds the largest parts of `node` that read one relation and nothing else, each with that relation's number.
    fn split(&mut self, relations: &[Rel], node: Node, demands: &mut Vec<(u32, Node)>) {
        check_stack_depth();
        let (mut read, mut size) = (None, 0);
        let is_mixed = node.contains(&mut |part| {
            size += 1;
            match part.tag() {
                NodeTag::T_Var => match part.kind() {
                    Kind::Var { relation, .. } => *read.get_or_insert(relation) != relation,
                    _ => true,
                },
                NodeTag::T_Aggref | NodeTag::T_WindowFunc | NodeTag::T_GroupingFunc => true,
                NodeTag::T_PlaceHolderVar | NodeTag::T_TargetEntry | NodeTag::T_CurrentOfExpr => true,
                _ => part.is_subplan() || part.executor_parameter().is_some() || size > MAX_SPLIT_NODES,
            }
        });
        let rel = relations.iter().find(|rel| Some(rel.number()) == read).or(relations.first());
        if let (Kind::Aggregate(aggregate), Some(&rel)) = (node.kind(), rel)
            && Call::of(&aggregate, node.type_oid()).is_none()
        {
            let variable = node.variables().first().map(|variable| variable.kind());
            let is_read =
                |rel: &&Rel| matches!(variable, Some(Kind::Var { relation, .. }) if relation == rel.number());
            self.obstruct(unknown_aggregate(*relations.iter().find(is_read).unwrap_or(&rel), node).cause());
        }
        match read.filter(|_| !is_mixed && !node.uses_outer_subject()) {
            Some(number) => demands.extend(Some((number, node)).filter(|demand| !demands.contains(demand))),
            None => node.children().into_iter().for_each(|child| self.split(relations, child, demands)),
        }
    }

    /// `expressions` are those that the level computes of its rows, besides its own conditions.
    fn relation(&mut self, rel: Rel, expressions: &[Node], (may_regroup, is_joined): (bool, bool)) {
        if rel.has_members() && !rel.is_partitioned() {
            for (member, expressions) in rel.members(expressions) {
                self.relation(member, &expressions, (may_regroup, is_joined));
            }
            return;
        }
        let mut leaves = rel.leaves(expressions);
        leaves.retain(|(leaf, _)| leaf.is_heap() && !is_catalogue(leaf.table()));
        let has_index = |leaf: &Rel| leaf.indexes(index::estimator()).any(IndexInfo::covers_query);
        // Where partitions have different indexes, the narrowest is the likeliest to lack something.
        let width = |leaf: &Rel| leaf.indexes(index::estimator()).map(|index| columns_of(index).len()).max();
        let weight = |(leaf, _): &&(Rel, _)| {
            (has_index(leaf), leaf.pages() > 0.0, Reverse(width(leaf)), leaf.tuples() as u64)
        };
        let Some(&(leaf, ref expressions)) = leaves.iter().max_by_key(weight) else { return };
        if leaf.may_recheck() || leaf.is_sampled() {
            return self
                .obstruct(if leaf.is_sampled() { Reason::Sampled } else { Reason::ChangesRows }.cause());
        }
        let demands = self.demands(leaf, expressions, may_regroup);
        let usable = leaf.indexes(index::estimator()).filter(|index| index.covers_query());
        let candidates =
            usable.map(|index| (Some(index), CoveringColumns::new(leaf, columns_of(index), &demands)));
        let nearest = candidates.min_by_key(|(_, covering)| covering.added().len());
        let (index, mut covering) =
            nearest.unwrap_or_else(|| (None, CoveringColumns::new(leaf, Vec::new(), &demands)));
        // Rows cannot be counted without some column, and the narrowest will do.
        if index.is_none() && covering.added().is_empty() && (is_joined || leaf.level().is_grouped()) {
            let node = size::narrowest_column(leaf);
            let demand = node.map(|node| Demand { node, is_guarded: false, may_regroup, is_policy: false });
            covering = CoveringColumns::new(leaf, Vec::new(), &[&demands[..], demand.as_slice()].concat());
        }
        let unindexed =
            leaves.iter().map(|&(leaf, _)| leaf).filter(|leaf| !has_index(leaf) && leaf.pages() > 0.0);
        let unindexed: Vec<_> =
            unindexed.filter(|_| index.is_some()).map(|leaf| relation_name(leaf.table())).collect();
        self.note_missing_columns(rel, (leaf, index), &covering, &unindexed);
        for &(node, obstacle) in covering.obstacles.iter().take(MAX_OBSTACLES) {
            self.obstruct(obstacle_cause(leaf, node, obstacle));
        }
    }

    fn demands(&mut self, leaf: Rel, expressions: &[Node], may_regroup: bool) -> Vec<Demand> {
        let (mut demands, is_secured) = (Vec::<Demand>::new(), leaf.is_secured());
        let implied: Vec<_> = leaf.indexes(index::estimator()).flat_map(|index| index.implied()).collect();
        for clause in leaf.restrictions().into_iter().filter(|clause| !implied.contains(clause)) {
            let (is_guarded, mut parts) = (leaf.is_untrusted(clause), Vec::new());
            self.split(&[leaf], clause.node().plain(), &mut parts);
            let is_policy = leaf.is_policy(clause);
            demands.extend(parts.into_iter().map(|(_, node)| Demand {
                node,
                is_guarded,
                may_regroup,
                is_policy,
            }));
        }
        let computed = expressions.iter().filter(|node| !node.variables().is_empty());
        demands.extend(computed.map(|&node| Demand {
            node,
            is_guarded: is_secured,
            may_regroup,
            is_policy: false,
        }));
        demands
    }

    /// `unindexed` are the partitions that lack an index, if others have one.
    fn note_missing_columns(
        &mut self,
        rel: Rel,
        (leaf, index): (Rel, Option<IndexInfo>),
        covering: &CoveringColumns,
        unindexed: &[String],
    ) {
        if covering.added().is_empty() && unindexed.is_empty() {
            return;
        }
        let names = |nodes: &[Node]| nodes.iter().map(|&node| leaf.describe(node)).collect::<Vec<_>>();
        let (table, lacking, for_policy) =
            (relation_name(rel.table()), names(covering.added()), names(&covering.for_policy));
        let mut problems = match (index, &lacking[..]) {
            (None, _) => vec![format!("{table} has no opencl index with {}", listed(&lacking))],
            (_, []) => Vec::new(),
            (_, [one]) => vec![format!("{one} is not a column of the index on {table}")],
            (_, many) => vec![format!("{} are not columns of the index on {table}", listed(many))],
        };
        problems
            .extend((!for_policy.is_empty()).then(|| format!("row security reads {}", listed(&for_policy))));
        problems.extend(match unindexed {
            [] => None,
            [one] => Some(format!("partition {one} has no opencl index")),
            [first, rest @ ..] => {
                Some(format!("partition {first} and {} more have no opencl index", rest.len()))
            }
        });
        self.causes.extend(problems.into_iter().map(|problem| Cause::new(problem, ADVISE)));
        let column = |&node: &Node| {
            let mut reads = Vec::new();
            crate::pg::nodes::node::add_attributes(node, leaf.number(), &mut reads);
            IndexColumn {
                sql: node.as_index_key(leaf.table()),
                reads: reads.into_iter().map(|attribute| attribute_name(leaf.table(), attribute)).collect(),
                bytes_per_row: size::bytes_per_row(leaf, node) as f32,
            }
        };
        self.missing_columns.push(MissingColumns {
            table: rel.table().to_u32(),
            nearest: index.map(|index| (index.oid().to_u32(), size::of_index(index) as f32)),
            columns: covering.added().iter().map(column).collect(),
        });
    }
}

fn obstacle_cause(table: Rel, node: Node, obstacle: Obstacle) -> Cause {
    let (problem, remedy) = match obstacle {
        Obstacle::Unknown => ("cannot be computed on the device", Some(INDEX_IT)),
        Obstacle::RowSecurity => {
            ("is not leakproof, so row security keeps it from the device", Some(LEAKPROOF))
        }
        Obstacle::Volatile => ("calls a volatile function", Some("Declare the function STABLE, if it is.")),
        Obstacle::Unstorable => ("cannot be a column of an index", None),
    };
    Cause { problem: format!("{} {problem}", table.describe(node)), remedy, is_symptom: false }
}
