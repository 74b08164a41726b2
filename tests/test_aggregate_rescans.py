"""An aggregate that is scanned again computes its groups again only if they may have changed."""

import pytest

from tests.support.oracle import check_aggregate
from tests.support.plans import SCAN
from tests.support.session import Session

OUTER_ROWS = 40


@pytest.fixture(autouse=True)
def table(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT g % 1000 AS k, g % 7 AS v, CASE WHEN g = 5 THEN 'NaN'::numeric ELSE g END AS n
        FROM generate_series(1, 9500) g;
        CREATE INDEX ON t USING opencl (k, v, n)""",
        "VACUUM ANALYZE t",
    )


def scans(db: Session, subquery: str) -> int:
    plan = check_aggregate(db, f"SELECT g, ({subquery}) FROM generate_series(1, {OUTER_ROWS}) g")
    return int(plan.one(SCAN)["Actual Loops"])


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT max(k) FROM (SELECT DISTINCT k FROM t OFFSET 0) z WHERE k < g",
        "SELECT sum(k) FROM (SELECT k FROM t GROUP BY k HAVING sum(v) > 30 OFFSET 0) z WHERE k < 9 * g",
        "SELECT max(k) FROM (SELECT k, sum(n) s FROM t GROUP BY k ORDER BY k DESC OFFSET 0) z WHERE s > 9 * g",
    ],
)
def test_groups_that_depend_on_no_parameter_are_computed_once(db: Session, subquery: str) -> None:
    assert scans(db, subquery) == 1


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT sum(k) FROM (SELECT k FROM t GROUP BY k HAVING sum(v) > g OFFSET 0) z WHERE random() < 2",
        "SELECT sum(k) FROM (SELECT k FROM t GROUP BY k ORDER BY sum(v) DESC, k LIMIT g) z",
    ],
)
def test_a_parameter_above_the_groups_makes_the_node_keep_them_all(db: Session, subquery: str) -> None:
    assert scans(db, subquery) == 2


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT count(DISTINCT k) FROM t WHERE k < 20 * g",
        "SELECT max(s) FROM (SELECT k, sum(v * g) s FROM t GROUP BY k) z",
        "SELECT count(*) FROM (SELECT k FROM t GROUP BY k HAVING sum(v) > g) z",
        "SELECT sum(s + g) FROM (SELECT k, sum(v) s FROM t GROUP BY k) z",
    ],
)
def test_other_parameters_have_them_computed_anew(db: Session, subquery: str) -> None:
    assert scans(db, subquery) == OUTER_ROWS
