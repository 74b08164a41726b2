"""Keys that read no column of the table, and that the node's limit or other expressions repeat.

The planner replaces any part of a node's expressions that equals one of its keys by a reference to its row.
"""

import pytest

from tests.support.joins import force_joins
from tests.support.oracle import check_aggregate, check_answer, check_device, check_join
from tests.support.plans import analyze
from tests.support.pushdown import device_limits
from tests.support.session import Session


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    """Each value of `a` has a different number of rows, so an order by count has no ties."""
    db.run_each(
        """CREATE TABLE t AS SELECT a, b FROM generate_series(1, 10) a, generate_series(1, 20 * a) b;
        CREATE INDEX ON t USING opencl (a, b);
        CREATE TABLE names AS SELECT a AS id, 'n' || a AS name FROM generate_series(1, 10) a;
        CREATE FUNCTION two() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2; END'""",
        "VACUUM ANALYZE t, names",
    )


def for_each_n(subquery: str) -> str:
    return f"SELECT * FROM generate_series(1, 3) n, LATERAL ({subquery}) top"


def test_a_limit_that_is_a_key(db: Session) -> None:
    sql = for_each_n("SELECT n, a, count(*) FROM t GROUP BY n, a ORDER BY count(*) DESC LIMIT n")
    assert device_limits(check_aggregate(db, sql))
    found = [(n, a) for n, _, a, _ in db.rows(sql)]
    assert found == [(1, 10), (2, 10), (2, 9), (3, 10), (3, 9), (3, 8)]


@pytest.mark.parametrize(
    ("key", "limit"),
    [
        ("n", "LIMIT 2 OFFSET n"),
        ("n", "LIMIT n + 1 OFFSET n"),
        ("n", "FETCH FIRST n ROWS WITH TIES"),
        ("n::bigint", "LIMIT n"),
        ("n + 1", "LIMIT (n + 1) * 2"),
        ("nullif(n, 2)", "LIMIT nullif(n, 2)"),
        ("two()", "LIMIT two()"),
        ("(SELECT n)", "LIMIT (SELECT n)"),
    ],
)
def test_a_limit_that_contains_a_key(db: Session, key: str, limit: str) -> None:
    sql = for_each_n(f"SELECT {key}, a, count(*) FROM t GROUP BY 1, 2 ORDER BY 3 DESC {limit}")
    assert device_limits(check_aggregate(db, sql))
    assert db.rows(f"EXPLAIN VERBOSE {sql}")


@pytest.mark.parametrize(
    "subquery",
    [
        "SELECT n * 2, a, sum(b) + n FROM t GROUP BY n, a HAVING count(*) < n * 50 ORDER BY sum(b) DESC LIMIT n",
        "SELECT n, a, sum(b * n) FILTER (WHERE b > n) FROM t WHERE a > n GROUP BY n, a ORDER BY 3 DESC LIMIT n",
        "SELECT a + n, n, count(*) FROM t GROUP BY 1, 2 ORDER BY 3 LIMIT n",
        "SELECT n, a, count(*) FROM t GROUP BY n, a ORDER BY a DESC LIMIT n",
        "SELECT n, a, (SELECT name FROM names WHERE id = n), count(*) FROM t GROUP BY n, a ORDER BY 4 LIMIT n",
    ],
)
def test_a_key_that_other_expressions_repeat(db: Session, subquery: str) -> None:
    check_aggregate(db, for_each_n(subquery))


def test_a_prepared_statement(db: Session) -> None:
    db.set("plan_cache_mode", "force_generic_plan")
    db.run("PREPARE q(bigint) AS SELECT $1, a, count(*) FROM t GROUP BY 1, 2 ORDER BY 3 DESC LIMIT $1")
    assert device_limits(analyze(db, "EXECUTE q(1)"))
    assert db.rows("EXECUTE q(2)") == [(2, 10, 200), (2, 9, 180)]
    assert len(db.rows("EXECUTE q(NULL)")) == 10


def test_the_first_rows_of_a_scan(db: Session) -> None:
    sql = for_each_n("SELECT n, a, b FROM t ORDER BY b DESC, a LIMIT n OFFSET n")
    check_device(db, sql)
    assert device_limits(analyze(db, sql))


def test_a_join(db: Session) -> None:
    sql = for_each_n("""
        SELECT n, name, count(*) FROM t JOIN names ON id = a WHERE b > n AND id + b > n
        GROUP BY n, name ORDER BY count(*) DESC LIMIT n""")
    check_join(db, sql, "t", "names")


def test_the_fallback(db: Session) -> None:
    db.run("INSERT INTO names SELECT 10, repeat('long ', 2000) FROM generate_series(1, 2)")
    force_joins(db)
    sql = for_each_n("SELECT n, name, count(*) FROM t JOIN names ON id = a GROUP BY 1, 2 ORDER BY 3 DESC LIMIT n")
    check_answer(db, sql)
    assert analyze(db, sql).fallbacks()
