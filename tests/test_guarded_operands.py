"""An expression that reads no row raises only if PostgreSQL would evaluate it, and otherwise stays on the device."""

import pytest

from tests.support.oracle import PLAIN, check_aggregate, check_answer, check_device, on_device
from tests.support.plans import AGGREGATE, SCAN, analyze
from tests.support.session import Session

ROWS = 6000
# Each is 100 divided by the one value of `divisor`. Only the last is of built-in functions alone.
OPERANDS = ["(SELECT 100 / x FROM divisor)", "quotient()", "(100 / current_setting('test.divisor')::int)"]

# No row reaches the operand {x} while {n} is ROWS. Only the last does when it is one less.
GUARDED = [
    "SELECT sum(a * {x}) FILTER (WHERE k > {n}) FROM t",
    "SELECT sum(a * {x}) FROM t WHERE k > {n}",
    "SELECT a + {x}, count(*) FROM t WHERE k > {n} GROUP BY 1",
    "SELECT count(DISTINCT a + {x}) FILTER (WHERE k > {n}) FROM t",
    "SELECT min(s || {x}) FILTER (WHERE k > {n}), count(*) FROM t",
    "SELECT sum(CASE WHEN k > {n} THEN a * {x} ELSE a END) FROM t",
    "SELECT sum(CASE WHEN k <= {n} THEN a WHEN a < {x} THEN 1 END) FROM t",
    "SELECT sum(coalesce(CASE WHEN k <= {n} THEN a END, {x})) FROM t",
    "SELECT count(*) FROM t WHERE k <= {n} OR a > {x}",
    "SELECT count(*) FROM t WHERE NOT (k > {n} AND a > {x})",
    "SELECT count(*) FROM t WHERE k > {n} AND a < {x}",
    "SELECT count(*) FROM t WHERE k <= {n} OR a IN (1, {x})",
    "SELECT count(*) FROM t WHERE k <= {n} OR abs(a - {x}) > 3",
    "SELECT count(*) FROM t WHERE k <= {n} OR length(s || {x}) > 3",
    "SELECT count(*) FROM t WHERE CASE WHEN k > {n} THEN a > {x} ELSE a > 5 END",
    "SELECT count(*) FROM t WHERE (SELECT {n} = 6000) OR a > {x}",
    "SELECT name, sum(a * {x}) FROM t JOIN names ON id = a WHERE k > {n} GROUP BY 1",
    "SELECT count(*) FROM t JOIN names ON id = a WHERE k <= {n} OR id > {x}",
    "SELECT k FROM t WHERE a = 0 AND (k <= {n} OR a < {x})",
    "SELECT k FROM t WHERE k <= {n} OR a < {x} ORDER BY k DESC LIMIT 3",
]


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    db.run_each(
        f"""CREATE TABLE t AS
        SELECT g AS k, g % 10 AS a, 's' || g % 4 AS s, g % 10 * interval '1 day' AS age,
            NULL::int AS nothing, g AS unindexed
        FROM generate_series(1, {ROWS}) g;
        CREATE INDEX ON t USING opencl (k, a, s, age, nothing);
        CREATE TABLE names AS SELECT g AS id, 'n' || g AS name FROM generate_series(0, 5) g;
        CREATE TABLE divisor AS SELECT 0 AS x;
        SET test.divisor = 0;
        CREATE FUNCTION quotient() RETURNS int STABLE COST 1 LANGUAGE plpgsql
            AS 'BEGIN RETURN (SELECT 100 / x FROM divisor); END'""",
        "VACUUM ANALYZE t, names, divisor",
    )


def check_same_error(db: Session, sql: str) -> None:
    with db.settings(PLAIN):
        wanted = db.error(sql)
    assert wanted.sqlstate == "22012"
    assert db.error(sql) == wanted, sql


def queries(operand: str, bound: int) -> list[str]:
    """The planner itself calls a stable function to estimate a condition, so those stand only in aggregates."""
    usable = [sql for sql in GUARDED if "SELECT" in operand or sql.index("{x}") < sql.index(" FROM t")]
    return [sql.format(x=operand, n=bound) for sql in usable]


@pytest.mark.parametrize("operand", OPERANDS)
def test_no_row_reaches_it(db: Session, operand: str) -> None:
    for sql in queries(operand, ROWS):
        check_answer(db, sql)
        plan = analyze(db, sql)
        assert plan.uses_device() and not plan.fallbacks(), sql


@pytest.mark.parametrize("operand", OPERANDS)
def test_only_dead_rows_reach_it(db: Session, operand: str) -> None:
    db.run(f"DELETE FROM t WHERE k > {ROWS - 20}")
    for sql in queries(operand, ROWS - 20):
        # That guard reads no row, so every row passes it.
        if f"= {ROWS})" not in sql:
            check_answer(db, sql)


@pytest.mark.parametrize("operand", OPERANDS)
def test_one_row_reaches_it(db: Session, operand: str) -> None:
    for sql in queries(operand, ROWS - 1):
        check_same_error(db, sql)


@pytest.mark.parametrize("operand", OPERANDS)
def test_one_that_does_not_raise_is_used_by_the_device(db: Session, operand: str) -> None:
    db.run("UPDATE divisor SET x = 25; SET test.divisor = 25")
    for sql in queries(operand, ROWS - 100):
        check_device(db, sql)
        plan = analyze(db, sql)
        assert not plan.fallbacks(), sql
        assert not any("Filter" in scan or scan["Rows Rechecked"] for scan in plan.all(SCAN) if "Alias" in scan), sql
        assert not any(node["Rows Aggregated by PostgreSQL"] for node in plan.all(AGGREGATE)), sql


def test_an_argument_that_two_filters_share(db: Session) -> None:
    sql = """SELECT count(DISTINCT a + quotient()) FILTER (WHERE k < 0),
        sum(DISTINCT a + quotient()) FILTER (WHERE k > {n}) FROM t"""
    assert check_answer(db, sql.format(n=ROWS)).rows == [("0", None)]
    db.run("UPDATE divisor SET x = 25")
    plan = check_aggregate(db, sql.format(n=ROWS - 100))
    assert plan.one(AGGREGATE)["Rows Aggregated by PostgreSQL"] == 0


def test_a_guard_that_only_postgres_can_check(db: Session) -> None:
    sql = f"SELECT count(*) FROM t WHERE unindexed > {{n}} AND a < {OPERANDS[0]}"
    assert check_answer(db, sql.format(n=ROWS)).rows == [("0",)]
    check_same_error(db, sql.format(n=ROWS - 1))
    db.run("UPDATE divisor SET x = 25")
    check_device(db, sql.format(n=ROWS - 100))


def test_a_guard_that_changes_with_each_rescan(db: Session) -> None:
    check_aggregate(
        db,
        """SELECT g, (SELECT count(*) FROM t WHERE g = 0 OR a > (SELECT 12 / g)),
            (SELECT sum(CASE WHEN g <> 0 THEN a * (12 / g) END) FROM t)
        FROM unnest('{2, 0, 3, 0, 4}'::int[]) g""",
    )


@pytest.mark.parametrize("guard", ["isfinite($1)", "$1 > '-infinity'"])
def test_a_parameter_that_guards_itself(db: Session, guard: str) -> None:
    db.run(f"""
        SET plan_cache_mode = force_generic_plan;
        PREPARE q(timestamptz) AS SELECT count(*) FROM t WHERE CASE WHEN {guard} THEN age < now() - $1 ELSE true END""")
    for argument, count in (("'-infinity'", ROWS), ("now() - interval '36 hours'", ROWS // 5)):
        with on_device(db):
            assert db.value(f"EXECUTE q({argument})") == count
        assert analyze(db, f"EXECUTE q({argument})").decided_on_device()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT count(*) FROM t WHERE nothing > 1 / $1",
        "SELECT count(*) FROM t WHERE abs(nothing + 1 / $1) > 0",
        "SELECT count(*) FROM t WHERE nothing + 1 / $1 IS NOT NULL",
        "SELECT count(nothing * (1 / $1)) FROM t",
        "SELECT nothing + 1 / $1, count(*) FROM t GROUP BY 1",
        "SELECT sum(CASE WHEN a > 1 / $1 THEN 1 ELSE 1 END) FROM t",
        "SELECT name || 1 / $1, count(*) FROM t JOIN names ON id = a GROUP BY 1",
    ],
)
def test_an_error_that_could_not_change_the_result(db: Session, sql: str) -> None:
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE q(int) AS {sql}")
    with on_device(db):
        assert db.error("EXECUTE q(0)").sqlstate == "22012"


def test_more_subqueries_than_are_worth_a_search(db: Session) -> None:
    harmless = " AND ".join(f"k <> (SELECT {number})" for number in range(40))
    check_device(db, f"SELECT count(*) FROM t WHERE {harmless} AND (k + 0 > 0 OR a > {OPERANDS[0]})")
