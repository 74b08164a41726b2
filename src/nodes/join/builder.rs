//! Turns the planner's relations into [`Rows`]. It goes down from the top with the expressions that are wanted of each
//! relation, and gives each back as an expression of the tree's columns.

use pgrx::pg_sys::NodeTag;

use super::algebra::{Columns, Comparing, Planned, Rows, bounded, column_id, columns_in, equality};
use super::order::{Choice, best_split};
use crate::nodes::declined::{self, Reason, Use};
use crate::nodes::safety::is_safe;
use crate::pg::executor::callees::Callees;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::join::JoinType;
use crate::pg::planner::level::Level;
use crate::pg::planner::path::Path;
use crate::pg::planner::rel::Rel;
use crate::pg::{check_for_interrupts, check_stack_depth};
use crate::plan::joins::{JoinKind, JoinTree, LEFT, RIGHT};
use crate::plan::operators::unlabelled;

/// A WITH query is translated anew for each reader, so there is a limit on all relations together.
const MAX_RELATIONS: usize = 500;

/// The level of the query that is being translated.
#[derive(Clone)]
pub struct Scope {
    pub level: Level,
    /// The parameters through which it reads the levels around it, as expressions of the tree's columns.
    pub parameters: Vec<(usize, Node)>,
}

/// Rows, and what some of the planner's expressions are in terms of their columns.
#[derive(Default)]
pub struct Mapped {
    pub rows: Rows,
    pub atoms: Vec<(Node, Node)>,
}

pub struct Builder {
    /// The level that the plan node belongs to.
    pub top: Level,
    pub columns: Columns,
    /// The tree, with the inputs that have been added so far. Their expressions are in `nodes`.
    pub tree: JoinTree,
    pub nodes: Vec<Node>,
    /// The leaf that each input is, and the paths of those that are plans.
    pub leaves: Vec<Rel>,
    pub children: Vec<Path>,
    /// The levels below the top whose subqueries' results could not be read, as their plans are not started.
    pub entered: Vec<Level>,
    pub callees: Callees,
    /// The cost so far, which includes the backend's reading of inputs.
    pub cost: f64,
    /// What the planner charges anyway for work that the tree takes over, such as a WITH query.
    pub charged_anyway: f64,
    /// How many codes of indexes it reads.
    pub codes: f64,
    /// How many of the aggregates so far may give another result each time.
    pub inexact: usize,
    relations: usize,
}

/// How far a builder has come.
pub struct Mark([usize; 3], f64, f64);

impl Builder {
    pub fn new(top: Level) -> Self {
        let (columns, tree, nodes, leaves, children, entered, callees) = Default::default();
        Self {
            top,
            columns,
            tree,
            nodes,
            leaves,
            children,
            entered,
            callees,
            cost: 0.0,
            charged_anyway: 0.0,
            codes: 0.0,
            inexact: 0,
            relations: 0,
        }
    }

    pub fn scope(&self) -> Scope {
        Scope { level: self.top, parameters: Vec::new() }
    }

    fn mark(&self) -> Mark {
        Mark([self.leaves.len(), self.children.len(), self.nodes.len()], self.cost, self.charged_anyway)
    }

    fn retreat(&mut self, Mark([inputs, children, nodes], cost, charged_anyway): Mark) {
        self.tree.inputs.truncate(inputs);
        self.leaves.truncate(inputs);
        self.children.truncate(children);
        self.nodes.truncate(nodes);
        (self.cost, self.charged_anyway) = (cost, charged_anyway);
    }

    /// Adds expressions to those that travel with the tree.
    pub fn keep(&mut self, nodes: &[Node]) -> std::ops::Range<usize> {
        self.nodes.extend(nodes);
        self.nodes.len() - nodes.len()..self.nodes.len()
    }

    /// The rows of `rel`, with some expressions of them.
    pub fn rows_with(&mut self, scope: &Scope, rel: Rel, expressions: &[Node]) -> Planned<(Rows, Vec<Node>)> {
        let expressions: Vec<_> = expressions.iter().map(|expression| expression.plain()).collect();
        let mut mapped = self.relation(scope, rel, &self.atoms(rel, &expressions))?;
        let resolved = expressions.into_iter().map(|expression| self.resolve(scope, &mut mapped, expression));
        let resolved = resolved.collect::<Planned<_>>()?;
        Ok((mapped.rows, resolved))
    }

    /// The parts of some expressions that must come from the relations below: their Vars and placeholders, and whatever a
    /// table's scan had better compute.
    pub fn atoms(&self, rel: Rel, expressions: &[Node]) -> Vec<Node> {
        fn add(rel: Rel, node: Node, atoms: &mut Vec<Node>) {
            check_stack_depth();
            let is_atom =
                matches!(node.tag(), NodeTag::T_Var | NodeTag::T_PlaceHolderVar) || node.is_row_number();
            match is_atom || super::scan_columns::is_computed_by_scan(rel, node) {
                true => atoms.extend((!atoms.contains(&node)).then_some(node)),
                false => node.children().into_iter().for_each(|child| add(rel, child, atoms)),
            }
        }
        let mut atoms = Vec::new();
        expressions.iter().for_each(|&expression| add(rel, expression, &mut atoms));
        atoms
    }

    /// An expression of the planner's in terms of the tree's columns. Its subqueries are joined to the rows.
    pub fn resolve(&mut self, scope: &Scope, mapped: &mut Mapped, expression: Node) -> Planned<Node> {
        self.callees.add_expression(expression);
        let mut problem = None;
        let resolved = expression.rewritten(&mut |node| {
            check_for_interrupts();
            if problem.is_none() {
                match self.replacement(scope, mapped, node) {
                    Ok(replacement) => return replacement,
                    Err(reason) => problem = Some(reason),
                }
            }
            Some(node)
        });
        problem.map_or_else(|| bounded(resolved, expression), Err)
    }

    fn replacement(&mut self, scope: &Scope, mapped: &mut Mapped, node: Node) -> Planned<Option<Node>> {
        if let Some(&(_, known)) = mapped.atoms.iter().find(|(atom, _)| *atom == node) {
            return Ok(Some(known));
        }
        let parameter = node.executor_parameter();
        if let Some(&(_, outer)) = scope.parameters.iter().rfind(|(number, _)| Some(*number) == parameter) {
            return Ok(Some(outer));
        }
        let setter =
            parameter.and_then(|number| self.entered.iter().find(|level| level.sets(number)).copied());
        if let Some(level) = setter.or(node.is_subplan().then_some(scope.level)) {
            let sublink =
                level.sublink(node).ok_or(Reason::Join("a subquery is not a scalar one, EXISTS or IN"))?;
            let result = self.subquery(scope, mapped, &sublink)?;
            mapped.atoms.push((node, result));
            return Ok(Some(result));
        }
        match node.tag() {
            NodeTag::T_Var | NodeTag::T_PlaceHolderVar | NodeTag::T_Aggref => {
                Err(Reason::Join("a column is read where the device does not have it"))
            }
            _ if is_safe(node) => Ok(None),
            _ => Err(Reason::Join("it calls a function that only PostgreSQL may run for the joined rows")),
        }
    }

    /// Filters the rows by some conditions.
    pub fn restrict(&mut self, scope: &Scope, mapped: &mut Mapped, conditions: &[Node]) -> Planned<()> {
        // Those without a subquery go first, so that fewer rows are joined to one. Row security has its own order.
        let is_later = |condition: &&Node| self.tree.secured || condition.contains(&mut Node::is_subplan);
        let (later, first): (Vec<_>, Vec<_>) = conditions.iter().partition(is_later);
        for condition in first.into_iter().chain(later) {
            let condition = self.resolve(scope, mapped, condition)?;
            mapped.rows.filter(condition, self.tree.secured, 1.0);
        }
        Ok(())
    }

    /// The rows of a relation with these atoms. If the device cannot make them, PostgreSQL's plan may.
    pub fn relation(&mut self, scope: &Scope, rel: Rel, wanted: &[Node]) -> Planned<Mapped> {
        check_stack_depth();
        self.relations += 1;
        if self.relations > MAX_RELATIONS {
            return Err(Reason::TooLarge(format!("it joins more than {MAX_RELATIONS} relations")));
        }
        if !rel.least_outer().is_empty() {
            return Err(Reason::Lateral);
        }
        self.tree.secured |= rel.is_secured() || rel.is_barrier();
        if rel.is_empty() {
            let atoms = wanted.iter().map(|&atom| (atom, atom.null_like())).collect();
            return Ok(Mapped { rows: Rows::default(), atoms });
        }
        let mark = self.mark();
        self.on_device(scope, rel, wanted).or_else(|reason| {
            self.retreat(mark);
            let Some(mapped) = self.planned_input(scope, rel, wanted) else { return Err(reason) };
            [Use::Join, Use::Aggregate]
                .into_iter()
                .for_each(|purpose| declined::reword(rel, purpose, &reason));
            Ok(mapped)
        })
    }

    fn on_device(&mut self, scope: &Scope, rel: Rel, wanted: &[Node]) -> Planned<Mapped> {
        let choice = rel
            .is_join()
            .then(|| best_split(rel).ok_or(Reason::Join("a join has a condition that is checked only once")))
            .transpose()?;
        // A placeholder is computed by the lowest relation that can.
        let is_computed_here = |&atom: &Node| {
            rel.held_by(atom).is_some()
                && !choice.is_some_and(|choice| choice.split.sides.iter().any(|side| side.supplies(atom)))
        };
        let (computed_here, mut below): (Vec<_>, Vec<_>) =
            wanted.iter().partition(|atom| is_computed_here(atom));
        if !computed_here.is_empty() {
            let held: Vec<_> =
                computed_here.iter().filter_map(|&atom| rel.held_by(atom)).map(Node::plain).collect();
            below.extend(
                self.atoms(rel, &held)
                    .into_iter()
                    .filter(|atom| !wanted.contains(atom) || computed_here.contains(atom)),
            );
            let mut mapped = self.on_device(scope, rel, &below)?;
            for (atom, held) in computed_here.into_iter().zip(held) {
                let resolved = self.resolve(scope, &mut mapped, held)?;
                mapped.atoms.push((atom, resolved));
            }
            return Ok(mapped);
        }
        match choice {
            Some(choice) => self.split(scope, choice, wanted),
            None if rel.is_table() => self.table(scope, rel, wanted),
            None if rel.has_members() => self.union(scope, rel, wanted),
            None => self.derived(scope, rel, wanted),
        }
    }

    fn split(
        &mut self,
        scope: &Scope,
        Choice { split, pairs, rows, .. }: Choice,
        wanted: &[Node],
    ) -> Planned<Mapped> {
        if split.joined.is_whole() && split.joined.level().has_new_unique_index() {
            return Err(Reason::Join("a joined table has a unique index that is newer than the snapshot"));
        }
        let [mut on, mut after] =
            split.conditions().map(|conditions| conditions.into_iter().map(Node::plain).collect::<Vec<_>>());
        let kind = match split.join_type {
            JoinType::Inner => JoinKind::Inner,
            JoinType::Left => JoinKind::Left,
            JoinType::Full => JoinKind::Full,
            JoinType::Semi => JoinKind::Semi,
            JoinType::Anti => JoinKind::Anti,
        };
        let needs_pair = |condition: &mut Node| {
            condition.contains(&mut |node| self.is_subquery(node))
                && !split.sides.iter().any(|side| side.supplies(*condition))
        };
        if kind == JoinKind::Inner {
            after.extend(on.extract_if(.., needs_pair));
        }
        // An expression of both sides has placeholders of this join, which no side supplies.
        let atoms = self.atoms(split.joined, &[wanted, &on, &after].concat());
        let (left, rest): (Vec<_>, Vec<_>) =
            atoms.into_iter().partition(|&atom| split.sides[LEFT].supplies(atom));
        let (right, of_join): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|&atom| split.sides[RIGHT].supplies(atom));
        of_join
            .is_empty()
            .then_some(())
            .ok_or(Reason::Join("a join's condition reads an expression that the join itself computes"))?;
        let mut sides = [
            self.relation(scope, split.sides[LEFT], &left)?,
            self.relation(scope, split.sides[RIGHT], &right)?,
        ];

        let mut conditions = Vec::new();
        for condition in on {
            conditions.push(match split.sides.iter().position(|side| side.supplies(condition)) {
                Some(side) if !condition.contains(&mut |node| node.tag() == NodeTag::T_PlaceHolderVar) => {
                    self.resolve(scope, &mut sides[side], condition)?
                }
                _ if condition.contains(&mut |node| self.is_subquery(node)) => {
                    return Err(Reason::Join("the condition of an outer join or of EXISTS has a subquery"));
                }
                _ => self.resolve(
                    scope,
                    &mut Mapped {
                        rows: Rows::default(),
                        atoms: [&sides[LEFT].atoms[..], &sides[RIGHT].atoms].concat(),
                    },
                    condition,
                )?,
            });
        }
        for side in
            (0..2).filter(|&side| matches!(kind, JoinKind::Left | JoinKind::Full) && kind.preserves(1 - side))
        {
            self.protect(&mut sides[side])?;
        }
        let grown: f64 = sides
            .iter()
            .zip(split.sides)
            .map(|(mapped, rel)| (mapped.rows.estimate / rel.rows().max(1.0)).max(1.0))
            .product();
        let largest = sides[LEFT].rows.estimate.max(sides[RIGHT].rows.estimate);
        let estimate = rows.max(largest.min(split.joined.rows() * grown));
        let [left, mut right] = sides;
        match kind {
            JoinKind::Anti => {
                right.atoms.iter_mut().for_each(|(atom, resolved)| *resolved = atom.null_like())
            }
            // Above a semi-join the planner may read a right column in place of the left one that it equals.
            JoinKind::Semi => right.atoms.retain_mut(|(_, resolved)| {
                twin(*resolved, &conditions, &left.rows).map(|twin| *resolved = twin).is_some()
            }),
            _ => {}
        }
        let (rows, _) =
            self.join(kind, [left.rows, right.rows], conditions, (estimate, pairs.max(estimate)))?;
        let mut mapped = Mapped { rows, atoms: [left.atoms, right.atoms].concat() };
        self.restrict(scope, &mut mapped, &after).map(|()| mapped)
    }

    /// Whether `node` is a subquery that the tree must compute.
    pub fn is_subquery(&self, node: Node) -> bool {
        node.is_subplan()
            || node
                .executor_parameter()
                .is_some_and(|number| self.entered.iter().any(|level| level.sets(number)))
    }

    /// Prepares for the nullable side of an outer join the expressions that would not become NULL with their columns.
    /// They are made to depend on a column that all of the side's own rows have.
    pub fn protect(&mut self, side: &mut Mapped) -> Planned<()> {
        let mut presence = None;
        for (_, resolved) in &mut side.atoms {
            let is_strict =
                resolved.is_strict() && !columns_in([*resolved]).is_empty() && side.rows.supply(*resolved);
            if is_strict || matches!(resolved.kind(), Kind::Const(None)) {
                continue;
            }
            if let Some(id) = side.rows.computed(*resolved, &mut self.columns)? {
                *resolved = self.columns[id].variable;
                continue;
            }
            presence = presence
                .map_or_else(|| side.rows.computed(Node::bigint(1), &mut self.columns), |id| Ok(Some(id)))?;
            let id = presence
                .ok_or(Reason::Join("an expression below an outer join cannot be computed on the device"))?;
            *resolved = resolved.only_when(self.columns[id].variable.is_null_test().negated());
        }
        Ok(())
    }

    fn union(&mut self, scope: &Scope, rel: Rel, wanted: &[Node]) -> Planned<Mapped> {
        let mut mapped = self.columns_for(rel, wanted)?;
        for (member, expressions) in rel.members(wanted) {
            let (rows, resolved) = self.rows_with(scope, member, &expressions)?;
            mapped.rows.unite(rows, &resolved)?;
        }
        Ok(mapped)
    }

    /// No rows yet, with a column for each atom of a base relation.
    pub fn columns_for(&mut self, rel: Rel, wanted: &[Node]) -> Planned<Mapped> {
        let mut mapped = Mapped::default();
        for &atom in wanted {
            let name =
                if let Kind::Var { attribute, .. } = atom.kind() { rel.column_name(attribute) } else { None };
            let distinct = if atom.is_row_number() { rel.tuples() } else { rel.distinct_values(atom).0 };
            let column =
                self.columns.add(atom.full_type(), name.unwrap_or_else(|| "expression".into()), distinct)?;
            mapped.rows.columns.extend(column_id(column));
            mapped.atoms.push((atom, column));
        }
        Ok(mapped)
    }
}

/// The expression of the left rows that one of the conditions says is the same as `right`, and not just equal.
fn twin(right: Node, conditions: &[Node], left: &Rows) -> Option<Node> {
    let mut equalities = conditions.iter().filter_map(|&condition| equality(condition));
    equalities.find_map(|([a, b], collation)| {
        matches!(
            Comparing::of([a, b], collation)?,
            Comparing::Numbers { whole: true } | Comparing::Strings { bytewise: true, .. }
        )
        .then_some(())?;
        let is_right = |side: Node| side == right || unlabelled(side) == right;
        let other = if is_right(a) { b } else { Some(a).filter(|_| is_right(b))? };
        let other = if other.type_oid() == right.type_oid() { other } else { unlabelled(other) };
        (other.full_type() == right.full_type() && left.supply(other)).then_some(other)
    })
}
