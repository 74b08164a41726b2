//! `cl_select`, `cl_approx_count` and their `_between` forms.

use pgrx::{PgSqlErrorCode as Code, pg_sys};

use super::bounds::{Form, required};
use crate::nodes::{plan_explicitly, tally};
use crate::pg::Nullable;
use crate::pg::executor::privileges;
use crate::pg::executor::select::{Bound, Select};
use crate::pg::fmgr::call::{Call, Sql};
use crate::pg::report::Report;
use crate::pg::storage::relation::{Relation, table_of_row_type};
use crate::pg::storage::slot::Slot;
use crate::pg::text::{excerpt, readable, type_name};

/// Checks the table and the column that the first two arguments name, and runs `work` on them.
fn with_column(call: Call, form: Form, work: impl FnOnce(Relation, &[u8], &[Bound])) -> Nullable {
    let row_type = call.argument_type(0);
    let table = table_of_row_type(row_type).unwrap_or_else(|| {
        Report::new(
            Code::ERRCODE_WRONG_OBJECT_TYPE,
            format!("type {} is not the row type of a table", type_name(row_type)),
        )
        .hint("Name the table as in NULL::my_table.")
        .raise()
    });
    let (column, bounds) = (required(call, 1, "column_name"), form.bounds(call, 2));
    Relation::with(table, pg_sys::AccessShareLock, |table| {
        let attributes = table.attributes();
        if !attributes.iter().any(|attribute| attribute.name == column) {
            let (shown, names) =
                (excerpt(&column, 128), attributes.iter().map(|attribute| readable(&attribute.name)));
            Report::new(
                Code::ERRCODE_UNDEFINED_COLUMN,
                format!("column \"{shown}\" of relation \"{}\" does not exist", table.name()),
            )
            .hint(format!("Its columns are {}.", names.collect::<Vec<_>>().join(", ")))
            .raise();
        }
        work(table, &column, &bounds);
    });
    None
}

pub fn select(call: Call, form: Form) -> Nullable {
    with_column(call, form, |table, column, bounds| {
        let (attributes, select) = (table.attributes(), Select::new(table, column, bounds, true));
        // The query finds the table by its name, which a renamed schema could give to another.
        if !select.result_types().into_iter().eq(attributes.iter().map(|attribute| attribute.type_oid)) {
            let message = format!("relation \"{}\" was renamed during the query", table.name());
            Report::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, message).raise();
        }
        let (rows, mut row) = (call.rows(), vec![None; table.width()]);
        let mut output = |found: Slot| {
            attributes
                .iter()
                .enumerate()
                .for_each(|(column, attribute)| row[attribute.number as usize - 1] = found.get(column));
            // SAFETY: the result has the table's row type, and the query's column types were checked above.
            unsafe { rows.push(&row) };
        };
        // SAFETY: each row is copied into the result before the next arrives.
        unsafe { plan_explicitly(&select, false).run(&mut output) };
    })
}

pub fn approximate_count(call: Call, form: Form) -> Nullable {
    with_column(call, form, |table, column, bounds| {
        privileges::require_no_hidden_rows(table.oid());
        // A scan may count rows instead of returning them only if they go straight to the count. A view might
        // join them first.
        let stored = table.kind() != pg_sys::RELKIND_VIEW;
        let (plan, mut returned) = (plan_explicitly(&Select::new(table, column, bounds, false), stored), 0);
        // SAFETY: the rows are only counted.
        let (at_least, at_most) = tally::collect(|| unsafe { plan.run(&mut |_| returned += 1) });
        // SAFETY: the values have the types that `install.sql` declares.
        unsafe { call.rows().push(&[(at_least + returned).sql(), (at_most + returned).sql()]) };
    })
}
