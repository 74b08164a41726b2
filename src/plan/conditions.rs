//! Translates the logic of SQL conditions: AND, OR, NOT, CASE and the tests for NULL.
//!
//! A condition is translated as the rows for which it is true, or as those for which it is false. A row for which it is
//! NULL is in neither set, so the device's logic needs only two values.

use opencl_ext_core::plan::{Comparison, Condition};
use pgrx::pg_sys::NodeTag;

use super::breakpoints::Breakpoints;
use super::operators::{Predicate, type_of};
use super::translate::Translator;
use crate::pg::nodes::node::{Kind, Node};
use crate::types::Type;

impl Translator {
    /// The rows for which the SQL condition `node` has the value `truth`.
    pub(super) fn condition(&mut self, node: Node, truth: bool) -> Condition {
        let translate = |this: &mut Self| {
            let (mark, assumed) = (this.mark(), this.path_condition.depth());
            let known = this.known(node, truth);
            this.path_condition.truncate(assumed);
            // A single look-up of the whole condition becomes ranges of the column, which can skip segments
            // and be prefiltered.
            let settled =
                known.as_ref().is_some_and(Condition::is_decidable) && this.lookups.len() == mark.lookups;
            let whole = match settled {
                _ if node.tag() == NodeTag::T_BoolExpr => None,
                true if this.functions == mark.functions => None,
                true => this.instead(mark, |this| this.lookup_if(node, Breakpoints::are_few)),
                false => this.instead(mark, |this| this.lookup(node)),
            };
            whole.map(|lookup| Condition::Lookup { lookup, is: truth }).or(known)
        };
        self.nested(translate).unwrap_or(Condition::Undecidable)
    }

    fn known(&mut self, node: Node, truth: bool) -> Option<Condition> {
        if let Some(operand) = self.operand(node, Type::Bool) {
            return Some(Condition::Operand { operand, is: truth });
        }
        if self.column(node).is_some() {
            return self.operation_on_boolean(node, truth);
        }
        Some(match node.kind() {
            kind @ (Kind::And(_) | Kind::Or(_)) => {
                let all = matches!(kind, Kind::And(_)) == truth;
                let (Kind::And(parts) | Kind::Or(parts)) = kind else { unreachable!() };
                let translate = |part| {
                    let part = self.condition(part, truth);
                    // PostgreSQL goes on to the next part unless this one has settled the whole.
                    self.assume(is(part.clone(), all));
                    part
                };
                let parts = parts.into_iter().map(translate).collect();
                if all { Condition::All(parts) } else { Condition::Any(parts) }
            }
            Kind::Not(inner) | Kind::Relabel(inner) => {
                self.condition(inner, truth != matches!(node.kind(), Kind::Not(_)))
            }
            Kind::NullTest { argument, is_null } => is(self.is_null(argument)?, is_null == truth),
            Kind::BooleanTest { argument, truth: Some(tested), negated } => {
                is(self.condition(argument, tested), negated != truth)
            }
            Kind::BooleanTest { argument, truth: None, negated } => {
                is(self.is_null(argument)?, negated != truth)
            }
            Kind::Distinct(operation) => {
                let both_null =
                    Condition::All(vec![self.is_null(operation.left)?, self.is_null(operation.right)?]);
                is(Condition::Any(vec![self.operation(operation, None, true)?, both_null]), !truth)
            }
            Kind::Operation(operation) => self.operation(operation, None, truth)?,
            Kind::Quantified { operation, any } => self.operation(operation, Some(any), truth)?,
            Kind::Call { function, arguments } if function.to_u32() == pgrx::pg_sys::F_STARTS_WITH => {
                let call = (function, node.input_collation(), Predicate::OtherText);
                self.test(call, arguments[0], arguments[1], None, truth)?
            }
            Kind::Case { subject, branches, otherwise } => {
                let choose = |when: Condition, then, otherwise| {
                    Condition::Any(vec![
                        Condition::All(vec![when.clone(), then]),
                        Condition::All(vec![when.negated(), otherwise]),
                    ])
                };
                self.case(
                    subject,
                    &branches,
                    otherwise,
                    |this, result| Some(this.condition(result, truth)),
                    choose,
                )?
            }
            _ => return None,
        })
    }

    /// Translates the branches of a CASE in order, and folds them from the last to the first.
    pub(super) fn case<T>(
        &mut self,
        subject: Option<Node>,
        branches: &[(Node, Node)],
        otherwise: Node,
        mut result: impl FnMut(&mut Self, Node) -> Option<T>,
        choose: impl Fn(Condition, T, T) -> T,
    ) -> Option<T> {
        let (assumed, mut translated) = (self.path_condition.depth(), Vec::new());
        let mut branch = |&(when, then): &(Node, Node)| {
            let outer = self.subjects.len();
            self.subjects.extend(subject.map(|subject| self.resolved_subject(subject)));
            let when = self.used_twice(|this| Some(this.condition(when, true)));
            self.subjects.truncate(outer);
            let when = when?;
            let then = self.provided(when.clone(), |this| result(this, then))?;
            self.assume(when.clone().negated());
            translated.push((when, then));
            Some(())
        };
        let last = branches.iter().try_for_each(&mut branch).and_then(|()| result(self, otherwise));
        self.path_condition.truncate(assumed);
        Some(translated.into_iter().rev().fold(last?, |rest, (when, then)| choose(when, then, rest)))
    }

    fn resolved_subject(&self, subject: Node) -> Node {
        if subject.tag() == NodeTag::T_CaseTestExpr { self.resolved(subject) } else { subject }
    }

    pub(super) fn is_null(&mut self, node: Node) -> Option<Condition> {
        self.count();
        if let Some((column, _)) = self.side(node) {
            return Some(Condition::IsNull { column });
        }
        if let Some(operand) = self.operand(node.is_null_test(), Type::Bool) {
            return Some(Condition::Operand { operand, is: true });
        }
        if type_of(node)? == Type::Bool {
            return Some(
                Condition::Any(vec![self.condition(node, true), self.condition(node, false)]).negated(),
            );
        }
        if type_of(node)?.is_opaque() {
            let looked_up =
                self.lookup(node.is_null_test()).map(|lookup| Condition::Lookup { lookup, is: true });
            return looked_up.or_else(|| self.is_null_by_text(node));
        }
        // A number equals itself unless it is NULL.
        let number = Box::new(self.used_twice(|this| this.scalar(node))?);
        Some(
            Condition::Compare { left: number.clone(), comparison: Comparison::Equal, right: number }
                .negated(),
        )
    }
}

fn is(condition: Condition, holds: bool) -> Condition {
    if holds { condition } else { condition.negated() }
}
