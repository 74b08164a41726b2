//! Translates grouping keys and aggregates.

use opencl_ext_core::plan::{Aggregate, AggregateFunction, Aggregation, Argument, Key, Scalar};
use opencl_ext_core::value::MAX_INLINE_BYTES;
use serde::{Deserialize, Serialize};

use super::components::Component;
use super::operators::{type_of, unlabelled};
use super::translate::Translator;
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

/// An aggregation before it is translated for the columns of one index. Its expressions travel beside it: the
/// keys, and then an argument and a filter for each call.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outline {
    pub keys: usize,
    /// The function of each call and, if it needs its argument's values, about how many pairs of a group and a value
    /// there are.
    pub calls: Vec<(AggregateFunction, Option<u64>)>,
    pub estimated_groups: u64,
    /// See [`Aggregation::completes`].
    pub completes: bool,
    pub regrouped: Option<Regrouped>,
}

/// What an outline has besides, if the backend groups the device's groups again.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Regrouped {
    /// The component that each call aggregates.
    pub components: Vec<Component>,
    /// How many conditions follow the other expressions. PostgreSQL checks those for the device's groups.
    pub conditions: usize,
}

impl Outline {
    /// Divides its expressions into those that the device computes, and the conditions that it leaves to PostgreSQL.
    pub fn split<'a>(&self, expressions: &'a [Node]) -> (&'a [Node], &'a [Node]) {
        expressions
            .split_at(expressions.len() - self.regrouped.as_ref().map_or(0, |regrouped| regrouped.conditions))
    }
}

fn is_true(filter: Node) -> bool {
    matches!(filter.kind(), Kind::Const(Some(truth)) if truth.value() != 0)
}

impl Translator {
    /// Translates a grouping key, or a choice between a column and a constant.
    pub fn grouping_key(&mut self, node: Node) -> Option<Key> {
        self.key(node).or_else(|| self.choice(node))
    }

    /// Passes over one of the query's ANDed conditions, which only PostgreSQL checks.
    pub fn skip_clause(&mut self) {
        self.path_condition.clauses += 1;
    }

    /// Translates a CASE of one condition that gives either a column of strings or a constant.
    fn choice(&mut self, node: Node) -> Option<Key> {
        let Kind::Case { subject: None, branches, otherwise } = unlabelled(node).kind() else { return None };
        let (&[(when, then)], Some(Type::Text)) = (&branches[..], type_of(node)) else { return None };
        let is_first = self.column(then).is_some();
        let (column, constant) = if is_first { (then, otherwise) } else { (otherwise, then) };
        let ((column, Type::Text), Kind::Const(constant)) =
            (self.column(column)?, unlabelled(constant).kind())
        else {
            return None;
        };
        // SAFETY: the constant is of the CASE's type.
        let otherwise = constant.map(|constant| unsafe { Type::Text.bytes(&constant, None) }.to_vec());
        let when = self
            .filter(when)
            .filter(|_| otherwise.as_ref().is_none_or(|bytes| bytes.len() <= MAX_INLINE_BYTES))?;
        Some(Key::Choice { when: if is_first { when } else { when.negated() }, column, otherwise })
    }

    /// The error is the expression that the device cannot compute.
    pub fn aggregation(&mut self, outline: &Outline, expressions: &[Node]) -> Result<Aggregation, Node> {
        let (keys, calls) = outline.split(expressions).0.split_at(outline.keys);
        let keys = keys.iter().map(|&key| self.grouping_key(key).ok_or(key)).collect::<Result<_, _>>()?;
        let aggregate = |(number, &[argument, filter]): (usize, &[Node; 2])| {
            let (function, pairs) = outline.calls[number];
            let component =
                outline.regrouped.as_ref().map_or(Component::Whole, |regrouped| regrouped.components[number]);
            let translate = |this: &mut Self| {
                let key = |estimated_pairs| Some(Argument { key: this.key(argument)?, estimated_pairs });
                let key = pairs.map(key).map(|key| key.ok_or(argument)).transpose()?;
                let input = this
                    .input(
                        argument,
                        function == AggregateFunction::Count
                            || type_of(argument).is_some_and(Type::is_opaque),
                    )
                    .ok_or(argument)?;
                Ok(Aggregate { function, input: component.of(input), argument: key })
            };
            if is_true(filter) {
                return translate(self);
            }
            // The argument is evaluated only for the rows that pass the filter.
            let filter = self.filter(filter).ok_or(filter)?;
            let aggregate = self.provided(filter.clone(), translate)?;
            Ok(Aggregate { input: Scalar::case(filter, aggregate.input, Scalar::Null), ..aggregate })
        };
        let aggregates = calls.as_chunks().0.iter().enumerate().map(aggregate).collect::<Result<_, _>>()?;
        Ok(Aggregation {
            keys,
            aggregates,
            estimated_groups: outline.estimated_groups,
            estimated_rows: self.statistics.as_ref().map_or(u64::MAX, |rows| rows.passing_rows() as u64),
            completes: outline.completes,
            is_viewed: outline.regrouped.is_some(),
        })
    }
}
