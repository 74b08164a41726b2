"""A function that returns a set multiplies rows, so it is neither a key nor an operand of the device's."""

import pytest

from tests.support.oracle import check_aggregate, check_device
from tests.support.session import Session


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT g AS a, g % 3 AS b FROM generate_series(1, 100) g;
        CREATE INDEX ON t USING opencl (a, b);
        CREATE TABLE s AS SELECT x FROM generate_series(1, 2) x;
        CREATE FUNCTION two() RETURNS SETOF int IMMUTABLE LEAKPROOF LANGUAGE plpgsql
            AS 'BEGIN RETURN NEXT 1; RETURN NEXT 2; END'""",
        "VACUUM ANALYZE t, s",
    )


def test_a_key(db: Session) -> None:
    assert db.rows("SELECT two(), count(*) FROM t GROUP BY 1 ORDER BY 1") == [(1, 100), (2, 100)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT two() + b, sum(a) FROM t WHERE a > 5 GROUP BY 1",
        "SELECT count(*) FROM t WHERE a > 5 GROUP BY b, two()",
        "SELECT generate_series(1, b), count(*) FROM t WHERE a > 5 GROUP BY 1",
        "SELECT unnest('{}'::int[]), count(*) FROM t WHERE a > 5 GROUP BY 1",
        "SELECT two(), x, count(*) FROM t JOIN s ON x = b WHERE a > 5 GROUP BY 1, 2",
        "SELECT a, generate_series(1, b) FROM t WHERE a > 5 ORDER BY a, 2 LIMIT 9",
    ],
)
def test_before_grouping_or_sorting(db: Session, sql: str) -> None:
    check_device(db, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT two(), count(*) FROM t",
        "SELECT b, unnest(ARRAY[min(a), max(a)]) FROM t GROUP BY b ORDER BY b",
        "SELECT generate_series(1, b), sum(a) FROM t GROUP BY b ORDER BY 2, 1 LIMIT 2",
    ],
)
def test_after_grouping(db: Session, sql: str) -> None:
    check_aggregate(db, sql)
