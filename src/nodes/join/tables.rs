//! The leaves of a tree: tables, with or without an index, and relations that PostgreSQL's own plan gives.

use pgrx::pg_sys::NodeTag;

use super::algebra::{Branch, MAX_WIDTH, Planned, Rows, Source, column_id};
use super::builder::{Builder, Mapped, Scope};
use crate::index;
use crate::nodes::cost;
use crate::nodes::declined::Reason;
use crate::nodes::indexes::{columns_of, indexes_of};
use crate::nodes::safety::is_safe;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::rel::{Clause, Rel};
use crate::plan::joins::{Input, Origin};
use crate::plan::statistics::Statistics;
use crate::plan::translate::Translator;

impl Builder {
    /// The conditions of a table's scan, and those that are applied above the scans of all partitions. Those read another
    /// level of the query, or must follow a policy that does.
    fn conditions(&self, scope: &Scope, rel: Rel) -> [Vec<Clause>; 2] {
        let is_outer = |node: Node| {
            scope.parameters.iter().any(|(number, _)| Some(*number) == node.executor_parameter())
        };
        let mut reads_elsewhere =
            |node| self.is_subquery(node) || is_outer(node) || node.tag() == NodeTag::T_PlaceHolderVar;
        let [mut early, mut late] = [Vec::new(), Vec::new()];
        for clause in rel.restrictions() {
            let is_late = clause.node().contains(&mut reads_elsewhere)
                || late.iter().any(|&policy| clause.must_follow(policy));
            if is_late { &mut late } else { &mut early }.push(clause);
        }
        [early, late]
    }

    pub fn table(&mut self, scope: &Scope, rel: Rel, wanted: &[Node]) -> Planned<Mapped> {
        if rel.may_recheck() {
            return Err(Reason::ChangesRows);
        }
        let late: Vec<_> =
            self.conditions(scope, rel)[1].iter().map(|clause| clause.node().plain()).collect();
        let mut atoms = wanted.to_vec();
        atoms.extend(self.atoms(rel, &late).into_iter().filter(|atom| !wanted.contains(atom)));
        let (mut mapped, leaves) = (self.columns_for(rel, &atoms)?, rel.leaves(&atoms));
        if leaves.iter().any(|(leaf, _)| !leaf.is_heap() || leaf.is_sampled()) {
            return Err(Reason::Relation(rel, "is not a plain table"));
        }
        if scope.level == self.top && indexes_of(rel).next().is_none() {
            return Err(Reason::Relation(rel, "has no opencl index"));
        }
        for (position, &(_, column)) in mapped.atoms.iter().enumerate() {
            let attribute = |(leaf, atoms): &(Rel, Vec<Node>)| match atoms[position].kind() {
                Kind::Var { attribute, .. } => Some((*leaf, attribute)),
                _ => None,
            };
            self.columns.set_attributes(column, leaves.iter().map(attribute).collect());
        }
        for (leaf, expressions) in leaves {
            let [clauses, _] = self.conditions(scope, leaf);
            let rows = if late.is_empty() {
                leaf.rows()
            } else {
                (leaf.tuples() * leaf.selectivity(&clauses)).max(1.0)
            };
            let (rows, resolved) = match self.indexed_leaf(leaf, &clauses, &expressions, rows)? {
                Some(rows) => (rows, expressions),
                None => self.heap_leaf((scope, rel), leaf, &clauses, &expressions, rows)?,
            };
            mapped.rows.unite(rows, &resolved)?;
        }
        self.restrict(scope, &mut mapped, &late).map(|()| mapped)
    }

    fn add_input(&mut self, leaf: Rel, origin: Origin, expressions: &[Node]) -> usize {
        let is_fetched = expressions.iter().any(|expression| expression.is_row_number());
        self.tree.inputs.push(Input { alias: leaf.alias(), origin, is_fetched });
        self.leaves.push(leaf);
        self.leaves.len() - 1
    }

    fn check_conditions(&mut self, leaf: Rel, clauses: &[Clause]) -> Planned<()> {
        for condition in clauses.iter().map(|clause| clause.node()) {
            if condition.contains(&mut |node| !is_safe(node)) {
                return Err(Reason::Uncomputable(Some((leaf, condition))));
            }
            self.callees.add_expression(condition);
        }
        Ok(())
    }

    /// `None` if no index of the leaf has the expressions.
    fn indexed_leaf(
        &mut self,
        leaf: Rel,
        clauses: &[Clause],
        expressions: &[Node],
        rows: f64,
    ) -> Planned<Option<Rows>> {
        let indexes: Vec<_> = leaf.indexes(index::estimator()).filter(|index| index.covers_query()).collect();
        let (mut best, is_alone) = (None::<(usize, _, _)>, indexes.len() == 1);
        for index in indexes {
            let columns = columns_of(index);
            let mut translator =
                Translator::new(Some(leaf.number()), Some(Statistics::Table(leaf)), &columns);
            if expressions.iter().all(|&expression| translator.key(expression).is_some()) {
                let is_decidable = |clause: &&Clause| {
                    translator
                        .clause(clause.node(), leaf.is_untrusted(**clause))
                        .is_some_and(|condition| condition.is_decidable())
                };
                let decided = if is_alone {
                    0
                } else {
                    clauses.iter().filter(is_decidable).count() + index.implied().len()
                };
                best = best.filter(|&(most, ..)| most >= decided).or(Some((decided, index, columns)));
            }
        }
        let Some((_, index, columns)) = best else { return Ok(None) };
        let implied = index.implied();
        implied.iter().for_each(|clause| self.callees.add_expression(clause.node()));
        let clauses: Vec<_> = clauses.iter().copied().filter(|clause| !implied.contains(clause)).collect();
        // The device may know a function that PostgreSQL must not be asked to run, such as that of an indexed expression.
        clauses.iter().for_each(|clause| self.callees.add_expression(clause.node()));
        let is_indexed = |node: &Node| columns.contains(node) && node.tag() != NodeTag::T_Var;
        let unknown: Vec<_> = clauses
            .iter()
            .copied()
            .filter(|clause| !clause.node().contains(&mut |node| is_indexed(&node)))
            .collect();
        self.check_conditions(leaf, &unknown)?;
        let input = self.add_input(
            leaf,
            Origin::Index { table: leaf.table().to_u32(), index: index.oid().to_u32() },
            expressions,
        );
        let conditions = clauses.iter().map(|&clause| (clause.node(), leaf.is_untrusted(clause))).collect();
        let branch = Branch {
            conditions,
            offered: index.rows(),
            ..Branch::new(Source::Index { input, rel: leaf, index, columns }, rows)
        };
        Ok(Some(Rows { branches: vec![branch], estimate: rows, ..Rows::default() }))
    }

    /// The backend reads the leaf. The expressions come back in terms of the columns that it sends.
    fn heap_leaf(
        &mut self,
        (scope, rel): (&Scope, Rel),
        leaf: Rel,
        clauses: &[Clause],
        expressions: &[Node],
        rows: f64,
    ) -> Planned<(Rows, Vec<Node>)> {
        // PostgreSQL's own plan has other ways than reading the whole table.
        if scope.level == self.top
            && leaf == rel
            && !leaf.is_whole()
            && !expressions.iter().any(|expression| expression.is_row_number())
        {
            return Err(Reason::Uncomputable(None));
        }
        self.check_conditions(leaf, clauses)?;
        let mut variables = Vec::new();
        for variable in expressions
            .iter()
            .filter(|expression| !expression.is_row_number())
            .flat_map(|expression| expression.variables())
        {
            variables.extend((!variables.contains(&variable)).then_some(variable));
        }
        if let Some(&variable) = variables.iter().find(|&&variable| !is_safe(variable)) {
            return Err(Reason::Expression(leaf, variable, "cannot be joined on the device"));
        }
        let conditions: Vec<_> = clauses.iter().map(|clause| clause.node()).collect();
        let origin = Origin::Heap {
            table: leaf.table().to_u32(),
            conditions: self.keep(&conditions),
            columns: self.keep(&variables),
        };
        self.cost += cost::heap_scan(leaf, &conditions);
        let (input, count) = (self.add_input(leaf, origin, expressions), variables.len());
        variables.extend(expressions.iter().find(|expression| expression.is_row_number()));
        let mut mapped = self.loaded(leaf, input, (&variables, count), rows)?;
        let resolved = expressions
            .iter()
            .map(|&expression| self.resolve(scope, &mut mapped, expression))
            .collect::<Planned<_>>()?;
        Ok((mapped.rows, resolved))
    }

    /// The rows of an input that the backend reads. The atoms after the first `count` are the number of the row.
    fn loaded(
        &mut self,
        rel: Rel,
        input: usize,
        (atoms, count): (&[Node], usize),
        rows: f64,
    ) -> Planned<Mapped> {
        let mut mapped = self.columns_for(rel, atoms)?;
        let columns = mapped
            .atoms
            .iter()
            .enumerate()
            .filter_map(|(at, &(_, column))| Some((column_id(column)?, (at < count).then_some(at))));
        mapped.rows =
            Rows::of(Source::Loaded { input, columns: columns.collect() }, mapped.rows.columns, rows);
        self.cost += cost::loading(rows, count);
        Ok(mapped)
    }

    /// The rows of PostgreSQL's best path for a base relation. Only the plan node's own level can have children.
    pub fn planned_input(&mut self, scope: &Scope, rel: Rel, wanted: &[Node]) -> Option<Mapped> {
        let is_own_base = scope.level == self.top && !rel.is_join() && !rel.is_whole();
        (is_own_base && rel.can_be_read_twice() && !wanted.iter().any(|atom| atom.is_row_number()))
            .then_some(())?;
        let mut atoms = Vec::new();
        for atom in wanted {
            let mut add = |node: Node| atoms.extend((!atoms.contains(&node)).then_some(node));
            if atom.tag() == NodeTag::T_PlaceHolderVar {
                add(*atom);
            } else {
                atom.variables().into_iter().for_each(add);
            }
        }
        let outputs = atoms
            .iter()
            .map(|&atom| rel.output_like(atom))
            .collect::<Option<Vec<_>>>()
            .filter(|all| all.len() <= MAX_WIDTH)?;
        let variables: Vec<_> =
            atoms.iter().enumerate().map(|(position, atom)| atom.column_like(position)).collect();
        crate::nodes::scan::paths::add_late(rel, None);
        let (path, mut mapped) =
            (rel.best_path(), self.loaded(rel, self.leaves.len(), (&atoms, atoms.len()), rel.rows()).ok()?);
        for &atom in wanted {
            let resolved = self.resolve(scope, &mut mapped, atom).ok()?;
            mapped.atoms.push((atom, resolved));
        }
        let origin = Origin::Plan { child: self.children.len(), columns: self.keep(&variables) };
        self.add_input(rel, origin, &[]);
        self.children.push(rel.projected(path, &outputs));
        self.cost += path.cost();
        Some(mapped)
    }
}
