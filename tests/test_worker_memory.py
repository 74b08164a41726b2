"""A worker that runs out of memory in mid-query costs a warning, and never an answer."""

import subprocess

import pytest

from tests.support.cluster import Cluster, server_account
from tests.support.memory_limits import LARGE_JOIN, LARGE_LISTS, create_wide, room_to_grow
from tests.support.oracle import assert_same, check_aggregate, check_answer, check_device, expected
from tests.support.pauses import held
from tests.support.plans import AGGREGATE, analyze
from tests.support.processes import children, wait_for_exit, wait_until
from tests.support.session import Session

SMALL = "SELECT count(*) FROM wide WHERE b < 5"
GROUPS = "SELECT a, sum(b), min(b), max(b) FROM wide GROUP BY a ORDER BY a LIMIT 10"


@pytest.fixture
def worker(fresh: Session) -> int:
    create_wide(fresh)
    check_device(fresh, SMALL)
    return fresh.context()["worker_pid"]


def starve(worker: int) -> None:
    """Lets the process keep the memory that it has, and get no more."""
    subprocess.run(["prlimit", f"--pid={worker}", "--as=4096", "--data=4096"], check=True, **server_account())


def test_the_query_falls_back_and_a_later_one_gets_a_new_worker(server: Cluster, fresh: Session, worker: int) -> None:
    want = expected(fresh, LARGE_LISTS)
    with held(server, fresh, LARGE_LISTS, "deletions") as query:
        starve(worker)
        assert_same(query.finish(), want)
    assert len(fresh.take_notices("WARNING")) == 1
    wait_for_exit(worker)
    wait_until(lambda: not analyze(fresh, SMALL).fallbacks(), "the back-off to end")
    check_aggregate(fresh, LARGE_LISTS)
    assert children(fresh.pid) == [fresh.context()["worker_pid"]] != [worker]


def test_without_fallback_it_is_an_error_with_a_hint(fresh: Session, worker: int) -> None:
    fresh.set("opencl.fallback", "off")
    starve(worker)
    report = fresh.error(LARGE_LISTS)
    assert report.sqlstate in ("38000", "53200"), report
    assert report.hint
    check_device(fresh, SMALL)


def test_groups_that_get_no_buffer_take_more_passes_or_fall_back(fresh: Session, worker: int) -> None:
    """Only a CPU device takes its buffers from the worker's own memory."""
    fresh.set("opencl.device", "cpu")
    assert check_aggregate(fresh, GROUPS).one(AGGREGATE)["Passes"] == 2
    fresh.run("SELECT cl_release_context()")
    check_device(fresh, "SELECT sum(a), sum(b) FROM wide")
    with room_to_grow(fresh.context()["worker_pid"], 4096):
        check_answer(fresh, GROUPS)
        node = analyze(fresh, GROUPS).one(AGGREGATE)
    assert "Fallback" in node or node["Passes"] > 2
    fresh.take_notices("WARNING")


def test_a_join_that_gets_no_workspace_falls_back(fresh: Session, worker: int) -> None:
    with room_to_grow(worker, 0):
        check_answer(fresh, LARGE_JOIN)
        assert analyze(fresh, LARGE_JOIN).fallbacks()
    fresh.take_notices("WARNING")
