"""cl_advise."""

import re

import pytest

from tests.support.oracle import check_aggregate, check_join, check_scan
from tests.support.plans import analyze
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, create_items, create_partitioned_items

EVENTS = """
    CREATE TABLE "Odd Events" AS
    SELECT g AS id, g % 7 AS "select", 'User' || g AS "Name", g % 50 * 0.5 AS "a""b",
           timestamptz '2026-01-01' + g * interval '1 min' AS at,
           jsonb_build_object('plan', 'p' || g % 3, 'seats', g % 9,
                              'geo', jsonb_build_object('city', 'c' || g % 5)) AS meta,
           json_build_object('kind', g % 4) AS doc, point(g, g) AS place
    FROM generate_series(1, 12000) g;
    CREATE FUNCTION tier(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 % 3; END'"""


def advise(db: Session, sql: str | None = None) -> list[dict[str, str]]:
    return db.records("SELECT * FROM cl_advise(%s)", (sql,)) if sql else db.records("SELECT * FROM cl_advise()")


def follow(db: Session, advice: list[dict[str, str]]) -> None:
    """Runs the statements as a tool would, with a search path of its own."""
    with db.settings({"search_path": "pg_catalog"}):
        db.run_each(*(row["statement"] for row in advice))
    db.run_each(*(f"VACUUM ANALYZE {row['relation']}" for row in advice))


@pytest.mark.parametrize(
    ("query", "keys"),
    [
        ('SELECT "select", sum("a""b") FROM t WHERE id > 9 GROUP BY 1', 'id, "select", "a""b"'),
        ("SELECT date_trunc('day', at), count(*) FROM t GROUP BY 1", "at"),
        ("SELECT count(*) FROM t", '"select"'),
        ('SELECT count(DISTINCT lower("Name")) FROM t', '(lower("Name"))'),
        ("SELECT tier(id), count(*) FROM t GROUP BY 1", "(scratch.tier(id))"),
        ("SELECT meta ->> 'plan', count(*) FROM t GROUP BY 1", "(meta ->> 'plan'::text)"),
        ("SELECT sum((meta ->> 'seats')::int) FROM t", "(((meta ->> 'seats'::text))::integer)"),
        (
            """SELECT count(*) FROM t WHERE meta @> '{"geo": {"city": "c1"}}'""",
            "((meta -> 'geo'::text) ->> 'city'::text)",
        ),
        ("""SELECT count(*) FROM t WHERE meta @> '{"seats": 3}'""", "(meta -> 'seats'::text)"),
        ("SELECT count(*) FROM t WHERE meta #>> '{geo,city}' = 'c1'", "(meta #>> '{geo,city}'::text[])"),
        ("SELECT doc ->> 'kind', count(*) FROM t GROUP BY 1", "(doc ->> 'kind'::text)"),
        ("SELECT count(*) FROM t WHERE place[0] < 50", "(place[0])"),
    ],
)
def test_the_statement_puts_an_aggregation_on_the_device(db: Session, query: str, keys: str) -> None:
    db.run_each(EVENTS, 'ANALYZE "Odd Events"')
    sql = query.replace("FROM t", 'FROM "Odd Events"')
    [row] = advise(db, sql)
    assert (row["relation"], row["statement"]) == (
        '"Odd Events"',
        f'CREATE INDEX ON scratch."Odd Events" USING opencl ({keys})',
    )
    follow(db, [row])
    assert check_aggregate(db, sql).decided_on_device()
    assert advise(db, sql) == []


def test_it_works_in_a_session_that_has_met_no_index_and_runs_nothing(db: Session, fresh: Session) -> None:
    db.run("CREATE TABLE t AS SELECT 1 AS a, 2 AS b, 3 AS shown; CREATE SEQUENCE counter")
    [row] = advise(fresh, "SELECT shown, nextval('counter') FROM t WHERE a = $1 ORDER BY b LIMIT 3;")
    assert row["statement"].endswith("(a, b)")
    assert not db.value("SELECT is_called FROM counter") and fresh.context() == {}


def test_each_table_of_a_join_and_its_subqueries_gets_one_statement(db: Session) -> None:
    db.run_each(
        *(f"CREATE TABLE {name} AS SELECT g id, g % 9 k, g v, g w FROM generate_series(1, 900) g" for name in "abc")
    )
    sql = """SELECT b.k, sum(a.v) FROM a LEFT JOIN b ON b.id = a.k JOIN a again ON again.w = a.id
             WHERE a.v > (SELECT min(v) FROM c WHERE c.k = a.k) GROUP BY 1"""
    advice = advise(db, sql)
    keys = {row["relation"]: set(re.findall(r"\w+", row["statement"].partition("opencl")[2])) for row in advice}
    assert keys == {"a": {"id", "k", "v", "w"}, "b": {"id", "k"}, "c": {"k", "v"}}
    follow(db, advice)
    check_join(db, sql, "a", "again", "b", "c")


def test_a_wide_query_gets_cl_columns(db: Session) -> None:
    names = [f"c{number}" for number in range(140)]
    columns = ", ".join(f"g AS {name}" for name in names)
    db.run(f"CREATE TABLE t AS SELECT {columns}, '{{}}'::jsonb AS j FROM generate_series(1, 50) g")
    sql = f"SELECT {', '.join(f'sum({name})' for name in names)} FROM t WHERE j ->> 'k' IS NULL"
    [row] = advise(db, sql)
    assert "opencl ((j ->> 'k'::text), public.cl_columns(c0, " in row["statement"]
    follow(db, [row])
    check_aggregate(db, sql)


def test_a_partitioned_table_is_indexed_as_a_whole(db: Session) -> None:
    create_partitioned_items(db)
    db.run("CREATE INDEX ON middle USING opencl (id, k, amount, label)")
    [row] = advise(db, ITEM_TOTALS)
    assert row["statement"] == "CREATE INDEX ON scratch.items USING opencl (id, k, amount, label)"
    follow(db, [row])
    assert analyze(db, ITEM_TOTALS).one("OpenCLAggregate")["Rows Aggregated by PostgreSQL"] == 0


def test_the_size_is_within_a_factor_of_two(db: Session) -> None:
    db.run_each(EVENTS, 'ANALYZE "Odd Events"')
    [row] = advise(db, 'SELECT "Name", "select", sum("a""b"), max(at) FROM "Odd Events" WHERE id > 0 GROUP BY 1, 2')
    [size] = re.findall(r"about (\d+ \w+)", row["reason"])
    follow(db, [row])
    assert 0.5 < db.value("""SELECT pg_size_bytes(%s)::float8 / pg_indexes_size('"Odd Events"')""", (size,)) < 2


def test_it_warns_of_updates_only_where_a_column_would_lose_by_them(db: Session) -> None:
    create_items(db)
    sql = "SELECT k, sum(spare) FROM items GROUP BY k"
    [row] = advise(db, sql)
    assert row["statement"].endswith("(id, k, amount, label, spare)")
    assert "It can replace items_cl." in row["reason"] and "updated" not in row["reason"]
    db.run_each("UPDATE items SET spare = 1 WHERE id % 5 = 0", "SELECT pg_stat_force_next_flush()")
    assert re.search("often updated.*changes spare ", advise(db, sql)[0]["reason"])
    db.run("CREATE INDEX ON items (spare)")
    assert "updated" not in advise(db, sql)[0]["reason"]


def test_what_no_index_helps_gets_a_notice(db: Session) -> None:
    create_items(db)
    assert advise(db, "SELECT * FROM items WHERE spare = 1 FOR UPDATE") == []
    [notice] = db.take_notices("NOTICE")
    assert "changes or locks rows" in notice.message


@pytest.mark.parametrize(
    ("sql", "sqlstate"),
    [
        ("SELECT 1; DROP TABLE items", "22023"),
        ("-- nothing", "22023"),
        ("DELETE FROM items", "22023"),
        ("SELECT * INTO copied FROM items", "22023"),
        ("WITH gone AS (DELETE FROM items RETURNING k) SELECT * FROM gone", "22023"),
        ("SELECT FROM WHERE", "42601"),
        ("SELECT missing FROM items", "42703"),
        ("SELECT sum(spare) FROM items", "42501"),
    ],
)
def test_it_refuses(db: Session, sql: str, sqlstate: str) -> None:
    create_items(db, 10)
    db.run("GRANT SELECT (k) ON items TO alice; SET ROLE alice")
    assert db.error("SELECT * FROM cl_advise(%s)", (sql,)).sqlstate == sqlstate
    assert db.value("SELECT count(k) FROM items") == 10


def test_the_declined_queries_of_a_table_share_one_statement(db: Session, other: Session) -> None:
    create_items(db)
    db.run("ALTER TABLE items ADD more int DEFAULT 1, ADD doomed int, ADD meta jsonb; SELECT cl_stat_reset()")
    queries = [
        "SELECT spare, sum(amount) FROM items GROUP BY 1",
        "SELECT * FROM items WHERE more = 2 OR meta ->> 'k' = ''",
    ]
    other.run_each(*queries, "SELECT max(doomed) FROM items", "SELECT count(*) FROM items WHERE k = 1")
    db.run("ALTER TABLE items DROP doomed")
    [row] = advise(db)
    added = re.fullmatch(r".*\(id, k, amount, label, (.*)\)", row["statement"])
    assert added and set(added[1].split(", ")) == {"spare", "more", "(meta ->> 'k'::text)"}
    with db.settings({"role": "alice"}):
        assert advise(db) == []
    follow(db, [row])
    assert advise(db) == []
    check_aggregate(db, queries[0])
    check_scan(db, queries[1], may_skip=True)
    db.run("DROP TABLE items")
    assert advise(db) == []


def test_a_float_is_spelled_exactly_whatever_the_session_prefers(db: Session) -> None:
    create_items(db)
    db.run("SET extra_float_digits = 0")
    [row] = advise(db, "SELECT id FROM items WHERE sin(id * spare * 0.12345678901234568::float8) > 0")
    assert "0.12345678901234568" in row["statement"]


def test_a_partition_with_a_narrower_index_than_the_others_is_found(db: Session) -> None:
    db.run("""
        CREATE TABLE parts (id int, a int, c int) PARTITION BY RANGE (id);
        CREATE TABLE narrow PARTITION OF parts FOR VALUES FROM (0) TO (4000);
        CREATE TABLE wide PARTITION OF parts DEFAULT;
        INSERT INTO parts SELECT g, g % 9, g % 7 FROM generate_series(1, 12000) g;
        CREATE INDEX ON narrow USING opencl (a); CREATE INDEX ON wide USING opencl (a, c); ANALYZE parts""")
    [row] = advise(db, "SELECT sum(c) FROM parts")
    assert row["statement"].endswith("(a, c)")


def test_the_search_for_missing_expressions_is_bounded(db: Session) -> None:
    db.run_each(EVENTS, 'ANALYZE "Odd Events"')
    conditions = " OR ".join(f"meta ->> 'key{number}' = 'x'" for number in range(1000))
    [row] = advise(db, f'SELECT id FROM "Odd Events" WHERE {conditions}')
    assert row["statement"].count("'key") == 32
