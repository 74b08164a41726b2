"""A table sharded over two servers by postgres_fdw partitions: each shard's device does its share."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.cluster import PORT, Cluster
from tests.support.oracle import assert_same
from tests.support.session import Session
from tests.support.workers import MODES, on_devices_of, server_launches

SALES = """
    SELECT g AS id, g % 8 AS region, (g * 3571 % 50000 * 0.01)::numeric(8, 2) AS amount
    FROM generate_series(1, 20000) g"""
REGIONS = ("0, 2, 4, 6", "1, 3, 5, 7")


@pytest.fixture(scope="module")
def shards(cache: Path) -> Iterator[list[Session]]:
    """A session on each shard. One shard gives its backends their own contexts, and the other shares one."""
    with ExitStack() as stack:
        clusters, sessions = [], []
        for regions, context in zip(REGIONS, MODES, strict=True):
            clusters.append(stack.enter_context(Cluster(cache, {"opencl.context": context, "enable_seqscan": "off"})))
            clusters[-1].create()
            sessions.append(stack.enter_context(clusters[-1].connect()))
            sessions[-1].run_each(
                f"CREATE TABLE sales AS SELECT * FROM ({SALES}) s WHERE region IN ({regions})",
                "CREATE INDEX ON sales USING opencl (region, amount)",
                "VACUUM ANALYZE sales",
            )
        yield sessions
        assert [line for cluster in clusters for line in cluster.new_trouble()] == []


@pytest.fixture
def coordinator(fresh: Session, shards: list[Session]) -> Session:
    """Has `sales`, partitioned over the shards, and the same rows in the local table `whole`."""
    fresh.run(f"""
        CREATE EXTENSION postgres_fdw SCHEMA scratch;
        CREATE TABLE whole AS {SALES};
        CREATE TABLE sales (LIKE whole) PARTITION BY LIST (region);
        SET enable_partitionwise_aggregate = on""")
    for number, (shard, regions) in enumerate(zip(shards, REGIONS, strict=True)):
        fresh.run(f"""
            CREATE SERVER shard_{number} FOREIGN DATA WRAPPER postgres_fdw
                OPTIONS (host '{shard.connection.info.host}', port '{PORT}', dbname 'postgres', async_capable 'on');
            CREATE USER MAPPING FOR CURRENT_USER SERVER shard_{number} OPTIONS (user 'postgres');
            CREATE FOREIGN TABLE sales_{number} PARTITION OF sales FOR VALUES IN ({regions})
                SERVER shard_{number} OPTIONS (schema_name 'public', table_name 'sales')""")
    fresh.run("ANALYZE sales")
    return fresh


def remote_queries(session: Session, sql: str) -> list[str]:
    return [line for (line,) in session.rows(f"EXPLAIN (VERBOSE) {sql}") if "Remote SQL:" in line]


@pytest.mark.parametrize(
    ("sql", "pushed"),
    [
        ("SELECT id, amount FROM {} WHERE amount > 495", "WHERE"),
        ("SELECT region, count(*), sum(amount), avg(amount) FROM {} WHERE amount > 100 GROUP BY region", "GROUP BY"),
    ],
    ids=["filter", "groups by the partition key"],
)
def test_work_runs_on_each_shards_device(coordinator: Session, shards: list[Session], sql: str, pushed: str) -> None:
    assert [pushed in remote for remote in remote_queries(coordinator, sql.format("sales"))] == [True, True]
    with on_devices_of(*shards):
        assert_same(coordinator.answer(sql.format("sales")), coordinator.answer(sql.format("whole")))
    assert coordinator.context() == {}


def test_a_pruned_shard_does_nothing(coordinator: Session, shards: list[Session]) -> None:
    sql = "SELECT id FROM {} WHERE region = 3 AND amount < 10"
    idle = server_launches(shards[0])
    with on_devices_of(shards[1]):
        assert_same(coordinator.answer(sql.format("sales")), coordinator.answer(sql.format("whole")))
    assert server_launches(shards[0]) == idle


def test_a_total_is_pushed_down_only_as_a_union_of_the_shards(coordinator: Session, shards: list[Session]) -> None:
    total = "SELECT count(*) AS n, sum(amount) AS s FROM {} WHERE amount > 100"
    union = f"SELECT sum(n)::bigint, sum(s) FROM ({total.format('sales_0')} UNION ALL {total.format('sales_1')}) parts"
    for sql, pushed in ((total.format("sales"), False), (union, True)):
        assert ["sum(" in remote for remote in remote_queries(coordinator, sql)] == [pushed, pushed]
        with on_devices_of(*shards):
            assert_same(coordinator.answer(sql), coordinator.answer(total.format("whole")))
