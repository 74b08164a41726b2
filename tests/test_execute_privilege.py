"""The right to execute a function is checked as PostgreSQL checks it, also where the device stands in for it."""

import pytest

from tests.support.joins import force_joins
from tests.support.oracle import PLAIN, check_aggregate, check_device, on_device
from tests.support.plans import analyze, explain
from tests.support.session import Report, Session


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    """Nothing is committed, because revoking a built-in function would affect the other tests."""
    db.run("""
        BEGIN;
        CREATE FUNCTION twice(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 2 * $1; END';
        CREATE FUNCTION three() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 3; END';
        CREATE TABLE t AS
        SELECT g % 10 AS a, g::bigint AS b, (g % 7)::smallint AS c, 's' || g % 5 AS s, g / 4.0 AS n
        FROM generate_series(1, 2000) g;
        CREATE INDEX ON t USING opencl (a, b, c, s, n, twice(a));
        CREATE TABLE part AS SELECT a, b FROM t;
        CREATE INDEX ON part USING opencl (a) WHERE b > 5::bigint;
        CREATE TABLE names AS SELECT g::smallint AS id, 'n' || g AS name FROM generate_series(1, 5) g;
        ANALYZE t, part, names;
        GRANT SELECT ON t, part, names TO alice""")


def refusal(db: Session, sql: str) -> Report:
    db.run("SAVEPOINT before")
    report = db.error(sql)
    db.run("ROLLBACK TO before")
    return report


def revoke(db: Session, function: str) -> None:
    db.run(f"RESET ROLE; REVOKE EXECUTE ON FUNCTION {function} FROM PUBLIC; SET ROLE alice")


@pytest.mark.parametrize(
    ("function", "sql"),
    [
        ("sum(int)", "SELECT sum(a) FROM t"),
        ("count()", "SELECT a FROM t GROUP BY a HAVING count(*) > 1"),
        ("max(text)", "SELECT max(s) FROM t"),
        ("int4lt", "SELECT count(*) FROM t WHERE a < 3"),
        ("int4lt", "SELECT b FROM t WHERE a < 3"),
        ("int4lt", "SELECT b FROM t WHERE a < -1"),
        ("int4lt", "SELECT count(*) FILTER (WHERE a < 3) FROM t"),
        ("int4eq", "SELECT b FROM t WHERE a IS DISTINCT FROM 3"),
        ("int4eq", "SELECT b FROM t WHERE a IN (1, 2)"),
        ("int4eq", "SELECT b FROM t WHERE a NOT IN (1, 2, 3, 4, 5, 6, 7, 8, 11, 12)"),
        ("hashint4", "SELECT b FROM t WHERE a IN (1, 2, 3, 4, 5, 6, 7, 8, 11, 12)"),
        ("int4eq", "SELECT sum(nullif(a, 3)) FROM t"),
        ("int4eq", "SELECT sum(CASE a WHEN 3 THEN b END) FROM t"),
        ("textlike", "SELECT b FROM t WHERE s LIKE '%1'"),
        ("int48mul", "SELECT sum(a * b) FROM t"),
        ("int4um", "SELECT sum(-a) FROM t"),
        ('"numeric"(int)', "SELECT b FROM t WHERE a > 2.5"),
        ("int4mod", "SELECT a % 2, count(*) FROM t GROUP BY 1"),
        ("upper(text)", "SELECT upper(s), count(*) FROM t GROUP BY 1"),
        ("texteq", "SELECT s, count(*) FROM t GROUP BY s"),
        ("numeric_eq", "SELECT n, count(*) FROM t GROUP BY n ORDER BY 2 LIMIT 1"),
        ("int2eq", "SELECT count(*) FROM t JOIN names ON id = c"),
        ("int2eq", "SELECT count(*) FROM t WHERE NOT EXISTS (SELECT FROM names WHERE id = c)"),
        ("int42gt", "SELECT count(*) FROM t JOIN names ON id = c AND a > id"),
        ("upper(text)", "SELECT upper(name), count(*) FROM t JOIN names ON id = c GROUP BY 1"),
        ("twice", "SELECT b FROM t WHERE twice(a) = 4"),
        ("twice", "SELECT sum(twice(a)) FROM t"),
        ("twice", "SELECT twice(a), count(*) FROM t GROUP BY 1"),
        ("twice", "SELECT b FROM t ORDER BY twice(a), b LIMIT 1"),
        ("three", "SELECT count(*) FROM t WHERE a >= 0 OR b > three()"),
        ("int8gt", "SELECT count(*) FROM part WHERE a = 1 AND b > 5::bigint"),
    ],
)
def test_a_revoked_function_is_refused(db: Session, function: str, sql: str) -> None:
    db.run("SET ROLE alice")
    assert explain(db, sql).uses_device()
    db.run(f"PREPARE q AS {sql}; EXECUTE q")
    revoke(db, function)
    with db.settings(PLAIN):
        wanted = refusal(db, sql)
    assert wanted.sqlstate == "42501"
    for statement in (sql, f"EXPLAIN {sql}", "EXECUTE q"):
        assert refusal(db, statement) == wanted


@pytest.mark.parametrize("function", ["int4_sum", "int8inc", "btint4cmp", "hashtext", "bttextcmp", "int4larger"])
def test_what_postgres_does_not_check_is_not_refused(db: Session, function: str) -> None:
    revoke(db, function)
    check_aggregate(db, "SELECT s, sum(a), max(a), count(*), count(DISTINCT a) FROM t GROUP BY s ORDER BY s")


def test_a_grant_to_the_role_is_enough(db: Session) -> None:
    db.run("GRANT EXECUTE ON FUNCTION sum(int) TO alice")
    revoke(db, "sum(int)")
    check_device(db, "SELECT sum(a) FROM t")


def open_as_owner(db: Session, sql: str) -> None:
    db.run(f"""
        RESET ROLE;
        CREATE FUNCTION opened() RETURNS refcursor SECURITY DEFINER LANGUAGE plpgsql
            AS $$DECLARE r refcursor = 'c'; BEGIN OPEN r FOR {sql}; RETURN r; END$$;
        SET ROLE alice;
        SELECT opened()""")


@pytest.mark.parametrize(
    ("function", "condition"),
    [
        ("twice", "a = 3 AND twice(c) >= 0"),
        ("three", "a = three() AND n < 'Infinity'"),
        ("abs(int)", "abs(a) = 3"),
    ],
)
def test_a_cursor_keeps_the_rights_that_it_was_opened_with(db: Session, function: str, condition: str) -> None:
    db.run("INSERT INTO t VALUES (3, 0, 0, '', 'NaN')")
    sql = f"SELECT b FROM t WHERE {condition}"
    with db.settings(PLAIN):
        wanted = db.rows(sql)
    revoke(db, function)
    open_as_owner(db, sql)
    with on_device(db):
        assert db.rows("FETCH ALL c") == wanted


def test_so_does_its_fallback(db: Session) -> None:
    db.run("INSERT INTO t VALUES (3, 0, 1, '', 'NaN')")
    sql = "SELECT sum(twice(a)), min(n + id) FROM t JOIN names ON id = c"
    force_joins(db)
    assert analyze(db, sql).fallbacks()
    wanted = db.rows(sql)
    revoke(db, "twice")
    open_as_owner(db, sql)
    assert db.rows("FETCH ALL c") == wanted
    assert db.value("SELECT current_user") == "alice"
