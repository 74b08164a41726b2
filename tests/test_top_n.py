"""ORDER BY with LIMIT, over rows and over groups."""

import pytest

from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import check_answer, check_device, check_node, expected
from tests.support.plans import AGGREGATE, SCAN, Plan, explain
from tests.support.pushdown import device_limits
from tests.support.session import Session
from tests.support.tables import create_items, insert_items

DEAREST = "SELECT * FROM items ORDER BY amount DESC NULLS LAST, id LIMIT 10"
BEST_GROUPS = "SELECT k, sum(amount) FROM items GROUP BY k ORDER BY 2 DESC, k LIMIT 5"


def check_top(db: Session, provider: str, sql: str) -> Plan:
    """Checks a query whose order has no ties."""
    plan = check_node(db, provider, sql)
    assert db.answer(sql) == expected(db, sql)
    assert {node["Custom Plan Provider"] for node in device_limits(plan)} == {provider}, plan
    return plan


def fetches(plan: Plan) -> int:
    return sum(scan["Heap Fetches"] for scan in plan.all(SCAN))


@pytest.mark.parametrize(
    "rest",
    [
        "ORDER BY id LIMIT 10",
        "ORDER BY picked_up DESC LIMIT 1",
        "ORDER BY fare, id LIMIT 10",
        "ORDER BY fare DESC NULLS LAST, id LIMIT 10",
        "WHERE zone = 'Zoo' AND tip > 3 ORDER BY fare DESC NULLS LAST, id LIMIT 10",
        "WHERE distance > 0 ORDER BY distance DESC, id DESC LIMIT 10 OFFSET 20",
    ],
)
def test_only_about_n_rows_are_fetched(db: Session, rest: str) -> None:
    assert fetches(check_top(db, SCAN, f"SELECT * FROM trips {rest}")) <= 200


@pytest.mark.parametrize(
    "order",
    [
        "fare DESC, id",
        "fare NULLS FIRST, id DESC",
        "passengers, distance DESC, id",
        "shared DESC NULLS LAST, day, id",
        "tip DESC, note, id",
    ],
)
def test_nulls_directions_and_several_columns(db: Session, order: str) -> None:
    check_top(db, SCAN, f"SELECT * FROM trips ORDER BY {order} LIMIT 25")


@pytest.mark.parametrize("order", ["zone", 'zone COLLATE "en-x-icu"', "paid_by DESC", "-fare", "fare USING >"])
def test_other_orders_keep_their_meaning(db: Session, order: str) -> None:
    sql = f"SELECT id FROM trips WHERE tip < 2 ORDER BY {order}, id LIMIT 25"
    assert db.answer(sql) == expected(db, sql)


def test_a_member_of_a_union_is_ranked_in_the_unions_collation(db: Session) -> None:
    db.run_each(
        """CREATE TABLE plain AS SELECT (ARRAY['a', 'B', 'c', 'D'])[g % 4 + 1] || g % 200 AS name
           FROM generate_series(1, 20000) g;
           CREATE INDEX ON plain USING opencl (name);
           CREATE TABLE english AS SELECT 'zz' COLLATE "en-x-icu" AS name""",
        "VACUUM ANALYZE plain, english",
    )
    assert db.rows("SELECT name FROM (TABLE plain UNION ALL TABLE english) t ORDER BY name LIMIT 3") == [("a0",)] * 3


def test_a_b_tree_is_kept_where_ranking_a_dictionary_costs_more(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT md5(g::text) COLLATE "en-x-icu" AS name, g * 7919 % 300 AS k, repeat('x', 100)
           FROM generate_series(1, 50000) g;
           CREATE INDEX t_cl ON t USING opencl (name, k);
           CREATE INDEX ON t (k)""",
        "VACUUM ANALYZE t",
        "SELECT cl_prewarm('t_cl'); SET enable_seqscan = on",
    )
    assert not device_limits(explain(db, "SELECT * FROM t WHERE k = 7 ORDER BY name LIMIT 5"))


def test_ties(db: Session) -> None:
    check_top(db, SCAN, "SELECT tip FROM trips ORDER BY tip LIMIT 30")
    with_ties = "SELECT id FROM trips ORDER BY tip FETCH FIRST 30 ROWS WITH TIES"
    assert len(check_device(db, with_ties).rows) == 46
    assert device_limits(explain(db, with_ties))


def test_fewer_rows_than_the_limit(db: Session) -> None:
    assert (
        check_top(db, SCAN, "SELECT * FROM trips WHERE fare > 400 AND fare * 10 < 4001 ORDER BY id LIMIT 30").root[
            "Actual Rows"
        ]
        < 30
    )
    for window in ("LIMIT 0", "LIMIT NULL", "LIMIT 5 OFFSET 1000", "LIMIT 9223372036854775807 OFFSET 1"):
        check_answer(db, f"SELECT id FROM trips WHERE fare > 499 ORDER BY tip, id {window}")


def test_special_values(db: Session) -> None:
    db.run_each(
        """CREATE TABLE t AS SELECT row_number() OVER () AS id, v::float8 AS f, v::numeric AS n
           FROM (SELECT unnest('{NaN, Infinity, -Infinity, -0, 0, 1e30, -1e30, 1e-30, NULL}'::text[])
                 UNION ALL SELECT (g * 0.5)::text FROM generate_series(1, 2000) g) AS source (v)""",
        "CREATE INDEX ON t USING opencl (id, f, n)",
        "VACUUM ANALYZE t",
    )
    for order in ("f", "f DESC", "n", "n DESC", "n NULLS FIRST", "f DESC NULLS LAST"):
        for count in (1, 3, 4, 8):
            check_top(db, SCAN, f"SELECT * FROM t ORDER BY {order}, id DESC LIMIT {count}")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM trips WHERE note = 'note 3' AND tip > 1 ORDER BY fare, id LIMIT 10",
        "SELECT DISTINCT tip FROM trips ORDER BY tip LIMIT 10",
        "SELECT DISTINCT ON (tip) tip, id FROM trips ORDER BY tip, id LIMIT 10",
        "SELECT id, count(*) OVER () FROM trips WHERE tip < 1 ORDER BY id LIMIT 10",
        "SELECT id, generate_series(1, id % 9 - 7) FROM trips ORDER BY id LIMIT 10",
        "SELECT id FROM trips JOIN generate_series(500, 510) driver USING (driver) ORDER BY id LIMIT 10",
        "SELECT id FROM trips WHERE driver IN (SELECT generate_series(500, 510)) ORDER BY id LIMIT 10",
        "SELECT * FROM (SELECT id, tip FROM trips ORDER BY id LIMIT 100) t WHERE tip > 9 ORDER BY id DESC LIMIT 3",
        "SELECT driver, sum(tip) FROM trips GROUP BY 1 HAVING max(fare) < 485 ORDER BY 2 DESC, 1 LIMIT 10",
        "SELECT driver, rank() OVER (ORDER BY driver) FROM trips GROUP BY 1 ORDER BY sum(tip) DESC, 1 LIMIT 10",
        "SELECT DISTINCT sum(tip) FROM trips GROUP BY id / 3 ORDER BY 1 DESC LIMIT 10",
    ],
)
def test_what_lies_between_the_scan_and_the_limit_sees_all_rows(db: Session, sql: str) -> None:
    got = db.answer(sql)
    assert got.rows
    assert got == expected(db, sql)


def test_dead_and_uncommitted_rows_take_no_place(db: Session, other: Session) -> None:
    create_items(db)
    db.run("DELETE FROM items WHERE amount > 200; UPDATE items SET spare = 1 WHERE amount > 199")
    other.run("BEGIN; INSERT INTO items (id, k, amount) SELECT -g, 1, 1000 + g FROM generate_series(1, 50) g")
    for step in ("SELECT", "COMMIT", "VACUUM items"):
        other.run(step)
        check_top(db, SCAN, DEAREST)
        check_top(db, AGGREGATE, BEST_GROUPS)
    assert fetches(check_top(db, SCAN, DEAREST)) <= 100


def test_an_old_snapshot_keeps_its_rows(db: Session, other: Session) -> None:
    create_items(db)
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = expected(db, DEAREST)
    other.run_each("UPDATE items SET amount = 300 - amount", "VACUUM items")
    check_top(db, SCAN, DEAREST)
    assert db.answer(DEAREST) == before


def test_rows_that_a_policy_hides_take_no_place(db: Session) -> None:
    create_items(db)
    db.run("""
        GRANT SELECT ON items TO alice;
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY hers ON items TO alice USING (md5(id::text) < '1' AND amount < 100);
        SET ROLE alice""")
    for sql in (DEAREST, BEST_GROUPS):
        assert db.answer(sql) == expected(db, sql)


def test_locked_rows_are_skipped(db: Session, other: Session) -> None:
    create_items(db)
    other.run("BEGIN; SELECT FROM items WHERE id <= 500 FOR UPDATE")
    assert db.rows("SELECT id FROM items ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED") == [(501,), (502,)]


def test_a_generic_plan_takes_each_limit(db: Session) -> None:
    sql = "SELECT id FROM trips WHERE tip < {} ORDER BY fare, id LIMIT {} OFFSET {}"
    db.run(f"SET plan_cache_mode = force_generic_plan; PREPARE q(int, int, int) AS {sql.format('$1', '$2', '$3')}")
    for values in ((5, 3, 0), (5, 400, 50), (9, 2, "NULL")):
        check_device(db, "EXECUTE q({}, {}, {})".format(*values), sql.format(*values))
    assert db.answer("EXECUTE q(1, NULL, 7)") == expected(db, sql.format(1, "NULL", 7))
    assert db.error("EXECUTE q(5, -1, 0)").sqlstate == "2201W"


@pytest.mark.parametrize("count", ["3", "n"])
def test_rescans(db: Session, count: str) -> None:
    for inner in (
        f"SELECT id FROM trips WHERE passengers = n ORDER BY fare, id LIMIT {count}",
        f"SELECT id FROM trips WHERE tip > 1 ORDER BY fare, id LIMIT {count} OFFSET n * 100",
        f"SELECT driver FROM trips WHERE passengers = n GROUP BY 1 ORDER BY sum(tip), 1 LIMIT {count}",
    ):
        check_device(db, f"SELECT * FROM unnest(ARRAY[1, 5, 9, 2, 1]) n, LATERAL ({inner}) i")


@pytest.mark.parametrize(
    "order",
    [
        "sum(fare) DESC",
        "sum(fare)",
        "count(fare)",
        "max(distance) DESC",
        "min(picked_up)",
        "sum(tip * passengers) DESC",
    ],
)
def test_the_top_groups(db: Session, order: str) -> None:
    sql = (
        f"SELECT driver, zone, count(*) FROM trips WHERE tip > 1 GROUP BY 1, 2 ORDER BY {order}, 1, 2 LIMIT 10 OFFSET 2"
    )
    check_top(db, AGGREGATE, sql)


def test_only_about_n_groups_are_made(db: Session) -> None:
    plan = check_top(db, AGGREGATE, "SELECT driver, sum(id) FROM trips GROUP BY 1 ORDER BY 2 DESC LIMIT 10")
    assert plan.one(AGGREGATE)["Actual Rows"] <= 100
    check_device(db, "SELECT driver, avg(fare) FROM trips GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10")
    check_device(db, "SELECT driver FROM trips GROUP BY 1 ORDER BY count(fare) FETCH FIRST 3 ROWS WITH TIES")


def test_a_row_left_to_postgresql_can_lift_its_group(db: Session) -> None:
    create_items(db)
    db.run("INSERT INTO items (id, k, amount) VALUES (0, 1, 'NaN')")
    check_top(db, AGGREGATE, BEST_GROUPS)
    check_top(db, SCAN, DEAREST)


@pytest.mark.parametrize("bits", [1, 6])
def test_few_device_bits(db: Session, bits: int) -> None:
    create_items(db)
    db.run(f"ALTER INDEX items_cl SET (device_bits = {bits})")
    check_top(db, SCAN, DEAREST)
    check_top(db, SCAN, "SELECT * FROM items WHERE amount < 100.1 ORDER BY amount DESC, id LIMIT 10")
    check_top(db, AGGREGATE, BEST_GROUPS)


def test_partitions(db: Session) -> None:
    db.run_each(
        """CREATE TABLE items (id int, k int, amount numeric(10, 2), label text) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (3000);
           CREATE TABLE high PARTITION OF items DEFAULT;
           CREATE INDEX ON items USING opencl (id, k, amount, label)""",
        insert_items(1, 6000),
        "VACUUM ANALYZE items",
    )
    assert fetches(check_top(db, SCAN, DEAREST)) <= 200
    check_device(db, BEST_GROUPS)


@pytest.mark.parametrize("sql", [DEAREST, BEST_GROUPS], ids=["rows", "groups"])
def test_a_worker_that_dies(server: Cluster, db: Session, fresh: Session, sql: str) -> None:
    create_items(db)
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    assert device_limits(explain(fresh, sql))
    assert fresh.answer(sql) == expected(fresh, sql)
    assert len(fresh.take_notices("WARNING")) == 1
