"""The operators above the groups neither raise an error that PostgreSQL would not, nor lose one."""

import pytest

from tests.support.oracle import PLAIN, check_aggregate, check_answer
from tests.support.plans import AGGREGATE, analyze, explain
from tests.support.session import Session


@pytest.fixture(autouse=True)
def table(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT g % 1000 AS k, (CASE WHEN g % 1000 = 7 THEN 9e16 ELSE 1 END)::money AS m,
            (CASE WHEN g % 1000 = 7 THEN 3e38 ELSE 1 END)::real AS r,
            (CASE WHEN g = 7 THEN 1e200 ELSE g END)::float8 AS f
        FROM generate_series(1, 3000) g;
        CREATE INDEX ON t USING opencl (k, m, r, f)""",
        "VACUUM ANALYZE t",
    )


def test_having_checks_its_cheapest_condition_first(db: Session) -> None:
    check_aggregate(db, "SELECT k % 10 FROM t GROUP BY 1 HAVING 1 / (count(*) - 300) > 0 AND count(*) <> 300")


@pytest.mark.parametrize("column", ["m", "r"])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, sum({}) FROM t GROUP BY k",
        "SELECT k, sum({}) FROM t GROUP BY k HAVING count(*) > 3",
        "SELECT k, sum({}) FROM t GROUP BY k ORDER BY count(*), k LIMIT 1",
        "SELECT count(x) FROM (SELECT k, sum({}) x FROM t GROUP BY k) z",
    ],
)
def test_a_sum_that_overflows_in_a_group_that_is_not_returned(db: Session, query: str, column: str) -> None:
    sql = query.format(column)
    assert explain(db, sql).all(AGGREGATE)
    with db.settings(PLAIN):
        wanted = db.error(sql)
    got = db.error(sql)
    assert (got.sqlstate, got.message) == ("22003", wanted.message)


def test_a_nested_aggregate_that_falls_back_at_its_end_reads_all_groups_again(db: Session) -> None:
    sql = "SELECT sum(DISTINCT x), count(*) FROM (SELECT k, max(f) x FROM t GROUP BY k) s"
    assert check_answer(db, sql).rows == [("1e+200", "1000")]
    assert analyze(db, sql).fallbacks() == ["a floating-point sum may overflow"]


def test_the_sort_of_a_fallback_keeps_only_the_first_groups(db: Session) -> None:
    db.run("SET enable_sort = off")
    sql = "SELECT k, sum(f) FROM t GROUP BY k ORDER BY k LIMIT 5"
    check_answer(db, sql)
    plan = analyze(db, sql)
    assert plan.fallbacks()
    assert [node["Sort Method"] for node in plan.nodes() if "Sort Method" in node] == ["top-N heapsort"]
