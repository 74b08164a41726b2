"""Finds the user's tables that some queries read, and copies them into DuckDB."""

import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from bench.engines import DuckDB
from bench.errors import BenchError
from bench.libpq import Connection

_SAME_IN_DUCKDB = re.compile(
    r"smallint|integer|bigint|real|double precision|boolean|date|uuid|time without time zone"
    r"|timestamp with(out)? time zone|numeric\(([12]?\d|3[0-8]),\d+\)"
)


@dataclass(frozen=True, order=True)
class UserTable:
    """The names are quoted."""

    schema: str
    name: str

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


def tables_named_in(session: Connection, statements: Iterable[str]) -> list[UserTable]:
    """Finds the tables by making a view of each statement, and reading the view's dependencies.

    Views are left out, because a copy of a view's rows would spare DuckDB the view's work. A statement with an error is
    skipped here, and fails when it is run.
    """
    tables = set()
    for sql in statements:
        with suppress(BenchError):
            session.describe(sql)
            session.execute(f"CREATE OR REPLACE TEMPORARY VIEW opencl_bench_query AS SELECT FROM ({sql}) AS query")
            rows = session.execute("""
                SELECT format('"%s"', replace(nspname, '"', '""')), format('"%s"', replace(relname, '"', '""'))
                FROM pg_rewrite JOIN pg_depend ON (classid, objid) = (pg_rewrite.tableoid, pg_rewrite.oid)
                JOIN pg_class ON (refclassid, refobjid) = (pg_class.tableoid, pg_class.oid)
                JOIN pg_namespace ON pg_namespace.oid = relnamespace
                WHERE ev_class = 'pg_temp.opencl_bench_query'::regclass AND relkind IN ('r', 'p', 'm')""")
            tables |= {UserTable(schema or "", name or "") for schema, name in rows}
    session.execute("DROP VIEW IF EXISTS pg_temp.opencl_bench_query")
    return sorted(tables)


def opencl_indexes(session: Connection, table: UserTable) -> list[str]:
    """Returns the valid opencl indexes of the table and of its partitions."""
    rows = session.execute(f"""
        SELECT indexrelid FROM pg_index JOIN pg_class ON pg_class.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
        WHERE amname = 'opencl' AND relkind = 'i' AND indisvalid
          AND indrelid IN (SELECT {_regclass(table)} UNION SELECT relid FROM pg_partition_tree({_regclass(table)}))""")
    return [index or "" for (index,) in rows]


def imitate(session: Connection, duckdb: DuckDB) -> None:
    """Gives DuckDB the session's search path and time zone, and PostgreSQL's division and order of NULLs."""
    schemas = [name or "" for (name,) in session.execute("SELECT quote_ident(unnest(current_schemas(false)))")]
    for schema in schemas:
        duckdb.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
    duckdb.execute(f"""
        SET search_path = {_string(",".join(schemas))};
        SET integer_division = true;
        SET default_null_order = 'nulls_last_on_asc_first_on_desc';
        SET TimeZone = {_string(session.value("SHOW TimeZone") or "UTC")}""")


def copy_table(session: Connection, table: UserTable, duckdb: DuckDB) -> None:
    described = session.execute(f"""
        SELECT attname, format_type(atttypid, atttypmod) FROM pg_attribute
        WHERE attrelid = {_regclass(table)} AND attnum > 0 AND NOT attisdropped ORDER BY attnum""")
    types = {'"' + (name or "").replace('"', '""') + '"': type_name or "" for name, type_name in described}
    # The cast drops the padding of char(n), which DuckDB would keep.
    selected = [f"{name}::text" if type_name.startswith("character") else name for name, type_name in types.items()]
    definitions = [f"{name} {_duckdb_type(type_name)}" for name, type_name in types.items()]
    with tempfile.NamedTemporaryFile(prefix="opencl_bench.", suffix=".csv") as file:
        session.export_csv(f"SELECT {', '.join(selected)} FROM {table}", file)
        file.flush()
        duckdb.execute(f"CREATE SCHEMA IF NOT EXISTS {table.schema}; CREATE TABLE {table} ({', '.join(definitions)})")
        try:
            duckdb.execute(f"""
                COPY {table} FROM {_string(file.name)}
                (FORMAT csv, HEADER false, AUTO_DETECT false, ALLOW_QUOTED_NULLS false, ESCAPE '"', NEW_LINE '\\n')""")
        except Exception:
            duckdb.execute(f"DROP TABLE {table}")
            raise


def _duckdb_type(type_name: str) -> str:
    """A numeric with no precision, or too great a one, becomes a float. Any other type that differs becomes text."""
    type_name = re.sub(r"^(time(stamp)?)\(\d\)", r"\1", type_name)
    if _SAME_IN_DUCKDB.fullmatch(type_name):
        return type_name
    return "double" if re.fullmatch(r"numeric(\(.*\))?", type_name) else "text"


def _regclass(table: UserTable) -> str:
    return f"{_string(str(table))}::regclass"


def _string(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
