//! A tree of joins, with the scans below and the aggregations between them, which one plan node runs on the device.
//!
//! Each operator gives an intermediate result, whose columns its consumer names by position. The expressions travel
//! beside the tree in one list, and read such columns, or in an index's scan the table's own.

use std::ops::Range;

use opencl_ext_core::plan::{Aggregation, GroupColumn, Sink};
use opencl_ext_core::value::Class;
use serde::{Deserialize, Serialize};

use super::Plan;
use super::key::Key;
use crate::types::Type;

/// A part of the list of expressions.
pub type Expressions = Range<usize>;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct JoinTree {
    pub inputs: Vec<Input>,
    /// Each comes after those that it reads.
    pub operators: Vec<Operator>,
    pub steps: Vec<Step>,
    /// The columns of indexes whose strings get common ids, because they meet in a join or a union.
    pub string_classes: Vec<StringClass>,
    /// About how much memory the intermediate results take.
    pub bytes: u64,
    /// Whether counts would reveal rows that row security hides.
    pub secured: bool,
}

impl JoinTree {
    /// Each step that reads an index, after that index's OID. `grouped` are the branches of an aggregate above the tree.
    pub fn index_scans<'a>(&'a self, grouped: &'a [Branch]) -> impl Iterator<Item = (u32, &'a Step)> {
        let branches = self.operators.iter().flat_map(|operator| match &operator.kind {
            Kind::Select(branches) | Kind::Aggregate(Groups { branches, .. }) => &branches[..],
            _ => &[],
        });
        branches.chain(grouped).filter_map(|branch| match branch.source {
            Source::Input(input) => match self.inputs[input].origin {
                Origin::Index { index, .. } => Some((index, &self.steps[branch.step])),
                _ => None,
            },
            Source::Operator(_) => None,
        })
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StringClass {
    /// Each is an input and a column of its index.
    pub members: Vec<(usize, usize)>,
    pub is_joined: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Input {
    pub alias: String,
    pub origin: Origin,
    /// Whether the addresses of its rows are needed.
    pub is_fetched: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Origin {
    Index {
        table: u32,
        index: u32,
    },
    /// The backend reads the table, and sends these columns of the rows that pass the conditions.
    Heap {
        table: u32,
        conditions: Expressions,
        columns: Expressions,
    },
    /// The node's child with this number gives the columns.
    Plan {
        child: usize,
        columns: Expressions,
    },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Operator {
    pub kind: Kind,
    /// A Var for each of its columns, and the column's name.
    pub columns: Expressions,
    pub names: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Kind {
    /// The rows of all branches, with their keys as columns.
    Select(Vec<Branch>),
    Aggregate(Groups),
    Join(Join),
    /// One row without columns.
    Row,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Groups {
    pub branches: Vec<Branch>,
    pub columns: Vec<(GroupColumn, Class)>,
    /// The key of whole numbers by which the work can be partitioned.
    pub divided: Option<usize>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Branch {
    pub source: Source,
    pub step: usize,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Source {
    Input(usize),
    Operator(usize),
}

/// Filters some rows, and computes keys and aggregates' arguments of those that pass.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Step {
    /// The step's plan. Its tree is always an aggregation, even where the rows are not grouped.
    pub plan: Plan,
    pub operands: Expressions,
    /// In the order in which PostgreSQL checks them for a row that the device cannot decide.
    pub conditions: Expressions,
    /// Whether the planner has taken the device to decide nearly all rows.
    pub is_decidable: bool,
    /// Whether PostgreSQL may check the conditions while the query has the device. An indexed function can be any.
    pub may_recheck: bool,
}

impl Step {
    pub fn aggregation(&self) -> &Aggregation {
        let Sink::Aggregate(aggregation) = self.plan.tree.pipeline().sink else {
            unreachable!("a step has keys")
        };
        aggregation
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// A left join in which no row may have two matches, as for a scalar subquery.
    Single,
    /// Gives each left row once, with a mark that is NULL unless it has a match.
    Mark,
    /// This and the next are mark joins whose consumer keeps only the rows with a match, or only those without.
    Semi,
    Anti,
}

impl JoinKind {
    pub fn marks(self) -> bool {
        matches!(self, Self::Mark | Self::Semi | Self::Anti)
    }

    /// Whether the rows of a side matter even if they have no match.
    pub fn preserves(self, side: usize) -> bool {
        !matches!(self, Self::Inner | Self::Semi) && (side == LEFT || self == Self::Full)
    }
}

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// A side of a join, and a position among that side's columns.
pub type SideColumn = (usize, usize);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub sides: [usize; 2],
    /// The side that runs first, so that its keys can prune the other.
    pub first: usize,
    pub keys: Vec<JoinKey>,
    pub residual: Option<Residual>,
    /// The columns of the join's result. A mark comes after them.
    pub outputs: Vec<SideColumn>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct JoinKey {
    pub columns: [usize; 2],
    pub equality: Equality,
    /// About how many distinct values each column has in its table.
    pub distinct: [f64; 2],
}

/// How the device tells equal keys.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Equality {
    /// By their numbers. Those of a `whole` type have one scale in all segments.
    Numbers { whole: bool },
    /// By their ids in a class of strings, if it has one. Otherwise PostgreSQL numbers the distinct values.
    Strings { class: Option<usize>, key: Key },
}

/// The further conditions on a pair of rows. Their step reads these columns, and then the two rows' numbers.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Residual {
    pub columns: Vec<SideColumn>,
    pub variables: Expressions,
    pub step: usize,
}

/// Columns that the backend reads from the heap, for the final rows alone.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Fetched {
    /// The position of the column that has the number of the table's row.
    pub row_number: usize,
    /// Where in the node's row they go.
    pub positions: Vec<usize>,
    /// For each input that the row may be of, the numbers of the attributes.
    pub attributes: Vec<(usize, Vec<i16>)>,
}

/// The type of a column of an intermediate result.
pub fn column_type(column: crate::pg::nodes::node::Node) -> Type {
    super::operators::type_of(column).expect("a joined column has a type that the device takes")
}
