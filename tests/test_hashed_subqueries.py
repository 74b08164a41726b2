"""A hashed subquery is run anew when its parameter changes, whichever way the node takes for each scan."""

import pytest

from tests.support.joins import force_joins
from tests.support.oracle import check_answer, check_device
from tests.support.plans import analyze
from tests.support.session import Session

NOT_G = "NOT IN (SELECT x FROM s WHERE x = g)"


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    """The device leaves the rows with NaN to PostgreSQL. For an odd `turn`, `side` has one, so its join falls back."""
    db.run_each(
        """CREATE TABLE t AS
        SELECT a, CASE WHEN a % 2 = 0 THEN 'NaN' ELSE 1.0 END AS n FROM generate_series(1, 4) a;
        CREATE INDEX ON t USING opencl (n);
        CREATE TABLE s AS SELECT x FROM generate_series(1, 4) x;
        CREATE TABLE facts AS SELECT g % 4 + 1 AS a, g AS b FROM generate_series(1, 4000) g;
        CREATE INDEX ON facts USING opencl (a, b);
        CREATE TABLE side AS
        SELECT x AS id, 0 AS turn, 9999.5 AS most FROM generate_series(1, 40) x UNION ALL SELECT 1, 1, 'NaN'""",
        "VACUUM ANALYZE t, s, facts, side",
    )


def for_each_g(subquery: str) -> str:
    return f"SELECT g, ARRAY({subquery}) FROM generate_series(1, 4) g"


@pytest.mark.parametrize("condition", [f"n > 0 AND a {NOT_G}", f"(n > 0 AND a {NOT_G}) OR n < 0"])
def test_decided_and_undecided_rows(db: Session, condition: str) -> None:
    answer = check_device(db, for_each_g(f"SELECT a FROM t WHERE {condition}"))
    assert [kept for _, kept in answer.rows] == ["{2,3,4}", "{1,3,4}", "{1,2,4}", "{1,2,3}"]


def test_the_search_for_a_row_that_reaches_an_operand(db: Session) -> None:
    check_device(db, for_each_g(f"SELECT a FROM t WHERE a {NOT_G} AND n + 0 + 0 + 0 + 0 > (SELECT g - 4)"))


@pytest.mark.parametrize("turn", ["g % 2", "(g + 1) % 2"])
@pytest.mark.parametrize(
    "subquery",
    [
        f"SELECT a FROM {{join}} GROUP BY a HAVING a + 0 * count(*) {NOT_G} ORDER BY a",
        f"SELECT (a, count(*), a {NOT_G})::text FROM {{join}} GROUP BY a ORDER BY a",
        f"SELECT a FROM {{join}} WHERE b < 9 AND a + turn {NOT_G} ORDER BY b",
        f"SELECT count(*) FROM {{join}} WHERE id {NOT_G} OR id = 1 GROUP BY a ORDER BY a",
    ],
)
def test_the_device_and_the_fallback_in_turn(db: Session, subquery: str, turn: str) -> None:
    sql = for_each_g(subquery.format(join=f"facts JOIN side ON id = a AND b < most AND turn <= {turn}"))
    force_joins(db)
    check_answer(db, sql)
    assert analyze(db, sql).fallbacks()
