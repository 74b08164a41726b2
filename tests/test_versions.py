"""Queries that PostgreSQL plans differently from one version to the next, and what only later versions can do."""

import pytest

from tests.support.cluster import Cluster
from tests.support.distinct_strings import create_visits
from tests.support.installation import UNDER_TEST
from tests.support.oracle import check_aggregate, check_answer, check_device, check_join, check_scan
from tests.support.plans import explain
from tests.support.session import Session
from tests.support.tables import check_index, create_items, insert_items


def since(major: int) -> pytest.MarkDecorator:
    return pytest.mark.skipif(UNDER_TEST.major < major, reason=f"needs PostgreSQL {major}")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT driver, zone, count(*) FROM trips WHERE driver = 13 GROUP BY driver, zone",
        "SELECT driver, count(*) FROM trips WHERE driver = 13 GROUP BY driver",
        # With its only key known, the query must still give no group where no row matches.
        "SELECT driver, count(*) FROM trips WHERE driver = 13 AND tip = 0.02 GROUP BY driver",
        "SELECT id, driver, count(*) FROM trips WHERE id = driver GROUP BY id, driver",
        "SELECT zone, zone || '!', sum(fare) FROM trips GROUP BY zone, zone HAVING zone > 'H' AND count(*) > 1",
        "SELECT zone, (SELECT count(*) FROM trips u WHERE u.zone = t.zone), max(tip) FROM trips t GROUP BY zone",
    ],
)
def test_redundant_and_reused_grouping_keys(db: Session, sql: str) -> None:
    check_aggregate(db, sql)


@pytest.mark.parametrize(
    "joins",
    [
        "LEFT JOIN items b ON b.id = a.k + 1 LEFT JOIN items c ON c.id = b.k * 2 AND c.amount > 5",
        "LEFT JOIN (items b LEFT JOIN items c ON c.id = b.k * 2) ON b.id = a.k + 1",
        "LEFT JOIN items b ON b.id = a.k * 900 JOIN items c ON c.id = coalesce(b.k, 7)",
    ],
)
def test_values_that_an_outer_join_may_have_made_null(db: Session, joins: str) -> None:
    create_items(db)
    with db.settings({"enable_hashjoin": "off", "enable_mergejoin": "off"}):
        # System columns keep the joins with PostgreSQL.
        check_scan(db, f"SELECT a.ctid, b.ctid, c.ctid, c.label FROM items a {joins} WHERE a.id < 9")
    check_join(db, f"SELECT a.id, b.id, c.id, c.label FROM items a {joins} WHERE a.id < 9", "a", "b", "c")


def test_a_scan_and_its_fallback_inside_a_partitionwise_join(db: Session) -> None:
    db.run_each(
        """CREATE TABLE items (id int, k int, amount numeric, label text) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (3000);
           CREATE TABLE high PARTITION OF items FOR VALUES FROM (3000) TO (9000)""",
        insert_items(1, 6000),
        "CREATE INDEX ON items USING opencl (id, k, amount)",
        "VACUUM ANALYZE items",
    )
    sql = "SELECT a.id, b.label FROM items a JOIN items b ON b.id = a.id AND b.k >= a.k WHERE a.amount = 7"
    with db.settings({"enable_partitionwise_join": "on", "enable_hashjoin": "off", "enable_mergejoin": "off"}):
        assert explain(db, sql).root["Node Type"] == "Append"
        check_scan(db, sql)


def test_an_aggregate_is_as_disabled_as_the_scans_that_it_needs(db: Session) -> None:
    """Of its two partitions one has no opencl index, and would have to be read sequentially."""
    db.run_each(
        """CREATE TABLE items (id int, k int, amount numeric, label text) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (3000);
           CREATE TABLE high PARTITION OF items FOR VALUES FROM (3000) TO (9000)""",
        insert_items(1, 6000),
        "CREATE INDEX ON low USING opencl (k)",
        "VACUUM ANALYZE items",
    )
    plan = check_aggregate(db, "SELECT count(*) FROM items WHERE k < 50")
    assert [node["Node Type"] for node in plan.nodes() if node.get("Disabled")] in ([], ["Seq Scan"])


@since(17)
def test_infinite_intervals(db: Session) -> None:
    db.run_each(
        """CREATE TABLE waits AS
           SELECT (ARRAY['infinity', '-infinity', '1 day', '24 hours', NULL])[1 + g % 5]::interval AS wait,
                  timestamp '2020-01-01' + g * interval '1 hour' AS at
           FROM generate_series(1, 1000) g""",
        "CREATE INDEX ON waits USING opencl (wait, at)",
    )
    check_aggregate(db, "SELECT min(wait), max(wait), count(*) FROM waits WHERE wait <> '1 day'")
    check_scan(db, "SELECT * FROM waits WHERE wait < 'infinity' AND at > timestamp '2020-01-01' - interval 'infinity'")


@since(17)
def test_the_builtin_collation_provider(db: Session) -> None:
    for condition in ("ILIKE 'é%'", "~* '^écl'", "> 'Zoo'"):
        check_aggregate(db, f"SELECT count(*) FROM trips WHERE zone COLLATE pg_c_utf8 {condition}")


@since(17)
def test_the_check_runs_expressions_with_the_search_path_of_the_build(db: Session) -> None:
    db.run("""
        CREATE FUNCTION path_length(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RETURN length(current_setting('search_path')); END $$;
        CREATE TABLE numbers AS SELECT generate_series(1, 10) AS n;
        CREATE INDEX numbers_cl ON numbers USING opencl (path_length(n))""")
    check_index(db, "numbers_cl")


@since(18)
def test_virtual_generated_columns(db: Session) -> None:
    db.run_each(
        "CREATE TABLE items (id int, twice int GENERATED ALWAYS AS (k * 2), k int, amount numeric, label text)",
        insert_items(1, 5000),
        "CREATE INDEX ON items USING opencl (k, amount)",
        "VACUUM ANALYZE items",
    )
    check_aggregate(db, "SELECT k, sum(twice) FROM items WHERE twice > 150 GROUP BY k")
    check_scan(db, "SELECT items, twice FROM items WHERE twice = 14")
    check_device(db, "SELECT * FROM cl_select(NULL::items, 'twice', '<', 5)", "SELECT * FROM items WHERE twice < 5")


@since(18)
def test_like_under_a_nondeterministic_collation(db: Session) -> None:
    db.run("CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    sql = "SELECT id FROM trips WHERE zone LIKE 'ecl%' COLLATE blind AND driver < 100"
    assert check_answer(db, sql).rows
    check_scan(db, sql)


@since(19)
@pytest.mark.parametrize("type_name", ["float8", "numeric"])
def test_nan_has_the_last_bucket(db: Session, type_name: str) -> None:
    db.run_each(
        f"CREATE TABLE t AS SELECT g AS id, (g % 9)::{type_name} AS x FROM generate_series(1, 3000) g",
        "UPDATE t SET x = 'NaN' WHERE id % 100 = 0; CREATE INDEX ON t USING opencl (id, x)",
        "VACUUM ANALYZE t",
    )
    check_aggregate(db, "SELECT width_bucket(x, 0, 10, 5), width_bucket(x, 10, 0, 5), count(*) FROM t GROUP BY 1, 2")
    assert check_device(db, "SELECT count(*) FROM t WHERE width_bucket(x, 0, 10, 5) = 6").rows == [("30",)]


def test_ilike_beyond_ascii_in_a_single_byte_encoding(server: Cluster, db: Session) -> None:
    db.run_each("DROP DATABASE IF EXISTS latin", "CREATE DATABASE latin ENCODING LATIN1 LOCALE 'C' TEMPLATE template0")
    with server.connect("latin") as session:
        session.run("CREATE EXTENSION opencl_ext")
        create_visits(session, words=("café", "ÉTÉ", "news"))
        for condition in ("ILIKE '%É%'", "NOT ILIKE '%é%'", "ILIKE '%CAFé%'", "ILIKE 'É%'", "~* 'É'"):
            check_aggregate(session, f"SELECT count(*) FROM visits WHERE phrase {condition} OR id % 9 = 0")


@since(19)
@pytest.mark.parametrize("join", ["JOIN", "LEFT JOIN"])
def test_a_join_whose_fallback_aggregates_eagerly(db: Session, join: str) -> None:
    create_items(db)
    db.run("CREATE TABLE kinds AS SELECT g AS k, g % 3 AS kind FROM generate_series(0, 99) g; ANALYZE kinds")
    sql = f"SELECT kind, sum(amount), count(id) FROM items {join} kinds USING (k) GROUP BY kind"
    with db.settings({"opencl.enabled": "off"}):
        assert "Partial" in [node.get("Partial Mode") for node in explain(db, sql).nodes()]
    check_join(db, sql)


@since(19)
def test_statistics_of_two_variables_stay_in_range(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT g % 60 AS k, g * 1e100::float8 AS big, g * 1e-100::float8 AS tiny,
               (g % 101)::float8 AS x, g % 101 * 0.1::float8 * (g % 60 - 29.5) + 3 AS y
           FROM generate_series(1, 20000) g""",
        "CREATE INDEX ON t USING opencl (k, big, tiny, x, y)",
        "VACUUM ANALYZE t",
    )
    for column, unit in (("big", 1e100), ("tiny", 1e-100)):
        pair = f"({column}, {column})"
        sql = f"""SELECT corr{pair} BETWEEN 0.999 AND 1, regr_r2{pair} BETWEEN 0.999 AND 1,
                      abs(regr_intercept{pair}) < {unit} FROM t"""
        assert check_device(db, sql).rows == [("t", "t", "t")]
    sql = "SELECT k, abs(corr(y, x)) BETWEEN 0.999 AND 1, regr_r2(y, x) BETWEEN 0.999 AND 1 FROM t GROUP BY k"
    assert {row[1:] for row in check_device(db, sql).rows} == {("t", "t")}


@pytest.mark.parametrize(
    "keys",
    [
        "k, cl_columns(id IS NULL, spare IS NULL), amount",
        "cl_columns(k, cl_columns(id IS NULL, spare IS NULL), amount)",
        "cl_columns(cl_columns(id IS NULL, spare IS NULL), id IS NOT NULL), cl_columns(amount, k)",
    ],
)
def test_a_group_of_columns_that_constraints_make_constant(db: Session, keys: str) -> None:
    create_items(db)
    db.run_each(
        f"DROP INDEX items_cl; CREATE INDEX items_cl ON items USING opencl ({keys})",
        "UPDATE items SET spare = 0",
        "ALTER TABLE items ALTER id SET NOT NULL, ALTER spare SET NOT NULL",
        "INSERT INTO items SELECT * FROM items WHERE k = 3",
    )
    check_aggregate(db, "SELECT k, sum(amount), count(*) FILTER (WHERE id IS NULL) FROM items GROUP BY k")
    check_scan(db, "SELECT * FROM items WHERE amount < 5")
    check_join(db, "SELECT sum(a.amount) FROM items a JOIN items b USING (k) WHERE b.amount < 5")
    check_device(db, "SELECT * FROM cl_select(NULL::items, 'k', '<', 5)", "SELECT * FROM items WHERE k < 5")
    [[advice]] = db.rows("SELECT statement FROM cl_advise('SELECT label, sum(amount) FROM items GROUP BY 1')")
    db.run(advice)
    check_aggregate(db, "SELECT label, sum(amount) FROM items GROUP BY 1")
    check_index(db, "items_cl")


@since(19)
@pytest.mark.parametrize("options", ["", "(CONCURRENTLY)"])
def test_repack(db: Session, options: str) -> None:
    create_items(db)
    db.run_each("ALTER TABLE items ADD PRIMARY KEY (id); DELETE FROM items WHERE k < 9", f"REPACK {options} items")
    check_index(db, "items_cl")
    check_aggregate(db, "SELECT k, sum(amount) FROM items GROUP BY k")


@pytest.mark.parametrize(
    "keys", ["k, cl_columns(5::small)", "cl_columns(k, cl_columns(5::small))", "cl_columns(cl_columns(5::small), k)"]
)
def test_a_group_that_turns_constant_after_the_build_stores_nothing(server: Cluster, db: Session, keys: str) -> None:
    """The planner cannot fold a cast to a domain that has a constraint."""
    constrain = "ALTER DOMAIN small ADD CONSTRAINT limited CHECK (VALUE < 9)"
    db.run_each(
        f"CREATE DOMAIN small int; {constrain}",
        "CREATE TABLE t AS SELECT g % 100 AS k FROM generate_series(1, 20000) g",
        f"CREATE INDEX t_cl ON t USING opencl ({keys})",
        "ALTER DOMAIN small DROP CONSTRAINT limited",
    )
    with server.connect() as session:
        assert session.error("INSERT INTO t VALUES (1)").sqlstate == "22023"
    db.run(constrain)
    with server.connect() as session:
        session.run("INSERT INTO t VALUES (1)")
        check_aggregate(session, "SELECT sum(k * 5::small) FROM t")
        check_index(session, "t_cl")
