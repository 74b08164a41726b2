//! Takes a query's aggregation apart into its keys, its calls and the expressions that the device must compute.

use pgrx::pg_sys::NodeTag;

use crate::eval::accumulator::{self, Call};
use crate::exec::aggregate::Shape;
use crate::exec::regroup::Regrouping;
use crate::nodes::declined::Reason;
use crate::pg::check_for_interrupts;
use crate::pg::fmgr::function::defaults;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::rel::Rel;
use crate::plan::aggregation::Outline;
use crate::plan::key::Key;
use crate::plan::operators::type_of;

#[derive(Clone)]
pub struct Parts {
    pub shape: Shape,
    /// The keys, and then the aggregates.
    pub columns: Vec<Node>,
    /// What a row of input has: the keys, and then each aggregate's argument where its filter passes.
    pub inputs: Vec<Node>,
    /// What the device computes, and the expressions of that.
    pub outline: Outline,
    pub expressions: Vec<Node>,
    pub regrouping: Option<PlannedRegrouping>,
}

#[derive(Clone)]
pub struct PlannedRegrouping {
    pub spec: Regrouping,
    pub nodes: Vec<Node>,
    /// What the backend's work and the device's further passes cost.
    pub cost: f64,
}

pub fn ungroupable(rel: Rel, node: Node) -> Reason {
    Reason::Expression(rel, node, "has a type that the device cannot group by")
}

pub fn unknown_aggregate(rel: Rel, node: Node) -> Reason {
    Reason::Expression(rel, node, "is not an aggregate that the device computes")
}

/// The keys, and the calls of aggregates and of `grouping()`, that the query's results are computed from.
pub fn keys_and_calls(grouping: &Grouping, rel: Rel) -> Result<(Vec<Node>, Vec<Node>), Reason> {
    let (mut keys, mut calls) = (Vec::new(), Vec::new());
    for (node, equality) in grouping.keys() {
        if node.returns_set() {
            return Err(Reason::Expression(rel, node, "returns a set"));
        }
        let is_usual = equality == defaults(node.type_oid()).equality;
        keys.push(is_usual.then_some(node).ok_or(ungroupable(rel, node))?);
    }
    for node in grouping.outputs().into_iter().chain(grouping.having()) {
        add_inputs((grouping, rel), node, &mut keys, &mut calls)?;
    }
    Ok((keys, calls))
}

impl Parts {
    /// `rel` is the relation that reasons name expressions of.
    pub fn of(grouping: &Grouping, rel: Rel) -> Result<Self, Reason> {
        Self::with_keys(grouping, rel, |_| ()).map(|(parts, ())| parts)
    }

    /// Takes an aggregation apart, and lets `replace` substitute other keys for the query's. They must make the same
    /// groups.
    pub fn with_keys<T>(
        grouping: &Grouping,
        rel: Rel,
        replace: impl FnOnce(&mut Vec<Node>) -> T,
    ) -> Result<(Self, T), Reason> {
        if grouping.has_grouping_sets() {
            return Err(Reason::GroupingSets);
        }
        let (ungroupable, (mut columns, aggregates)) =
            (|node| ungroupable(rel, node), keys_and_calls(grouping, rel)?);
        let (query_keys, replaced) = (columns.clone(), replace(&mut columns));
        let keys = columns.iter().map(|&node| Key::of(node).ok_or(ungroupable(node)));
        let keys = keys.collect::<Result<Vec<_>, _>>()?;
        let estimate = |argument: Option<Node>| match [&query_keys[..], argument.as_slice()].concat() {
            keys if keys.is_empty() => 1,
            keys => grouping.input.groups_among(grouping.input.rows(), &keys) as u64,
        };

        let (mut inputs, mut expressions) = (columns.clone(), columns.clone());
        let (mut calls, mut functions) = (Vec::new(), Vec::new());
        for &node in &aggregates {
            let Kind::Aggregate(aggregate) = node.kind() else { return Err(Reason::GroupingSets) };
            let argument = aggregate.arguments.first().copied().unwrap_or_else(|| Node::boolean(true));
            let call = Call::new(aggregate.function, type_of(argument), node.type_oid(), aggregate.collation)
                .filter(|_| aggregate.plain);
            let mut call = call.ok_or(unknown_aggregate(rel, node))?;
            if aggregate.distinct && !matches!(call.kind, accumulator::Kind::Min | accumulator::Kind::Max) {
                call.distinct = Some(Key::of(argument).ok_or(ungroupable(argument))?);
            }
            calls.push(call);
            functions.push((call.function(), call.needs_values().then(|| estimate(Some(argument)))));
            inputs.push(aggregate.filter.map_or(argument, |filter| argument.only_when(filter)));
            expressions.extend([argument, aggregate.filter.unwrap_or_else(|| Node::boolean(true))]);
        }
        let (shape, estimated_groups) = (Shape { keys, calls }, estimate(None));
        let outline = Outline {
            keys: columns.len(),
            calls: functions,
            estimated_groups,
            completes: shape.completes_on_device(),
            regrouped: None,
        };
        Ok((
            Self {
                shape,
                columns: [columns, aggregates].concat(),
                inputs,
                outline,
                expressions,
                regrouping: None,
            },
            replaced,
        ))
    }

    pub fn keys(&self) -> &[Node] {
        &self.columns[..self.shape.keys.len()]
    }
}

/// Adds what `node` must be computed from. A column that depends on the keys is one more key, which
/// does not divide any group.
fn add_inputs(
    (grouping, rel): (&Grouping, Rel),
    node: Node,
    keys: &mut Vec<Node>,
    aggregates: &mut Vec<Node>,
) -> Result<(), Reason> {
    check_for_interrupts();
    match node.tag() {
        _ if keys.contains(&node) || aggregates.contains(&node) => {}
        NodeTag::T_Aggref | NodeTag::T_GroupingFunc => aggregates.push(node),
        NodeTag::T_Var if grouping.depends_on(node, keys) => keys.push(node),
        NodeTag::T_Var | NodeTag::T_PlaceHolderVar => {
            return Err(Reason::Expression(rel, node, "is neither a grouping column nor an aggregate"));
        }
        _ => node
            .children()
            .into_iter()
            .try_for_each(|child| add_inputs((grouping, rel), child, keys, aggregates))?,
    }
    Ok(())
}
