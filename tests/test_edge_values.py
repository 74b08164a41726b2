"""Every edge value of every type against every other, exhaustively where the generator samples."""

from random import Random

import pytest

from tests.generator.data.kinds import KINDS, MOMENTS, NUMBERS, PRELUDE, TIME_ZONES, Kind
from tests.generator.data.literals import array_text, quote
from tests.generator.sql.predicates import COMPARISONS
from tests.support.oracle import check_aggregate, check_scan, on_device
from tests.support.session import Session
from tests.support.tables import check_index


def values_of(kind: Kind) -> str:
    rng = Random(0)
    values = [*kind.edges, *kind.extremes, *(kind.ordinary(rng) for _ in range(6)), None]
    return f"unnest({quote(array_text(values))}::{kind.base}[])"


def create_table(db: Session, kind: Kind) -> None:
    """Holds each value twice: in a segment and in the tail."""
    insert = f"INSERT INTO t (v) SELECT {values_of(kind)}"
    db.run_each(*PRELUDE, f"CREATE TABLE t (id serial, v {kind.declaration})", insert)
    db.run_each("CREATE INDEX t_cl ON t USING opencl (v)", insert)


def check_against(db: Session, operands: str) -> None:
    with on_device(db):
        for op in COMPARISONS:
            matches = f"ARRAY(SELECT id FROM t WHERE v {op} x ORDER BY id)"
            check_scan(db, f"SELECT x, {matches} FROM {operands} AS o(x)", may_skip=True)


@pytest.mark.parametrize("kind", dict.fromkeys(KINDS), ids=lambda kind: kind.declaration)
def test_within_a_type(db: Session, kind: Kind) -> None:
    create_table(db, kind)
    check_against(db, values_of(kind))
    db.run("VACUUM t")
    check_against(db, values_of(kind))
    check_index(db, "t_cl")


@pytest.mark.parametrize("kind", NUMBERS, ids=lambda kind: kind.base)
def test_numbers_across_types(db: Session, kind: Kind) -> None:
    create_table(db, kind)
    for operand_kind in NUMBERS:
        check_against(db, values_of(operand_kind))


@pytest.mark.parametrize("kind", MOMENTS, ids=lambda kind: kind.base)
def test_dates_and_times_across_types_and_zones(db: Session, kind: Kind) -> None:
    create_table(db, kind)
    for zone in TIME_ZONES[:3]:
        db.set("timezone", zone)
        for operand_kind in MOMENTS:
            check_against(db, values_of(operand_kind))


@pytest.mark.parametrize(
    ("zone", "day"),
    [("America/New_York", "2021-03-14"), ("America/New_York", "2021-11-07"), ("Pacific/Apia", "2011-12-30")],
)
def test_local_times_around_a_clock_change(db: Session, zone: str, day: str) -> None:
    local = f"generate_series(timestamp '{day}' - interval '3 h', timestamp '{day}' + interval '27 h', '30 min')"
    db.set("timezone", zone)
    db.run(f"CREATE TABLE t AS SELECT row_number() OVER () AS id, v FROM {local} v")
    db.run("CREATE INDEX ON t USING opencl (v)")
    check_against(db, f"(SELECT v::timestamptz - interval '1 h' FROM {local} v)")


def test_all_null_and_constant_columns(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS
        SELECT g AS id, NULL::int AS nothing, NULL::text AS blank, 7.50 AS same FROM generate_series(1, 999) g;
        CREATE INDEX ON t USING opencl (id, nothing, blank, same)""")
    for condition in ("nothing = 0", "nothing IS NULL", "blank <> ''", "same = 7.5", "same <> 7.5", "same > nothing"):
        check_scan(db, f"SELECT id FROM t WHERE {condition}", may_skip=True)
        check_scan(db, f"SELECT id FROM t WHERE NOT ({condition}) OR id = 5", may_skip=True)
    totals = "count(nothing), sum(nothing), max(blank), sum(same), avg(same)"
    check_aggregate(db, f"SELECT nothing, blank, same, {totals} FROM t WHERE id > 5 GROUP BY 1, 2, 3")


def test_negative_zero_reads_back_as_itself(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT x::float8 FROM unnest('{-0, 1, -1}'::text[]) x;
        CREATE INDEX ON t USING opencl (x)""")
    db.run("VACUUM t")
    sql = "SELECT x, min(x), max(x) FROM t WHERE x = 0 GROUP BY x"
    check_aggregate(db, sql)
    assert db.answer(sql).rows == [("-0", "-0", "-0")]
