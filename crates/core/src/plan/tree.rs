//! The tree of the device's operators, and the pipeline that it is run as.

use serde::{Deserialize, Serialize};

use super::aggregate::{Aggregation, GroupColumn};
use super::expression::Condition;
use crate::value::Class;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
    /// Whether rows that share an odd key may still differ; see [`super::Rounding::ToOdd`].
    pub rounded: bool,
}

/// The order in which only the first rows are wanted. Without keys, any rows will do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub keys: Vec<SortKey>,
    /// Whether all rows are wanted that tie with the last one in these keys.
    pub all_ties: bool,
}

/// Which rows of each group are wanted: those with one of its `count` first values of a number.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstRows {
    pub descending: bool,
    pub nulls_first: bool,
    pub count: u64,
}

/// An operator, with the one that it reads.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Tree {
    /// The segments of a table.
    Scan,
    /// These columns of the groups that the aggregations below have left in a buffer.
    Groups(Vec<(GroupColumn, Class)>),
    Filter(Box<Tree>, Condition),
    TopN(Box<Tree>, Order),
    Aggregate(Box<Tree>, Aggregation),
    /// The aggregation has the groups' keys, and the number that rows are sorted by as the input of its one aggregate.
    FirstRows(Box<Tree>, Aggregation, FirstRows),
    /// Bounds on the number of rows, from the resident bits alone.
    CountBounds(Box<Tree>),
    /// These columns of the rows, from the index instead of the heap.
    Project(Box<Tree>, Vec<usize>),
}

/// Where the rows of a pipeline go.
#[derive(Debug, Clone, Copy)]
pub enum Sink<'a> {
    Rows,
    TopN(&'a Order),
    Aggregate(&'a Aggregation),
    FirstRows(&'a Aggregation, FirstRows),
    CountBounds,
}

/// A tree as it runs: one kernel reads the source, takes all steps, and fills the sink.
#[derive(Debug, Clone)]
pub struct Pipeline<'a> {
    pub source: &'a Tree,
    /// The condition of each filter, from the source upwards.
    pub steps: Vec<Condition>,
    pub sink: Sink<'a>,
    /// The columns that are gathered for the rows in the sink.
    pub projection: Option<&'a [usize]>,
}

impl Pipeline<'_> {
    /// The condition of all steps together.
    pub fn condition(&self) -> Condition {
        Condition::All(self.steps.clone())
    }
}

impl Tree {
    /// Adds a filter, unless there is no condition.
    pub fn filtered(self, conditions: Vec<Condition>) -> Self {
        if conditions.is_empty() { self } else { Self::Filter(Box::new(self), Condition::All(conditions)) }
    }

    pub fn input(&self) -> Option<&Self> {
        match self {
            Self::Scan | Self::Groups(_) => None,
            Self::Filter(input, _)
            | Self::TopN(input, _)
            | Self::Aggregate(input, _)
            | Self::FirstRows(input, ..)
            | Self::CountBounds(input)
            | Self::Project(input, _) => Some(input),
        }
    }

    /// The operators, from this one down to the source.
    pub fn operators(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |tree| tree.input())
    }

    pub fn pipeline(&self) -> Pipeline<'_> {
        let source = || Pipeline { source: self, steps: Vec::new(), sink: Sink::Rows, projection: None };
        let mut pipeline = self.input().map_or_else(source, Self::pipeline);
        match self {
            Self::Scan | Self::Groups(_) => {}
            Self::Filter(_, condition) => pipeline.steps.push(condition.clone()),
            Self::TopN(_, order) => pipeline.sink = Sink::TopN(order),
            Self::Aggregate(_, aggregation) => pipeline.sink = Sink::Aggregate(aggregation),
            Self::FirstRows(_, aggregation, first) => pipeline.sink = Sink::FirstRows(aggregation, *first),
            Self::CountBounds(_) => pipeline.sink = Sink::CountBounds,
            Self::Project(_, columns) => pipeline.projection = Some(columns),
        }
        pipeline
    }
}
