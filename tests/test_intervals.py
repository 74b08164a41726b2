"""An interval is stored as its span, and a note of how it was written."""

import pytest

from tests.support.oracle import check_aggregate, check_answer, check_scan, expected
from tests.support.plans import AGGREGATE, SCAN
from tests.support.pushdown import device_limits, is_narrowed
from tests.support.session import Session
from tests.support.tables import check_index

# Equal to 30 days, and spelled in ways that have no number.
ODD = ["10 days 480 hours", "3 mons -60 days"]
HUGE = ["178000000 years", "-178000000 years", "2147483647 days"]
SOURCES = {
    "differences": "timestamp '2020-01-01' + (g * g - 9000) * interval '1.7 s' - timestamp '2020-01-01'",
    "seconds": "(g - 300) * interval '977.000001 s'",
    "ages": "age(timestamp '2021-03-31' + g * interval '7 h', timestamp '2021-05-31 03:00')",
    "sums": "g * interval '1 day' + (g % 40 - 9) * interval '1 h'",
}


def create(db: Session, source: str, *others: str) -> None:
    db.run(f"CREATE TABLE t AS SELECT g AS id, {source} AS v FROM generate_series(1, 1500) g")
    db.run(
        "INSERT INTO t SELECT 2000 + n, v::interval FROM unnest(%s::text[]) WITH ORDINALITY u(v, n)", ([*others, None],)
    )
    db.run_each("CREATE INDEX t_cl ON t USING opencl (id, v)", "VACUUM ANALYZE t")


@pytest.mark.parametrize("source", SOURCES)
def test_common_spellings_are_decided_on_the_device(db: Session, source: str) -> None:
    create(db, SOURCES[source])
    assert db.value("SELECT encoding FROM cl_index_info('t_cl') WHERE column_name = 'v'") == "integer"
    check_index(db, "t_cl")
    for condition in ["v > '25 hours'", "v BETWEEN '-1 mon' AND '1 day -1 s'", f"v < '{ODD[0]}'", f"v < '{HUGE[0]}'"]:
        plan = check_scan(db, f"SELECT id, v FROM t WHERE {condition}", may_skip=True)
        assert plan.decided_on_device()
        assert plan.one(SCAN)["Heap Fetches"] == 0
    for sql in [
        "SELECT id % 7, min(v), max(v), count(DISTINCT v) FROM t GROUP BY 1",
        "SELECT max(coalesce(v, '1 year')), min(CASE WHEN id > 900 THEN v ELSE '100 days 3 hours' END) FROM t",
    ]:
        assert check_aggregate(db, sql).one(AGGREGATE)["Rows Aggregated by PostgreSQL"] == 0
    for sql in ["SELECT id, v FROM t ORDER BY v DESC, id LIMIT 9", "SELECT id FROM t ORDER BY v, id LIMIT 9"]:
        assert device_limits(check_scan(db, sql))
        assert db.answer(sql) == expected(db, sql)
    sql = "SELECT v, count(*) FROM t GROUP BY v HAVING v > '1 hour' ORDER BY v LIMIT 5"
    assert is_narrowed(check_aggregate(db, sql).one(AGGREGATE))


def test_a_value_without_a_number_joins_its_group(db: Session) -> None:
    create(db, "g * interval '1 day'", *ODD, *HUGE, "1 mon", "720 hours", "296000 years", "-296000 years")
    for sql in [
        "SELECT min(id), count(*) FROM t GROUP BY v",
        "SELECT min(id), count(*) FROM t GROUP BY v HAVING count(*) > 1",
        "SELECT count(DISTINCT v), min(v), max(v) FROM t",
        "SELECT min(v), max(v) FROM t WHERE id > 2005",
        "SELECT count(*) FROM t WHERE v = '30 days'",
        f"SELECT count(*) FROM t WHERE v NOT IN ('{ODD[1]}', '{HUGE[0]}', '48 hours')",
        "SELECT count(*) FROM t WHERE id > 20 GROUP BY coalesce(v, '25 days 120 hours')",
    ]:
        check_aggregate(db, sql)
    sql = "SELECT id, v FROM t WHERE v >= '30 days' OR id > 2000 ORDER BY v, id LIMIT 12"
    check_scan(db, sql)
    assert db.answer(sql) == expected(db, sql)
    check_index(db, "t_cl")


@pytest.mark.parametrize("source", SOURCES)
def test_an_expression_sees_the_spelling(db: Session, source: str) -> None:
    create(db, SOURCES[source], *ODD, "1 year", "360 days", "8640 hours")
    for expression in ["extract(day FROM v)", "floor(extract(epoch FROM v) / 86400)", "v::text", "(-v)::text"]:
        check_aggregate(db, f"SELECT {expression}, count(*) FROM t GROUP BY 1")
    check_answer(db, "SELECT sum(v), avg(v), max(v + v), min(v * 2) FROM t WHERE id <= 1500")
    check_aggregate(db, "SELECT (id % 3 * interval '25 hours'), count(*) FROM t GROUP BY 1")
