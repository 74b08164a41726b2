"""The shared worker's clients do not disturb each other, and outlive it."""

import os
import signal
import time
from contextlib import suppress

import pytest
from psycopg.errors import AdminShutdown, QueryCanceled

from tests.support.background import Step, repeating, running, wait_until_active
from tests.support.cluster import Cluster, NewCluster
from tests.support.hashes import create_hashes
from tests.support.oracle import assert_same, check_device, expected, on_device
from tests.support.pauses import held
from tests.support.plans import SCAN, analyze
from tests.support.processes import status, wait_for_exit, wait_until
from tests.support.session import Session
from tests.support.workers import all_at_once, many_sessions, shared_worker

SHORT = "SELECT zone, sum(fare) FROM trips WHERE tip > 5 GROUP BY zone"
SUMS = "SELECT count(*), sum(a), max(b) FROM {} WHERE a > b"
ENDLESS = "SELECT sum((SELECT count(*) FROM hashes WHERE a > g AND b < g)) FROM generate_series(1, 1000000) g"


@pytest.fixture
def mode() -> str:
    return "shared"


def asking(oracle: Session, sql: str) -> Step:
    answer = expected(oracle, sql)

    def step(session: Session) -> None:
        with on_device(session):
            assert_same(session.answer(sql), answer)

    return step


def test_short_queries_pass_a_long_one(db: Session, other: Session) -> None:
    create_hashes(db, "hashes", 200_000, "ab")
    ask = asking(db, SHORT)
    ask(db)
    with running(other, ENDLESS) as long:
        wait_until_active(db, other)
        for _ in range(20):
            ask(db)
        assert not long.done()
    assert isinstance(long.exception(), QueryCanceled)


def test_a_client_that_stands_still_in_mid_query_holds_up_no_other(
    server: Cluster, db: Session, other: Session
) -> None:
    create_hashes(db, "hashes", 50_000, "ab")
    sql = SUMS.format("hashes")
    with held(server, other, sql, "deletions") as query:
        check_device(db, SHORT)
        assert_same(check_device(db, sql), query.finish())


def test_backends_that_need_the_same_segments_upload_them_once(server: Cluster, db: Session) -> None:
    create_hashes(db, "hashes", 300_000, "ab")
    with many_sessions(server, 6) as sessions:
        for session in sessions:
            check_device(session, SHORT)
        plans = all_at_once(sessions, lambda session: analyze(session, SUMS.format("hashes")))
    one_copy = db.value("SELECT sum(device_bytes)::bigint FROM cl_index_info('hashes_cl')")
    assert sum(plan.one(SCAN)["Bytes Uploaded"] for plan in plans) == pytest.approx(one_copy, rel=0.02)
    check_device(db, SUMS.format("hashes"))


@pytest.mark.parametrize("end", ["pg_cancel_backend", "pg_terminate_backend"])
def test_a_client_ended_in_an_upload_or_a_scan_disturbs_no_other(server: Cluster, db: Session, end: str) -> None:
    create_hashes(db, "hashes", 100_000, "ab")
    check_device(db, SHORT)
    worker = shared_worker(db)["pid"]
    with repeating(server, asking(db, SHORT)):
        for milliseconds in (0, 1, 2, 4, 8, 16, 32):
            db.run("REINDEX INDEX hashes_cl")
            with server.connect() as victim:
                check_device(victim, SHORT)
                with running(victim, ENDLESS) as query:
                    wait_until_active(db, victim)
                    time.sleep(milliseconds / 1000)
                    db.run(f"SELECT {end}({victim.pid})")
                    with suppress(QueryCanceled, AdminShutdown):
                        query.result(60)
            check_device(db, SUMS.format("hashes"))
    assert shared_worker(db)["pid"] == worker


def test_eviction_spares_what_running_queries_use(new_cluster: NewCluster) -> None:
    """Each table fits the limit alone, and no two do."""
    cluster = new_cluster({"opencl.context": "shared", "opencl.memory_limit": "4MB"})
    cluster.create()
    with cluster.connect() as session:
        tables = ("first", "second", "third")
        for table in tables:
            create_hashes(session, table, 140_000 + 1000 * tables.index(table), "ab")
        with repeating(cluster, *(asking(session, SUMS.format(table)) for table in tables)) as rounds:
            wait_until(lambda: min(rounds) >= 15, "every client to be served many times", 60)
        worker = shared_worker(session)
    assert worker["evictions"] > 0
    assert worker["bytes_allocated"] <= 4 * 2**20


def test_when_the_worker_dies_queries_fall_back_and_the_next_starts_another(server: Cluster, db: Session) -> None:
    want = check_device(db, SHORT)
    worker = shared_worker(db)["pid"]
    with many_sessions(server, 2) as (first, second):
        for session in (first, second):
            check_device(session, SHORT)
        os.kill(worker, signal.SIGSTOP)
        with running(first, SHORT) as one, running(second, SHORT) as another:
            try:
                for session in (first, second):
                    wait_until_active(db, session)
                time.sleep(0.1)
            finally:
                os.kill(worker, signal.SIGKILL)
            for query in (one, another):
                assert_same(query.result(), want)
        assert len(first.take_notices("WARNING")) == len(second.take_notices("WARNING")) == 1

        wait_for_exit(worker)
        with server.connect() as late:
            check_device(late, SHORT)
        wait_until(lambda: not analyze(first, SHORT).fallbacks(), "the back-off to end")
        assert first.context()["worker_pid"] == shared_worker(first)["pid"] != worker
    check_device(db, SHORT)


def test_terminating_the_background_worker_ends_the_worker(db: Session) -> None:
    check_device(db, SHORT)
    worker = shared_worker(db)["pid"]
    assert db.value(f"SELECT pg_terminate_backend({status(worker)['PPid']})")
    wait_for_exit(worker)
    check_device(db, SHORT)
    assert shared_worker(db)["pid"] != worker


def test_a_client_waits_only_for_its_own_commands(server: Cluster, db: Session) -> None:
    """The others never let the device's queue become empty."""
    create_hashes(db, "large", 1_000_000, "ab")
    db.run("""CREATE TABLE words AS SELECT g AS id, md5(g::text) AS word FROM generate_series(1, 20000) g;
              CREATE INDEX ON words USING opencl (id, word)""")
    busy = "SELECT sum(a % 1000 / (b % 7 + 8)) FROM large WHERE a % 13 > b % 11"
    check_device(db, busy)
    launches = shared_worker(db)["kernel_launches"]
    with repeating(server, *[lambda session: session.run(busy)] * 4):
        wait_until(lambda: shared_worker(db)["kernel_launches"] > launches + 8, "the other clients")
        check_device(db, "SELECT count(*) FROM words WHERE word LIKE '%abc%'")
        check_device(db, "SELECT word, sum(id) FROM words GROUP BY word ORDER BY 2 DESC LIMIT 3")
