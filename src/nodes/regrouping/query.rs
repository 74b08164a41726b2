//! Reads the keys, grouping sets and aggregate calls of a query that is to be regrouped.

use pgrx::pg_sys::NodeTag;

use crate::eval::aggregates::{Arguments, Call};
use crate::nodes::declined::Reason;
use crate::nodes::parts::{keys_and_calls, ungroupable, unknown_aggregate};
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::rel::Rel;
use crate::plan::key::Key;
use crate::plan::purity::is_catchable;

/// The aggregation as the query has it. Its expressions are those of the rows before they are grouped.
pub struct Query {
    /// The columns of the result.
    pub results: Vec<Node>,
    pub keys: Vec<(Key, Node)>,
    pub sets: Vec<Vec<usize>>,
    pub calls: Vec<(Call, Arguments)>,
    pub groupings: Vec<Vec<usize>>,
    pub has_sets: bool,
}

/// The expression without the placeholders and the marks that grouping sets put in it.
fn ungrouped(rel: Rel, node: Node) -> Node {
    let held = |part| rel.held_by(part).filter(|_| !rel.is_join());
    node.rewritten(&mut |part| held(part).map(|held| ungrouped(rel, held))).plain()
}

impl Query {
    pub fn of(grouping: &Grouping) -> Result<Self, Reason> {
        let (rel, mut sets) = (grouping.input, grouping.sets());
        let (mut results, others) = keys_and_calls(grouping, rel)?;
        // The planner could not tell such a key from the same expression elsewhere, which no set makes NULL.
        let is_ambiguous =
            |(position, key): (usize, &Node)| key.variables().is_empty() || results[..position].contains(key);
        if grouping.has_grouping_sets() && results.iter().enumerate().any(is_ambiguous) {
            return Err(Reason::Join("a grouping set has a constant, or two keys that are the same"));
        }
        let dependent = grouping.keys().len()..results.len();
        sets.iter_mut().for_each(|set| set.extend(dependent.clone()));
        let key = |&node: &Node| Ok((Key::of(node).ok_or(ungroupable(rel, node))?, ungrouped(rel, node)));
        let keys = results.iter().map(key).collect::<Result<_, _>>()?;
        let (aggregates, groupings): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|node| node.tag() == NodeTag::T_Aggref);
        let call = |&node: &Node| {
            let Kind::Aggregate(aggregate) = ungrouped(rel, node).kind() else {
                unreachable!("it is an aggregate")
            };
            let is_risky = |part: Node| {
                !is_catchable(part)
                    || part.executor_parameter().is_some_and(|number| rel.level().sets(number))
            };
            let is_fixed = |parameter: Node| {
                Rel::is_constant_in(None, parameter) && !parameter.contains(&mut { is_risky })
            };
            let call = Call::of(&aggregate, node.type_oid())
                .filter(|(_, arguments)| arguments.parameter.is_none_or(is_fixed));
            call.ok_or(unknown_aggregate(rel, node))
        };
        let calls = aggregates.iter().map(call).collect::<Result<_, _>>()?;
        results.extend(aggregates.iter().chain(&groupings));
        let groupings = groupings.into_iter().filter_map(|node| grouping.grouping_arguments(node)).collect();
        Ok(Self { results, keys, sets, calls, groupings, has_sets: grouping.has_grouping_sets() })
    }

    /// The expressions that make up a row of input: the keys, and then two arguments for each call.
    pub fn inputs(&self) -> Vec<Node> {
        let arguments =
            |(_, arguments): &(Call, Arguments)| arguments.values.map(|value| arguments.filtered(value));
        self.keys.iter().map(|&(_, node)| node).chain(self.calls.iter().flat_map(arguments)).collect()
    }
}
