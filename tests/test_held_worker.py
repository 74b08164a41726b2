"""The shared worker serves others while one client's request stands still inside the driver."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest
from psycopg.errors import QueryCanceled

from tests.support.background import running
from tests.support.cluster import Cluster
from tests.support.gates import Gates
from tests.support.hashes import create_hashes
from tests.support.oracle import assert_same, check_device, expected
from tests.support.processes import wait_for_exit, wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, check_items, create_items
from tests.support.workers import many_sessions, shared_worker, workers

LONG = "SELECT count(*), sum(a), max(b) FROM hashes WHERE a > b"

Gated = tuple[Cluster, Gates]


@pytest.fixture(scope="module")
def gated(cache: Path) -> Iterator[Gated]:
    with Cluster(cache, {"opencl.context": "shared"}) as cluster:
        gates = Gates(cluster)
        cluster.create()
        with cluster.connect() as session:
            create_items(session)
            create_hashes(session, "hashes", 50_000, "ab")
        yield cluster, gates
        assert cluster.new_trouble() == []


@pytest.fixture
def sessions(gated: Gated) -> Iterator[list[Session]]:
    """Three sessions, and nothing of either table on the device."""
    with many_sessions(gated[0], 3) as sessions:
        sessions[0].run("REINDEX TABLE items; REINDEX TABLE hashes")
        yield sessions


@pytest.mark.parametrize("gate", ["upload", "scan"])
def test_a_short_query_uploads_and_scans_while_a_long_one_is_held(
    gated: Gated, sessions: list[Session], gate: str
) -> None:
    slow, quick, _ = sessions
    with gated[1].holding(gate, slow, LONG) as long:
        check_items(quick)
        assert not long.done()
    assert_same(long.result(), expected(quick, LONG))
    assert not slow.notices


def test_a_held_upload_does_not_stop_a_client_that_needs_the_same_columns(
    gated: Gated, sessions: list[Session]
) -> None:
    slow, quick, _ = sessions
    with gated[1].holding("upload", slow, LONG) as long:
        answer = check_device(quick, LONG)
        assert not long.done()
    assert_same(long.result(), answer)
    check_device(slow, LONG)


@pytest.mark.parametrize("gate", ["upload", "scan"])
def test_a_cancel_does_not_wait_for_the_driver(gated: Gated, sessions: list[Session], gate: str) -> None:
    slow, quick, _ = sessions
    with gated[1].holding(gate, slow, LONG) as long:
        quick.run(f"SELECT pg_cancel_backend({slow.pid})")
        assert isinstance(long.exception(60), QueryCanceled)
        check_items(quick)
    check_items(slow)
    check_device(slow, LONG)


def test_scans_that_wait_run_in_one_launch_and_all_use_one_queue(gated: Gated) -> None:
    """Four requests have their turn at once. The scans differ in their tables, their groups and their length."""
    cluster, gates = gated
    queries = [f"SELECT count(*), sum(a) FROM hashes WHERE b < {n * 10**18}" for n in range(1, 9)]
    queries += [LONG, ITEM_TOTALS, "SELECT k, min(id) FROM items GROUP BY k"]
    with many_sessions(cluster, len(queries)) as sessions, cluster.connect() as observer:
        answers = [check_device(session, sql) for session, sql in zip(sessions, queries, strict=True)]
        asked = shared_worker(observer)["kernel_launches"] + len(queries)
        with gates.recording() as launches, ExitStack() as later:
            with gates.stalled():
                waiting = [later.enter_context(running(*each)) for each in zip(sessions, queries, strict=True)]
                wait_until(lambda: shared_worker(observer)["kernel_launches"] == asked, "all requests")
            for query, answer in zip(waiting, answers, strict=True):
                assert_same(query.result(), answer)
    # Each of the four turns may pass to a waiter before the first of those has taken the rest along. And the last
    # request may have been counted just before it began to wait.
    assert len(launches) <= 4 + 4 + 1 and len({launch.queue for launch in launches}) == 1


def test_a_build_holds_up_only_its_own_context_and_outlasts_a_cancel(gated: Gated, sessions: list[Session]) -> None:
    """A context has one program, so its queries cannot pass the build. They share it."""
    first, second, apart = sessions
    for old in workers(apart, "shared"):
        apart.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE backend_type = 'opencl shared worker'")
        wait_for_exit(old["pid"])
    apart.set("opencl.context", "backend")
    with ExitStack() as later:
        with gated[1].holding("build", first, LONG) as building:
            waiting = later.enter_context(running(second, ITEM_TOTALS))
            wait_until(lambda: shared_worker(apart)["clients"] == 2, "the second client")
            worker = shared_worker(apart)["pid"]
            check_items(apart)
            apart.run(f"SELECT pg_cancel_backend({first.pid})")
            assert isinstance(building.exception(60), QueryCanceled)
            assert not waiting.done()
        assert_same(waiting.result(), expected(apart, ITEM_TOTALS))
    check_device(first, LONG)
    assert second.launches() > 0
    assert first.context()["worker_pid"] == second.context()["worker_pid"] == worker
