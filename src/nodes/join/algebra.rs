//! A query as relational algebra, before it is translated for the device.
//!
//! Every column, of whichever level of the query, is a Var of one made-up relation. [`Rows`] are a union of branches, and
//! a condition or an expression on them goes into each branch, so that it runs in the launch that reads the branch's source.

use opencl_ext_core::plan::GroupColumn;
use pgrx::pg_sys::{self, Oid};

use crate::nodes::declined::Reason;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::planner::rel::{IndexInfo, Rel};
use crate::plan::aggregation::Outline;
use crate::plan::joins::JoinKind;
use crate::plan::key::Key;
use crate::plan::operators::{Predicate, predicate, type_of, unlabelled};
use crate::plan::statistics::Statistics;
use crate::plan::translate::Translator;
use crate::types::Type;

/// No range table is so long.
const RELATION: u32 = 1 << 30;
const MAX_COLUMNS: usize = 10_000;
/// In nodes of an expression.
const MAX_GROWTH: i64 = 2000;
/// The most columns in a row that PostgreSQL can make.
pub const MAX_WIDTH: usize = pg_sys::MaxTupleAttributeNumber as usize - 2;

pub type ColumnId = usize;
pub type Planned<T> = Result<T, Reason>;

pub struct ColumnInfo {
    pub name: String,
    /// About how many distinct values it has in its table.
    pub distinct: f64,
    /// The attribute that it is in each of its tables, if it has no NULL but theirs. An outer join above ends that.
    attributes: Option<Vec<(Rel, i16)>>,
    pub variable: Node,
}

#[derive(Default)]
pub struct Columns(Vec<ColumnInfo>);

impl std::ops::Index<ColumnId> for Columns {
    type Output = ColumnInfo;

    fn index(&self, id: ColumnId) -> &ColumnInfo {
        &self.0[id]
    }
}

pub fn column_id(node: Node) -> Option<ColumnId> {
    if let Kind::Var { relation: RELATION, attribute } = node.kind() {
        Some(attribute as usize - 1)
    } else {
        None
    }
}

/// The columns that some expressions read, each once.
pub fn columns_in(expressions: impl IntoIterator<Item = Node>) -> Vec<ColumnId> {
    let mut ids = Vec::new();
    for expression in expressions {
        expression.contains(&mut |node| {
            ids.extend(column_id(node).filter(|id| !ids.contains(id)));
            false
        });
    }
    ids
}

/// Refuses an expression that has grown far beyond the `original`. Putting each level's expressions into those of the
/// next can multiply their size every time.
pub fn bounded(expression: Node, original: Node) -> Planned<Node> {
    let mut room = MAX_GROWTH;
    original.contains(&mut |_| {
        room += 4;
        false
    });
    let is_larger = expression.contains(&mut |_| {
        room -= 1;
        room < 0
    });
    if is_larger {
        Err(Reason::TooLarge("an expression grows too large with those of its subqueries".into()))
    } else {
        Ok(expression)
    }
}

impl Columns {
    pub fn add(&mut self, full_type: (Oid, i32, Oid), name: String, distinct: f64) -> Planned<Node> {
        if self.0.len() == MAX_COLUMNS {
            return Err(Reason::TooLarge(format!("its joins have more than {MAX_COLUMNS} columns")));
        }
        Type::of(full_type.0).ok_or(Reason::Join("a joined column has a type without an equality"))?;
        let variable = Node::variable(RELATION, self.0.len() as i16 + 1, full_type);
        self.0.push(ColumnInfo { name, distinct, attributes: None, variable });
        Ok(variable)
    }

    pub fn add_bigint(&mut self, name: &str, distinct: f64) -> Planned<Node> {
        self.add((pg_sys::INT8OID, -1, Oid::INVALID), name.into(), distinct)
    }

    /// A column for the values of an expression of others.
    pub fn add_like(&mut self, expression: Node) -> Planned<Node> {
        let read = columns_in([expression]);
        let name = column_id(unlabelled(expression)).map_or("expression", |id| &self[id].name).into();
        let variable = self.add(
            expression.full_type(),
            name,
            read.iter().map(|&id| self[id].distinct).fold(1.0, f64::max),
        )?;
        self.set_attributes(variable, self.attributes(expression).map(<[_]>::to_vec));
        Ok(variable)
    }

    pub fn set_attributes(&mut self, column: Node, attributes: Option<Vec<(Rel, i16)>>) {
        if let Some(id) = column_id(column) {
            self.0[id].attributes = attributes;
        }
    }

    fn attributes(&self, expression: Node) -> Option<&[(Rel, i16)]> {
        self[column_id(unlabelled(expression))?].attributes.as_deref()
    }

    pub fn is_never_null(&self, expression: Node) -> bool {
        self.attributes(expression)
            .is_some_and(|all| all.iter().all(|&(table, attribute)| table.forbids_null(attribute)))
    }

    /// The translator for expressions of these columns, which it takes in this order.
    pub fn translator(&self, ids: &[ColumnId], variables: &[Node], rows: f64) -> Translator {
        let distinct = ids.iter().map(|&id| self[id].distinct).collect();
        Translator::new(None, Some(Statistics::Joined { rows, distinct }), variables)
    }
}

#[derive(Default)]
pub struct Rows {
    pub branches: Vec<Branch>,
    pub columns: Vec<ColumnId>,
    pub estimate: f64,
    /// Conditions that also read columns of the query around a subquery. They are yet to be applied.
    pub correlations: Vec<Node>,
}

pub struct Branch {
    pub source: Source,
    /// The conditions, each with whether row security restricts its functions. Like the definitions, they read the
    /// source's columns.
    pub conditions: Vec<(Node, bool)>,
    pub definitions: Vec<(ColumnId, Node)>,
    /// How many rows the source has, and how many of them pass.
    pub offered: f64,
    pub estimate: f64,
}

pub enum Source {
    /// The scan of an index, whose columns are the table's own Vars.
    Index {
        input: usize,
        rel: Rel,
        index: IndexInfo,
        columns: Vec<Node>,
    },
    /// An input that the backend reads, and the column of the index or the number of the row that each column is.
    Loaded {
        input: usize,
        columns: Vec<(ColumnId, Option<usize>)>,
    },
    Join(Box<Join>),
    Groups(Box<Groups>),
    Row,
}

pub struct Join {
    pub kind: JoinKind,
    pub sides: [Rows; 2],
    pub keys: Vec<([ColumnId; 2], Comparing)>,
    pub residual: Vec<Node>,
    pub mark: Option<ColumnId>,
    pub pairs: f64,
}

pub struct Groups {
    pub rows: Rows,
    pub outline: Outline,
    pub expressions: Vec<Node>,
    pub columns: Vec<(ColumnId, GroupColumn)>,
}

/// How an equality compares its two sides.
#[derive(Clone, Copy)]
pub enum Comparing {
    Numbers {
        whole: bool,
    },
    /// The bytes of equal values are the same if they are `bytewise`.
    Strings {
        key: Key,
        bytewise: bool,
    },
}

impl Comparing {
    pub fn of(sides: [Node; 2], collation: Oid) -> Option<Self> {
        let (left, right) = (type_of(sides[0])?, type_of(sides[1])?);
        if !left.is_opaque() {
            let are_alike = left == right || (left.is_exact_number() && right.is_exact_number());
            return are_alike.then_some(Self::Numbers { whole: left.is_whole() && right.is_whole() });
        }
        let key = (left == right && left.can_compare(opencl_ext_core::plan::Comparison::Equal))
            .then(|| Key::of_type(left, collation))??;
        let [a, b] = sides.map(|side| unlabelled(side).type_modifier());
        let is_padded_alike = left == Type::Bpchar
            && a >= 0
            && a == b
            && sides.iter().all(|&side| type_of(unlabelled(side)) == Some(left));
        Some(Self::Strings {
            key,
            bytewise: key.distinct
                || (is_padded_alike && crate::pg::fmgr::function::is_deterministic(collation)),
        })
    }
}

/// The two sides of an equality that the device can join by, and its collation.
pub fn equality(condition: Node) -> Option<([Node; 2], Oid)> {
    let Kind::Operation(operation) = condition.kind() else { return None };
    let (sides, is_equality) = (
        [operation.left, operation.right],
        predicate(operation.operator) == Some(Predicate::Compare(opencl_ext_core::plan::Comparison::Equal)),
    );
    let is_usual = || {
        !type_of(sides[0]).is_some_and(Type::is_opaque)
            || crate::pg::fmgr::function::defaults(sides[0].type_oid()).equality == operation.operator
    };
    (is_equality && is_usual() && Comparing::of(sides, operation.collation).is_some())
        .then_some((sides, operation.collation))
}

impl Branch {
    pub fn new(source: Source, rows: f64) -> Self {
        Self { source, conditions: Vec::new(), definitions: Vec::new(), offered: rows, estimate: rows }
    }

    /// An expression of the branch's columns, as one of its source's.
    pub fn substituted(&self, expression: Node) -> Node {
        if self.definitions.is_empty() {
            return expression;
        }
        expression.rewritten(&mut |node| {
            let id = column_id(node)?;
            Some(
                self.definitions
                    .iter()
                    .find(|(defined, _)| *defined == id)
                    .map_or(node, |&(_, definition)| definition),
            )
        })
    }

    /// Whether the device can make a column of an expression.
    fn can_compute(&self, expression: Node, columns: &Columns) -> bool {
        let expression = self.substituted(expression);
        let mut translator = match &self.source {
            Source::Index { rel, columns, .. } => {
                Translator::new(Some(rel.number()), Some(Statistics::Table(*rel)), columns)
            }
            _ => {
                let ids = columns_in([expression]);
                columns.translator(
                    &ids,
                    &ids.iter().map(|&id| columns[id].variable).collect::<Vec<_>>(),
                    self.offered,
                )
            }
        };
        translator.key(expression).is_some()
    }
}

impl Rows {
    pub fn of(source: Source, columns: Vec<ColumnId>, estimate: f64) -> Self {
        Self { branches: vec![Branch::new(source, estimate)], columns, estimate, correlations: Vec::new() }
    }

    /// Whether they have all columns that an expression reads.
    pub fn supply(&self, expression: Node) -> bool {
        columns_in([expression]).iter().all(|id| self.columns.contains(id))
    }

    /// Adds a condition that so large a share of the rows passes.
    pub fn filter(&mut self, condition: Node, is_guarded: bool, share: f64) {
        if !self.supply(condition) {
            return self.correlations.push(condition);
        }
        for branch in &mut self.branches {
            branch.conditions.push((branch.substituted(condition), is_guarded));
            branch.estimate *= share;
        }
        self.estimate *= share;
    }

    /// Makes a column of an expression, unless it is one. `None` if the device cannot.
    pub fn computed(&mut self, expression: Node, columns: &mut Columns) -> Planned<Option<ColumnId>> {
        if let Some(id) = column_id(unlabelled(expression))
            .filter(|&id| type_of(columns[id].variable) == type_of(expression))
        {
            return Ok(Some(id).filter(|id| self.columns.contains(id)));
        }
        if !self.supply(expression)
            || !self.branches.iter().all(|branch| branch.can_compute(expression, columns))
        {
            return Ok(None);
        }
        let id = column_id(columns.add_like(expression)?).expect("it is a column");
        for branch in &mut self.branches {
            branch.definitions.push((id, bounded(branch.substituted(expression), expression)?));
        }
        self.columns.push(id);
        Ok(Some(id))
    }

    /// Adds the branches of `other`, whose expressions give the columns.
    pub fn unite(&mut self, other: Self, expressions: &[Node]) -> Planned<()> {
        if !other.correlations.is_empty() || !expressions.iter().all(|&expression| other.supply(expression)) {
            return Err(Reason::Join("a branch of a UNION ALL reads a column of the query around it"));
        }
        for branch in other.branches {
            let definitions = self
                .columns
                .iter()
                .zip(expressions)
                .map(|(&id, &expression)| Ok((id, bounded(branch.substituted(expression), expression)?)))
                .collect::<Planned<_>>()?;
            self.branches.push(Branch { definitions, ..branch });
        }
        self.estimate += other.estimate;
        Ok(())
    }
}
