//! Decides what the device computes for each aggregate call of a regrouping.

use opencl_ext_core::plan::AggregateFunction::{self, Count, Max, Min, Sum};

use super::columns::{Columns, Split};
use crate::eval::aggregates::{Arguments, Call, Function, OfSorted};
use crate::exec::aggregate::Shape;
use crate::exec::regroup::Kind;
use crate::nodes::declined::Reason;
use crate::pg::nodes::node::Node;
use crate::plan::aggregation::{Outline, Regrouped};
use crate::plan::components::Component;
use crate::plan::operators::Cast;

/// An aggregate that the device computes.
#[derive(Clone, Copy, PartialEq)]
pub struct Computed {
    function: AggregateFunction,
    /// As in [`Outline::calls`].
    pairs: Option<u64>,
    component: Component,
    argument: Node,
    filter: Node,
}

/// The outline of an aggregation with so many keys and conditions, and the expressions of its aggregates.
pub fn outline(keys: usize, aggregates: &[Computed], conditions: usize) -> (Outline, Vec<Node>) {
    let regrouped = Some(Regrouped {
        components: aggregates.iter().map(|computed| computed.component).collect(),
        conditions,
    });
    let calls = aggregates.iter().map(|computed| (computed.function, computed.pairs)).collect();
    (
        Outline { keys, calls, estimated_groups: 1, completes: false, regrouped },
        aggregates.iter().flat_map(|computed| [computed.argument, computed.filter]).collect(),
    )
}

/// Calls that one aggregation on the device can serve. It becomes one pre-aggregation, or one for each grouping set.
pub struct CallGroup {
    pub kind: Kind,
    /// The pushed-down columns that it has besides those of the keys and the conditions.
    pub columns: Vec<usize>,
    /// The numbers of its aggregates.
    pub aggregates: Vec<usize>,
    /// As in [`crate::exec::regroup::PreAggregation`].
    pub calls: Vec<(usize, usize)>,
}

/// What the device would compute for a call.
struct Offer {
    kind: Kind,
    aggregates: Vec<Computed>,
    /// These are in no pre-aggregation. They only find the rows for which PostgreSQL may raise an error.
    checks: Vec<Computed>,
}

pub struct Calls<'a> {
    pub columns: &'a mut Columns,
    /// Whether the device can have the final groups: by itself, or from PostgreSQL while the query has the device.
    pub has_groups: bool,
    pub aggregates: Vec<Computed>,
    pub call_groups: Vec<CallGroup>,
    /// Two for each call.
    pub arguments: Vec<Node>,
}

impl Calls<'_> {
    /// `pairs` estimates how many pairs of a group and a value of the first argument there are.
    pub fn add(&mut self, call: Call, arguments: Arguments, pairs: u64) -> Result<(), Reason> {
        let (offer, [first, second]) = self.choose(call, arguments, pairs)?;
        let mut columns = [first.columns, second.columns].concat();
        columns.sort_unstable();
        columns.dedup();
        self.add_to_call_group(offer, columns, self.arguments.len() / 2);
        self.arguments.extend([first.node, second.node]);
        Ok(())
    }

    /// What the device is to compute, and the arguments as PostgreSQL evaluates them for a partial group.
    fn choose(
        &mut self,
        call: Call,
        arguments: Arguments,
        pairs: u64,
    ) -> Result<(Offer, [Split; 2]), Reason> {
        let (yes, Arguments { values, filter, .. }) = (Node::boolean(true), arguments);
        let filtered = |node| arguments.filtered(node);
        let constant = |node| Split { node, columns: Vec::new() };
        let whole =
            self.offer(call, values, filter.unwrap_or(yes), pairs).filter(|offer| self.computes(offer, true));
        if let Some(mut offer) = whole {
            let mut value = yes;
            if let Kind::Quantiles(position) = &mut offer.kind {
                let sampled = offer.aggregates[0].argument;
                *position = self.columns.position(sampled, false);
                value =
                    values[0].rewritten(&mut |part| (part == sampled).then(|| part.column_like(*position)));
            }
            return Ok((offer, [value, yes].map(constant)));
        }
        let is_usable =
            |offer: &Offer| matches!(offer.kind, Kind::Totals | Kind::Moments) && self.computes(offer, false);
        if let Some(offer) = filter.and_then(|_| self.offer(call, values, yes, pairs)).filter(is_usable) {
            return Ok((offer, [constant(yes), self.columns.split(filtered(yes))?]));
        }
        let counting = |kind| Offer { kind, aggregates: Vec::new(), checks: Vec::new() };
        let is_mode = matches!(call.function, Function::Ordered(OfSorted::Mode));
        if is_mode
            && self.has_groups
            && call.order.is_some_and(|order| order.key.distinct)
            && let Some(value) = self.columns.whole(filtered(values[0]))
        {
            return Ok((counting(Kind::Modes), [value, constant(yes)]));
        }
        Ok((
            counting(Kind::Values),
            [self.columns.split(filtered(values[0]))?, self.columns.split(filtered(values[1]))?],
        ))
    }

    fn offer(&self, call: Call, values: [Node; 2], filter: Node, pairs: u64) -> Option<Offer> {
        let of =
            |function, component, argument| Computed { function, pairs: None, component, argument, filter };
        let sums = |components: &[Component]| {
            components.iter().map(|&component| of(Sum, component, values[0])).collect()
        };
        let mut checks = Vec::new();
        let (kind, aggregates) = match call.function {
            Function::Plain(plain) => {
                let pairs = plain.needs_values().then_some(pairs);
                let kind = match call.is_distinct {
                    true if self.has_groups => Kind::Distinct(Shape { keys: Vec::new(), calls: vec![plain] }),
                    false if !plain.input.is_opaque() || plain.sorts_bytewise() => Kind::Totals,
                    _ => return None,
                };
                (kind, vec![Computed { pairs, ..of(plain.function(), Component::Whole, values[0]) }])
            }
            _ if call.is_distinct || call.input.is_opaque() => return None,
            Function::Intervals { .. } => {
                (Kind::Totals, sums(&[Component::Whole, Component::Days, Component::Months]))
            }
            Function::Variance(_) => {
                let [low, mixed, high] =
                    [[false, false], [false, true], [true, true]].map(Component::Product);
                (Kind::Totals, sums(&[Component::Whole, low, mixed, high]))
            }
            Function::Moments(_) => {
                let (variables, mut conditions) = (&values[..call.variables()], vec![filter]);
                if let [_, _] = variables {
                    conditions.extend(values.map(|value| value.is_null_test().negated()));
                    checks.extend(values.map(|value| of(Count, Component::Whole, value)));
                }
                let filter = Node::all_or_any(true, &conditions);
                (
                    Kind::Moments,
                    variables
                        .iter()
                        .map(|&variable| Computed { filter, ..of(Sum, Component::Whole, variable) })
                        .collect(),
                )
            }
            Function::Ordered(OfSorted::Percentile { .. }) if self.has_groups => {
                // An exact number has fewer bits to select by than the float that it is cast to.
                let sampled =
                    Cast::of(values[0]).filter(Cast::is_harmless).map_or(values[0], |cast| cast.argument);
                (
                    Kind::Quantiles(0),
                    [Min, Max].map(|function| of(function, Component::Whole, sampled)).into(),
                )
            }
            Function::Bits(_) | Function::Ordered(_) => return None,
        };
        Some(Offer { kind, aggregates, checks })
    }

    /// See [`super::capabilities::Capabilities::translates`] for `sure`.
    fn computes(&self, offer: &Offer, sure: bool) -> bool {
        let (outline, nodes) = outline(0, &offer.aggregates, 0);
        self.columns
            .capabilities
            .translates((&nodes, sure), |translator, nodes| translator.aggregation(&outline, nodes).ok())
    }

    fn number(&mut self, aggregate: Computed) -> usize {
        self.aggregates.iter().position(|&known| known == aggregate).unwrap_or_else(|| {
            self.aggregates.push(aggregate);
            self.aggregates.len() - 1
        })
    }

    fn add_to_call_group(
        &mut self,
        Offer { kind, aggregates, checks }: Offer,
        columns: Vec<usize>,
        call: usize,
    ) {
        let aggregates: Vec<_> = aggregates.into_iter().map(|aggregate| self.number(aggregate)).collect();
        checks.into_iter().for_each(|check| _ = self.number(check));
        // Further passes serve only one set of aggregates.
        let has_follow_up = matches!(kind, Kind::Moments | Kind::Quantiles(_));
        let fits = |call_group: &&mut CallGroup| {
            call_group.kind.name() == kind.name()
                && call_group.columns == columns
                && (!has_follow_up || call_group.aggregates == aggregates)
        };
        let Some(call_group) = self.call_groups.iter_mut().find(fits) else {
            return self.call_groups.push(CallGroup { kind, columns, aggregates, calls: vec![(call, 0)] });
        };
        call_group.calls.push((call, if has_follow_up { 0 } else { call_group.aggregates.len() }));
        call_group.aggregates.extend(aggregates.into_iter().filter(|_| !has_follow_up));
        if let (Kind::Distinct(shape), Kind::Distinct(new)) = (&mut call_group.kind, kind) {
            shape.calls.extend(new.calls);
        }
    }
}
