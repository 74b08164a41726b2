"""A parallel worker under one of our nodes may report at any time, also while the node is not running."""

import pytest

from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.plans import SCAN, analyze
from tests.support.session import Session

# The leader sleeps above the scan, over the first row, while the parallel worker reports.
QUERY = """
    SELECT n, pg_sleep(CASE n WHEN 1 THEN 0.3 ELSE 0 END)
    FROM (SELECT n FROM numbers WHERE k = 1 AND speak(n, {}) OFFSET 0) AS found"""


@pytest.fixture
def falling_back(server: Cluster, fresh: Session) -> Session:
    """A session whose scan of `numbers` falls back to a parallel plan."""
    fresh.run_each(
        "CREATE TABLE numbers AS SELECT g AS n, g % 2 AS k FROM generate_series(1, 20000) g",
        "CREATE INDEX ON numbers USING opencl (k)",
        "VACUUM ANALYZE numbers",
        """CREATE FUNCTION speak(n int, fail boolean) RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
        BEGIN
            IF n = 19999 THEN
                PERFORM pg_sleep(0.1);
                IF fail THEN RAISE 'the last' USING ERRCODE = 'ZZ123'; ELSE RAISE NOTICE 'the last'; END IF;
            END IF;
            RETURN n = 1;
        END $$""",
        "SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET min_parallel_table_scan_size = 0",
    )
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    return fresh


def test_a_notice(falling_back: Session) -> None:
    plan = analyze(falling_back, QUERY.format("false"))
    assert plan.one(SCAN)["Fallback"] and any(node.get("Workers Launched") for node in plan.nodes()), plan
    assert [notice.message for notice in falling_back.take_notices("NOTICE")] == ["the last"]


def test_an_error(falling_back: Session) -> None:
    report = falling_back.error(QUERY.format("true"))
    assert (report.sqlstate, report.message) == ("ZZ123", "the last")
    assert falling_back.take_notices("WARNING")
