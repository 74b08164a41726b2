"""Leading fields that have many values, or very long strings, cost a bounded time and memory."""

import pytest

from tests.support.oracle import check_aggregate, check_answer
from tests.support.plans import SCAN, analyze
from tests.support.processes import status
from tests.support.session import Session


def peak_megabytes(session: Session) -> int:
    return int(status(session.pid)["VmHWM"].split()[0]) >> 10


@pytest.mark.parametrize("string", ["g / 9 || '/' || repeat('x', 2000) || g", "repeat('x', 2000) || g / 9 || '/' || g"])
def test_memory_does_not_grow_with_the_expressions(db: Session, fresh: Session, string: str) -> None:
    db.run_each(
        f"CREATE TABLE t AS SELECT {string} AS s FROM generate_series(1, 40000) g",
        "CREATE INDEX ON t USING opencl (s)",
        "VACUUM ANALYZE t",
    )
    peaks = []
    for expressions in (1, 24):
        counts = ", ".join(f"count(*) FILTER (WHERE split_part(s, '/', 1) = '{n}')" for n in range(expressions))
        check_aggregate(fresh, f"SELECT {counts} FROM t")
        peaks.append(peak_megabytes(fresh))
    assert peaks[1] - peaks[0] < 100


def test_only_expressions_that_need_runs_have_the_lower_limit(db: Session) -> None:
    """`s` has more values than runs may have, and few enough for any expression. The values of `u` all differ."""
    db.run_each(
        """CREATE TABLE t AS SELECT g % 4 AS k, g % 135000 || '@x' AS s, 'http://h/' || g AS u
           FROM generate_series(1, 1100000) g""",
        "CREATE INDEX ON t USING opencl (k, s, u); ALTER TABLE t ALTER s SET (n_distinct = 135000)",
        "VACUUM ANALYZE t",
    )
    check_aggregate(db, "SELECT length(split_part(s, '@', 1)), count(*) FROM t GROUP BY 1")
    check_aggregate(db, "SELECT length(lower(s)), split_part(u, '/', 3), count(*) FROM t GROUP BY 1, 2")
    sql = "SELECT k FROM t WHERE k = 1 AND split_part(u, '/', 4) = '77'"
    assert len(check_answer(db, sql).rows) == 1
    plan = analyze(db, sql)
    assert plan.fallbacks() and not plan.one(SCAN).get("Entries Evaluated"), plan


@pytest.mark.parametrize(
    ("string", "call"),
    [
        ("g % 7000 || '/' || g", r"regexp_replace(s, '{}.*', '\1')"),
        ("g % 7000 || '/' || g", "substring(s FROM '{}')"),
        ("to_char(g % 5000, 'FM0000')", "substring(s FROM '[02468]$') ~ '{}'"),
    ],
    ids=["replace", "substring", "NULLs in between"],
)
def test_a_pattern_that_cannot_be_compiled_is_not_tried_for_each_entry(db: Session, string: str, call: str) -> None:
    """PostgreSQL takes up to half a second to give up on it, so one try for each entry would take many minutes."""
    db.run_each(
        f"CREATE TABLE t AS SELECT {string} AS s FROM generate_series(1, 60000) g",
        "CREATE INDEX ON t USING opencl (s)",
        "VACUUM ANALYZE t",
        "SET statement_timeout = '2min'",
    )
    sql, launches = f"SELECT {call.format('^((a{1,255}){1,255}){1,255}/')}, count(*) FROM t GROUP BY 1", db.launches()
    assert db.error(sql).sqlstate == "2201B"
    assert db.launches() > launches


def test_bad_patterns_in_a_column_leave_the_others_decided(db: Session) -> None:
    db.run_each(
        "CREATE TABLE t AS SELECT CASE WHEN g < 7 THEN '(' ELSE 'a' END || g % 99 AS s FROM generate_series(1, 9000) g",
        "CREATE INDEX ON t USING opencl (s); DELETE FROM t WHERE s LIKE '(%'; ANALYZE t",
    )
    assert check_aggregate(db, "SELECT count(*) FROM t WHERE 'a17' ~ s").one(SCAN)["Rows Rechecked"] == 0


def test_too_many_runs_in_all_make_the_query_fall_back(db: Session) -> None:
    """Each of about 30 segments has 4,000 runs for each expression, and neighbouring runs differ in their results."""
    db.run_each(
        "SET maintenance_work_mem = '4MB'; SET max_parallel_maintenance_workers = 0",
        """CREATE TABLE t AS SELECT lpad((g / 2 % 4000)::text, 4, '0') || '/' || g % 2 AS s, g % 1009 AS k
           FROM generate_series(0, 959999) g""",
        "CREATE INDEX ON t USING opencl (s, k)",
        "VACUUM ANALYZE t",
    )

    def count(expressions: int) -> str:
        tests = (f"strpos('0123456789{n}', right(split_part(s, '/', 1), 1)) < k" for n in range(expressions))
        return f"SELECT count(*) FROM t WHERE {' OR '.join(tests)}"

    check_aggregate(db, count(10))
    check_answer(db, count(50))
    assert analyze(db, count(50)).fallbacks() == ["an expression has too many distinct values"]
