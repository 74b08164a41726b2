"""Cancelling in every phase, and what a long session leaves behind."""

import os
import signal
import time
from contextlib import suppress
from random import Random

import pytest
from psycopg.errors import AdminShutdown, QueryCanceled

from tests.support import effort
from tests.support.background import running, wait_until_active
from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import check_device, on_device
from tests.support.pauses import held
from tests.support.processes import private_kilobytes, wait_for_exit
from tests.support.sales import BUFFERED, add_undecided_sales, create_sales
from tests.support.session import Session
from tests.support.tables import check_index, check_items, create_items, insert_items
from tests.support.workers import MODES

# Far above the promised 200 ms, so that a busy machine passes, and far below any timeout.
PROMPTLY = 5
QUERY = "SELECT zone, sum(fare) FROM trips WHERE tip > 5 GROUP BY zone"
NEXT_QUERY = "SELECT zone, sum(fare) FROM trips WHERE tip < 2 GROUP BY zone"


def cancel(session: Session, observer: Session, sql: str) -> None:
    with running(session, sql) as query:
        wait_until_active(observer, session)
        time.sleep(0.1)
        observer.run(f"SELECT pg_cancel_backend({session.pid})")
        assert isinstance(query.exception(PROMPTLY), QueryCanceled)


def try_within(session: Session, milliseconds: int, sql: str) -> None:
    """Runs the statement under a timeout, which may strike at any point or not at all."""
    with suppress(QueryCanceled):
        session.run(f"SET LOCAL statement_timeout = {milliseconds}; {sql}")
    # A timeout that fires as the statement ends is reported by the next one.
    with suppress(QueryCanceled):
        session.run("SELECT")


@pytest.mark.parametrize("sql", [QUERY, "SELECT * FROM cl_select(NULL::trips, 'fare', '>', 1)"])
def test_an_abandoned_request_does_not_answer_the_next(fresh: Session, other: Session, sql: str) -> None:
    check_device(fresh, sql, sql if sql == QUERY else "SELECT * FROM trips WHERE fare > 1")
    worker = fresh.context()["worker_pid"]
    os.kill(worker, signal.SIGSTOP)
    cancel(fresh, other, sql)
    with suppress(ProcessLookupError):
        os.kill(worker, signal.SIGCONT)
    check_device(fresh, NEXT_QUERY)


def test_cancel_while_the_worker_starts(server: Cluster, fresh: Session, other: Session) -> None:
    worker = FakeWorker(server, "exec sleep 600")
    fresh.set("opencl.worker_path", worker.path)
    cancel(fresh, other, QUERY)
    fresh.close()
    for pid in worker.pids():
        wait_for_exit(pid)


def test_timeouts_during_a_kernel_build(server: Cluster, fresh: Session) -> None:
    fresh.set("opencl.cache_directory", server.folder / "cache-for-cancel")
    for milliseconds in (5, 50, 300):
        try_within(fresh, milliseconds, QUERY)
    check_device(fresh, NEXT_QUERY)


def test_terminate_while_waiting_for_the_worker(fresh: Session, other: Session) -> None:
    check_device(fresh, QUERY)
    worker = fresh.context()["worker_pid"]
    os.kill(worker, signal.SIGSTOP)
    with running(fresh, QUERY) as query:
        wait_until_active(other, fresh)
        assert other.value(f"SELECT pg_terminate_backend({fresh.pid}, {PROMPTLY * 1000})")
        assert isinstance(query.exception(PROMPTLY), AdminShutdown)
    wait_for_exit(worker)


def test_timeouts_during_maintenance_leave_the_index_whole(db: Session) -> None:
    create_items(db, 40_000)
    for milliseconds in (1, 2, 4, 8, 16, 32, 64):
        db.run(insert_items(1, 5000))
        try_within(db, milliseconds, "SELECT cl_compact('items_cl')")
        try_within(db, milliseconds, "SELECT cl_index_check('items_cl')")
        try_within(db, milliseconds, "SELECT cl_prewarm('items_cl')")
        try_within(db, milliseconds, "REINDEX INDEX items_cl")
    check_index(db)
    check_items(db)


@pytest.mark.parametrize("point", ["seal", "merge"])
def test_terminate_during_maintenance(server: Cluster, db: Session, fresh: Session, point: str) -> None:
    create_items(db)
    db.run(insert_items(5001, 6000))
    with held(server, fresh, "SELECT cl_compact('items_cl')", point) as compaction:
        db.run(f"SELECT pg_terminate_backend({fresh.pid})")
        assert isinstance(compaction.failure(), AdminShutdown)
    check_items(db)
    db.run("SELECT cl_compact('items_cl')")
    check_index(db)
    check_items(db)


@pytest.mark.parametrize("mode", MODES)
def test_queries_errors_and_cancels_leak_nothing(fresh: Session) -> None:
    rng = Random(effort.SEED)
    create_items(fresh, 20_000)
    create_sales(fresh)
    add_undecided_sales(fresh)

    def work(queries: int) -> None:
        for _ in range(queries // 6):
            k = rng.randrange(100)
            fresh.run(f"SELECT id FROM items WHERE k = {k} AND label LIKE '%{k % 10}'")
            fresh.run(f"SELECT label, sum(amount) FROM items WHERE k > {k} GROUP BY label")
            fresh.run(f"SELECT cl_filter(ARRAY[1, {k}, 99], '>', 50)")
            assert fresh.error(f"SELECT 1 / (k - {k}) FROM items WHERE k = {k}").sqlstate == "22012"
            fresh.run(f"SELECT * FROM cl_select(NULL::items, 'k', '=', {k}) LIMIT 1")
            try_within(fresh, 1, f"SELECT id, sum(amount) FROM items WHERE k <> {k} GROUP BY id")

    def group(queries: int) -> None:
        fresh.set("work_mem", "64kB")
        for sql in rng.choices(list(BUFFERED.values()), k=queries // 3):
            with on_device(fresh):
                fresh.run(sql)
            try_within(fresh, rng.randint(1, 3), sql)
            assert fresh.error("SELECT 1 / (count(*) - 10) FROM sales GROUP BY buyer").sqlstate == "22012"

    def usage() -> dict[str, int]:
        check_items(fresh)
        context = fresh.context()
        return {
            "descriptors": fresh.value("SELECT count(*) FROM pg_ls_dir('/proc/self/fd')"),
            "mappings": fresh.value("SELECT pg_read_file('/proc/self/maps')").count("\n"),
            "backend kB": private_kilobytes(fresh.pid),
            "worker kB": private_kilobytes(context["worker_pid"]),
            "resident bytes": context["bytes_resident"],
        }

    usage()
    work(300)
    group(150)
    before = usage()
    work(effort.LEAK_QUERIES)
    group(effort.LEAK_QUERIES // 3)
    after = usage()
    allowance = {"descriptors": 4, "mappings": 20, "backend kB": 8192, "worker kB": 32768, "resident bytes": 2**20}
    assert all(after[name] <= before[name] + allowance[name] for name in before), (before, after)
