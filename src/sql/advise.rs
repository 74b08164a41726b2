//! `cl_advise`: the indexes that would serve a query, or those that have been declined.

use pgrx::pg_sys::{self, Oid};

use crate::index::{self, MAX_COLUMNS};
use crate::nodes::declined::{Cause, needs};
use crate::pg::Nullable;
use crate::pg::executor::privileges::may_watch;
use crate::pg::executor::select::Select;
use crate::pg::fmgr::call::{Call, Sql};
use crate::pg::nodes::node::add_attributes;
use crate::pg::report::notice;
use crate::pg::storage::relation::{
    Relation, attribute_name, database, lock_with_descendants, partition_root, relation_name,
};
use crate::pg::storage::usage::namespace_name;
use crate::pg::text::{c_string, listed, quoted, readable};
use crate::stats::{self, IndexColumn, MissingColumns};

const LOCK: u32 = pg_sys::AccessShareLock;
const MAX_KEYS: usize = pg_sys::INDEX_MAX_KEYS as usize;
const MAX_ARGUMENTS: usize = pg_sys::FUNC_MAX_ARGS as usize;
/// A table counts as often updated once it has had so many updates, and this share of its rows.
const MANY_UPDATES: f64 = 100.0;
const UPDATED_SHARE: f64 = 0.05;

pub fn for_query(call: Call) -> Nullable {
    let select = Select::parse(&c_string(&readable(&call.text(0)?)));
    let findings = needs::of_planning(|| select.plan().require_privileges());
    let remark = Some(Cause::sentences(findings.obstacles.iter())).filter(|remark| !remark.is_empty());
    if !advise(call, findings.missing_columns.iter().map(|missing| (missing, 0)), remark.as_deref()) {
        remark.inspect(|remark| notice(format!("no further index would help: {remark}")).notice());
    }
    None
}

pub fn for_declined(call: Call) -> Nullable {
    let mut entries = stats::entries();
    entries.retain(|(key, ..)| key.database == database().to_u32() && may_watch(Some(key.role.into())));
    entries.sort_by_key(|(key, totals, _)| (std::cmp::Reverse(totals.declined_calls), key.query));
    let missing_columns = entries.iter().flat_map(|(_, totals, note)| {
        note.explanation
            .missing_columns
            .iter()
            .map(|missing| (missing, totals.declined_calls + totals.device_calls))
    });
    advise(call, missing_columns, None);
    None
}

/// Returns a row for each table that still needs an index, and whether there is any.
/// Each set of missing columns comes with the number of calls that have needed it.
fn advise<'a>(
    call: Call,
    missing_columns: impl Iterator<Item = (&'a MissingColumns, u64)>,
    remark: Option<&str>,
) -> bool {
    let (rows, mut all) = (call.rows(), Vec::<Advice>::new());
    for (missing, calls) in missing_columns {
        let table = Oid::from(missing.table);
        let position = all.iter().position(|advice| advice.table == table).or_else(|| {
            all.push(Advice::new(table)?);
            Some(all.len() - 1)
        });
        position.into_iter().for_each(|position| all[position].add(missing, calls));
    }
    all.retain(|advice| !advice.columns.is_empty());
    for advice in &all {
        let remark =
            remark.map(|remark| format!(" Besides, {}.", remark.trim_end_matches('.'))).unwrap_or_default();
        // SAFETY: the values have the types that `install.sql` declares.
        unsafe {
            rows.push(&[
                advice.table.sql(),
                advice.statement(call.namespace()).sql(),
                (advice.reason() + &remark).sql(),
            ])
        };
    }
    !all.is_empty()
}

/// An index that exists.
struct Existing {
    /// The index's columns, as SQL.
    columns: Vec<String>,
    reads: Vec<String>,
    is_opencl: bool,
    is_whole: bool,
}

impl Existing {
    /// `None` if it has been dropped.
    fn of(oid: Oid) -> Option<Self> {
        let table = crate::pg::storage::relation::table_of_index(oid)?;
        Relation::if_exists(table, LOCK, |_| ())?;
        Relation::if_exists(oid, LOCK, |relation| {
            let (columns, mut attributes) = (index::columns_of(&relation.keys()), Vec::new());
            columns.iter().for_each(|&column| add_attributes(column, 1, &mut attributes));
            attributes.retain(|&attribute| attribute > 0);
            Self {
                columns: columns.iter().map(|column| column.as_index_key(table)).collect(),
                reads: attributes.into_iter().map(|attribute| attribute_name(table, attribute)).collect(),
                is_opencl: relation.estimator() == index::estimator(),
                is_whole: relation.is_valid_index() && !relation.is_partial_index(),
            }
        })
    }
}

/// The one index that a table should have.
struct Advice {
    table: Oid,
    /// The table's columns, and its indexes.
    attributes: Vec<String>,
    indexes: Vec<Existing>,
    /// The columns of the new index, as SQL.
    columns: Vec<String>,
    added: Vec<IndexColumn>,
    /// The indexes whose columns it has, each with its bytes for a row.
    replaced: Vec<(Oid, f32)>,
    calls: u64,
}

impl Advice {
    fn new(table: Oid) -> Option<Self> {
        let (attributes, indexes) = Relation::if_exists(table, LOCK, |table| {
            (!table.is_unreadable()).then(|| (table.attributes(), table.indexes()))
        })??;
        Some(Self {
            table,
            attributes: attributes.iter().map(|attribute| attribute_name(table, attribute.number)).collect(),
            indexes: indexes.into_iter().filter_map(Existing::of).collect(),
            columns: Vec::new(),
            added: Vec::new(),
            replaced: Vec::new(),
            calls: 0,
        })
    }

    /// Ignores missing columns that have been indexed since, or that have been dropped or renamed.
    fn add(&mut self, MissingColumns { nearest, columns: lacking, .. }: &MissingColumns, calls: u64) {
        let nearest =
            nearest.and_then(|(oid, bytes)| Some((Oid::from(oid), bytes, Existing::of(oid.into())?)));
        let mut columns = nearest.as_ref().map_or(Vec::new(), |(.., index)| index.columns.clone());
        columns.extend(lacking.iter().map(|column| column.sql.clone()));
        let serves = |index: &Existing| {
            index.is_opencl && index.is_whole && columns.iter().all(|column| index.columns.contains(column))
        };
        let is_stale =
            lacking.iter().flat_map(|column| &column.reads).any(|name| !self.attributes.contains(name));
        if is_stale || self.indexes.iter().any(serves) {
            return;
        }
        let replaced = nearest.map(|(oid, bytes, _)| (partition_root(oid), bytes));
        self.replaced.extend(replaced.filter(|(oid, _)| self.replaced.iter().all(|(known, _)| known != oid)));
        for column in lacking.iter().filter(|column| !self.columns.contains(&column.sql)) {
            self.added.push(column.clone());
        }
        for column in columns {
            self.columns.extend(Some(column).filter(|column| !self.columns.contains(column)));
        }
        self.calls += calls;
    }

    /// Expressions stay keys of their own where they can, because ANALYZE keeps statistics only for those.
    fn statement(&self, extension_schema: Oid) -> String {
        let mut keys: Vec<_> = self.columns.iter().take(MAX_COLUMNS).cloned().collect();
        if keys.len() > MAX_KEYS {
            keys.sort_by_key(|key| !key.starts_with('('));
            let expressions = keys.iter().take_while(|key| key.starts_with('(')).count();
            let grouped = keys.split_off(expressions.min(MAX_KEYS - MAX_COLUMNS.div_ceil(MAX_ARGUMENTS)));
            let schema = quoted(&namespace_name(extension_schema));
            keys.extend(
                grouped
                    .chunks(MAX_ARGUMENTS)
                    .map(|group| format!("{schema}.cl_columns({})", group.join(", "))),
            );
        }
        let schema = namespace_name(Relation::with(self.table, LOCK, |table| table.namespace()));
        let name = relation_name(self.table);
        format!("CREATE INDEX ON {}.{} USING opencl ({})", quoted(&schema), quoted(&name), keys.join(", "))
    }

    fn reason(&self) -> String {
        let (mut rows, mut updates, mut hot) = (0.0, 0.0, 0.0);
        let is_partitioned =
            Relation::with(self.table, LOCK, |table| table.kind() == pg_sys::RELKIND_PARTITIONED_TABLE);
        for oid in if is_partitioned { lock_with_descendants(self.table, LOCK) } else { vec![self.table] } {
            Relation::with(oid, LOCK, |table| {
                if table.is_heap() {
                    let [all, heap_only] = table.updates();
                    (rows, updates, hot) = (rows + table.estimated_rows(), updates + all, hot + heap_only);
                }
            });
        }
        let lacking = listed(&self.added.iter().map(|column| column.sql.clone()).collect::<Vec<_>>());
        let mut sentences = vec![match (self.added.is_empty(), self.calls) {
            (true, _) => "Some partitions have no opencl index.".into(),
            (false, 0) => format!("The query needs {lacking}."),
            (false, 1) => format!("One call has needed {lacking}."),
            (false, calls) => format!("{calls} calls have needed {lacking}."),
        }];
        let sizes = self
            .added
            .iter()
            .map(|column| column.bytes_per_row)
            .chain(self.replaced.iter().map(|index| index.1));
        let bytes = rows * f64::from(sizes.sum::<f32>());
        sentences.push(format!("The index would take about {}.", crate::pg::text::size(bytes as i64)));
        if !self.replaced.is_empty() && !self.added.is_empty() {
            let names: Vec<_> = self.replaced.iter().map(|&(oid, _)| quoted(&relation_name(oid))).collect();
            sentences.push(format!("It can replace {}.", listed(&names)));
        }
        if self.added.iter().any(|column| column.sql.starts_with('(')) {
            sentences.push("Its expressions must not fail for any row, and need ANALYZE.".into());
        }
        if self.columns.len() > MAX_COLUMNS {
            sentences.push(format!("It has only the first {MAX_COLUMNS} columns."));
        }
        sentences.extend(
            (updates >= MANY_UPDATES.max(rows * UPDATED_SHARE)).then(|| self.warning(updates, hot)).flatten(),
        );
        sentences.join(" ")
    }

    /// PostgreSQL does not count the updates of each column. One that some index has already loses nothing by another.
    fn warning(&self, updates: f64, hot: f64) -> Option<String> {
        let mut suspects = Vec::new();
        for name in self.added.iter().flat_map(|column| &column.reads) {
            let is_new = !self.indexes.iter().any(|index| index.reads.contains(name));
            suspects.extend(Some(quoted(name)).filter(|name| is_new && !suspects.contains(name)));
        }
        (!suspects.is_empty()).then(|| {
            format!(
                "Warning: the table is often updated ({updates} rows, {hot} of them HOT), and an update that changes {} \
                 will have to add an entry to every index.",
                suspects.join(" or ")
            )
        })
    }
}
