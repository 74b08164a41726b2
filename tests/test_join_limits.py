"""Large joins: keys prune segments, sides are partitioned, and an explosion stays within the memory limit."""

from collections.abc import Iterator

import pytest
from psycopg.errors import QueryCanceled

from tests.support.background import running, wait_until_active
from tests.support.cluster import Cluster
from tests.support.joins import force_joins, tree_node
from tests.support.oracle import DEVICE_JOINS, assert_same, check_aggregate, check_join, expected
from tests.support.plans import SCAN, analyze
from tests.support.processes import wait_until
from tests.support.pushdown import all_operators, device_joins
from tests.support.session import Session

ROWS = 60_000
MEGABYTE = 2**20


@pytest.fixture(scope="module", autouse=True)
def large(shared_server: Cluster) -> Iterator[None]:
    """Two tables of several segments each, in the order of `id`."""
    with shared_server.connect() as session:
        session.run("CREATE SCHEMA large; SET maintenance_work_mem = '1MB'")
        for table, first in (("a", 1), ("b", ROWS // 3)):
            session.run_each(
                f"""CREATE UNLOGGED TABLE large.{table} AS
                    SELECT g AS id, CASE WHEN g % 99 > 0 THEN hashint8extended(g / 2, 0) END AS key,
                           g % 2 AS side, g % 1000 AS v, 'word ' || g / 3 AS w
                    FROM generate_series({first}, {first + ROWS - 1}) g;
                    CREATE INDEX ON large.{table} USING opencl (id, key, side, v, w)""",
                f"VACUUM ANALYZE large.{table}",
            )
        yield
        session.run("DROP SCHEMA large CASCADE")


@pytest.fixture
def mode() -> str:
    return "shared"


@pytest.fixture
def small(db: Session) -> Iterator[Session]:
    """A session whose context has 2 MB, and must keep to them. It is shared, so that no join borrows memory."""
    db.run("SET search_path = scratch, large, public; SET opencl.memory_limit = '2MB'")
    yield db
    assert db.context()["bytes_allocated"] <= 2 * MEGABYTE


@pytest.mark.parametrize(
    "source",
    [
        "large.a JOIN large.b ON a.id = b.v + 1 WHERE b.id < 20100",
        "large.a JOIN generate_series(100, 200) g ON a.id = g",
        "large.a WHERE id IN (SELECT v FROM large.b WHERE b.id < 20100)",
        "generate_series(100, 200) g LEFT JOIN large.a ON a.id = g",
    ],
)
def test_a_small_sides_keys_prune_segments_and_rows(db: Session, source: str) -> None:
    segments = db.value("SELECT DISTINCT segments FROM cl_index_info('large.a_id_key_side_v_w_idx')")
    plan = check_join(db, f"SELECT count(*), sum(a.v) FROM {source}")
    [above_scan] = [step for step in all_operators(plan) if step.get("Input", {}).get("Detail", "").startswith("on a ")]
    assert segments > 2 and above_scan["Rows"] <= 101, plan
    assert tree_node(plan)["Segments Skipped"] >= (segments - 1) * (1 + ("large.b" in source)) - 1, plan


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT a.side, count(*), sum(b.id) FROM a JOIN b USING (key) GROUP BY 1",
        "SELECT count(*), sum(a.id), sum(b.id) FROM a FULL JOIN b ON a.key = b.key AND a.v <= b.v",
        "SELECT count(*), sum(id) FROM a WHERE NOT EXISTS (SELECT FROM b WHERE b.key = a.key)",
        "SELECT a.id, b.id FROM a LEFT JOIN b USING (key) ORDER BY b.id NULLS FIRST, a.id DESC LIMIT 9",
        """SELECT count(*), sum(n), sum(a.id) FROM a JOIN (
               SELECT b.key, count(*) AS n FROM b JOIN a USING (id) GROUP BY 1 HAVING sum(b.v) > 1900) g USING (key)""",
        """SELECT n, count(*) FROM (SELECT a.key, count(b.id) AS n FROM a LEFT JOIN b USING (id) GROUP BY 1) g
           GROUP BY n""",
    ],
    ids=["inner", "full", "anti", "first rows", "joined groups", "grouped groups"],
)
def test_sides_beyond_the_limit_are_partitioned(small: Session, sql: str) -> None:
    assert tree_node(check_join(small, sql, "a", "b"))["Partitions"] > 1


def test_a_join_borrows_from_columns_that_it_has_to_send(small: Session, fresh: Session) -> None:
    sql = "SELECT count(*), sum(a.v), sum(b.v) FROM a JOIN b USING (key)"
    partitions = tree_node(check_join(small, sql))["Partitions"]
    fresh.run("SET search_path = large, public; SET opencl.context = backend; SET opencl.memory_limit = '2MB'")
    node = tree_node(check_join(fresh, sql))
    assert node["Buffer Bytes"] > 2 * MEGABYTE / 8 and node.get("Partitions", 0) < partitions
    assert fresh.context()["bytes_allocated"] <= 2 * MEGABYTE
    check_aggregate(fresh, "SELECT side, sum(key), sum(id), sum(v) FROM a GROUP BY 1")
    assert fresh.context()["bytes_allocated"] <= 2 * MEGABYTE


def test_a_join_that_cannot_be_partitioned_borrows(fresh: Session) -> None:
    fresh.run("SET search_path = large, public; SET opencl.context = backend; SET opencl.memory_limit = '8MB'")
    node = tree_node(
        check_join(fresh, "SELECT count(*), sum(a.id), sum(b.id) FROM a JOIN b ON a.id * 1.5 = b.id * 1.5")
    )
    assert node["Buffer Bytes"] > MEGABYTE and "Partitions" not in node


def test_borrowed_memory_is_returned_before_a_later_node_scans(fresh: Session) -> None:
    fresh.run_each(
        """CREATE TABLE m AS SELECT g AS id, g * 1000003::bigint AS x, g * 1000033::bigint * g AS y,
                                    g * 7000003::bigint * g AS z FROM generate_series(1, 60000) g;
           CREATE INDEX ON m USING opencl (id, x, y, z)""",
        "VACUUM ANALYZE m",
    )
    fresh.run("SET opencl.context = backend; SET opencl.memory_limit = '4MB'")
    fresh.run("SET enable_seqscan = off; SET enable_nestloop = off; SET enable_mergejoin = off")
    source = "m a JOIN m b ON a.id * 1.5 = b.id * 1.5 WHERE a.x <> a.y AND b.z <> b.x"
    later = "SELECT count(*), sum(y), sum(z) FROM m WHERE x <> id"
    plan = analyze(fresh, f"SELECT count(*), sum(a.y), sum(b.z) FROM {source} UNION ALL {later}")
    assert len(plan.fallbacks()) == 1 and plan.one(SCAN)["Segments Scanned"], plan
    assert fresh.context()["bytes_allocated"] <= 4 * MEGABYTE


def test_a_side_that_turns_out_larger_than_planned(small: Session) -> None:
    sql = "SELECT count(*), sum(v) FROM a JOIN keys USING (key)"
    small.run("CREATE TABLE keys AS SELECT key FROM b WHERE id % 999 = 0; ANALYZE keys")
    with small.settings(DEVICE_JOINS):
        small.run(f"PREPARE q AS {sql}; EXECUTE q")
    small.run("INSERT INTO keys SELECT key FROM b, generate_series(1, 2)")
    plan = analyze(small, "EXECUTE q")
    assert device_joins(plan) == {"a", "keys"} and tree_node(plan)["Partitions"] > 1 and not plan.fallbacks(), plan
    assert_same(small.answer("EXECUTE q"), expected(small, sql))


def test_an_exploding_join_stays_within_the_limit(small: Session) -> None:
    """Its half a million pairs would take more than the limit."""
    sql = "SELECT count(*), sum(x.v * y.id) FROM a x JOIN a y USING (side) WHERE x.id <= 1000 AND y.id <= 1000"
    assert tree_node(check_join(small, sql, "x", "y"))["Buffer Bytes"] <= 2 * MEGABYTE


def test_an_exploding_join_can_be_cancelled(small: Session, other: Session) -> None:
    sql = """SELECT sum(x.v + y.v + z.v) FROM a x JOIN a y USING (side) JOIN a z USING (side)
             WHERE x.id < {0} AND y.id < {0} AND z.id < {0}"""
    small.run("SET opencl.memory_limit = '64MB'")
    force_joins(small)
    assert device_joins(analyze(small, sql.format(50))) == {"x", "y", "z"}
    with running(small, sql.format(2000) + " AND x.v + y.v <> z.v") as query:
        wait_until_active(other, small)
        has_run = "SELECT clock_timestamp() - query_start > '0.3 s' FROM pg_stat_activity WHERE pid = %s"
        wait_until(lambda: other.value(has_run, (small.pid,)), "the join to get under way")
        small.connection.cancel()
        assert isinstance(query.exception(60), QueryCanceled)
    assert small.context()["bytes_allocated"] <= 64 * MEGABYTE
    small.set("opencl.memory_limit", "2MB")
    check_join(small, sql.format(20))
