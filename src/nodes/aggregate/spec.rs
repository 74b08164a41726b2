//! The description of an aggregate that travels from its path to its plan, and from there to the executor.

use serde::{Deserialize, Serialize};

use crate::exec::aggregate::{Ranking, Shape};
use crate::exec::regroup::Regrouping;
use crate::nodes::declined::Use;
use crate::nodes::join::TreeSpec;
use crate::pg::executor::callees::Callees;
use crate::pg::executor::custom::Described;
use crate::pg::nodes::node::Node;
use crate::pg::planner::rel::Rel;
use crate::plan::Plan;
use crate::plan::joins::Branch;

#[derive(Serialize, Deserialize)]
pub struct Spec {
    pub shape: Shape,
    /// The operators above the groups: HAVING, and top-N or a limit.
    pub above: Plan,
    /// The columns of `above` whose values PostgreSQL may fail to compute, for any group.
    pub checked: Vec<usize>,
    /// If the rows are the groups of another aggregate, the aggregation of those.
    pub nested: Option<Plan>,
    /// If the rows are those of a tree of joins, that tree and the branches that are grouped.
    pub joined: Option<(TreeSpec, Vec<Branch>)>,
    /// If the backend groups the device's groups again, how. `shape` then has only the keys.
    pub regrouping: Option<Regrouping>,
    /// The keys in whose order it gives its groups.
    pub sorted_by: Vec<Ranking>,
    /// The operators that GROUP BY compares its keys by.
    pub equalities: Vec<u32>,
}

/// The plan's lists of expressions.
pub const LIMITS: usize = 0;
pub const ABOVE_OPERANDS: usize = 1;
pub const NESTED_OPERANDS: usize = 2;

/// What a path carries.
pub struct Notes {
    pub spec: Spec,
    /// The keys, the aggregates, and then the columns that are fetched for each group.
    pub columns: Vec<Node>,
    pub having: Vec<Node>,
    pub expressions: [Vec<Node>; 3],
    /// For a nested aggregate, the keys and then each aggregate's argument, in terms of the other one's columns.
    /// For a tree of joins, its expressions. Those of a regrouping come last.
    pub inputs: Vec<Node>,
}

impl Notes {
    pub fn packed(self) -> Vec<Node> {
        let [limits, above, nested] = self.expressions;
        let lists = [self.columns, self.having, limits, above, nested, self.inputs];
        [vec![Node::packed(&self.spec), Node::packed(&lists.each_ref().map(Vec::len))], lists.concat()]
            .concat()
    }

    pub fn unpacked(notes: &[Node]) -> Self {
        let (lengths, mut rest): ([usize; 6], _) = (notes[1].unpacked(), &notes[2..]);
        let [columns, having, limits, above, nested, inputs] =
            lengths.map(|length| rest.split_off(..length).expect("the path has its notes").to_vec());
        Self { spec: notes[0].unpacked(), columns, having, expressions: [limits, above, nested], inputs }
    }

    /// The plan's private nodes are the spec and then the inputs.
    pub fn described(self, rel: Rel) -> Described {
        let mut callees = Callees::of(&self.columns);
        self.spec.equalities.iter().for_each(|&operator| callees.add_operator(operator.into()));
        if let Some((tree, _)) = &self.spec.joined {
            callees.extend(&tree.callees);
            tree.record_use(rel, Use::Aggregate);
        }
        // Limits and operands are evaluated before there is a row, so they must not be made to read a key. Such a
        // key is the same in every group, and whatever else uses it then evaluates it anew.
        let early = self.expressions.concat();
        let column = |&column: &Node| {
            let is_read = early.iter().any(|expression| expression.contains(&mut |node| node == column));
            if is_read { column.disguised() } else { column }
        };
        Described {
            columns: Some(self.columns.iter().map(column).collect()),
            callees,
            conditions: self.having,
            expressions: self.expressions.into(),
            private: [vec![Node::packed(&self.spec)], self.inputs].concat(),
        }
    }
}
