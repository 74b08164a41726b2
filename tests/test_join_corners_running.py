"""Corners of running a tree of joins: extreme keys, mixed comparisons, early ends and late fetching."""

import pytest

from tests.support.joins import create_pair, force_joins
from tests.support.oracle import assert_same, check_aggregate, check_join, expected
from tests.support.pushdown import hash_joins
from tests.support.session import Session

# Each has a NULL, and two keys that are more than 2^63 apart.
WIDE_KEYS = {
    "float": "nullif((g - 50) * pi(), 0)",
    "bigint": "(ARRAY[-5000000000000000000, 1, 5000000000000000000, NULL])[1 + g % 4]",
    "timestamp": "('{4000-01-01 BC, 2000-01-01 00:00:00.000001, 294276-01-01, NULL}'::timestamp[])[1 + g % 4]",
}


@pytest.mark.parametrize("key", WIDE_KEYS)
def test_group_keys_that_are_far_apart(db: Session, key: str) -> None:
    db.run(f"""
        CREATE TABLE t AS SELECT g AS id, {WIDE_KEYS[key]} AS k FROM generate_series(1, 100) g;
        CREATE INDEX ON t USING opencl (id, k);
        ANALYZE t""")
    check_join(db, "SELECT id, n FROM t FULL JOIN (SELECT k, count(*) AS n FROM t GROUP BY k) g USING (k)")
    check_join(db, "SELECT id FROM t WHERE id % 3 < (SELECT count(*) FROM t other WHERE other.k = t.k)")


def test_keys_that_are_compared_as_another_type(db: Session) -> None:
    db.run("""
        SET TimeZone = 'America/Sao_Paulo';
        CREATE TABLE t AS
        SELECT g AS id, g - 3 AS signed, (g - 3)::oid AS unsigned, 'a' || repeat(' ', g % 3) AS word,
               ('a' || repeat(' ', g % 3))::bpchar AS padded, 16777216 + g AS whole, (16777216 + g)::real AS single,
               date '2018-11-02' + g AS day, (date '2018-11-02' + g)::timestamptz AS midnight
        FROM generate_series(0, 9) g;
        CREATE INDEX ON t USING opencl (id, signed, unsigned, word, padded, whole, single, day, midnight);
        ANALYZE t""")
    for keys in (
        "a.signed::oid = b.unsigned",
        "a.word::bpchar = b.padded",
        "a.padded::text = b.word",
        "a.whole = b.single",
        "a.day = b.midnight",
    ):
        check_join(db, f"SELECT a.id, b.id FROM t a JOIN t b ON {keys} WHERE a.id < 3")
        check_join(db, f"SELECT a.id, b.id FROM t a FULL JOIN t b ON {keys}")


def test_a_limit_without_an_order_ends_the_join(db: Session) -> None:
    rows = 12_000
    db.run(f"""
        CREATE TABLE t AS SELECT g AS id, 0 AS k FROM generate_series(1, {rows}) g;
        CREATE INDEX ON t USING opencl (id, k);
        ANALYZE t""")
    plan = check_join(db, "SELECT count(*) FROM (SELECT a.id, b.id FROM t a JOIN t b USING (k) LIMIT 10) few")
    [join] = hash_joins(plan)
    assert join.get("Rows", 0) < rows * rows / 2


def test_a_cursor_fetches_the_versions_that_it_joined(db: Session, other: Session) -> None:
    create_pair(db)
    sql = "SELECT l.id, l.note, r.note FROM l LEFT JOIN r USING (k)"
    db.run("UPDATE l SET note = 'earlier' WHERE id % 3 = 0")
    check_join(db, sql, "l", "r")
    want = expected(db, sql)
    force_joins(db)
    db.run(f"SET work_mem = '64kB'; BEGIN; DECLARE c CURSOR FOR {sql}")
    first = db.answer("FETCH 1 c")
    other.run_each(
        "UPDATE l SET note = 'later'; DELETE FROM r WHERE id % 2 = 0", "VACUUM l, r", "SELECT cl_compact('l_cl')"
    )
    rest = db.answer("FETCH ALL c")
    rest.rows.extend(first.rows)
    assert_same(rest, want)


def test_a_heap_input_has_the_rights_of_the_cursors_opener(db: Session) -> None:
    db.run("""
        CREATE TABLE t (id int, k int) PARTITION BY RANGE (id);
        CREATE TABLE indexed PARTITION OF t FOR VALUES FROM (0) TO (900);
        CREATE TABLE plain PARTITION OF t DEFAULT;
        INSERT INTO t SELECT g, g % 5 - 2 FROM generate_series(1, 1000) g;
        CREATE INDEX ON indexed USING opencl (id, k);
        ANALYZE t;
        CREATE FUNCTION opened(query text) RETURNS refcursor LANGUAGE plpgsql SECURITY DEFINER
            AS $$DECLARE c refcursor := 'c'; BEGIN OPEN c FOR EXECUTE query; RETURN c; END$$""")
    sql = "SELECT count(*) FROM indexed a JOIN t ON t.id = a.id + 100 WHERE abs(t.k) = 1"
    assert "Heap Input" in repr(check_join(db, sql))
    want = expected(db, sql)
    force_joins(db)
    db.run("BEGIN; REVOKE EXECUTE ON FUNCTION abs(int) FROM PUBLIC; SET LOCAL ROLE alice")
    db.run("SELECT opened(%s)", (sql,))
    assert_same(db.answer("FETCH ALL c"), want)


def test_hours_beyond_a_zones_last_stored_clock_change(db: Session) -> None:
    """PostgreSQL stores New York's clock changes up to November 2769, and repeats the last 400 years of them."""
    db.run("""
        SET TimeZone = 'America/New_York';
        SET enable_seqscan = off;
        CREATE TABLE t AS
        SELECT make_timestamptz(2769, 11, day, 6, 0, 0, 'UTC') AS moment FROM generate_series(1, 7) day
        UNION ALL SELECT make_timestamptz(2770, 7, 1, 7, 0, 0, 'UTC');
        CREATE INDEX ON t USING opencl (moment)""")
    check_aggregate(db, "SELECT extract(hour FROM moment), count(*) FROM t GROUP BY 1")
