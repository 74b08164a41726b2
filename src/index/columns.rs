//! The columns of an index. A key is one column, unless it is a call of `cl_columns`, which has one for each
//! argument.

use opencl_ext_core::value::Value;
use pgrx::PgSqlErrorCode as Code;
use pgrx::pg_sys::Datum;
use serde::{Deserialize, Serialize};

use super::group;
use crate::pg::check_stack_depth;
use crate::pg::fmgr::operator_class::has_composite;
use crate::pg::nodes::node::{Kind, Node};
use crate::pg::report::Report;
use crate::pg::storage::heap::Entry;
use crate::pg::storage::index_keys::{key_name, require_storable};
use crate::pg::storage::relation::Relation;
use crate::types::{self, Type};

/// Before PostgreSQL 18 an index's definition must fit in one page of pg_index, which holds few more.
pub const MAX_COLUMNS: usize = 320;

/// What one key of an index stands for.
#[derive(Serialize, Deserialize)]
pub(super) struct Key {
    is_group: bool,
    /// The OID of the type of each of its columns.
    pub types: Vec<u32>,
}

pub(super) fn keys_of(index: Relation) -> Vec<Key> {
    let describe = |key| Key {
        is_group: group::arguments(key).is_some(),
        types: columns_of(&[key]).into_iter().map(|column| column.type_oid().to_u32()).collect(),
    };
    index.cached(|| index.keys().into_iter().map(describe).collect())
}

/// Returns the columns that these keys stand for, in order. A folded group takes the place of each of its columns, and
/// matches nothing in a query.
pub fn columns_of(keys: &[Node]) -> Vec<Node> {
    check_stack_depth();
    let mut columns = Vec::with_capacity(keys.len());
    for &key in keys {
        match group::arguments(key) {
            Some(arguments) => columns.extend(columns_of(&arguments)),
            None => columns.extend(std::iter::repeat_n(key, group::folded_columns(key).unwrap_or(1))),
        }
    }
    columns
}

/// Returns the name of each column of an index: that of the table's column, or else its expression.
pub fn column_names(index: Relation) -> Vec<String> {
    columns_of(&index.keys()).into_iter().map(|column| key_name(index.indexed_table(), column)).collect()
}

/// Checks the columns of an index that is about to be built. PostgreSQL has checked only its keys.
pub(super) fn validate(index: Relation) {
    let columns = columns_of(&index.keys());
    if columns.len() > MAX_COLUMNS {
        let message = format!("cannot use more than {MAX_COLUMNS} columns in an opencl index");
        Report::new(Code::ERRCODE_TOO_MANY_COLUMNS, message)
            .detail(format!("Index \"{}\" would have {}.", index.name(), columns.len()))
            .hint("Index only the columns that queries filter, group or aggregate by.")
            .raise();
    }
    for (&column, name) in columns.iter().zip(column_names(index)) {
        // An inlined function could stand for other columns each time that it is replaced.
        if group::is_group_type(column.type_oid()) {
            group::refuse_use();
        }
        require_storable(&name, column);
        // PostgreSQL refuses to change the type of a field only for the sake of a table's column.
        if has_composite(column.type_oid()) && !matches!(column.kind(), Kind::Var { attribute: 1.., .. }) {
            let message = format!("an opencl index cannot hold expression \"{name}\" of a composite type");
            Report::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
                .detail("ALTER TYPE could change its fields without rebuilding the index.")
                .hint("Index the fields, or store the value in a column.")
                .raise();
        }
    }
    group::refuse_folded(&columns_of(&index.computed_keys()));
}

/// Turns the keys of a row into the values of its columns.
pub(super) struct Unpacker {
    types: Vec<Type>,
    /// For each key, whether it is a group. It is empty if none is.
    is_group: Vec<bool>,
    datums: Vec<Datum>,
    nulls: Vec<bool>,
}

impl Unpacker {
    pub fn new(keys: &[Key], types: Vec<Type>) -> Self {
        let is_group: Vec<_> = keys.iter().map(|key| key.is_group).collect();
        Self {
            types,
            is_group: if is_group.contains(&true) { is_group } else { Vec::new() },
            datums: Vec::new(),
            nulls: Vec::new(),
        }
    }

    /// Long values are detoasted into the current context.
    ///
    /// # Safety
    /// PostgreSQL has just computed the entry for this index, and the current context outlives the values.
    #[inline(always)]
    pub unsafe fn values<'a>(&'a mut self, entry: &Entry<'a>) -> impl Iterator<Item = Value<'a>> + use<'a> {
        // SAFETY: the caller's promise. The datums have the types of the columns.
        unsafe {
            let (datums, nulls) = if self.is_group.is_empty() {
                (entry.values, entry.nulls)
            } else {
                self.unpack(entry);
                (&self.datums[..], &self.nulls[..])
            };
            types::values(&self.types, datums, nulls)
        }
    }

    /// # Safety
    /// As for [`Self::values`].
    unsafe fn unpack(&mut self, entry: &Entry) {
        self.datums.clear();
        self.nulls.clear();
        for ((&datum, &is_null), &is_group) in entry.values.iter().zip(entry.nulls).zip(&self.is_group) {
            if !is_group {
                self.datums.push(datum);
                self.nulls.push(is_null);
            } else if !is_null {
                // SAFETY: the key is a call of `cl_columns`.
                let values = unsafe { group::values(datum) };
                if values.is_empty() {
                    group::refuse_constants();
                }
                self.datums.extend(values.iter().map(|value| value.value));
                self.nulls.extend(values.iter().map(|value| value.isnull));
            }
        }
        // Only ALTER FUNCTION … STRICT can make a group NULL.
        if self.datums.len() != self.types.len() {
            Report::new(Code::ERRCODE_INVALID_FUNCTION_DEFINITION, "function cl_columns must not be strict")
                .raise();
        }
    }
}
