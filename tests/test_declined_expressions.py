"""opencl.explain_declined can name an expression however the query has come by its columns."""

import pytest

from tests.support.oracle import expected
from tests.support.session import Session

NOT_COMPUTED = "is not an aggregate that the device computes"


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    db.run("""
        CREATE TABLE t AS SELECT 1 AS a, 2 AS b;
        CREATE INDEX ON t USING opencl (a);
        CREATE TABLE s AS SELECT 1 AS x, 1 AS a;
        CREATE VIEW v (renamed) AS SELECT a FROM t;
        CREATE TABLE p (b int, a int) PARTITION BY LIST (a);
        CREATE TABLE p1 (a int, b int);
        ALTER TABLE p ATTACH PARTITION p1 DEFAULT;
        CREATE INDEX ON p USING opencl (a);
        CREATE FUNCTION two() RETURNS SETOF int IMMUTABLE LEAKPROOF LANGUAGE plpgsql
            AS 'BEGIN RETURN NEXT 1; RETURN NEXT 2; END'""")


@pytest.mark.parametrize(
    ("sql", "reason"),
    [
        ("SELECT bit_xor(b) FROM (t JOIN s ON t.a = x) j", f"bit_xor(b) {NOT_COMPUTED}"),
        ("SELECT bit_xor(c) FROM (s JOIN t ON t.a = x) j (y, z, c)", f"bit_xor(a) {NOT_COMPUTED}"),
        ("SELECT bit_xor(u.a) FROM t JOIN s USING (a) AS u", f"bit_xor(a) {NOT_COMPUTED}"),
        ("SELECT bit_xor(x) FROM (t JOIN s ON t.a = x) j", f"bit_xor(x) {NOT_COMPUTED}"),
        ("SELECT bit_xor(renamed) FROM v", f"bit_xor(a) {NOT_COMPUTED}"),
        ("SELECT count(t) FROM t", "t.* cannot be a column of an index"),
        ("SELECT bit_xor(a + (SELECT 1)) FROM t", f"an expression {NOT_COMPUTED}"),
        ("SELECT (SELECT bit_xor(t.a + x) FROM t) FROM s", f"an expression {NOT_COMPUTED}"),
        ("SELECT sum(DISTINCT a ORDER BY a) FILTER (WHERE b > 1) FROM t", f"FILTER (WHERE (b > 1)) {NOT_COMPUTED}"),
        ("SELECT bit_xor(a) FROM (SELECT a FROM t UNION ALL SELECT a FROM s) u", NOT_COMPUTED),
        ("SELECT b FROM (p JOIN s USING (a)) j GROUP BY b", "b is not a column of the index on p"),
        ("SELECT b FROM p GROUP BY b", "b is not a column of the index"),
        ("SELECT two(), count(*) FROM t GROUP BY 1", "two() returns a set"),
    ],
)
def test_the_notice(db: Session, sql: str, reason: str) -> None:
    wanted = expected(db, sql)
    db.set("opencl.explain_declined", "on")
    assert sorted(db.answer(sql).rows) == sorted(wanted.rows)
    [notice] = db.take_notices("NOTICE")
    assert reason in notice.message
