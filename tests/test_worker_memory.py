"""A worker that runs out of memory in mid-query costs a warning, and never an answer."""

import subprocess

import pytest

from tests.support.cluster import Cluster, server_account
from tests.support.oracle import assert_same, check_aggregate, check_device, expected
from tests.support.pauses import held
from tests.support.plans import analyze
from tests.support.processes import children, wait_until
from tests.support.session import Session

SMALL = "SELECT count(*) FROM wide WHERE b < 5"
# Its table of groups is larger than anything that the worker's allocator can have in reserve.
LARGE = f"""
    SELECT a, {", ".join(f"sum(b + {n})" for n in range(12))} FROM wide GROUP BY a ORDER BY a LIMIT 10"""


@pytest.fixture
def worker(fresh: Session) -> int:
    fresh.run_each(
        "CREATE TABLE wide AS SELECT g::bigint * g AS a, g % 1000 AS b FROM generate_series(1, 150000) g",
        "CREATE INDEX ON wide USING opencl (a, b)",
        "VACUUM ANALYZE wide",
    )
    check_device(fresh, SMALL)
    return fresh.context()["worker_pid"]


def starve(worker: int) -> None:
    """Lets the process keep the memory that it has, and get no more."""
    subprocess.run(["prlimit", f"--pid={worker}", "--as=4096", "--data=4096"], check=True, **server_account())


def test_the_query_falls_back_and_a_later_one_gets_a_new_worker(server: Cluster, fresh: Session, worker: int) -> None:
    want = expected(fresh, LARGE)
    with held(server, fresh, LARGE, "deletions") as query:
        starve(worker)
        assert_same(query.finish(), want)
    assert len(fresh.take_notices("WARNING")) == 1
    wait_until(lambda: not analyze(fresh, SMALL).fallbacks(), "the back-off to end")
    check_aggregate(fresh, LARGE)
    assert children(fresh.pid) == [fresh.context()["worker_pid"]] != [worker]


def test_without_fallback_it_is_an_error_with_a_hint(fresh: Session, worker: int) -> None:
    fresh.set("opencl.fallback", "off")
    starve(worker)
    report = fresh.error(LARGE)
    assert report.sqlstate in ("38000", "53200"), report
    assert report.hint
    check_device(fresh, SMALL)
