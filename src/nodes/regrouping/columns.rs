//! Chooses the pushed-down columns, and rewrites the query's expressions to read them.

use pgrx::pg_sys::NodeTag;

use super::capabilities::Capabilities;
use crate::nodes::declined::Reason;
use crate::nodes::estimates;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::Rel;
use crate::plan::operators::type_of;

/// A larger part is split without a trial. A trial that fails takes a time that grows with the square of its size.
const MAX_PART_NODES: usize = 48;

pub struct Column {
    pub node: Node,
    /// Whether the device groups by it. Otherwise it holds a sample.
    pub is_key: bool,
    /// Whether an expression may tell equal numbers apart by their representation.
    pub keeps_representation: bool,
}

/// An expression of pushed-down columns, and their positions.
#[derive(Clone)]
pub struct Split {
    pub node: Node,
    pub columns: Vec<usize>,
}

pub struct Columns {
    rel: Rel,
    /// How many rows the device groups. They include those that PostgreSQL's conditions then reject.
    pub rows: f64,
    pub capabilities: Capabilities,
    pub all: Vec<Column>,
}

impl Columns {
    pub fn new(rel: Rel, rows: f64, capabilities: Capabilities) -> Self {
        Self { rel, rows, capabilities, all: Vec::new() }
    }

    /// Gives the position of a column, which is added if it is new.
    pub fn position(&mut self, node: Node, is_key: bool) -> usize {
        self.all.iter().position(|known| known.node == node && known.is_key == is_key).unwrap_or_else(|| {
            self.all.push(Column { node, is_key, keeps_representation: false });
            self.all.len() - 1
        })
    }

    fn is_key(&self, node: Node, sure: bool) -> bool {
        type_of(node).is_some()
            && !node.uses_outer_subject()
            && self
                .capabilities
                .translates((&[node], sure), |translator, nodes| translator.grouping_key(nodes[0]))
    }

    /// Makes a grouping key of the query a pushed-down column, if the device can compute all of it.
    pub fn whole(&mut self, key: Node) -> Option<Split> {
        let position = self.is_key(key, true).then(|| self.position(key, true))?;
        Some(Split { node: key.column_like(position), columns: vec![position] })
    }

    /// Makes the largest parts of an expression that the device can compute pushed-down columns.
    pub fn split(&mut self, expression: Node) -> Result<Split, Reason> {
        let (mut columns, mut missing) = (Vec::new(), None);
        let node = expression.rewritten(&mut |part| {
            if part.variables().is_empty() {
                return Some(part);
            }
            let mut nodes = 0;
            let is_large = part.contains(&mut |_| {
                nodes += 1;
                nodes > MAX_PART_NODES
            });
            if is_large || !self.is_key(part, false) {
                missing = missing.or((part.tag() == NodeTag::T_Var).then_some(part));
                return None;
            }
            let position = self.position(part, true);
            self.all[position].keeps_representation =
                type_of(part).is_some_and(|part_type| !part_type.is_opaque() && !part_type.is_whole());
            columns.push(position);
            Some(part.column_like(position))
        });
        match missing {
            Some(column) => Err(Reason::Uncomputable(Some((self.rel, column)))),
            None => Ok(Split { node, columns }),
        }
    }

    /// The position of a pushed-down column among those that the device groups by.
    pub fn key_number(&self, position: usize) -> usize {
        self.all[..position].iter().filter(|column| column.is_key).count()
    }

    /// About how many combinations of some columns the rows have.
    pub fn estimate(&self, positions: &[usize]) -> f64 {
        estimates::groups(
            self.rel,
            self.rows,
            &positions.iter().map(|&position| self.all[position].node).collect::<Vec<_>>(),
        )
    }
}
