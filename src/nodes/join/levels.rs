//! Translates the levels below the plan node's own: subqueries in FROM, WITH queries, and their groups.

use opencl_ext_core::plan::{AggregateFunction, GroupColumn, Rounding};
use pgrx::pg_sys::{self, Oid};

use super::algebra::{Groups, Planned, Rows, Source, column_id};
use super::builder::{Builder, Mapped, Scope};
use super::joins::correlation;
use crate::eval::accumulator;
use crate::nodes::declined::Reason;
use crate::nodes::parts::Parts;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::grouping::Grouping;
use crate::pg::planner::level::Level;
use crate::pg::planner::rel::Rel;
use crate::pg::planner::set_operation::SetOperation;
use crate::plan::joins::JoinKind;
use crate::plan::key::Key;

/// The rows of a level, and some expressions of them.
pub struct Outcome {
    pub rows: Rows,
    pub values: Vec<Node>,
    /// For aggregates without GROUP BY, the conditions of HAVING. Such a level has a row even where `rows` have none, and
    /// the values and these conditions hold for that row if its columns are NULL.
    pub total: Option<Vec<Node>>,
}

impl Builder {
    /// A subquery in FROM, or a WITH query.
    pub fn derived(&mut self, scope: &Scope, rel: Rel, wanted: &[Node]) -> Planned<Mapped> {
        let cte = rel.cte();
        let level = rel
            .subquery()
            .or(cte.as_ref().map(|cte| cte.level))
            .ok_or(Reason::Relation(rel, "is not a table or a subquery"))?;
        let conditions: Vec<_> = rel.restrictions().into_iter().map(|clause| clause.node().plain()).collect();
        let (atoms, targets) = (self.atoms(rel, &[wanted, &conditions].concat()), level.targets());
        let target = |atom: &Node| match atom.kind() {
            Kind::Var { attribute: number @ 1.., .. } => targets.get(number as usize - 1).copied(),
            _ => None,
        };
        let targets = atoms
            .iter()
            .map(target)
            .collect::<Option<Vec<_>>>()
            .ok_or(Reason::Relation(rel, "is read as a whole row"))?;
        let (inputs, inexact) = (self.leaves.len(), self.inexact);
        let outcome = self.level(Scope { level, ..scope.clone() }, &targets)?;
        if cte.as_ref().is_some_and(|cte| cte.is_shared) && self.inexact > inexact {
            return Err(Reason::Relation(rel, "sums floats, so it must be computed only once"));
        }
        // Without any index below it, PostgreSQL's own plan is the better input.
        if scope.level == self.top
            && !self.tree.inputs[inputs..]
                .iter()
                .any(|input| matches!(input.origin, crate::plan::joins::Origin::Index { .. }))
        {
            return Err(Reason::Relation(rel, "reads no table with an opencl index"));
        }
        self.charged_anyway += cte.map_or(0.0, |cte| cte.cost);
        let (rows, values) = self.with_row(outcome)?;
        let mut mapped = Mapped { rows, atoms: atoms.into_iter().zip(values).collect() };
        self.restrict(scope, &mut mapped, &conditions)?;
        mapped.rows.estimate =
            mapped.rows.estimate.min(if mapped.rows.correlations.is_empty() { rel.rows() } else { f64::MAX });
        Ok(mapped)
    }

    /// Gives aggregates without GROUP BY their one row.
    pub fn with_row(&mut self, Outcome { rows, values, total }: Outcome) -> Planned<(Rows, Vec<Node>)> {
        let Some(having) = total else { return Ok((rows, values)) };
        let (mut rows, _) = self.join(
            JoinKind::Left,
            [Rows::of(Source::Row, Vec::new(), 1.0), rows],
            Vec::new(),
            (1.0, 1.0),
        )?;
        having.into_iter().for_each(|condition| rows.filter(condition, self.tree.secured, 1.0));
        Ok((rows, values))
    }

    /// The rows of the scope's level, with some expressions of its target list.
    pub fn level(&mut self, scope: Scope, expressions: &[Node]) -> Planned<Outcome> {
        let level: Level = scope.level;
        if let Some(operation) = SetOperation::of(level).filter(|_| !level.has_limit()) {
            self.entered.push(level);
            let ((rows, columns), targets) = (self.set_operation(&scope, &operation)?, level.targets());
            let column = |node: &Node| {
                targets.iter().position(|target| target == node).and_then(|at| columns.get(at).copied())
            };
            let values = expressions.iter().map(column).collect::<Option<_>>();
            let values = values.ok_or(Reason::Join("a column is read where the device does not have it"))?;
            return Ok(Outcome { rows, values, total: None });
        }
        let input = level.input().ok_or(Reason::Join(
            "a subquery has a limit, a window function, a set operation with ALL or a volatile function",
        ))?;
        self.entered.push(level);
        match (level.is_grouped(), level.is_distinct()) {
            (false, false) => self.rows_with(&scope, input, expressions).map(|(rows, values)| Outcome {
                rows,
                values,
                total: None,
            }),
            (true, true) => Err(Reason::Join("a subquery has both aggregates and DISTINCT")),
            (_, is_distinct) => self.groups(&scope, &Grouping::of_level(input, is_distinct, expressions)),
        }
    }

    fn groups(&mut self, scope: &Scope, grouping: &Grouping) -> Planned<Outcome> {
        let parts = Parts::of(grouping, grouping.input)?;
        let Parts { shape, mut outline, .. } = parts.clone();
        if !outline.completes || shape.calls.iter().any(|call| call.input.is_opaque()) {
            return Err(Reason::Join("only PostgreSQL can complete the groups of a subquery"));
        }
        parts.columns.iter().for_each(|&column| self.callees.add_expression(column));
        grouping.keys().into_iter().for_each(|(_, equality)| self.callees.add_operator(equality));
        let (mut rows, mut expressions) = self.rows_with(scope, grouping.input, &parts.expressions)?;
        let (mut columns, mut atoms, is_total) = (Vec::new(), Vec::new(), shape.keys.is_empty());
        let mut add = |column: Node, source| {
            columns.extend(column_id(column).map(|id| (id, source)));
            column
        };
        for (key, &resolved) in expressions[..outline.keys].iter().enumerate() {
            atoms.push((
                parts.columns[key].plain(),
                add(self.columns.add_like(resolved)?, GroupColumn::Key(key)),
            ));
        }

        // The subquery is computed for all values of the columns that it is correlated by, which become keys.
        let (mut correlations, mut groups) = (Vec::new(), outline.estimated_groups as f64);
        for condition in std::mem::take(&mut rows.correlations) {
            const UNEQUAL: Reason =
                Reason::Join("a subquery with aggregates is correlated by something else than an equality");
            let (inner, _, collation) = correlation(condition, &rows).ok_or(UNEQUAL)?;
            let is_exact = Key::of(inner).is_some_and(|key| key.distinct)
                && crate::pg::fmgr::function::is_deterministic(collation);
            let inner = Some(inner)
                .filter(|_| {
                    is_exact
                        || Key::of(crate::plan::operators::unlabelled(inner))
                            .is_some_and(|key| !key.key_type.is_opaque())
                })
                .ok_or(UNEQUAL)?;
            let key = add(self.columns.add_like(inner)?, GroupColumn::Key(outline.keys));
            groups *= column_id(key).map_or(1.0, |id| self.columns[id].distinct);
            correlations.push(condition.rewritten(&mut |node| (node == inner).then_some(key)));
            expressions.insert(outline.keys, inner);
            outline.keys += 1;
        }
        outline.estimated_groups = groups.min(rows.estimate).max(1.0) as u64;
        if !expressions.iter().all(|&expression| rows.supply(expression)) {
            return Err(Reason::Join("an aggregate of a subquery reads a column of the query around it"));
        }

        for (number, (call, &node)) in shape.calls.iter().zip(&parts.columns[shape.keys.len()..]).enumerate()
        {
            let is_average = call.kind == accumulator::Kind::Average;
            self.inexact += usize::from(call.input.is_float() && call.function() == AggregateFunction::Sum);
            let mut column = |type_oid: Oid, name: &str, source| {
                self.columns
                    .add((type_oid, -1, Oid::INVALID), name.into(), groups)
                    .map(|column| add(column, source))
            };
            let value = match call.kind {
                accumulator::Kind::Count if is_total => {
                    column(node.type_oid(), "count", GroupColumn::Aggregate(number))?.or_zero()
                }
                _ if is_average && call.input.is_float() => {
                    column(node.type_oid(), "avg", GroupColumn::Average(number, Rounding::Down))?
                }
                _ if is_average => {
                    let at = outline.keys + 2 * number;
                    expressions.extend_from_within(at..at + 2);
                    outline.calls.push((AggregateFunction::Count, outline.calls[number].1));
                    let count =
                        column(pg_sys::INT8OID, "count", GroupColumn::Aggregate(outline.calls.len() - 1))?;
                    column(pg_sys::NUMERICOID, "sum", GroupColumn::Aggregate(number))?.divided_by(count)
                }
                kind => column(
                    node.type_oid(),
                    &format!("{kind:?}").to_lowercase(),
                    GroupColumn::Aggregate(number),
                )?,
            };
            atoms.push((node.plain(), value));
        }

        let (ids, estimate) = (columns.iter().map(|&(id, _)| id).collect(), outline.estimated_groups as f64);
        let rows = Rows {
            correlations,
            ..Rows::of(
                Source::Groups(Box::new(Groups { rows, outline, expressions, columns })),
                ids,
                estimate,
            )
        };
        let (mut mapped, having) =
            (Mapped { rows, atoms }, grouping.having().into_iter().map(Node::plain).collect::<Vec<_>>());
        let outputs: Vec<_> = grouping.outputs().into_iter().map(Node::plain).collect();
        if is_total
            && outputs.iter().chain(&having).any(|node| {
                node.contains(&mut |part| {
                    self.is_subquery(part)
                        && !mapped.atoms.iter().any(|(atom, _)| atom.contains(&mut |inner| inner == part))
                })
            })
        {
            return Err(Reason::Join("a subquery of aggregates without GROUP BY has a subquery above them"));
        }
        let total = match is_total {
            true => Some(
                having
                    .into_iter()
                    .map(|condition| self.resolve(scope, &mut mapped, condition))
                    .collect::<Planned<_>>()?,
            ),
            false => self.restrict(scope, &mut mapped, &having).map(|()| None)?,
        };
        let values = outputs
            .into_iter()
            .map(|output| self.resolve(scope, &mut mapped, output))
            .collect::<Planned<_>>()?;
        Ok(Outcome { rows: mapped.rows, values, total })
    }
}
