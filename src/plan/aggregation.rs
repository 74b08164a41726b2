//! Translates grouping keys and aggregates.

use opencl_ext_core::plan::{Aggregate, AggregateFunction, Aggregation, Argument, Scalar};
use serde::{Deserialize, Serialize};

use super::translate::Translator;
use crate::pg::nodes::node::{Kind, Node};

/// An aggregation before it is translated for the columns of one index. Its expressions travel beside it: the
/// keys, and then an argument and a filter for each call.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outline {
    pub keys: usize,
    /// The function of each call and, if it needs its argument's values, about how many pairs of a group and a value
    /// there are.
    pub calls: Vec<(AggregateFunction, Option<u64>)>,
    pub estimated_groups: u64,
    /// See [`Aggregation::completes`].
    pub completes: bool,
}

/// An expression, and why the device cannot compute it.
pub type Untranslatable = (Node, &'static str);

fn unknown(node: Node) -> Untranslatable {
    (node, "cannot be computed from the index on the device")
}

fn unknown_key(node: Node) -> Untranslatable {
    if let Kind::Var { .. } = node.kind() { (node, "is not a column of the index") } else { unknown(node) }
}

fn is_true(filter: Node) -> bool {
    matches!(filter.kind(), Kind::Const(Some(truth)) if truth.value() != 0)
}

impl Translator {
    pub fn aggregation(
        &mut self,
        outline: &Outline,
        expressions: &[Node],
    ) -> Result<Aggregation, Untranslatable> {
        let (keys, calls) = expressions.split_at(outline.keys);
        let keys = keys.iter().map(|&key| self.key(key).ok_or(unknown_key(key))).collect::<Result<_, _>>()?;
        let aggregate =
            |(&(function, pairs), &[argument, filter]): (&(AggregateFunction, Option<u64>), &[Node; 2])| {
                let translate = |this: &mut Self| {
                    let key = |estimated_pairs| Some(Argument { key: this.key(argument)?, estimated_pairs });
                    let key = pairs.map(key).map(|key| key.ok_or(unknown_key(argument))).transpose()?;
                    let input = this
                        .input(argument, function == AggregateFunction::Count)
                        .ok_or(unknown(argument))?;
                    Ok(Aggregate { function, input, argument: key })
                };
                if is_true(filter) {
                    return translate(self);
                }
                // The argument is evaluated only for the rows that pass the filter.
                let filter = self.filter(filter).ok_or(unknown(filter))?;
                let aggregate = self.provided(filter.clone(), translate)?;
                Ok(Aggregate { input: Scalar::case(filter, aggregate.input, Scalar::Null), ..aggregate })
            };
        let aggregates =
            outline.calls.iter().zip(calls.as_chunks().0).map(aggregate).collect::<Result<_, _>>()?;
        Ok(Aggregation {
            keys,
            aggregates,
            estimated_groups: outline.estimated_groups,
            completes: outline.completes,
        })
    }
}
