"""Both shapes of the kernel, whatever device the host has, and under a checking simulator."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path

import pytest
from psycopg.errors import QueryCanceled

from tests.generator.runner import Runner
from tests.support import effort, live, platforms
from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import assert_same, check_device, check_join
from tests.support.pauses import held, take_out
from tests.support.plans import AGGREGATE, SCAN, Node, analyze, explain
from tests.support.processes import wait_for_exit
from tests.support.pushdown import is_narrowed, join_kinds, operator_names
from tests.support.sales import BUFFERED, add_undecided_sales, create_sales
from tests.support.session import Session
from tests.support.workers import MODES

TABLE = [
    """CREATE VIEW source AS
       SELECT g AS id, nullif(g % 5, 4)::smallint AS few, g * 7919 % 3001 AS many,
              (g % 211)::bigint * (g % 211) * 1000003 + g % 2 AS sparse, g * 3571::bigint * g * g AS wide,
              nullif(g % 97, 0) * 0.25 AS amount, (g % 64)::float8 / 4 AS ratio, 'tag ' || g * 31 % 43 AS tag
       FROM generate_series(1, 2500) g""",
    "CREATE TABLE t AS SELECT * FROM source WHERE id <= 2203",
    "CREATE INDEX t_cl ON t USING opencl (id, few, many, sparse, wide, amount, ratio, tag)",
    "DELETE FROM t WHERE id % 11 = 0",
    "VACUUM (ANALYZE, INDEX_CLEANUP ON) t",
    "INSERT INTO t SELECT * FROM source WHERE id > 2203",
    "DELETE FROM t WHERE id BETWEEN 100 AND 130",
]
# The simulator's local memory holds the groups of `few` and of `tag`, but not those of `many`.
# The keys of `sparse` and `wide` lie too far apart to index a table, so they are hashed.
QUERIES = {
    "ranges": (SCAN, "SELECT id FROM t WHERE few < 3 AND many > 500 AND sparse > 9000000 AND wide > 1000000"),
    "alternatives": (SCAN, "SELECT id FROM t WHERE few IS NULL OR NOT (ratio > 2 OR amount > 20)"),
    "columns": (SCAN, "SELECT id FROM t WHERE id < many"),
    "look-ups": (SCAN, "SELECT id FROM t WHERE tag LIKE '%1%' AND id <> ALL ('{3,50,700,2400}')"),
    "list": (SCAN, f"SELECT id FROM t WHERE wide IN ({', '.join(str(3571 * g**3) for g in range(1, 2500, 37))})"),
    "count": (AGGREGATE, "SELECT count(*) FROM t WHERE many > 100"),
    "totals": (AGGREGATE, "SELECT sum(amount * id), sum(wide), sum(ratio), min(many), max(ratio) FROM t WHERE few > 0"),
    "local groups": (AGGREGATE, "SELECT few, count(amount), sum(wide), sum(ratio), max(id) FROM t GROUP BY few"),
    "mapped groups": (AGGREGATE, "SELECT tag, sum(amount) FILTER (WHERE few = 1), min(id) FROM t GROUP BY tag"),
    "global groups": (AGGREGATE, "SELECT many, count(*), sum(amount), sum(ratio), max(id) FROM t GROUP BY many"),
    "hashed groups": (AGGREGATE, "SELECT sparse, count(*), sum(amount), min(id) FROM t GROUP BY sparse"),
    "wide hashed groups": (AGGREGATE, "SELECT wide, tag, sum(ratio) FROM t WHERE few <> 2 GROUP BY wide, tag"),
    "quotients": (AGGREGATE, "SELECT id % 7, sum(wide / (few + 1)) FROM t GROUP BY 1"),
    "steps": (AGGREGATE, "SELECT round(ratio), floor(amount / 5), count(*) FROM t GROUP BY 1, 2"),
    "first rows": (SCAN, "SELECT id FROM t ORDER BY wide DESC LIMIT 5"),
}
# Both sides fill more than one work-group. `many` has duplicates, and the keys of `wide` must be hashed.
JOIN_TABLES = [
    "CREATE TABLE l AS SELECT id, few, many % 200 AS many, wide, amount, tag FROM source WHERE id <= 330",
    "CREATE TABLE r AS SELECT * FROM l WHERE id > 30",
    "UPDATE r SET id = id + 300 WHERE id < 60; DELETE FROM r WHERE many < 9",
    "CREATE INDEX ON l USING opencl (id, few, many, wide, amount, tag)",
    "VACUUM ANALYZE l, r",
]
# Each query has the kind of join that its plan must show.
JOIN_QUERIES = {
    "dense keys": ("Inner", "SELECT r.tag, sum(l.amount) FROM l JOIN r USING (id) WHERE r.few = 1 GROUP BY 1"),
    "hashed keys": ("Inner", "SELECT sum(l.id) FROM l JOIN r USING (wide, tag) WHERE r.few = 1"),
    "duplicates": ("Inner", "SELECT l.id, r.id FROM l JOIN r USING (many) ORDER BY l.wide DESC, r.id LIMIT 5"),
    "unmatched rows": ("Full", "SELECT l.id, r.wide FROM l FULL JOIN r ON l.many = r.many AND l.few < r.few"),
    "no match": ("Anti", "SELECT id FROM l WHERE NOT EXISTS (SELECT FROM r WHERE r.wide = l.wide)"),
    "subquery": ("Left", "SELECT id FROM l WHERE amount * 99 < (SELECT sum(amount) FROM r WHERE r.few = l.few)"),
    "union": ("Inner", "SELECT sum(wide) FROM l JOIN (SELECT id FROM r UNION ALL SELECT few FROM l) s USING (id)"),
}
# The planner expects two values of `k`, so the first table overflows. PostgreSQL must add the rows that have a NaN.
GROUPS_TABLE = [
    """CREATE TABLE u AS
       SELECT g % 3 AS few, g % 601 * 1000003::bigint AS k, g % 601 AS dense, g * 7 % 53 AS v,
              CASE WHEN g % 150 = 0 THEN 'NaN' ELSE g % 89 * 0.25 END::numeric(6, 2) AS amount
       FROM generate_series(1, 900) g""",
    "ALTER TABLE u ALTER k SET (n_distinct = 2)",
    "CREATE INDEX ON u USING opencl (few, k, dense, v, amount)",
    "VACUUM ANALYZE u",
]
SUMS = ", ".join(f"sum(k * {n}::numeric)" for n in range(2, 14))
# Each query has what its plan must show, so that it is sure to run the kernels that it is here for.
GROUP_QUERIES: dict[str, tuple[str, Callable[[Node], object]]] = {
    "overflow": (f"SELECT k, few, {SUMS} FROM u GROUP BY k, few", lambda node: node["Passes"] > 2),
    "sets": (
        "SELECT few, count(DISTINCT k), sum(DISTINCT v) FILTER (WHERE dense > 9) FROM u GROUP BY few",
        lambda node: node["Passes"] > 1,
    ),
    "first groups": ("SELECT k, sum(v) FROM u GROUP BY k HAVING avg(few) > 0.5 ORDER BY 2, 1 LIMIT 4", is_narrowed),
    "nested": (
        "SELECT n, count(DISTINCT top) FROM (SELECT sum(v) AS n, max(dense) AS top FROM u GROUP BY k) g GROUP BY n",
        lambda node: "Aggregate" in operator_names(node),
    ),
    "hashed claims": (
        "SELECT k, dense, sum(amount) FROM u GROUP BY k, dense ORDER BY 3, 1 LIMIT 9",
        lambda node: node["Rows Aggregated by PostgreSQL"] and is_narrowed(node),
    ),
    "claims": (
        "SELECT dense, sum(amount), count(DISTINCT v % 2) FROM u GROUP BY dense HAVING sum(amount) > 30",
        lambda node: node["Rows Aggregated by PostgreSQL"] and is_narrowed(node),
    ),
}


def test_generated_queries_in_the_gpu_shape_on_a_cpu(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"opencl.device": "cpu"})
    platforms.use_gpu_shape(cluster)
    cluster.create()
    with cluster.connect() as device, cluster.connect() as plain:
        take_out("few_pages", device)
        live.allow(device)
        runner = Runner(device, plain, effort.SEED + 1)
        runner.run(effort.GENERATED_QUERIES // 8)
        assert runner.conclude() == [], f"\n{runner.coverage}"
        assert device.rows("SELECT name FROM cl_programs()") == [("scan_gpu",)]


def check_kind(session: Session, kind: str, sql: str) -> None:
    plan = check_join(session, sql)
    assert join_kinds(plan) == [kind] and plan.root["Actual Rows"], plan


def test_joins_in_the_gpu_shape_on_a_cpu(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"opencl.device": "cpu", "opencl.fallback": "off"})
    platforms.use_gpu_shape(cluster)
    cluster.create()
    with cluster.connect() as session:
        session.run_each(*TABLE, *JOIN_TABLES)
        for kind, sql in JOIN_QUERIES.values():
            check_kind(session, kind, sql)
        assert session.rows("SELECT name FROM cl_programs()") == [("scan_gpu",)]


def test_a_cancel_and_a_killed_worker_in_the_gpu_shape(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"opencl.device": "cpu", "opencl.memory_limit": "2MB"})
    platforms.use_gpu_shape(cluster)
    cluster.create()
    with cluster.connect() as session:
        create_sales(session)
        add_undecided_sales(session)
        for sql, context in zip(BUFFERED.values(), cycle(MODES)):
            session.run(f"SET opencl.context = {context}; SELECT cl_release_context()")
            with held(cluster, session, sql, "groups") as query:
                session.connection.cancel()
                assert isinstance(query.failure(), QueryCanceled)
            want, worker = check_device(session, sql), session.context()["worker_pid"]
            with held(cluster, session, sql, "groups") as query:
                os.kill(worker, signal.SIGKILL)
                wait_for_exit(worker)
                assert_same(query.finish(), want)
            assert len(session.take_notices("WARNING")) == 1


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def simulated(request: pytest.FixtureRequest, cache: Path) -> Iterator[tuple[Session, str, Path]]:
    """A session on Oclgrind, the shape that it runs, and Oclgrind's log, which a new worker would empty."""
    with Cluster(cache, {"opencl.device": "oclgrind", "opencl.fallback": "off"}) as cluster:
        log = cluster.folder / "oclgrind.log"
        platforms.add_oclgrind(cluster)
        cluster.environment.update(
            OPENCL_EXT_KERNEL_SHAPE=request.param,
            OCLGRIND_DATA_RACES="1",
            OCLGRIND_MAX_ERRORS="1000000000",
            OCLGRIND_LOG=str(log),
        )
        cluster.create()
        with cluster.connect() as session:
            session.run_each(*TABLE, *JOIN_TABLES, *GROUPS_TABLE)
            assert session.value("SELECT min(least(deleted_rows, tail_rows)) FROM cl_index_info('t_cl')") > 0
            yield session, request.param, log
        assert cluster.new_trouble() == []


@contextmanager
def without_complaints(simulated: tuple[Session, str, Path]) -> Iterator[Session]:
    session, shape, log = simulated
    earlier = log.read_text() if log.exists() else ""
    yield session
    assert session.context()["device_description"].startswith("Oclgrind")
    assert session.rows("SELECT name FROM cl_programs()") == [(f"scan_{shape}",)]
    complaints = log.read_text().removeprefix(earlier)
    kinds = {line for line in complaints.splitlines() if line[:1].isalpha()}
    assert not complaints, f"{sorted(kinds)[:10]}\n{complaints[:1000]}"


@pytest.mark.parametrize(("provider", "sql"), QUERIES.values(), ids=QUERIES)
def test_oclgrind_finds_no_race_and_no_stray_access(
    simulated: tuple[Session, str, Path], provider: str, sql: str
) -> None:
    with without_complaints(simulated) as session:
        explain(session, sql).one(provider)
        assert check_device(session, sql).rows


def test_oclgrind_finds_none_in_hidden_rows(simulated: tuple[Session, str, Path]) -> None:
    """The segment has two buckets, and gets a mask and a list."""
    sql = "SELECT count(*), sum(id) FROM followed WHERE id > 3"
    settings = {"opencl.test_without": "few_pages", "opencl.follow_changes": "on"}
    with without_complaints(simulated) as session, session.settings(settings):
        session.run_each(
            "CREATE TABLE followed AS SELECT generate_series(1, 4200) AS id",
            "CREATE INDEX ON followed USING opencl (id)",
            "DELETE FROM followed WHERE id % 7 = 0",
        )
        live.follow(session, sql)
        session.run("DELETE FROM followed WHERE id IN (5, 6, 4096, 4097, 4199)")
        live.check_followed(session, sql)


@pytest.mark.parametrize(("kind", "sql"), JOIN_QUERIES.values(), ids=JOIN_QUERIES)
def test_oclgrind_finds_none_in_joins(simulated: tuple[Session, str, Path], kind: str, sql: str) -> None:
    """The limit keeps the buffers small, since the simulator's time grows with their size."""
    with without_complaints(simulated) as session, session.settings({"opencl.memory_limit": "1MB"}):
        check_kind(session, kind, sql)


@pytest.mark.parametrize(("sql", "is_reached"), GROUP_QUERIES.values(), ids=GROUP_QUERIES)
def test_oclgrind_finds_none_in_tables_of_groups(
    simulated: tuple[Session, str, Path], sql: str, is_reached: Callable[[Node], object]
) -> None:
    with without_complaints(simulated) as session, session.settings({"opencl.memory_limit": "1MB"}):
        assert check_device(session, sql).rows
        plan = analyze(session, sql)
        assert is_reached(plan.all(AGGREGATE)[0]), plan


@pytest.mark.parametrize("simulated", ["gpu"], indirect=True)
def test_oclgrind_finds_none_in_dictionaries(simulated: tuple[Session, str, Path]) -> None:
    """Only a dictionary of over 8,192 entries is numbered on the device. Both shapes have the same kernels for it.

    The limit keeps the simulator's buffers small, and still has room for the numbering.
    """
    rows = "INSERT INTO words SELECT g, 'é' || g % 8300 FROM generate_series({}, {}) g"
    listed = ", ".join(f"'é{n}'" for n in range(8290, 8310))
    with without_complaints(simulated) as session, session.settings({"opencl.memory_limit": "4MB"}):
        session.run_each('CREATE TABLE words (id int, w text COLLATE "C")', rows.format(1, 8300))
        session.run_each("CREATE INDEX ON words USING opencl (id, w)", rows.format(8301, 8400), "ANALYZE words")
        for sql, most_evaluated, numbers in [
            (f"SELECT count(*) FROM words WHERE w LIKE '%_77%7' OR w IN ({listed})", 100, False),
            ("SELECT w, max(w), max(length(w)) FROM words WHERE id % 8300 < 5 GROUP BY w", 0, True),
            ("SELECT count(*) FROM words WHERE id < 9 AND w ~ '[1-5]'", 8, False),
        ]:
            before = session.launches()
            assert check_device(session, sql).rows
            between = session.launches()
            assert analyze(session, sql).one(SCAN).get("Entries Evaluated", 0) <= most_evaluated
            # The numbers stay on the device, so only the first run launches the kernels that make them.
            assert (between - before > session.launches() - between) == numbers
