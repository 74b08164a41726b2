"""A user's default B-tree class changes GROUP BY, ORDER BY and GREATEST, but not operators, min and max."""

import pytest

from tests.support.oracle import check_aggregate, check_answer, check_device, expected
from tests.support.session import Session


@pytest.fixture(autouse=True)
def classes(db: Session) -> None:
    """The enum sorts in reverse, and varchar ignores case. Nothing is committed, since varchar is everybody's."""
    db.run("""
        BEGIN;
        CREATE TYPE e AS ENUM ('a', 'b', 'c');
        CREATE FUNCTION reversed(e, e) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT enum_cmp($2, $1)';
        CREATE FUNCTION folded(varchar, varchar) RETURNS int IMMUTABLE LANGUAGE sql
            AS 'SELECT bttextcmp(lower($1), lower($2))'""")
    for base, compare in (("e", "reversed"), ("varchar", "folded")):
        members = ""
        for strategy, symbol in enumerate(["<", "<=", "=", ">=", ">"], 1):
            db.run(f"""
                CREATE FUNCTION {compare}{strategy}({base}, {base}) RETURNS bool IMMUTABLE STRICT LANGUAGE sql
                    AS 'SELECT scratch.{compare}($1, $2) {symbol} 0';
                CREATE OPERATOR #{symbol}# (LEFTARG = {base}, RIGHTARG = {base}, FUNCTION = {compare}{strategy})""")
            members += f"OPERATOR {strategy} #{symbol}#, "
        db.run(f"""
            CREATE OPERATOR CLASS {compare}_ops DEFAULT FOR TYPE {base} USING btree
                AS {members} FUNCTION 1 {compare}({base}, {base})""")
    db.run("""
        CREATE TABLE t AS
        SELECT g AS k, (enum_range(NULL::e))[g % 3 + 1] AS v, ('{a, A, b, B, C}'::varchar[])[g % 5 + 1] AS s
        FROM generate_series(1, 600) g;
        CREATE INDEX ON t USING opencl (k, v, s);
        ANALYZE t""")


def test_extremes_and_operators_keep_their_meaning(db: Session) -> None:
    check_aggregate(db, "SELECT min(v), max(v), min(s), max(s) FROM t")
    assert db.rows("SELECT min(v), max(v), min(s), max(s) FROM t") == [("a", "c", "A", "b")]
    check_aggregate(db, "SELECT k % 2, min(v), max(s) FROM t WHERE v > 'a' AND s < 'b' GROUP BY 1")


def test_orders_follow_the_class(db: Session) -> None:
    assert db.rows("SELECT v FROM t WHERE k > 5 ORDER BY v LIMIT 1") == [("c",)]
    for sql in [
        "SELECT k FROM t WHERE k > 5 ORDER BY v, k LIMIT 5",
        "SELECT k FROM t WHERE k > 5 ORDER BY v USING <, k LIMIT 5",
        "SELECT k FROM t WHERE k > 5 ORDER BY s DESC, k LIMIT 5",
        "SELECT v, count(*) FROM t WHERE k > 5 GROUP BY v ORDER BY v",
        "SELECT k % 3, min(v) FROM t WHERE k > 5 GROUP BY 1 ORDER BY 2 LIMIT 2",
    ]:
        assert check_device(db, sql) == expected(db, sql)


def test_groups_follow_the_class(db: Session) -> None:
    assert db.value("SELECT count(DISTINCT s) FROM t") == 3
    check_device(db, "SELECT count(*) FROM t WHERE k > 5 GROUP BY s")
    check_aggregate(db, "SELECT s::text, count(*) FROM t GROUP BY 1")


def test_greatest_follows_the_class(db: Session) -> None:
    check_answer(db, "SELECT count(*) FROM t WHERE greatest(v, 'b') = 'b' AND least(s, 'B') = 'A'")
    check_answer(db, "SELECT min(greatest(v, 'b')), max(least(v, 'b')) FROM t")


def test_an_error_of_the_class_is_not_caught(db: Session) -> None:
    """Comparing arrays calls the class's functions, and only a subtransaction could clean up after those."""
    db.run("""
        CREATE OR REPLACE FUNCTION reversed(e, e) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS 'BEGIN RETURN (SELECT count(*) / 0 FROM pg_am); END';
        SET plan_cache_mode = force_generic_plan;
        PREPARE q(e[]) AS SELECT count(*) FROM t WHERE k > 0 OR $1 < '{b}'""")
    assert db.value("EXECUTE q('{a}')") == 600
    assert db.value("SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND relation = 'pg_am'::regclass") == 0
