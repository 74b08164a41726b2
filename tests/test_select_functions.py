"""cl_select and cl_select_between."""

import datetime
from decimal import Decimal

import pytest

from tests.support.oracle import assert_same, check_device, expected, on_device
from tests.support.session import Session
from tests.support.tables import create_items, insert_items


@pytest.mark.parametrize("op", ["<", "<=", "=", "<>", "!=", ">=", ">"])
def test_each_operator(db: Session, op: str) -> None:
    create_items(db, 1000)
    check_device(
        db, f"SELECT * FROM cl_select(NULL::items, 'amount', '{op}', 20)", f"SELECT * FROM items WHERE amount {op} 20"
    )


@pytest.mark.parametrize(
    ("arguments", "condition"),
    [
        ("10, 12", "driver BETWEEN 10 AND 12"),
        ("10, 12, '[]'", "driver BETWEEN 10 AND 12"),
        ("10, 12, '[)'", "driver IN (10, 11)"),
        ("10, 12, '(]'", "driver IN (11, 12)"),
        ("10, 12, '()'", "driver = 11"),
        ("9.5, 12::bigint", "driver BETWEEN 10 AND 12"),
        ("'10', 12.5::float8", "driver BETWEEN 10 AND 12"),
        ("'10', '12'", "driver BETWEEN 10 AND 12"),
    ],
)
def test_each_kind_of_range(db: Session, arguments: str, condition: str) -> None:
    call = f"cl_select_between(NULL::trips, 'driver', {arguments})"
    check_device(db, f"SELECT * FROM {call}", f"SELECT * FROM trips WHERE {condition}")


@pytest.mark.parametrize(
    ("column", "operand"),
    [
        ("driver", "2.5"),
        ("fare", "'1.005'"),
        ("distance", "0.1::real"),
        ("day", "'2024-01-03'"),
        ("day", "timestamptz '2024-01-02 12:00+00'"),
        ("picked_up", "date '2024-01-03'"),
        ("zone", "'I'"),
        ("zone", "'I'::varchar"),
        ("paid_by", "'card'"),
        ("shared", "true"),
    ],
)
def test_an_operand_means_what_it_does_in_where(db: Session, column: str, operand: str) -> None:
    call = f"cl_select(NULL::trips, '{column}', '<', {operand})"
    assert check_device(db, f"SELECT id FROM {call}", f"SELECT id FROM trips WHERE {column} < {operand}").rows


@pytest.mark.parametrize(
    ("column", "operand"),
    [("fare", 2), ("fare", Decimal("1.5")), ("fare", 1.5), ("fare", "1.5"), ("day", datetime.date(2024, 1, 2))],
)
def test_parameters_bound_by_a_driver(db: Session, column: str, operand: object) -> None:
    with on_device(db):
        got = db.answer("SELECT * FROM cl_select(NULL::trips, %s, %s, %s)", (column, "<", operand))
    assert_same(got, expected(db, f"SELECT * FROM trips WHERE {column} < %s", (operand,)))


def test_arguments_may_change_from_row_to_row(db: Session) -> None:
    check_device(
        db,
        "SELECT c, n, t.id FROM (VALUES ('id', 3), ('driver', 4), ('id', 5)) v(c, n), "
        "cl_select(NULL::trips, c, '=', n) t",
        "SELECT c, n, id FROM (VALUES ('id', 3), ('driver', 4), ('id', 5)) v(c, n), trips "
        "WHERE n = CASE c WHEN 'id' THEN id ELSE driver END",
    )


@pytest.mark.parametrize(
    "call",
    [
        "cl_select(NULL::trips, 'fare', '<>', NULL)",
        "cl_select(NULL::trips, 'fare', '=', NULL::int)",
        "cl_select_between(NULL::trips, 'fare', 20, 10)",
        "cl_select_between(NULL::trips, 'fare', NULL, 10)",
        "cl_select_between(NULL::trips, 'driver', 10, 10, '[)')",
    ],
)
def test_null_operands_and_reversed_bounds_match_nothing(db: Session, call: str) -> None:
    assert db.rows(f"SELECT * FROM {call}") == []


def test_the_functions_ignore_opencl_enabled(db: Session) -> None:
    db.set("opencl.enabled", "off")
    check_device(db, "SELECT * FROM cl_select(NULL::trips, 'fare', '>', 499)", "SELECT * FROM trips WHERE fare > 499")


@pytest.mark.parametrize(
    ("call", "sqlstate", "named", "choice"),
    [
        ("cl_select(NULL::trips, 'price', '>', 1)", "42703", "price", "fare"),
        ("cl_select(NULL::trips, 'FARE', '>', 1)", "42703", "FARE", "fare"),
        ("cl_select(NULL::trips, 'fare > 0 OR fare', '>', 1)", "42703", "fare > 0 OR fare", "fare"),
        ("cl_select(NULL::trips, 'fare', '=>', 1)", "22023", "=>", ">="),
        ("cl_select_between(NULL::trips, 'fare', 1, 2, '[[')", "22023", "[[", "[)"),
        ("cl_select(NULL::trips, NULL, '>', 1)", "22004", "column_name", ""),
        ("cl_select(NULL::trips, 'fare', NULL, 1)", "22004", "op", ""),
        ("cl_select(NULL::trips, 'fare', '>', date '2024-01-01')", "42883", "date", ""),
        ("cl_select(NULL::trips, 'fare', '>', 'cheap')", "22P02", "cheap", ""),
        ("cl_select(NULL::trips, 'day', '>', '2024-13-45')", "22008", "2024-13-45", ""),
        ("cl_select(NULL::trips, 'passengers', '>', '70000')", "22003", "70000", ""),
    ],
)
def test_errors_name_the_mistake_and_the_choices(
    db: Session, call: str, sqlstate: str, named: str, choice: str
) -> None:
    report = db.error(f"SELECT * FROM {call}")
    assert report.sqlstate == sqlstate, report
    assert named in report.message
    assert choice in report.hint


@pytest.mark.parametrize("relation", ["NULL::int", "NULL::pair", "ROW(1, 2)"])
def test_the_relation_must_be_a_table(db: Session, relation: str) -> None:
    db.run("CREATE TYPE pair AS (a int, b int)")
    report = db.error(f"SELECT cl_select({relation}, 'a', '>', 1)")
    assert not report.sqlstate.startswith("XX"), report


def test_names_are_names_and_never_sql(db: Session) -> None:
    table, column = '"Odd ""Table"""', '"a""; DROP TABLE t; --"'
    db.run(f"CREATE TABLE {table} AS SELECT generate_series(1, 100) AS {column}")
    call = f"""SELECT * FROM cl_select(NULL::{table}, 'a"; DROP TABLE t; --', '<', 5)"""
    check_device(db, call, f"SELECT * FROM {table} WHERE {column} < 5")
    db.run(f"CREATE INDEX ON {table} USING opencl ({column})")
    check_device(db, call, f"SELECT * FROM {table} WHERE {column} < 5")


def test_without_an_index_the_column_is_streamed(db: Session) -> None:
    db.run("CREATE TABLE t AS SELECT g AS id, nullif(g % 1000, 0) AS k FROM generate_series(1, 1200000) g")
    db.run("DELETE FROM t WHERE id < 5000")
    resident = db.context().get("bytes_resident", 0)
    check_device(db, "SELECT * FROM cl_select(NULL::t, 'k', '<', 3)", "SELECT * FROM t WHERE k < 3")
    assert db.context()["bytes_resident"] <= resident


def test_a_column_that_the_index_lacks(db: Session) -> None:
    check_device(
        db, "SELECT id FROM cl_select(NULL::trips, 'note', '=', 'note 3')", "SELECT id FROM trips WHERE note = 'note 3'"
    )


@pytest.mark.parametrize("indexed", [False, True])
def test_an_inheritance_parent_includes_its_children(db: Session, indexed: bool) -> None:
    create_items(db, 500)
    db.run("""
        CREATE TABLE child (extra text, label text, amount numeric(10, 2), spare int, k int, id int);
        ALTER TABLE child INHERIT items""")
    db.run(insert_items(501, 900, "child"))
    if indexed:
        db.run("CREATE INDEX ON child USING opencl (k)")
    check_device(db, "SELECT * FROM cl_select(NULL::items, 'k', '<', 5)", "SELECT * FROM items WHERE k < 5")


def test_a_materialized_view(db: Session) -> None:
    create_items(db, 500)
    db.run("CREATE MATERIALIZED VIEW m AS SELECT id, k FROM items")
    for step in (
        "SELECT",
        "CREATE INDEX ON m USING opencl (k)",
        "UPDATE items SET k = k / 2; REFRESH MATERIALIZED VIEW m",
    ):
        db.run(step)
        check_device(db, "SELECT * FROM cl_select(NULL::m, 'k', '<', 5)", "SELECT * FROM m WHERE k < 5")
    db.run("REFRESH MATERIALIZED VIEW m WITH NO DATA")
    assert db.error("SELECT * FROM cl_select(NULL::m, 'k', '<', 5)").sqlstate == "55000"


def test_rows_with_dropped_added_and_toasted_columns(db: Session) -> None:
    create_items(db, 500)
    db.run("""
        ALTER TABLE items DROP spare, ADD added int DEFAULT 5, ADD body text;
        UPDATE items SET body = (SELECT string_agg(md5(g::text), '') FROM generate_series(1, 500) g) WHERE id = 1""")
    check_device(db, "SELECT * FROM cl_select(NULL::items, 'k', '<', 5)", "SELECT * FROM items WHERE k < 5")
