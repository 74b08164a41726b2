"""Joins in the planner's corners: outer references, placeholders, inputs that are planned twice, and hidden rows."""

import pytest

from tests.support.oracle import PLAIN, check_answer, check_join
from tests.support.plans import analyze
from tests.support.pushdown import all_operators, hash_joins
from tests.support.session import Session

# `plain` has no opencl index, `words` has too many strings to carry, and a NaN of `nans` makes a join fall back.
TABLES = """
    CREATE TABLE a AS SELECT g AS id, nullif(g % 13, 5) AS k, nullif(g % 7, 3) AS x FROM generate_series(1, 200) g;
    CREATE TABLE b AS SELECT g * 2 AS id, nullif(g % 17, 4) AS k, nullif(g % 5, 1) AS x FROM generate_series(1, 60) g;
    CREATE TABLE c AS SELECT g * 3 AS id, nullif(g % 11, 2) AS k, g % 4 AS x FROM generate_series(1, 40) g;
    CREATE TABLE plain AS SELECT g AS id, g % 4 AS x FROM generate_series(1, 30) g;
    CREATE TABLE words AS SELECT g * 2 AS id, 'w' || g AS word FROM generate_series(1, 4200) g;
    CREATE TABLE nans AS SELECT g AS id, CASE WHEN g % 2 = 0 THEN 'NaN' ELSE g::numeric END AS n
        FROM generate_series(1, 20) g;
    ALTER TABLE plain ADD PRIMARY KEY (id);
    CREATE INDEX ON a USING opencl (id, k, x);
    CREATE INDEX b_cl ON b USING opencl (id, k, x);
    CREATE INDEX ON c USING opencl (id, k, x);
    CREATE INDEX ON words USING opencl (id, word);
    CREATE INDEX ON nans USING opencl (id, n);
    ANALYZE a, b, c, plain, words, nans;
    SET enable_hashjoin = off; SET enable_mergejoin = off; SET enable_nestloop = off"""

# Alice may see the rows of owner 0. The other rows' secrets are not numbers.
SECRETS = """
    CREATE TABLE secrets AS SELECT g AS id, g % 2 AS owner, repeat('hidden', g % 2) || g AS secret
        FROM generate_series(1, 100) g;
    CREATE TABLE owners AS SELECT 0 AS allowed;
    CREATE INDEX ON secrets USING opencl (id, owner, secret);
    CREATE INDEX ON owners USING opencl (allowed);
    ANALYZE secrets, owners;
    CREATE VIEW barrier WITH (security_barrier) AS SELECT * FROM secrets WHERE owner = 0;
    ALTER TABLE secrets ENABLE ROW LEVEL SECURITY;
    GRANT SELECT ON a, secrets, owners, barrier TO alice"""


@pytest.fixture(autouse=True)
def tables(db: Session) -> None:
    db.run(TABLES)


@pytest.mark.parametrize(
    "sql",
    [
        # A column of the outer query is NULL where the subquery has no row.
        "SELECT count((SELECT a.x FROM b WHERE b.id = a.id)) FROM a",
        "SELECT id FROM a WHERE (SELECT (SELECT a.x FROM c WHERE c.id = b.id) FROM b WHERE b.id = a.id) IS NULL",
        """SELECT id FROM a WHERE id < 0 OR EXISTS (
            SELECT FROM b LEFT JOIN (SELECT id, a.x FROM c) s USING (id) WHERE b.k = a.k AND s.x IS NULL)""",
        # A comparison with all or any of no values is not NULL for a NULL.
        "SELECT id FROM a LEFT JOIN words USING (id) WHERE word <> ALL ('{}')",
        "SELECT word = ANY ('{}'), count(*) FROM a LEFT JOIN words USING (id) GROUP BY 1",
        "SELECT id FROM a WHERE (SELECT b.x <> ALL ('{}') FROM b WHERE b.id = a.id)",
        "WITH s AS MATERIALIZED (SELECT id, x = ANY ('{}') AS z FROM b) SELECT id, z FROM a LEFT JOIN s USING (id)",
    ],
)
def test_nulls_for_rows_without_a_match(db: Session, sql: str) -> None:
    check_answer(db, sql)


@pytest.mark.parametrize(
    "sql",
    [
        """SELECT id, s.* FROM a LEFT JOIN (
            SELECT id, coalesce(one, 0), one FROM c LEFT JOIN (SELECT id, 1 AS one FROM b) r USING (id)
        ) s USING (id)""",
        "SELECT one, count(*) FROM a FULL JOIN (SELECT id, 1 AS one FROM b) s USING (id) GROUP BY 1",
        "SELECT id FROM a LEFT JOIN (SELECT id, 2 AS v FROM b) s USING (id) WHERE (v IN (SELECT id FROM c)) IS NULL",
        "SELECT c.id, s.* FROM c LEFT JOIN (SELECT count(*), max(x) FROM b WHERE x > 99) s ON c.x = 1",
        "SELECT a.id, c.id FROM a, c WHERE a.k = c.k AND a.k IN (SELECT k FROM b)",
        "SELECT id FROM c WHERE x < (SELECT count(*) FROM a FULL JOIN b USING (k) WHERE k = c.k)",
        """SELECT g, s.* FROM generate_series(0, 5) g, LATERAL (
            WITH r AS MATERIALIZED (SELECT id FROM b WHERE x <= g % 4) SELECT id FROM a JOIN r USING (id) OFFSET 0
        ) s""",
    ],
)
def test_placeholders_equivalences_and_parameters(db: Session, sql: str) -> None:
    check_join(db, sql)


def test_an_equal_value_does_not_stand_in_for_one_that_prints_otherwise(db: Session) -> None:
    db.run("""
        CREATE TABLE short AS SELECT 1.0 AS n, '1.00' AS t FROM generate_series(1, 50);
        CREATE TABLE long AS SELECT 1.00 AS n;
        CREATE TABLE texts AS SELECT '1.00' AS t FROM generate_series(1, 5000);
        CREATE INDEX ON short USING opencl (n, t);
        CREATE INDEX ON long USING opencl (n);
        CREATE INDEX ON texts USING opencl (t);
        ANALYZE short, long, texts""")
    matched = "SELECT * FROM short WHERE EXISTS (SELECT FROM long WHERE long.n = short.n AND long.n::text = t || '')"
    check_answer(db, f"SELECT count(*) FROM ({matched}) s, texts WHERE s.t || '' = texts.t || ''")


@pytest.mark.parametrize(
    ("subquery", "must_join"),
    [
        ("SELECT id FROM plain WHERE x < (SELECT max(x) FROM plain) OFFSET 0", False),
        ("SELECT min(id) + 1 AS id FROM plain", False),
        ("SELECT x AS id FROM plain GROUP BY ROLLUP (x)", False),
        ("SELECT id FROM plain WHERE x NOT IN (SELECT x FROM plain WHERE x > 2) OFFSET 0", True),
        ("SELECT id FROM plain UNION SELECT x FROM plain", True),
    ],
)
def test_the_fallback_reads_an_input_again(db: Session, subquery: str, must_join: bool) -> None:
    sql = f"SELECT a.id, n FROM a JOIN ({subquery}) s ON a.k = s.id JOIN nans ON nans.id = a.id"
    assert check_answer(db, sql).rows
    plan = analyze(db, sql)
    assert not must_join or (hash_joins(plan) and plan.fallbacks()), plan


def test_the_fallback_reads_a_recursive_query_again(db: Session) -> None:
    step = "SELECT id, nans.n FROM (SELECT id + 1 AS id FROM r OFFSET 0) s JOIN a USING (id) JOIN nans USING (id)"
    check_answer(db, f"WITH RECURSIVE r (id, n) AS (SELECT 1, 0.0 UNION ALL {step}) SELECT * FROM r")


def test_the_fallback_reads_a_with_query_that_another_has_filled(db: Session) -> None:
    sql = """WITH q AS MATERIALIZED (SELECT id FROM b), r AS MATERIALIZED (SELECT id FROM q LIMIT 50)
        SELECT id, n FROM a JOIN q USING (id) JOIN r USING (id) JOIN nans USING (id)"""
    check_answer(db, sql)
    assert analyze(db, sql).fallbacks()


def test_the_fallback_starts_after_a_with_query_has_changed(db: Session) -> None:
    # This makes the WITH query the outer side of the fallback's loops, which is not rescanned.
    db.run("SET enable_seqscan = on; ALTER TABLE a ADD PRIMARY KEY (id)")
    sql = """SELECT g, s.* FROM generate_series(1, 6) g, LATERAL (
        WITH q AS MATERIALIZED (SELECT id / 2 AS id FROM b WHERE x < g)
        SELECT (SELECT count(*) FROM q), id, n FROM a JOIN q USING (id) JOIN nans USING (id)
        WHERE nans.id % 2 = g % 2 OFFSET 0) s"""
    check_answer(db, sql)
    assert analyze(db, sql).fallbacks()


@pytest.mark.parametrize("rows", ["s{0}", "(SELECT * FROM s{0} UNION ALL SELECT * FROM c) u WHERE x > -99"])
def test_a_chain_of_expressions_is_planned_quickly(db: Session, rows: str) -> None:
    step = "s{1} AS MATERIALIZED (SELECT id, k, CASE WHEN x > 1 THEN x - 1 ELSE x + 1 END AS x FROM " + rows + ")"
    steps = ", ".join(step.format(number, number + 1) for number in range(15))
    db.set("statement_timeout", "10s")
    check_answer(db, f"WITH s0 AS (SELECT * FROM a), {steps} SELECT sum(x) FROM s15 JOIN words USING (id)")


@pytest.mark.parametrize("policy", ["EXISTS (SELECT FROM owners WHERE allowed = owner)", "owner = (SELECT 0)"])
def test_a_policy_with_a_subquery_comes_before_the_conditions(db: Session, policy: str) -> None:
    db.run(f"{SECRETS}; CREATE POLICY visible ON secrets USING ({policy}); SET ROLE alice")
    for rows in ("secrets WHERE secret::int > 5", "(SELECT DISTINCT id FROM secrets WHERE secret::int > 5) s"):
        sql = f"SELECT count(*) FROM a JOIN (SELECT id FROM {rows}) r USING (id)"
        check_answer(db, sql)
        assert not analyze(db, sql).fallbacks()


def test_counts_do_not_show_what_a_barrier_hides(db: Session) -> None:
    db.run(f"{SECRETS}; SET ROLE alice")

    def counts(pattern: str) -> list[object]:
        plan = analyze(db, f"SELECT count(*) FROM a JOIN barrier USING (id) WHERE secret LIKE '{pattern}'")
        figures = ("Actual Rows", "Segments Scanned", "Segments Skipped", "Rows Rechecked", "Fallback")
        return [part.get(figure) for part in [*plan.nodes(), *all_operators(plan)] for figure in figures]

    assert counts("hidden7%") == counts("hiddenX%")


@pytest.mark.parametrize("change", ["TRUNCATE b", "ALTER TABLE b ALTER x TYPE bigint", "DROP INDEX b_cl"])
def test_a_cursor_holds_its_tables_before_the_first_fetch(db: Session, change: str) -> None:
    sql = "SELECT id, b.x FROM a JOIN b USING (id)"
    check_join(db, sql)
    db.run(f"BEGIN; DECLARE joined CURSOR FOR {sql}")
    assert db.error(change).sqlstate == "55006"


def test_current_of_a_cursor_with_a_subquery(db: Session) -> None:
    def deleted() -> list[tuple[int]]:
        db.run("BEGIN; DECLARE one CURSOR FOR SELECT id FROM a WHERE x = (SELECT max(x) FROM b WHERE b.k = a.k)")
        db.run("FETCH one")
        rows = db.rows("DELETE FROM a WHERE CURRENT OF one RETURNING id")
        db.rollback()
        return rows

    with db.settings(PLAIN):
        want = deleted()
    assert deleted() == want
