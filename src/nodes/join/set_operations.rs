//! Translates UNION, INTERSECT and EXCEPT. The rows of all branches are grouped by all their columns, and each group counts its
//! rows from each branch where that matters.

use opencl_ext_core::plan::{AggregateFunction, GroupColumn};
use pgrx::pg_sys::Int8LessOperator;

use super::algebra::{Groups, Planned, Rows, Source, column_id, columns_in};
use super::builder::{Builder, Scope};
use crate::nodes::declined::Reason;
use crate::pg::check_stack_depth;
use crate::pg::fmgr::function::defaults;
use crate::pg::nodes::node::Node;
use crate::pg::planner::set_operation::{Membership, SetOperation};
use crate::plan::aggregation::Outline;
use crate::plan::key::Key;
use crate::plan::operators::type_of;

/// Each branch of an INTERSECT or an EXCEPT takes a cell of every group.
const MAX_COUNTED_BRANCHES: usize = 32;

fn is_union(membership: &Membership) -> bool {
    check_stack_depth();
    match membership {
        Membership::Branch(_) => true,
        Membership::Union(sides) => sides.iter().all(is_union),
        Membership::Intersect(_) | Membership::Except(_) => false,
    }
}

/// The condition on a group, given its count of each branch's rows.
fn condition(membership: &Membership, counts: &[Node]) -> Node {
    let both = |sides: &[Membership; 2]| sides.each_ref().map(|side| condition(side, counts));
    match membership {
        // SAFETY: both sides are bigints.
        Membership::Branch(branch) => unsafe {
            Node::bytewise_test(Int8LessOperator, Node::bigint(0), counts[*branch])
        },
        Membership::Union(sides) => Node::all_or_any(false, &both(sides)),
        Membership::Intersect(sides) => Node::all_or_any(true, &both(sides)),
        Membership::Except(sides) => {
            let [left, right] = both(sides);
            Node::all_or_any(true, &[left, right.negated()])
        }
    }
}

impl Builder {
    /// The rows of the scope's level, which has these operations, and their columns.
    pub fn set_operation(&mut self, scope: &Scope, operation: &SetOperation) -> Planned<(Rows, Vec<Node>)> {
        let counted = if is_union(&operation.membership) { 0 } else { operation.branches.len() };
        if counted > MAX_COUNTED_BRANCHES {
            return Err(Reason::TooLarge(format!(
                "a set operation has more than {MAX_COUNTED_BRANCHES} branches"
            )));
        }
        for &(column, equality) in &operation.columns {
            if !Key::of(column).is_some_and(|key| key.distinct)
                || defaults(column.type_oid()).equality != equality
            {
                return Err(Reason::Join("only PostgreSQL can tell the rows of a set operation apart"));
            }
            self.callees.add_operator(equality);
        }
        let branches = (0..operation.branches.len()).map(|number| self.set_branch(scope, operation, number));
        let branches = branches.collect::<Planned<Vec<_>>>()?;
        let distinct =
            |value: Node| columns_in([value]).iter().map(|&id| self.columns[id].distinct).product::<f64>();
        let of_branch = |(rows, values): &(Rows, Vec<Node>)| {
            values.iter().copied().map(distinct).product::<f64>().min(rows.estimate)
        };
        let groups = branches.iter().map(of_branch).sum::<f64>().max(1.0);

        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for (number, (column, _)) in operation.columns.iter().enumerate() {
            inputs.push(self.columns.add(column.full_type(), format!("column{}", number + 1), groups)?);
            outputs.push((self.columns.add_like(inputs[number])?, GroupColumn::Key(number)));
        }
        let (keys, mut expressions) = (inputs.len(), inputs.clone());
        for number in 0..counted {
            inputs.push(self.columns.add_bigint("branch", 1.0)?);
            expressions.extend([inputs[keys + number], Node::boolean(true)]);
            outputs.push((
                self.columns.add_bigint(&format!("count{}", number + 1), groups)?,
                GroupColumn::Aggregate(number),
            ));
        }
        let mut rows = Rows { columns: columns_in(inputs), ..Rows::default() };
        for (number, (branch, mut values)) in branches.into_iter().enumerate() {
            let mark = |marked| if marked == number { Node::bigint(1) } else { Node::bigint(1).null_like() };
            values.extend((0..counted).map(mark));
            rows.unite(branch, &values)?;
        }
        let calls = vec![(AggregateFunction::Count, None); counted];
        let outline =
            Outline { keys, calls, estimated_groups: groups as u64, completes: true, regrouped: None };
        let columns =
            outputs.iter().filter_map(|&(column, source)| Some((column_id(column)?, source))).collect();
        let mut outputs: Vec<_> = outputs.into_iter().map(|(column, _)| column).collect();
        let source = Source::Groups(Box::new(Groups { rows, outline, expressions, columns }));
        let (mut rows, counts) =
            (Rows::of(source, columns_in(outputs.clone()), groups), outputs.split_off(keys));
        if counted > 0 {
            rows.filter(condition(&operation.membership, &counts), false, 0.5);
        }
        Ok((rows, outputs))
    }

    fn set_branch(
        &mut self,
        scope: &Scope,
        operation: &SetOperation,
        number: usize,
    ) -> Planned<(Rows, Vec<Node>)> {
        let level = operation.branches[number];
        let targets = &level.targets()[..operation.columns.len()];
        let is_alike = |(&target, &(column, _)): (&Node, &(Node, _))| {
            type_of(target) == type_of(column) && target.collation() == column.collation()
        };
        if !targets.iter().zip(&operation.columns).all(is_alike) {
            return Err(Reason::Join("the branches of a set operation differ in their types or collations"));
        }
        let outcome = self.level(Scope { level, ..scope.clone() }, targets)?;
        self.with_row(outcome)
    }
}
