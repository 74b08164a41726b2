"""Only a few queries fall back from a cold device at once, and the others wait for it."""

import fcntl
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from tests.support.cluster import Cluster
from tests.support.cold import COLD, DISTINCT_WORDS, TOTALS, connect, scale_costs, uploaded
from tests.support.oracle import check_answer
from tests.support.plans import analyze
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.workers import workers


def begin_query(session: Session, sql: str, factor: float) -> bool:
    """Leaves a query running, as a cursor, and says whether it has used the device."""
    scale_costs(session, factor)
    before = session.launches()
    session.run(f"BEGIN; DECLARE running CURSOR FOR {sql}; FETCH 1 FROM running")
    return session.launches() > before


@pytest.mark.parametrize("ending", ["CLOSE running", "ROLLBACK"])
@pytest.mark.parametrize(
    ("sql", "has_context"),
    [(TOTALS, False), ("SELECT bit_xor(id) FROM facts WHERE v < 90000", False), (DISTINCT_WORDS, True)],
)
def test_only_a_few_queries_fall_back_at_once(cold: Cluster, sql: str, has_context: bool, ending: str) -> None:
    cold.settings["opencl.max_contexts"] = 40
    cold.restart()
    open_context = "SELECT cl_filter(ARRAY[1], '=', 1)"
    with ExitStack() as stack, cold.connect() as observer:
        # The server learns how long a context takes, and is kept from learning better.
        observer.run_each(open_context, "SELECT cl_release_context()")
        [profile] = cold.data.glob("pgsql_tmp_opencl_workers/*/profile-*")
        profile.chmod(0o400)

        def newcomer() -> Session:
            session = stack.enter_context(connect(cold))
            if has_context:
                session.run(open_context)
            return session

        def waits_alone(factor: float) -> bool:
            with newcomer() as session:
                has_waited = begin_query(session, sql, factor)
                session.run_each("ROLLBACK", "SELECT cl_release_context()")
                return has_waited

        # At an eighth of the costs that make one query wait, several together do.
        factor = next(factor for factor in (2.0**power for power in range(-7, 20)) if waits_alone(factor)) / 8
        crowd = [newcomer()]
        while not begin_query(crowd[-1], sql, factor):
            assert len(crowd) < 39, "they have all fallen back"
            crowd.append(newcomer())
        assert len(crowd) > 1
        for session in crowd:
            session.run(ending)
        assert not begin_query(newcomer(), sql, factor), "the queries that have ended still count"


@contextmanager
def crowded(cold: Cluster, session: Session) -> Iterator[None]:
    """Stands in for a crowd, by taking every slot of the queries that fall back."""
    workers(session, "shared")
    [folder] = cold.data.glob("pgsql_tmp_opencl_workers/*")
    with ExitStack() as stack:
        for number in range(200):
            path = folder / f"fallback-{number}.lock"
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
            path.chmod(0o666)
        yield


def test_the_partitions_of_a_query_in_a_crowd_count_together(cold: Cluster) -> None:
    with cold.connect() as session:
        session.run("CREATE TABLE parted (id int, v bigint) PARTITION BY HASH (id)")
        for part in range(32):
            session.run(
                f"CREATE TABLE parted_{part} PARTITION OF parted FOR VALUES WITH (MODULUS 32, REMAINDER {part})"
            )
        session.run("INSERT INTO parted SELECT id, v FROM facts; CREATE INDEX ON parted USING opencl (v)")
        session.run("VACUUM ANALYZE parted")
    cold.restart()
    sql = "SELECT bit_xor(id) FROM parted WHERE v < 90000"
    with connect(cold) as alone, connect(cold) as session:
        assert not begin_query(alone, sql, 16)
        alone.run("ROLLBACK")
        with crowded(cold, session):
            scale_costs(session, 16)
            assert uploaded(analyze(session, sql)) > 0
        session.run("DROP TABLE parted")


def await_queue(cold: Cluster, observer: Session, queued: Session) -> None:
    # Until it has chosen a device, the session is waiting for the list of them.
    wait_until(lambda: list(cold.data.glob("pgsql_tmp_opencl_workers/*/choice-*")), "the choice of a device")
    waiting = f"SELECT FROM pg_stat_activity WHERE pid = {queued.pid} AND wait_event_type = 'Extension'"
    wait_until(lambda: observer.rows(waiting), "the queue")


def test_a_query_in_a_crowd_waits_for_a_slot_that_a_parallel_plan_has(cold: Cluster) -> None:
    cold.settings |= {"max_worker_processes": 1, "max_logical_replication_workers": 0}
    cold.restart()
    with (
        connect(cold, "shared") as session,
        connect(cold) as other,
        cold.connect() as observer,
        crowded(cold, session),
        ThreadPoolExecutor(2) as pool,
    ):
        other.run(
            """SET max_parallel_workers_per_gather = 1;
               SELECT set_config(name, 'on', false) FROM pg_settings
               WHERE name IN ('force_parallel_mode', 'debug_parallel_query')"""
        )
        sleeper = pool.submit(other.error, "SELECT pg_sleep(100)")
        parallel = "SELECT FROM pg_stat_activity WHERE backend_type = 'parallel worker'"
        wait_until(lambda: observer.rows(parallel), "the parallel worker")
        scale_costs(session, 8)
        session.run("SET max_parallel_workers_per_gather = 1; SET parallel_setup_cost = 0")
        queued = pool.submit(analyze, session, TOTALS)
        await_queue(cold, observer, session)
        observer.run(f"SELECT pg_cancel_backend({other.pid})")
        assert sleeper.result().sqlstate == "57014"
        assert uploaded(queued.result()) > 0


def test_a_crowd_without_worker_slots_falls_back_in_turn_and_holds_nobody_up(cold: Cluster) -> None:
    cold.settings["max_worker_processes"] = 0
    cold.restart()
    with connect(cold, "shared") as session, connect(cold, "shared") as other, ThreadPoolExecutor(1) as pool:
        scale_costs(session, 8)
        other.run("SET enable_seqscan = off")
        with crowded(cold, session):
            queued = pool.submit(analyze, session, TOTALS)
            await_queue(cold, other, session)
            check_answer(other, TOTALS)
            assert other.take_notices("WARNING") and not queued.done()
        assert queued.result().fallbacks() == [COLD]
        assert not list(cold.data.glob("pgsql_tmp_opencl_workers/*/failed-*"))


def test_a_failed_query_of_a_crowd_does_not_make_later_ones_wait(cold: Cluster) -> None:
    with connect(cold) as session:
        scale_costs(session, 8)
        session.run("BEGIN; SAVEPOINT before")
        with crowded(cold, session):
            session.error("SELECT bit_xor(id) FROM facts WHERE v < 90000 AND 1 / (pg_backend_pid() * 0) = 1")
        session.run("ROLLBACK TO before; SELECT cl_release_context()")
        assert analyze(session, TOTALS).fallbacks() == [COLD]


@pytest.fixture
def stuck(cold: Cluster) -> Iterator[Session]:
    """A session in a crowd that can start no worker."""
    cold.settings["max_worker_processes"] = 0
    cold.restart()
    with connect(cold, "shared") as session, crowded(cold, session):
        scale_costs(session, 8)
        yield session


@pytest.mark.parametrize("setting", ["statement_timeout", "transaction_timeout"])
def test_the_queue_leaves_a_query_most_of_its_timeout(stuck: Session, setting: str) -> None:
    if not stuck.rows("SELECT FROM pg_settings WHERE name = %s", [setting]):
        pytest.skip(f"this PostgreSQL has no {setting}")
    stuck.set(setting, "4500ms")
    assert analyze(stuck, TOTALS).fallbacks() == [COLD]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_a_session_queues_in_vain_only_once(cold: Cluster, stuck: Session, is_cancelled: bool) -> None:
    with cold.connect() as observer, ThreadPoolExecutor(1) as pool:
        first = pool.submit(stuck.error if is_cancelled else stuck.run, TOTALS)
        await_queue(cold, observer, stuck)
        if is_cancelled:
            observer.run(f"SELECT pg_cancel_backend({stuck.pid})")
        first.result()
        # Another queue would outlast this.
        assert pool.submit(analyze, stuck, TOTALS).result(timeout=4.5).fallbacks() == [COLD]
