"""A worker that dies, hangs or never starts costs a warning, and never an answer."""

import os
import signal
import time

import pytest

from tests.support.background import running, wait_until_active
from tests.support.cluster import Cluster, NewCluster
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import assert_same, check_answer, check_device, expected
from tests.support.plans import analyze
from tests.support.processes import children, wait_for_exit, wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, create_items
from tests.support.workers import MODES

SCAN_QUERY = "SELECT id FROM trips WHERE fare > 499"
AGGREGATE_QUERY = "SELECT zone, sum(fare) FROM trips WHERE tip > 5 GROUP BY zone"
RESCAN_QUERY = "SELECT d, (SELECT sum(fare) FROM trips WHERE driver = d) FROM generate_series(1, 4) d"
CALL = "SELECT id FROM cl_select(NULL::trips, 'fare', '>', 499)"


def stop_worker(session: Session) -> int:
    """Gives the session a worker that is ready, and then freezes it."""
    check_device(session, SCAN_QUERY)
    worker = session.context()["worker_pid"]
    os.kill(worker, signal.SIGSTOP)
    return worker


def check_fallback(session: Session, sql: str) -> None:
    assert check_answer(session, sql).rows
    assert len(session.take_notices("WARNING")) == 1


@pytest.mark.parametrize("sql", [SCAN_QUERY, AGGREGATE_QUERY, RESCAN_QUERY], ids=["scan", "aggregate", "rescan"])
def test_a_worker_killed_in_mid_query(fresh: Session, other: Session, sql: str) -> None:
    worker = stop_worker(fresh)
    with running(fresh, sql) as query:
        wait_until_active(other, fresh)
        time.sleep(0.1)
        os.kill(worker, signal.SIGKILL)
        assert_same(query.result(), expected(other, sql))
    assert len(fresh.take_notices("WARNING")) == 1

    wait_for_exit(worker)
    wait_until(lambda: not analyze(fresh, sql).fallbacks(), "the back-off to end")
    check_device(fresh, sql)
    assert children(fresh.pid) == [fresh.context()["worker_pid"]] != [worker]


def test_a_worker_killed_between_queries(fresh: Session) -> None:
    check_device(fresh, SCAN_QUERY)
    worker = fresh.context()["worker_pid"]
    os.kill(worker, signal.SIGKILL)
    wait_for_exit(worker)
    check_answer(fresh, AGGREGATE_QUERY)
    assert len(fresh.take_notices("WARNING")) <= 1
    fresh.run("SELECT cl_release_context()")
    check_device(fresh, AGGREGATE_QUERY)


@pytest.mark.parametrize("function", ["cl_context", "cl_programs"])
def test_a_context_that_dies_while_it_is_inspected_is_not_listed(fresh: Session, other: Session, function: str) -> None:
    worker = stop_worker(fresh)
    with running(fresh, f"SELECT * FROM {function}()") as query:
        waiting = f"SELECT wait_event = 'Extension' FROM pg_stat_activity WHERE pid = {fresh.pid}"
        wait_until(lambda: other.value(waiting), "the request")
        os.kill(worker, signal.SIGKILL)
        assert query.result().rows == []


def test_a_worker_killed_between_fetches_repeats_no_row(fresh: Session) -> None:
    sql = "SELECT id FROM trips WHERE fare > 100"
    fresh.run(f"BEGIN; DECLARE c CURSOR FOR {sql}")
    got = fresh.answer("FETCH 100 c")
    os.kill(fresh.context()["worker_pid"], signal.SIGKILL)
    got.rows.extend(fresh.answer("FETCH ALL c").rows)
    assert_same(got, expected(fresh, sql))


def test_a_silent_worker_is_given_up_and_killed(fresh: Session) -> None:
    worker = stop_worker(fresh)
    fresh.set("opencl.worker_timeout", 300)
    check_fallback(fresh, AGGREGATE_QUERY)
    wait_for_exit(worker)


@pytest.mark.parametrize("context", MODES)
def test_a_stopped_worker_is_given_up_without_a_timeout(fresh: Session, context: str) -> None:
    fresh.set("opencl.context", context)
    worker = stop_worker(fresh)
    fresh.set("opencl.worker_timeout", 0)
    check_fallback(fresh, AGGREGATE_QUERY)
    wait_for_exit(worker)


def test_a_stopped_worker_does_not_outlive_its_backend(fresh: Session) -> None:
    worker = stop_worker(fresh)
    fresh.close()
    wait_for_exit(worker)


@pytest.mark.parametrize("command", ["exit 1", "kill -KILL $$", "exec sleep 600"])
def test_a_worker_that_fails_at_start(server: Cluster, fresh: Session, command: str) -> None:
    worker = FakeWorker(server, command)
    fresh.set("opencl.worker_path", worker.path)
    fresh.set("opencl.worker_timeout", 500)
    check_fallback(fresh, SCAN_QUERY)
    assert fresh.error(CALL).hint
    assert worker.pids()
    for pid in worker.pids():
        wait_for_exit(pid)

    fresh.run("RESET opencl.worker_path; RESET opencl.worker_timeout; SELECT cl_release_context()")
    check_device(fresh, SCAN_QUERY)


def test_a_worker_program_that_is_missing(server: Cluster, fresh: Session) -> None:
    fresh.set("opencl.worker_path", server.folder / "missing")
    check_fallback(fresh, AGGREGATE_QUERY)
    assert analyze(fresh, AGGREGATE_QUERY).fallbacks()
    assert fresh.error("SELECT cl_filter(ARRAY[1, 2, 3], '>', 1)").hint


def test_the_back_off_spares_later_queries_until_the_device_is_changed(server: Cluster, fresh: Session) -> None:
    create_items(fresh, 200)
    worker = FakeWorker(server, "exit 1")
    fresh.set("opencl.worker_path", worker.path)
    for _ in range(30):
        check_answer(fresh, ITEM_SCAN)
    assert 1 <= len(fresh.take_notices("WARNING")) <= 4
    assert len(worker.pids()) <= 8

    fresh.run("RESET opencl.worker_path; SET opencl.device = '0:0'")
    check_device(fresh, ITEM_SCAN)


def test_without_fallback_a_fault_is_an_error(server: Cluster, fresh: Session) -> None:
    fresh.set("opencl.worker_path", FakeWorker(server, "exit 1").path)
    fresh.set("opencl.fallback", "off")
    for sql in (SCAN_QUERY, AGGREGATE_QUERY):
        assert fresh.error(sql).severity == "ERROR"


def test_an_unwritable_cache_folder(server: Cluster, fresh: Session) -> None:
    fresh.set("opencl.cache_directory", server.log / "beneath-a-file")
    assert check_answer(fresh, SCAN_QUERY).rows
    assert len(fresh.take_notices("WARNING")) <= 1


def test_a_failing_kernel_build(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"opencl.device": "cpu"})
    cluster.settings["opencl.cache_directory"] = cluster.folder / "cache"
    cluster.environment["POCL_EXTRA_BUILD_FLAGS"] = "-Dvoid=@"
    cluster.create()
    with cluster.connect() as session:
        create_items(session)
        check_fallback(session, ITEM_SCAN)
        assert session.error("SELECT * FROM cl_select(NULL::items, 'k', '<', 3)").hint
