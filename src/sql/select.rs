//! `cl_select` and `cl_select_between`.

use pgrx::{PgSqlErrorCode as Code, pg_sys};

use super::bounds::{Form, required};
use crate::error::Report;
use crate::nodes::plan_explicitly;
use crate::pg::Nullable;
use crate::pg::call::Call;
use crate::pg::relation::{Relation, table_of_row_type};
use crate::pg::select::Select;
use crate::pg::text::{readable, type_name};

pub fn select(call: Call, form: Form) -> Nullable {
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
        if !attributes.iter().any(|own| own.name == column) {
            let (shown, names) = (
                readable(&column[..column.len().min(128)]),
                attributes.iter().map(|own| readable(&own.name)),
            );
            Report::new(
                Code::ERRCODE_UNDEFINED_COLUMN,
                format!("column \"{shown}\" of relation \"{}\" does not exist", table.name()),
            )
            .hint(format!("Its columns are {}.", names.collect::<Vec<_>>().join(", ")))
            .raise();
        }
        // The query finds the table by its name, which a renamed schema could give to another.
        let select = Select::new(table, &column, &bounds);
        if !select.result_types().into_iter().eq(attributes.iter().map(|own| own.type_oid)) {
            let message = format!("relation \"{}\" was renamed during the query", table.name());
            Report::new(Code::ERRCODE_T_R_SERIALIZATION_FAILURE, message).raise();
        }
        let (rows, mut row) = (call.rows(), vec![None; table.width()]);
        plan_explicitly(&select).run(&mut |found| {
            attributes
                .iter()
                .enumerate()
                .for_each(|(place, own)| row[own.number as usize - 1] = found.get(place));
            rows.push(&row);
        });
    });
    None
}
