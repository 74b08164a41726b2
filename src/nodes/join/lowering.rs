//! Translates [`Rows`] into the operators of a [`JoinTree`], each with only the columns that its consumer needs, and adds
//! up their costs.

use foldhash::{HashMap, HashSet};
use opencl_ext_core::plan::{Aggregation, Condition, Key, Tree};

use super::algebra::{self, ColumnId, Comparing, MAX_WIDTH, Planned, Rows, Source, column_id, columns_in};
use super::builder::Builder;
use crate::nodes::cost;
use crate::nodes::declined::Reason;
use crate::nodes::safety::is_safe;
use crate::pg::check_stack_depth;
use crate::pg::nodes::node::Node;
use crate::plan::Plan;
use crate::plan::aggregation::Outline;
use crate::plan::joins::{
    self, Branch, Equality, Join, JoinKey, JoinKind, Kind, LEFT, Operator, RIGHT, Residual, Step,
    StringClass, column_type,
};
use crate::plan::statistics::Statistics;
use crate::plan::translate::Translator;

/// The device's operations for each row that goes into a join and for each pair, and for a look-up in a key filter.
const JOIN_OPERATIONS: f64 = 24.0;
const FILTER_OPERATIONS: f64 = 6.0;
/// A join takes one launch each for its key filter, for matching, and for gathering.
const JOIN_LAUNCHES: f64 = 3.0;
/// A column is taken to have so many bytes, and so many results of the largest size to exist at once.
const COLUMN_BYTES: f64 = 4.0;
const LIVE_RESULTS: f64 = 3.0;

pub struct Lowering {
    pub builder: Builder,
    /// A union-find forest of the columns whose strings are numbered alike.
    parents: HashMap<ColumnId, ColumnId>,
    /// The column that each column of an index has become.
    members: Vec<((usize, usize), ColumnId)>,
    /// The columns that may have a string which is in no index, and those that are joined by.
    foreign: HashSet<ColumnId>,
    joined: Vec<ColumnId>,
}

/// What a step computes: its keys and aggregates, and the column that each key becomes.
pub struct Computed<'a> {
    pub outline: &'a Outline,
    pub expressions: &'a [Node],
    pub keys: &'a [ColumnId],
}

fn plain_outline(keys: usize) -> Outline {
    Outline { keys, calls: Vec::new(), estimated_groups: 1, completes: true, regrouped: None }
}

impl Lowering {
    pub fn new(builder: Builder) -> Self {
        let (parents, members, foreign, joined) = Default::default();
        Self { builder, parents, members, foreign, joined }
    }

    fn root(&self, mut id: ColumnId) -> ColumnId {
        while let Some(&next) = self.parents.get(&id).filter(|&&next| next != id) {
            id = next;
        }
        id
    }

    fn link(&mut self, a: ColumnId, b: ColumnId) {
        self.parents.insert(self.root(a), self.root(b));
    }

    /// Settles the classes of strings, for which the keys have had columns so far.
    pub fn finish(mut self) -> Builder {
        let (mut roots, mut classes) = (Vec::new(), Vec::<StringClass>::new());
        for &(member, id) in &self.members {
            let root = self.root(id);
            if !roots.contains(&root) {
                roots.push(root);
                classes.push(StringClass {
                    members: Vec::new(),
                    is_joined: self.joined.iter().any(|&id| self.root(id) == root),
                });
            }
            classes[roots.iter().position(|&known| known == root).expect("it has been added")]
                .members
                .push(member);
        }
        let mut operators = std::mem::take(&mut self.builder.tree.operators);
        for Operator { kind, .. } in &mut operators {
            let Kind::Join(Join { keys, .. }) = kind else { continue };
            for key in keys {
                if let Equality::Strings { class, .. } = &mut key.equality {
                    *class = class.and_then(|id| roots.iter().position(|&root| root == self.root(id)));
                }
            }
        }
        (self.builder.tree.operators, self.builder.tree.string_classes) = (operators, classes);
        self.builder
    }

    /// Vars for these columns by their positions.
    fn variables(&self, ids: &[ColumnId]) -> Vec<Node> {
        ids.iter()
            .enumerate()
            .map(|(position, &id)| self.builder.columns[id].variable.column_like(position))
            .collect()
    }

    /// An expression that reads these columns by their positions.
    pub fn positional(&self, expression: Node, ids: &[ColumnId]) -> Node {
        expression.rewritten(&mut |node| {
            Some(node.column_like(ids.iter().position(|&id| Some(id) == column_id(node))?))
        })
    }

    fn add(&mut self, kind: Kind, ids: &[ColumnId], rows: f64) -> Planned<usize> {
        if ids.len() > MAX_WIDTH {
            return Err(Reason::TooLarge(format!("a join has more than {MAX_WIDTH} columns")));
        }
        let (names, variables) =
            (ids.iter().map(|&id| self.builder.columns[id].name.clone()).collect(), self.variables(ids));
        let (columns, tree) = (self.builder.keep(&variables), &mut self.builder.tree);
        tree.bytes = tree.bytes.max((rows * (ids.len() + 1) as f64 * COLUMN_BYTES * LIVE_RESULTS) as u64);
        tree.operators.push(Operator { kind, columns, names });
        Ok(tree.operators.len() - 1)
    }

    /// The operator that gives these columns. Filters from above are expected to leave a `share` of its rows.
    pub fn operator(&mut self, rows: &Rows, ids: &[ColumnId], share: f64) -> Planned<usize> {
        check_stack_depth();
        if let [algebra::Branch { source, conditions, definitions, .. }] = &rows.branches[..] {
            let is_computed = |&id: &ColumnId| definitions.iter().any(|(defined, _)| *defined == id);
            let has_mark = matches!(source, Source::Join(join) if join.mark.is_some());
            if conditions.is_empty()
                && !has_mark
                && !ids.iter().any(is_computed)
                && !matches!(source, Source::Index { .. })
            {
                return self.source(source, &mut ids.to_vec(), rows.estimate, share);
            }
        }
        let expressions: Vec<_> = ids.iter().map(|&id| self.builder.columns[id].variable).collect();
        let branches = self.branches(
            rows,
            &Computed { outline: &plain_outline(ids.len()), expressions: &expressions, keys: ids },
            share,
        )?;
        self.add(Kind::Select(branches), ids, rows.estimate * share)
    }

    pub fn branches(&mut self, rows: &Rows, computed: &Computed, share: f64) -> Planned<Vec<Branch>> {
        if !rows.correlations.is_empty()
            || !computed.expressions.iter().all(|&expression| rows.supply(expression))
        {
            return Err(Reason::Join("a subquery reads a column that is not at hand where it is computed"));
        }
        rows.branches.iter().map(|branch| self.branch(branch, computed, share)).collect()
    }

    fn branch(&mut self, branch: &algebra::Branch, computed: &Computed, share: f64) -> Planned<Branch> {
        let mut expressions: Vec<_> =
            computed.expressions.iter().map(|&expression| branch.substituted(expression)).collect();
        let (mut conditions, mut ids) = (branch.conditions.clone(), Vec::new());
        let (source, translator, offered) = match &branch.source {
            Source::Index { input, rel, index, columns } => {
                // A key filter from another table may leave few rows, but every row's key is looked up in it.
                self.builder.cost += cost::device(*index, 0.0, 0.0, Default::default());
                self.builder.cost +=
                    cost::kernel(if share < 1.0 { branch.offered * FILTER_OPERATIONS } else { 0.0 });
                self.builder.codes += index.rows() * (conditions.len() + computed.expressions.len()) as f64;
                self.builder.cost += cost::visibility(*rel, branch.estimate * share);
                let translator = Translator::new(Some(rel.number()), Some(Statistics::Table(*rel)), columns);
                (joins::Source::Input(*input), translator, branch.offered)
            }
            source => {
                ids = columns_in(
                    conditions.iter().map(|&(condition, _)| condition).chain(expressions.iter().copied()),
                );
                let operator = self.source(source, &mut ids, branch.offered, share)?;
                for node in conditions.iter_mut().map(|(condition, _)| condition).chain(&mut expressions) {
                    *node = self.positional(*node, &ids);
                }
                let translator = self.builder.columns.translator(&ids, &self.variables(&ids), branch.offered);
                (joins::Source::Operator(operator), translator, branch.offered * share)
            }
        };
        let step = self.step(
            translator,
            &conditions,
            (computed.outline, &expressions),
            (offered, branch.estimate * share),
        )?;
        let keys = self.builder.tree.steps[step].aggregation().keys.clone();
        for (key, &id) in keys.into_iter().zip(computed.keys) {
            match (key, source) {
                _ if !column_type(self.builder.columns[id].variable).is_opaque() => {}
                (Key::Column(column), joins::Source::Input(input)) => {
                    match self.members.iter().find(|(member, _)| *member == (input, column)) {
                        Some(&(_, other)) => self.link(id, other),
                        None => self.members.push(((input, column), id)),
                    }
                }
                (Key::Column(column), joins::Source::Operator(_)) => {
                    self.link(id, ids[column]);
                    self.foreign.extend(self.foreign.contains(&ids[column]).then_some(id));
                }
                _ => _ = self.foreign.insert(id),
            }
        }
        Ok(Branch { source, step })
    }

    /// The estimates are of the rows that it is offered, and of those that pass.
    fn step(
        &mut self,
        mut translator: Translator,
        conditions: &[(Node, bool)],
        (outline, expressions): (&Outline, &[Node]),
        (offered, passing): (f64, f64),
    ) -> Planned<usize> {
        let (mut translated, mut is_decidable) = (Vec::new(), true);
        for &(node, is_guarded) in conditions {
            let condition = translator.clause(node, is_guarded).unwrap_or(Condition::Undecidable);
            if !condition.is_decidable() {
                translator.assume(Condition::Undecidable);
                is_decidable = false;
            }
            translated.push(condition);
        }
        let conditions: Vec<_> = conditions.iter().map(|&(condition, _)| condition).collect();
        let may_recheck = !conditions.iter().any(|condition| condition.contains(&mut |node| !is_safe(node)));
        translator.guard(self.builder.tree.secured);
        let aggregation = translator.aggregation(outline, expressions);
        translator.excess.take().map_or(Ok(()), |limit| Err(Reason::TooLarge(limit)))?;
        let aggregation: Aggregation =
            aggregation.ok().filter(|_| is_decidable || may_recheck).ok_or(Reason::Uncomputable(None))?;

        let undecided = if is_decidable { 0.0 } else { (offered * passing).sqrt().max(offered / 10.0) };
        self.builder.cost += cost::launch(
            offered,
            conditions.len() as f64 + expressions.len() as f64 * passing / offered.max(1.0),
        ) + cost::work(translator.work)
            + cost::rechecking(undecided);
        let (plan, operands) =
            translator.finish(Tree::Aggregate(Box::new(Tree::Scan.filtered(translated)), aggregation), &[]);
        let (operands, conditions) = (self.builder.keep(&operands), self.builder.keep(&conditions));
        self.builder.tree.steps.push(Step { plan, operands, conditions, is_decidable, may_recheck });
        Ok(self.builder.tree.steps.len() - 1)
    }

    /// The operator of a source that has so many rows. It may add a mark to the columns, which then comes last.
    fn source(&mut self, source: &Source, ids: &mut Vec<ColumnId>, rows: f64, share: f64) -> Planned<usize> {
        let kind = match source {
            Source::Index { .. } => unreachable!("an index is read by its branch"),
            Source::Row => Kind::Row,
            Source::Loaded { input, columns } => {
                let key = |id: &ColumnId| {
                    columns
                        .iter()
                        .find(|(known, _)| known == id)
                        .and_then(|(_, column)| column.map(Key::Column))
                        .unwrap_or(Key::Row)
                };
                let aggregation =
                    Aggregation { keys: ids.iter().map(key).collect(), ..Aggregation::default() };
                let plan = Plan::plain(Tree::Aggregate(Box::new(Tree::Scan), aggregation));
                self.builder.tree.steps.push(Step {
                    plan,
                    operands: 0..0,
                    conditions: 0..0,
                    is_decidable: true,
                    may_recheck: false,
                });
                self.foreign.extend(ids.iter());
                self.builder.cost += cost::launch(rows, ids.len() as f64);
                Kind::Select(vec![Branch {
                    source: joins::Source::Input(*input),
                    step: self.builder.tree.steps.len() - 1,
                }])
            }
            Source::Groups(groups) => {
                let is_key = |(_, column): &&(ColumnId, _)| {
                    matches!(column, opencl_ext_core::plan::GroupColumn::Key(_))
                };
                let keys: Vec<_> = groups.columns.iter().filter(is_key).map(|&(id, _)| id).collect();
                let computed =
                    Computed { outline: &groups.outline, expressions: &groups.expressions, keys: &keys };
                let column = |id: &ColumnId| {
                    let (_, column) = groups
                        .columns
                        .iter()
                        .find(|(known, _)| known == id)
                        .expect("the groups have the column");
                    (*column, column_type(self.builder.columns[*id].variable).class())
                };
                let columns = ids.iter().map(column).collect();
                self.builder.cost += cost::launch(0.0, 0.0)
                    + cost::groups(groups.rows.estimate * share, &groups.outline)
                    + cost::launch(rows * share, ids.len() as f64);
                let info = |&key: &usize| &self.builder.columns[keys[key]];
                let whole = (0..keys.len()).filter(|key| column_type(info(key).variable).is_whole());
                let divided = whole.max_by(|a, b| info(a).distinct.total_cmp(&info(b).distinct));
                Kind::Aggregate(joins::Groups {
                    branches: self.branches(&groups.rows, &computed, share)?,
                    columns,
                    divided,
                })
            }
            Source::Join(join) => {
                ids.retain(|&id| Some(id) != join.mark);
                let lowered = self.join(join, ids, share)?;
                ids.extend(join.mark);
                Kind::Join(lowered)
            }
        };
        self.add(kind, ids, rows * share)
    }

    fn join(&mut self, join: &algebra::Join, outputs: &[ColumnId], share: f64) -> Planned<Join> {
        let (kind, sides, checked) = (join.kind, &join.sides, columns_in(join.residual.iter().copied()));
        if kind == JoinKind::Single && !join.residual.is_empty() {
            return Err(Reason::Join("a scalar subquery is correlated by something else than an equality"));
        }
        let mut ids = [Vec::new(), Vec::new()];
        let mut locate = |id: ColumnId| {
            let side = if sides[LEFT].columns.contains(&id) { LEFT } else { RIGHT };
            ids[side].extend((!ids[side].contains(&id)).then_some(id));
            (side, ids[side].iter().position(|&known| known == id).expect("it has been added"))
        };
        let (located, residual): (Vec<_>, Vec<_>) =
            (outputs.iter().map(|&id| locate(id)).collect(), checked.iter().map(|&id| locate(id)).collect());
        let columns: Vec<_> = join.keys.iter().map(|(pair, _)| pair.map(|id| locate(id).1)).collect();

        let first =
            if !kind.preserves(LEFT) && sides[RIGHT].estimate < sides[LEFT].estimate { RIGHT } else { LEFT };
        let mut shares = [share; 2];
        if kind != JoinKind::Full && !join.keys.is_empty() {
            shares[1 - first] *=
                (join.pairs.max(sides[first].estimate) / sides[1 - first].estimate.max(1.0)).min(1.0);
        }
        let early = self.operator(&sides[first], &ids[first], shares[first])?;
        let mut operators = [early, self.operator(&sides[1 - first], &ids[1 - first], shares[1 - first])?];
        operators.rotate_left(first);

        let mut keys = Vec::new();
        for (&(pair, comparing), columns) in join.keys.iter().zip(columns) {
            let equality = match comparing {
                Comparing::Numbers { whole } => Equality::Numbers { whole },
                Comparing::Strings { key, bytewise } => {
                    // A string that is in no index has no id, so one side must have none such.
                    let class = Some(pair[LEFT])
                        .filter(|_| bytewise && !pair.iter().all(|id| self.foreign.contains(id)));
                    class.iter().for_each(|_| self.link(pair[LEFT], pair[RIGHT]));
                    self.joined.extend(class);
                    Equality::Strings { class, key }
                }
            };
            keys.push(JoinKey {
                columns,
                equality,
                distinct: pair.map(|id| self.builder.columns[id].distinct),
            });
        }
        let pairs = if kind.marks() && join.residual.is_empty() { 0.0 } else { join.pairs * share };
        let rows = sides[LEFT].estimate * shares[LEFT] + sides[RIGHT].estimate * shares[RIGHT];
        self.builder.cost += JOIN_LAUNCHES * cost::launch(rows + pairs, JOIN_OPERATIONS / JOIN_LAUNCHES)
            + cost::launch(pairs, outputs.len() as f64);
        let residual = (!join.residual.is_empty())
            .then(|| self.residual(join, &checked, residual, pairs))
            .transpose()?;
        Ok(Join { kind, sides: operators, first, keys, residual, outputs: located })
    }

    fn residual(
        &mut self,
        join: &algebra::Join,
        checked: &[ColumnId],
        columns: Vec<joins::SideColumn>,
        pairs: f64,
    ) -> Planned<Residual> {
        let mut ids = checked.to_vec();
        for _ in [LEFT, RIGHT] {
            ids.extend(column_id(self.builder.columns.add_bigint("row", pairs)?));
        }
        let (variables, secured) = (self.variables(&ids), self.builder.tree.secured);
        let conditions: Vec<_> =
            join.residual.iter().map(|&condition| (self.positional(condition, &ids), secured)).collect();
        let translator = self.builder.columns.translator(&ids, &variables, pairs);
        let step = self.step(
            translator,
            &conditions,
            (&plain_outline(2), &variables[checked.len()..]),
            (pairs, pairs),
        )?;
        Ok(Residual { columns, variables: self.builder.keep(&variables), step })
    }
}
