"""A device that has less memory left than opencl.memory_limit allows, because others have taken it."""

import pytest

from tests.support.cluster import NewCluster
from tests.support.gates import Gates
from tests.support.hashes import create_hashes
from tests.support.oracle import check_aggregate, check_answer, check_device
from tests.support.plans import SCAN, analyze
from tests.support.workers import MODES

MB = 2**20
SUMS = "SELECT count(*), sum(a), max(b) FROM {} WHERE a > b"


@pytest.mark.parametrize("context", MODES)
def test_columns_are_evicted_then_streamed_and_at_last_the_query_falls_back(
    new_cluster: NewCluster, context: str
) -> None:
    settings = {"opencl.memory_limit": "64MB", "maintenance_work_mem": "1MB"}
    cluster = new_cluster({"opencl.context": context, **settings})
    gates = Gates(cluster)
    cluster.create()
    with cluster.connect() as session:
        # Of the 8 MB that are left, columns get 3 or so. Either small table fits that, and both do not.
        for table, rows in (("one", 130_000), ("another", 131_000), ("large", 400_000)):
            create_hashes(session, table, rows, "ab")
        with gates.memory(8 * MB):
            for table in ("one", "another"):
                assert check_aggregate(session, SUMS.format(table)).one(SCAN).get("Bytes Streamed", 0) == 0
            assert session.value("SELECT evictions FROM cl_workers()") > 0

            scan = check_aggregate(session, SUMS.format("large")).one(SCAN)
            assert scan["Bytes Uploaded"] == 0 < scan["Bytes Streamed"] < 400_000 * 16
            assert 0 < session.value("SELECT cl_prewarm('large_cl')") < 8 * MB
            check_device(
                session, "SELECT * FROM cl_select(NULL::large, 'a', '<', -9e18)", "SELECT * FROM large WHERE a < -9e18"
            )
            if context == "shared":
                with cluster.connect() as late:
                    analyze(session, SUMS.format("large"))
                    assert analyze(late, SUMS.format("large")).one(SCAN)["Bytes Uploaded"] == 0
            assert not session.take_notices("WARNING")

        with gates.memory(0):
            session.run("SELECT cl_release_context()")
            groups = "SELECT a, count(*) FROM large WHERE a > b GROUP BY a ORDER BY a LIMIT 5"
            check_answer(session, groups)
            if context == "shared":
                # The context is still there, and has no room for this query's groups.
                assert analyze(session, groups).fallbacks() == ["the query does not fit in device memory"]
            else:
                [warning] = session.take_notices("WARNING")
                assert "CL_MEM_OBJECT_ALLOCATION_FAILURE" in warning.message
