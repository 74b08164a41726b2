"""Casts and rounding give finite dates and timestamps just outside the valid range. They are not infinities."""

import pytest

from tests.support.oracle import check_aggregate, check_answer, check_device
from tests.support.session import Session

TOO_EARLY = "(timestamptz '4714-11-24 00:00Z BC')::date"
TOO_LATE = "(timestamp '294276-12-31 23:59:59.9')::timestamp(0)"


@pytest.fixture(autouse=True)
def west_of_greenwich(db: Session) -> None:
    db.set("timezone", "America/Lima")


def test_the_date_of_the_first_timestamp(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT unnest('{4714-11-24 00:00Z BC, 4714-11-24 12:00Z BC, -infinity}'::timestamptz[]) at;
        CREATE INDEX ON t USING opencl (at)""")
    answer = check_device(db, "SELECT at::date, count(*) FROM t GROUP BY 1 ORDER BY 1")
    assert answer.rows == [("-infinity", "1"), ("4714-11-23 BC", "1"), ("4714-11-24 BC", "1")]
    check_device(db, "SELECT min(at::date), count(DISTINCT at::date) FROM t WHERE isfinite(at::date)")


def test_the_last_timestamp_rounded(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT unnest('{294276-12-31 23:59:59.9, 294276-12-31 23:59:59.1, infinity}'::timestamp[]) at;
        CREATE INDEX ON t USING opencl (at)""")
    answer = check_device(db, "SELECT at::timestamp(0), count(*) FROM t GROUP BY 1 ORDER BY 1")
    assert [at for at, _ in answer.rows] == ["294276-12-31 23:59:59", "294277-01-01 00:00:00", "infinity"]


@pytest.mark.parametrize("sealed", [True, False])
@pytest.mark.parametrize(
    ("type_name", "odd", "edge"),
    [
        ("date", TOO_EARLY, "4714-11-24 BC"),
        ("timestamp", TOO_LATE, "294276-12-31 23:59:59.999999"),
        ("timestamptz", "(timestamptz '294276-12-31 23:59:59.9Z')::timestamptz(0)", "294276-12-31 23:59:59.999999Z"),
    ],
)
def test_stored_values(db: Session, type_name: str, odd: str, edge: str, sealed: bool) -> None:
    values = f"ARRAY[{odd}, {odd}, '{edge}', '-infinity', 'infinity', '2000-01-01', '2020-01-01', NULL]"
    db.run(f"""
        CREATE TABLE t (v {type_name}, k int);
        CREATE INDEX ON t USING opencl (v, k);
        INSERT INTO t SELECT v, row_number() OVER () FROM unnest({values}) v, generate_series(1, 30);
        CREATE TABLE side AS SELECT DISTINCT v, v::text AS name FROM t""")
    db.run("VACUUM ANALYZE t, side" if sealed else "ANALYZE t, side")
    for sql in [
        "SELECT v, count(*) FROM t GROUP BY v",
        "SELECT min(v), max(v), count(v), count(DISTINCT v) FROM t WHERE isfinite(v)",
        "SELECT min(v), max(v) FROM t WHERE v > '-infinity' AND v < 'infinity'",
        "SELECT count(*) FROM t WHERE v IN ('-infinity', 'infinity')",
        *(f"SELECT count(*) FROM t WHERE v {operator} {odd}" for operator in ("<", "=", ">=", "<>")),
        f"SELECT coalesce(v, {odd}), count(*) FROM t GROUP BY 1",
        f"SELECT max(CASE WHEN k > 5 THEN {odd} ELSE v END) FROM t WHERE v < '2010-01-01'",
    ]:
        check_aggregate(db, sql)
    for order in ("v", "v DESC NULLS LAST"):
        check_device(db, f"SELECT v FROM t ORDER BY {order} LIMIT 40")
        sql = f"SELECT v, count(*) FROM t GROUP BY v ORDER BY {order}"
        assert [row[0] for row in check_device(db, sql).rows] == [
            name for (name,) in db.rows(f"SELECT name FROM side ORDER BY {order}")
        ]
    for condition in ("true", f"name <> ({odd})::text"):
        check_answer(db, f"SELECT name, count(*) FROM t JOIN side USING (v) WHERE {condition} GROUP BY 1")
        check_answer(db, f"SELECT k FROM t WHERE NOT EXISTS (SELECT FROM side WHERE v = t.v AND {condition})")
    positions = f"SELECT cl_positions({values}, '=', {odd})"
    assert db.value(positions) == [1, 2]
