//! What the planner knows of the rows that an expression is translated for.

use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::Rel;

pub enum Statistics {
    Table(Rel),
    /// An intermediate result, with the distinct values that each column has in its table.
    Joined {
        rows: f64,
        distinct: Vec<f64>,
    },
}

impl Statistics {
    pub fn rows(&self) -> f64 {
        match self {
            Self::Table(rel) => rel.tuples(),
            Self::Joined { rows, .. } => *rows,
        }
    }

    pub fn passing_rows(&self) -> f64 {
        match self {
            Self::Table(rel) => rel.rows(),
            Self::Joined { rows, .. } => *rows,
        }
    }

    pub fn has_sorted_strings(&self) -> bool {
        matches!(self, Self::Table(_))
    }

    /// The distinct values of the column at a position. With `passing`, only those of rows that pass the conditions.
    pub fn distinct_values(&self, (position, column): (usize, Node), passing: bool) -> f64 {
        match self {
            Self::Table(rel) if passing => rel.groups_among(rel.rows(), &[column]),
            Self::Table(rel) => rel.distinct_values(column).0,
            Self::Joined { rows, distinct } => distinct[position].min(*rows),
        }
    }
}
