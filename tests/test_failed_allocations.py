"""Memory may run out at any allocation, however small. A limit on the address space meets only the large ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psycopg
import pytest

from tests.support.allocations import Allocations
from tests.support.cluster import Cluster
from tests.support.oracle import assert_same, on_device
from tests.support.session import Session

SCHEMA = """
    CREATE TABLE items AS SELECT g AS id, g % 100 AS k, 'word ' || g % 50 AS word FROM generate_series(1, 2000) g;
    CREATE INDEX items_cl ON items USING opencl (id, k, word);
    INSERT INTO items VALUES (0, 1, 'in the tail');
    CREATE TABLE labels AS SELECT g * 3 AS id, 'label ' || g % 9 AS label FROM generate_series(1, 30) g;
    ALTER TABLE labels ADD PRIMARY KEY (id);
    CREATE TABLE changed (id int, word text);
    CREATE INDEX changed_cl ON changed USING opencl (id, word);
    CREATE FUNCTION count_of(n int) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
        BEGIN RAISE NOTICE 'counting'; RETURN (SELECT count(*) FROM items WHERE k = n); END $$"""
QUERIES = {
    "join": "SELECT label, count(DISTINCT k) FROM items JOIN labels USING (id) WHERE word LIKE '%1%' GROUP BY label",
    "nested": "SELECT count_of(id) FROM items WHERE id < 2",
    "function": "SELECT * FROM cl_select(NULL::items, 'word', '<', 'w')",
}
REFILL = "DELETE FROM changed WHERE id < 5; INSERT INTO changed SELECT g, g FROM generate_series(1, 9) g"
# Each is tried at so many of its allocations. The last is tried at all, which include the first use of a thread-local.
CHANGES = {
    "INSERT INTO changed VALUES (1, 'one')": 10,
    "REINDEX INDEX changed_cl": 15,
    "VACUUM changed": 25,
    "SELECT cl_compact('changed_cl')": 15,
    "SELECT * FROM cl_index_info('changed_cl')": None,
}


@dataclass
class Server:
    cluster: Cluster
    allocations: Allocations
    keeper: Session

    def connect(self) -> Session:
        session = self.cluster.connect()
        session.run("LOAD 'opencl_ext'; LOAD 'plpgsql'")
        return session

    def points(self, sql: str, count: int | None) -> range:
        """Returns evenly spread positions among the allocations that the statement makes in a new backend."""
        with self.connect() as session, self.allocations.limited(session.pid):
            session.run(sql)
        made = self.allocations.made
        return range(0, made, max(1, made // (count or made)))

    def fails(self, session: Session, sql: str, allowed: int) -> bool:
        try:
            with self.allocations.limited(session.pid, allowed):
                session.run(sql)
        except psycopg.errors.OutOfMemory:
            return True
        return False


@pytest.fixture(scope="module")
def server(cache: Path) -> Iterator[Server]:
    with Cluster(cache, {"opencl.context": "shared"}) as cluster:
        allocations = Allocations(cluster)
        cluster.create()
        # This session keeps the worker running.
        with cluster.connect() as keeper:
            keeper.run_each(SCHEMA, "VACUUM ANALYZE labels", "ANALYZE items", "SELECT cl_prewarm('items_cl')")
            yield Server(cluster, allocations, keeper)
        assert cluster.new_trouble() == []


@pytest.mark.parametrize("sql", QUERIES.values(), ids=QUERIES)
def test_a_query_works_when_it_is_repeated(server: Server, sql: str) -> None:
    want, failures = server.keeper.answer(sql), 0
    for allowed in server.points(sql, 25):
        with server.connect() as session:
            failures += server.fails(session, sql, allowed)
            with on_device(session):
                assert_same(session.answer(sql), want)
    assert failures >= 20


@pytest.mark.parametrize(("sql", "count"), CHANGES.items(), ids=CHANGES)
def test_the_index_stays_whole(server: Server, sql: str, count: int | None) -> None:
    server.keeper.run_each("TRUNCATE changed", REFILL, REFILL)
    points, failures = server.points(sql, count), 0
    for allowed in points:
        server.keeper.run(REFILL)
        with server.connect() as session:
            failures += server.fails(session, sql, allowed)
            session.run_each("SELECT cl_index_check('changed_cl')", sql)
    assert failures > len(points) / 2
