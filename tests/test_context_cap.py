"""opencl.max_contexts caps the backends' own contexts, and opencl.idle_timeout gives them back."""

import os
import signal
import time
from collections import Counter

import psycopg
import pytest

from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import assert_same, check_answer, check_device, expected, on_device
from tests.support.processes import is_running, wait_for_exit, wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, create_items
from tests.support.workers import MODES, all_at_once, many_sessions, workers


def with_items(new_cluster: NewCluster, settings: dict[str, object]) -> Cluster:
    cluster = new_cluster(settings)
    cluster.create()
    with cluster.connect() as session:
        create_items(session)
    return cluster


def mode_used(session: Session) -> str:
    with on_device(session):
        got = session.answer(ITEM_TOTALS)
    assert_same(got, expected(session, ITEM_TOTALS))
    return session.context()["mode"]


def mode_of_a_new_backend(cluster: Cluster) -> str:
    with cluster.connect() as session:
        mode = mode_used(session)
        worker = session.context()["worker_pid"]
        session.run("SELECT cl_release_context()")
        # A GPU's driver can take a while to let the worker end, and until then its place is taken.
        if mode == "backend":
            wait_for_exit(worker)
        return mode


def test_by_default_a_crowd_gets_four_contexts_and_the_shared_worker(new_cluster: NewCluster) -> None:
    with many_sessions(with_items(new_cluster, {}), 30) as crowd:
        assert Counter(all_at_once(crowd, mode_used)) == {"backend": 4, "shared": 26}
        assert [len(workers(crowd[0], mode)) for mode in ("backend", "shared")] == [4, 1]
        assert crowd[0].value("SHOW opencl.idle_timeout") == "10min"


def test_a_place_is_freed_however_its_context_ends(new_cluster: NewCluster) -> None:
    cluster = with_items(new_cluster, {"opencl.max_contexts": 1})
    endings = {
        "release": lambda holder: holder.run("SELECT cl_release_context()"),
        "disconnection": Session.close,
        "termination": lambda holder: os.kill(holder.pid, signal.SIGTERM),
        "the worker's death": lambda holder: os.kill(holder.context()["worker_pid"], signal.SIGKILL),
    }
    for name, end in endings.items():
        with cluster.connect() as holder:
            assert mode_used(holder) == "backend", name
            assert mode_of_a_new_backend(cluster) == "shared", name
            end(holder)
            wait_until(lambda: mode_of_a_new_backend(cluster) == "backend", f"a free place after {name}")


def test_the_count_survives_kill_9_of_a_backend(new_cluster: NewCluster) -> None:
    """PostgreSQL restarts all its processes then."""
    cluster = with_items(new_cluster, {"opencl.max_contexts": 1})
    with many_sessions(cluster, 2) as sessions:
        assert [mode_used(session) for session in sessions] == ["backend", "shared"]
        pids = [session.context()["worker_pid"] for session in sessions]
        os.kill(sessions[0].pid, signal.SIGKILL)
        for pid in pids:
            wait_for_exit(pid)

    def is_back() -> bool:
        try:
            cluster.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    wait_until(is_back, "the server to recover")
    assert len([line for line in cluster.new_trouble() if "terminated by signal" in line]) == 1
    with many_sessions(cluster, 2) as sessions:
        assert [mode_used(session) for session in sessions] == ["backend", "shared"]


def test_the_cap_changes_by_reload_and_not_by_set(new_cluster: NewCluster) -> None:
    cluster = with_items(new_cluster, {})
    with cluster.connect() as admin:
        admin.run("LOAD 'opencl_ext'")
        assert admin.error("SET opencl.max_contexts = 50").sqlstate == "55P02"
        for cap, mode in (("0", "shared"), ("1", "backend")):
            admin.run_each(f"ALTER SYSTEM SET opencl.max_contexts = {cap}", "SELECT pg_reload_conf()")
            wait_until(lambda cap=cap: admin.value("SHOW opencl.max_contexts") == cap, "the reload")
            assert mode_of_a_new_backend(cluster) == mode


def test_with_no_slot_for_the_shared_worker_postgresql_answers(new_cluster: NewCluster) -> None:
    cluster = with_items(new_cluster, {"opencl.max_contexts": 1, "max_worker_processes": 0})
    with many_sessions(cluster, 2) as (holder, late):
        assert mode_used(holder) == "backend"
        for sql in (ITEM_SCAN, ITEM_TOTALS):
            assert check_answer(late, sql).rows
        assert (late.context(), workers(late, "shared")) == ({}, [])
        assert len(late.take_notices("WARNING")) <= 2

        worker = holder.context()["worker_pid"]
        for session in (holder, late):
            session.run("SELECT cl_release_context()")
        wait_for_exit(worker)
        assert mode_used(late) == "backend"


@pytest.mark.parametrize("context", MODES)
def test_an_idle_context_is_given_back_and_made_again(new_cluster: NewCluster, context: str) -> None:
    cluster = with_items(new_cluster, {"opencl.max_contexts": 1, "opencl.context": context})
    with cluster.connect() as idler:
        idler.set("opencl.idle_timeout", "700ms")
        assert mode_used(idler) == context
        wait_for_exit(idler.context()["worker_pid"])
        assert mode_of_a_new_backend(cluster) == context
        assert idler.context() == {}
        assert mode_used(idler) == context


@pytest.mark.parametrize(("timeout", "pause"), [("0", 1.0), ("1s", 0.2)], ids=["never", "in use"])
def test_a_context_is_kept(fresh: Session, timeout: str, pause: float) -> None:
    create_items(fresh)
    fresh.set("opencl.idle_timeout", timeout)
    check_device(fresh, ITEM_SCAN)
    worker = fresh.context()["worker_pid"]
    deadline = time.monotonic() + 1.5
    while time.monotonic() < deadline:
        time.sleep(pause)
        check_device(fresh, ITEM_SCAN)
    assert is_running(worker)


def test_a_cursor_outlasts_the_idle_timeout(fresh: Session) -> None:
    sql = "SELECT id FROM trips WHERE fare > 100"
    fresh.set("opencl.idle_timeout", "300ms")
    fresh.run(f"BEGIN; DECLARE c CURSOR FOR {sql}")
    with on_device(fresh):
        got = fresh.answer("FETCH 100 c")
    time.sleep(0.8)
    got.rows.extend(fresh.answer("FETCH ALL c").rows)
    assert_same(got, expected(fresh, sql))
    assert fresh.take_notices("WARNING") == []
