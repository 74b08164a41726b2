//! An aggregation, and the columns of the groups that it gives.

use serde::{Deserialize, Serialize};

use super::expression::{Condition, Lookup, Scalar};

/// What is kept of an aggregate's values, besides how many are not NULL.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum AggregateFunction {
    Count,
    Sum,
    Min,
    Max,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregate {
    pub function: AggregateFunction,
    pub input: Scalar,
    pub argument: Option<Argument>,
}

/// The argument of an aggregate that needs to tell its values apart.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    pub key: Key,
    /// About how many pairs of a group and a value there are.
    pub estimated_pairs: u64,
}

/// What rows are grouped by.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Key {
    Column(usize),
    /// An exact number or a double.
    Number(Scalar),
    /// The same opaque value, or NULL, in every row.
    Constant(Option<Vec<u8>>),
    /// The row's own number.
    Row,
    Lookup(Lookup),
    /// An opaque column where a condition holds, and otherwise these bytes, or NULL.
    Choice {
        when: Condition,
        column: usize,
        otherwise: Option<Vec<u8>>,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregation {
    pub keys: Vec<Key>,
    pub aggregates: Vec<Aggregate>,
    pub estimated_groups: u64,
    /// How many rows are expected to pass the conditions.
    pub estimated_rows: u64,
    /// Whether the device can complete the groups, in which case each [`Argument`] is that of a DISTINCT
    /// aggregate, or of the minimum or maximum of strings that sort as their bytes do. Otherwise the arguments are further keys, and the host merges the groups.
    pub completes: bool,
    /// Whether it is never run whole, but only as [`crate::bind::View`]s.
    pub is_viewed: bool,
}

/// How an exact average becomes a key, which has fewer decimals than PostgreSQL's result.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rounding {
    Down,
    Up,
    /// The key is twice the average if that is whole, and otherwise the odd number beside it.
    ToOdd,
}

/// A column that the operators above an aggregation read. The numbers are those of keys and aggregates.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupColumn {
    Key(usize),
    /// The sort rank of an opaque key, which is at `position` in the order.
    Rank {
        key: usize,
        position: usize,
    },
    /// A count, sum, minimum or maximum.
    Aggregate(usize),
    /// A sum divided by its count. An average of floats is not rounded.
    Average(usize, Rounding),
}
