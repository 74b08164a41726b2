"""Errors with all their fields, and when the device's error counts as PostgreSQL's."""

from dataclasses import dataclass, replace
from typing import Self

import psycopg

from tests.generator.sql.query import Query
from tests.support.session import Report

# The SQLSTATEs of bad data, and of a cast of NaN to an integer.
ROW_ERRORS = ("22", "0A000")


@dataclass(frozen=True)
class Error:
    sqlstate: str
    message: str | None = None
    detail: str | None = None
    hint: str | None = None
    context: tuple[str, ...] = ()
    schema: str | None = None
    table: str | None = None
    column: str | None = None
    datatype: str | None = None
    constraint: str | None = None
    severity: str | None = None
    position: str | None = None
    internal_query: str | None = None
    internal_position: str | None = None

    @classmethod
    def of(cls, diagnostic: psycopg.errors.Diagnostic) -> Self:
        """Leaves out the line of context that only says that the plan was parallel."""
        return cls(
            diagnostic.sqlstate or "",
            diagnostic.message_primary,
            diagnostic.message_detail,
            diagnostic.message_hint,
            tuple(line for line in (diagnostic.context or "").splitlines() if line != "parallel worker"),
            diagnostic.schema_name,
            diagnostic.table_name,
            diagnostic.column_name,
            diagnostic.datatype_name,
            diagnostic.constraint_name,
            diagnostic.severity_nonlocalized,
            diagnostic.statement_position,
            diagnostic.internal_query,
            diagnostic.internal_position,
        )


def is_device_fault(report: Error | Report) -> bool:
    """Whether the worker or its driver failed, or the server has no usable device."""
    # PostgreSQL uses 55000 too, as for a cursor that cannot move backward.
    no_device = report.sqlstate == "55000" and "OpenCL" in (report.message or "")
    return no_device or report.sqlstate == "38000" or "opencl.device" in (report.hint or "")


def is_foreseen(query: Query, error: Error) -> bool:
    """Whether the query was written to be able to raise this error. Any query's arithmetic may overflow."""
    return error.sqlstate.startswith((*query.raises, *(ROW_ERRORS if query.fallible else ["22"])))


def is_same(query: Query, got: Error, want: Error) -> bool:
    """Every field must agree, unless rows can raise different errors and the plans met different rows first.

    Even then, only what describes the row's fault may differ.
    """
    if want.sqlstate.startswith(query.raises) or got.message == want.message:
        return got == want
    of_another_row = replace(want, sqlstate=got.sqlstate, message=got.message, detail=got.detail, hint=got.hint)
    return got == of_another_row and got.sqlstate.startswith(ROW_ERRORS if query.fallible else want.sqlstate)
