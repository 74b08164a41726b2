"""A node that falls back runs the plan that opencl.enabled = off gives, with its parallel workers."""

from collections.abc import Iterator

import pytest

from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import check_answer
from tests.support.plans import SCAN, Node, Plan, analyze, explain
from tests.support.session import Session

PARALLEL = {"parallel_setup_cost": 0, "parallel_tuple_cost": 0.05, "min_parallel_table_scan_size": 0}


@pytest.fixture(scope="module")
def tables(shared_server: Cluster) -> Iterator[None]:
    with shared_server.connect() as session:
        session.run_each(
            """CREATE SCHEMA fallbacks; SET search_path = fallbacks;
               CREATE TABLE facts AS SELECT g AS id, g % 1000 AS k, g % 997 AS v FROM generate_series(1, 120000) g;
               CREATE TABLE names AS SELECT g AS k, g % 10 AS kind FROM generate_series(1, 30000) g;
               CREATE TABLE parts (LIKE facts) PARTITION BY HASH (id);
               CREATE TABLE part_0 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 0);
               CREATE TABLE part_1 PARTITION OF parts FOR VALUES WITH (MODULUS 2, REMAINDER 1);
               INSERT INTO parts SELECT * FROM facts;
               CREATE INDEX ON facts USING opencl (id, k, v);
               CREATE INDEX ON names USING opencl (k, kind);
               CREATE INDEX ON parts USING opencl (id, k, v)""",
            "VACUUM ANALYZE facts, names, parts",
        )
        yield
        session.run("DROP SCHEMA fallbacks CASCADE")


@pytest.fixture
def failing(server: Cluster, fresh: Session, tables: None) -> Iterator[Session]:
    for name, value in {**PARALLEL, "search_path": "fallbacks, public", "enable_seqscan": "on"}.items():
        fresh.set(name, value)
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    yield fresh
    fresh.take_notices("WARNING")


def outline(root: Node) -> list[tuple[object, ...]]:
    keys = ("Node Type", "Relation Name", "Parallel Aware", "Partial Mode", "Workers Planned")
    return [tuple(node.get(key) for key in keys) for node in Plan(root).nodes()]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM facts WHERE v = 5",
        "SELECT k % 3, sum(id) FROM facts WHERE v < 30 GROUP BY 1",
        "SELECT DISTINCT k % 3 FROM facts WHERE v < 30",
        "SELECT stddev(id) FROM facts WHERE v < 30",
        "SELECT count(*) FROM parts WHERE v < 30",
        "SELECT kind, sum(id) FROM facts JOIN names USING (k) WHERE v < 30 AND kind < 2 GROUP BY 1",
        "SELECT id, kind FROM facts JOIN names USING (k) WHERE v < 3 AND kind = 2",
        "SELECT count(*) FROM parts JOIN names USING (k) FULL JOIN facts ON facts.id = parts.v WHERE kind IS NULL",
    ],
)
def test_the_fallback_is_postgresqls_own_plan(failing: Session, sql: str) -> None:
    with failing.settings({"opencl.enabled": "off"}):
        plain = explain(failing, sql).root
    root = analyze(failing, sql).root
    assert "Fallback" in root, root
    assert outline(root["Plans"][-1]) == outline(plain)
    assert "FULL" in sql or any(node.get("Workers Launched") for node in Plan(root).nodes())
    check_answer(failing, sql)


@pytest.mark.parametrize("limit", ["LIMIT 7", "LIMIT 7 OFFSET 300", "LIMIT (SELECT 4)"])
def test_the_workers_sort_for_a_top_n(failing: Session, limit: str) -> None:
    sql = f"SELECT id, v FROM facts WHERE k > 3 ORDER BY v DESC, id {limit}"
    scan = analyze(failing, sql).one(SCAN)
    assert [node[0] for node in outline(scan["Plans"][-1])] == ["Gather Merge", "Sort", "Seq Scan"]
    assert scan["Actual Rows"] <= 307
    check_answer(failing, sql)


def test_scans_still_serve_a_join_that_the_device_cannot_run(failing: Session) -> None:
    failing.run("RESET opencl.worker_path; SET opencl.fallback = off")
    sql = """SELECT parts.ctid, facts.ctid FROM parts JOIN names USING (k)
             FULL JOIN (SELECT ctid, id FROM facts WHERE v = 1 AND k < 9) facts ON facts.id = parts.id
             WHERE parts.v = 5 AND kind = 5"""
    plan = analyze(failing, sql)
    assert {scan["Relation Name"] for scan in plan.all(SCAN)} >= {"part_0", "part_1", "facts"}, plan
    assert check_answer(failing, sql).rows


def test_far_more_groups_than_estimated_are_left_to_many_workers(db: Session) -> None:
    db.run_each(
        """CREATE TABLE skewed AS SELECT (g % 120000)::text AS word FROM generate_series(1, 600000) g;
           ALTER TABLE skewed ALTER word SET (n_distinct = 1000); CREATE INDEX skewed_cl ON skewed USING opencl (word);
           CREATE FUNCTION initial(text) RETURNS text STABLE LANGUAGE plpgsql AS 'BEGIN RETURN left($1, 1); END'""",
        "VACUUM ANALYZE skewed",
        "SELECT cl_prewarm('skewed_cl'); SET enable_seqscan = on",
    )
    sql = "SELECT initial(word), count(*) FROM skewed GROUP BY 1"
    plan = analyze(db, sql)
    assert plan.uses_device() and not plan.fallbacks(), plan
    db.run("SET max_parallel_workers_per_gather = 8")
    assert analyze(db, sql).fallbacks() == ["PostgreSQL would have to regroup too many groups"]
