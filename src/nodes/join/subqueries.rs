//! Turns the subquery of an expression into a join, which computes it for all rows at once.
//!
//! Its conditions that read the query around it become the join's. The device never raises an error, and falls back
//! instead, so it does no harm that it also computes the subquery for rows that PostgreSQL would not have reached.

use super::algebra::{Planned, Rows};
use super::builder::{Builder, Mapped, Scope};
use super::levels::Outcome;
use crate::nodes::declined::Reason;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::level::{Sublink, SublinkKind};
use crate::plan::joins::JoinKind;

impl Builder {
    /// Joins a subquery to the rows, and gives its value.
    pub fn subquery(&mut self, scope: &Scope, mapped: &mut Mapped, sublink: &Sublink) -> Planned<Node> {
        let mut inner = Scope { level: sublink.level, ..scope.clone() };
        for &(parameter, argument) in &sublink.arguments {
            inner.parameters.push((parameter, self.resolve(scope, mapped, argument.plain())?));
        }
        let targets = sublink.level.targets();
        match &sublink.kind {
            SublinkKind::Exists => self.exists(&inner, mapped, &[], |_, _, _| Ok(Vec::new())),
            SublinkKind::Scalar => {
                self.level(inner, &targets[..1]).and_then(|outcome| self.scalar(mapped, outcome))
            }
            SublinkKind::Any { test, columns } => {
                self.any((scope, &inner), mapped, test.plain(), (columns, &targets[..columns.len()]))
            }
        }
    }

    fn attach(
        &mut self,
        kind: JoinKind,
        mapped: &mut Mapped,
        mut rows: Rows,
        mut conditions: Vec<Node>,
    ) -> Planned<Option<Node>> {
        conditions.append(&mut rows.correlations);
        let (estimate, most) = (mapped.rows.estimate, mapped.rows.estimate.max(rows.estimate));
        let mark;
        (mapped.rows, mark) =
            self.join(kind, [std::mem::take(&mut mapped.rows), rows], conditions, (estimate, most))?;
        Ok(mark)
    }

    fn scalar(&mut self, mapped: &mut Mapped, Outcome { rows, values, total }: Outcome) -> Planned<Node> {
        if let Some(having) = total {
            self.attach(JoinKind::Left, mapped, rows, Vec::new())?;
            return Ok(if having.is_empty() {
                values[0]
            } else {
                values[0].only_when(Node::all_or_any(true, &having))
            });
        }
        let mut found = Mapped { rows, atoms: vec![(values[0], values[0])] };
        self.protect(&mut found)?;
        self.attach(JoinKind::Single, mapped, found.rows, Vec::new()).map(|_| found.atoms[0].1)
    }

    /// Whether the subquery has a row that passes the conditions which `further` makes of these expressions' values.
    fn exists(
        &mut self,
        inner: &Scope,
        mapped: &mut Mapped,
        expressions: &[Node],
        further: impl FnOnce(&mut Self, &mut Mapped, &[Node]) -> Planned<Vec<Node>>,
    ) -> Planned<Node> {
        let outcome = self.level(inner.clone(), expressions)?;
        let (rows, values) = self.with_row(outcome)?;
        let conditions = further(self, mapped, &values)?;
        let mark = self.attach(JoinKind::Mark, mapped, rows, conditions)?;
        Ok(mark.expect("a mark join has its mark").is_null_test().negated())
    }

    /// `x IN (SELECT y …)` is true if some `y` equals `x`. Otherwise it is NULL if some `y` is, or if `x` is and there is any row.
    fn any(
        &mut self,
        (scope, inner): (&Scope, &Scope),
        mapped: &mut Mapped,
        test: Node,
        (columns, targets): (&[usize], &[Node]),
    ) -> Planned<Node> {
        let (inexact, mut operands) = (self.inexact, Vec::new());
        let tests = |this: &mut Self, mapped: &mut Mapped, values: &[Node]| {
            let parameters =
                scope.parameters.iter().copied().chain(columns.iter().copied().zip(values.iter().copied()));
            let test = this.resolve(&Scope { parameters: parameters.collect(), ..*scope }, mapped, test)?;
            Ok(if let Kind::And(parts) = test.kind() { parts } else { vec![test] })
        };
        let sides = |test: Node| match test.kind() {
            Kind::Operation(operation)
                if matches!(
                    crate::plan::operators::predicate(operation.operator),
                    Some(crate::plan::operators::Predicate::Compare(_))
                ) =>
            {
                Ok([operation.left, operation.right])
            }
            _ => Err(Reason::Join("a subquery is compared by an operator that the device does not know")),
        };
        let found = self.exists(inner, mapped, targets, |this, mapped, values| {
            let tests = tests(this, mapped, values)?;
            for &test in &tests {
                operands.push(sides(test)?.map(|operand| (operand, this.columns.is_never_null(operand))));
            }
            Ok(tests)
        })?;
        if operands.iter().flatten().all(|&(_, is_never_null)| is_never_null) {
            return Ok(found);
        }
        let (&[[(left, has_value), (_, has_values)]], true) = (&operands[..], self.inexact == inexact) else {
            return Err(Reason::Join("IN compares several columns that can be NULL with a subquery's"));
        };
        let mut unknown = Vec::new();
        if !has_values {
            unknown.push(self.exists(inner, mapped, targets, |this, mapped, values| {
                Ok(vec![sides(tests(this, mapped, values)?[0])?[1].is_null_test()])
            })?);
        }
        if !has_value {
            unknown.push(Node::all_or_any(
                true,
                &[left.is_null_test(), self.exists(inner, mapped, &[], |_, _, _| Ok(Vec::new()))?],
            ));
        }
        let (yes, no) = (Node::boolean(true), Node::boolean(false));
        Ok(Node::case(&[(found, yes), (Node::all_or_any(false, &unknown), no.null_like())], no))
    }
}
