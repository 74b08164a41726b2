"""A query does not wait for a cold device if PostgreSQL is quicker, and a loader makes the device ready meanwhile."""

import fcntl
import os
import signal
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Thread, Timer

import psycopg
import pytest

from tests.support.cluster import Cluster
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import check_answer
from tests.support.plans import Plan, analyze, explain
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.workers import MODES, many_sessions, shared_worker, workers

COLD = "the device is not ready yet, and PostgreSQL is quicker than waiting for it"
TOTALS = "SELECT k, sum(v) FROM facts WHERE id > 5 GROUP BY k"
JOIN = "SELECT kind, sum(v) FROM facts JOIN names USING (k) GROUP BY 1"
DISTINCT_WORDS = "SELECT count(DISTINCT word) FROM facts"
FACTS = "AS SELECT g AS id, g % 100 AS k, g * 7919::bigint AS v, md5(g::text) AS word FROM generate_series(1, 150000) g"


@pytest.fixture(scope="module")
def built(cache: Path) -> Iterator[Cluster]:
    with Cluster(cache, {"max_parallel_workers_per_gather": 0}) as cluster:
        cluster.create()
        with cluster.connect() as session:
            session.run_each(
                f"""CREATE TABLE facts {FACTS}; CREATE INDEX facts_cl ON facts USING opencl (id, k, v, word);
                    CREATE TABLE names AS SELECT g AS k, g % 3 AS kind FROM generate_series(0, 99) g""",
                "VACUUM ANALYZE",
                "SELECT cl_prewarm('facts_cl')",
            )
        yield cluster
        assert cluster.new_trouble() == []


@pytest.fixture
def cluster(built: Cluster) -> Iterator[Cluster]:
    settings = dict(built.settings)
    built.restart()
    yield built
    built.settings = settings


def connect(cluster: Cluster, mode: str = "backend") -> Session:
    session = cluster.connect()
    session.run(f"SET enable_seqscan = on; SET opencl.context = {mode}")
    return session


def scale_costs(session: Session, factor: float) -> None:
    for name, default in (("seq_page_cost", 1), ("cpu_tuple_cost", 0.01), ("cpu_operator_cost", 0.0025)):
        session.set(name, default * factor)


def await_loader(session: Session, resident: int = 0) -> int:
    """Waits until more than so many bytes are resident and the loader has ended. Returns the bytes."""
    total = "SELECT coalesce(sum(bytes_resident), 0) FROM cl_workers()"
    loaders = "SELECT FROM pg_stat_activity WHERE backend_type IN ('opencl loader', 'opencl autoprewarm')"
    wait_until(lambda: session.value(total) > resident and not session.rows(loaders), "the loader")
    return int(session.value(total))


def uploaded(plan: Plan) -> int:
    assert plan.uses_device() and not plan.fallbacks(), plan
    return sum(node.get("Bytes Uploaded", 0) for node in plan.nodes())


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sql", [TOTALS, JOIN, "SELECT id FROM facts WHERE v < 9000 OR word LIKE '%abcd%'"])
def test_postgresql_answers_and_the_next_query_finds_all_ready(cluster: Cluster, mode: str, sql: str) -> None:
    with connect(cluster, mode) as session:
        assert analyze(session, sql).fallbacks() == [COLD]
        await_loader(session)
        # The backend sends the rows of a table without an index itself.
        assert uploaded(analyze(session, sql)) < 1000
        check_answer(session, sql)
        assert session.context()["mode"] == mode


def test_only_the_columns_that_are_read_are_loaded_and_then_their_ids(cluster: Cluster) -> None:
    """A GPU numbers these strings within a millisecond, which a query does not leave to a loader."""
    with connect(cluster) as session:
        session.set("opencl.device", "cpu")
        session.run_each("SELECT cl_filter(ARRAY[1], '=', 1)", "SELECT cl_release_context()")
        session.run(TOTALS)
        resident = await_loader(session)
        assert resident < 150_000 * 10
        # PostgreSQL's plan now seems too quick to wait for anything.
        scale_costs(session, 1 / 20)
        sql = DISTINCT_WORDS
        assert analyze(session, sql).fallbacks() == [COLD]
        resident = await_loader(session, resident)
        launches = [session.launches()]
        for _ in range(2):
            assert uploaded(analyze(session, sql)) == 0
            launches.append(session.launches())
        assert launches[1] - launches[0] == launches[2] - launches[1], "the first query has numbered the strings"
        check_answer(session, sql)


def test_a_new_connection_uses_a_warm_shared_context_though_its_greeting_is_late(cluster: Cluster) -> None:
    with connect(cluster, "shared") as first:
        first.run(TOTALS)
    with connect(cluster, "shared") as observer, connect(cluster, "shared") as session:
        await_loader(observer)
        worker = shared_worker(observer)["pid"]
        os.kill(worker, signal.SIGSTOP)
        Timer(0.3, os.kill, (worker, signal.SIGCONT)).start()
        assert uploaded(analyze(session, TOTALS)) == 0


@pytest.mark.parametrize("setting", ["enable_seqscan = off", "opencl.fallback = off", "seq_page_cost = 10000"])
def test_a_query_waits_if_it_insists_or_if_postgresql_is_slow(cluster: Cluster, setting: str) -> None:
    with connect(cluster) as session:
        session.run(f"SET {setting}")
        assert uploaded(analyze(session, TOTALS)) > 0


@pytest.mark.parametrize("joined", ["", "JOIN names USING (k)"])
def test_temporary_tables_are_loaded_once_the_fallbacks_have_cost_enough(cluster: Cluster, joined: str) -> None:
    with connect(cluster) as session:
        queries = ["SELECT count(*) FROM facts WHERE k < 50"]
        for table in ("facts", "others"):
            session.run(f"CREATE TEMP TABLE {table} {FACTS}; CREATE INDEX ON {table} USING opencl (k, word)")
            session.run(f"VACUUM ANALYZE {table}")
            queries.append(f"SELECT count(*) FROM {table} {joined} WHERE word LIKE '%abc%'")
        session.run("SELECT cl_filter(ARRAY[1], '=', 1)")

        def fallbacks() -> list[list[str]]:
            return [analyze(session, sql).fallbacks() for sql in queries]

        assert fallbacks()[1:] == [[COLD], [COLD]]
        assert any(fallbacks() == [[], [], []] for _ in range(30))


def test_a_loader_gives_up_on_a_worker_that_has_died_unreaped(cluster: Cluster) -> None:
    with connect(cluster) as session, cluster.connect() as observer:
        session.set("opencl.worker_path", FakeWorker(cluster, "exit 1").path)
        assert analyze(session, TOTALS).fallbacks() == [COLD]
        loaders = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'opencl loader'"
        wait_until(lambda: observer.value(loaders) == 1, "the loader's start")
        wait_until(lambda: observer.value(loaders) == 0, "the loader's end")


def test_connections_of_one_query_each_learn_that_there_is_no_such_device(cluster: Cluster) -> None:
    def is_told() -> bool:
        with connect(cluster) as session:
            session.run("SET opencl.device = nonesuch")
            try:
                session.run(TOTALS)
            except psycopg.Error as error:
                return "nonesuch" in str(error)
            return "nonesuch" in str(session.take_notices("WARNING"))

    wait_until(is_told, "the report")


def test_a_withheld_scan_comes_back_after_many_other_plans(cluster: Cluster) -> None:
    with connect(cluster) as session:
        session.run("PREPARE below AS SELECT bit_xor(id) FROM facts WHERE v < 90000")
        assert not analyze(session, "EXECUTE below").uses_device()
        await_loader(session)
        session.run_each(*(f"EXPLAIN SELECT count(*) FROM facts WHERE k = {k}" for k in range(300)))
        assert uploaded(analyze(session, "EXECUTE below")) == 0


def test_a_cached_plan_does_not_wait_for_a_context_that_has_been_given_back(cluster: Cluster) -> None:
    with connect(cluster) as session:
        session.run(f"SELECT cl_prewarm('facts_cl'); PREPARE totals AS {TOTALS}")
        assert uploaded(analyze(session, "EXECUTE totals")) == 0
        session.run("SELECT cl_release_context()")
        assert analyze(session, "EXECUTE totals").fallbacks() == [COLD]


@pytest.mark.parametrize("mode", MODES)
def test_a_scan_below_postgresqls_nodes_is_planned_only_once_there_is_a_context(cluster: Cluster, mode: str) -> None:
    with connect(cluster, mode) as session:
        sql = "SELECT bit_xor(id) FROM facts WHERE v < 90000"
        assert explain(session, sql).uses_device()
        session.run(f"PREPARE below AS {sql}")
        assert not analyze(session, "EXECUTE below").uses_device()
        await_loader(session)
        session.run("EXECUTE below")
        assert uploaded(analyze(session, "EXECUTE below")) == 0


@pytest.mark.parametrize("mode", MODES)
def test_a_start_that_fails_in_the_background_is_reported_by_a_later_query(cluster: Cluster, mode: str) -> None:
    cluster.settings["opencl.worker_path"] = FakeWorker(cluster, "exit 1").path
    cluster.restart()
    with connect(cluster, mode) as session:
        wait_until(lambda: check_answer(session, TOTALS) and session.take_notices("WARNING"), "the warning")


@pytest.mark.parametrize("preload", ["", "opencl_ext"])
def test_a_shared_context_loads_its_indexes_again_after_a_restart(cluster: Cluster, preload: str) -> None:
    cluster.settings |= {"opencl.autoprewarm": "on", "opencl.context": "shared", "shared_preload_libraries": preload}
    cluster.settings["opencl.cache_directory"] = cluster.folder / f"cache_{preload}"
    cluster.environment["POCL_CACHE_DIR"] = str(cluster.cache / "pocl")
    cluster.restart()
    with cluster.connect() as session:
        session.run_each(
            TOTALS, "CREATE INDEX doomed ON names USING opencl (k)", "SELECT cl_prewarm('doomed')", "DROP INDEX doomed"
        )
    # This one stands for an index of a dropped database.
    (cluster.folder / f"cache_{preload}" / "resident" / "999999-1").touch()
    cluster.restart()
    cluster.restart()
    if preload:
        wait_until(lambda: list(cluster.data.glob("pgsql_tmp_opencl_workers/*/*device*.status")), "the worker")
    with connect(cluster, "shared") as session:
        await_loader(session)
        session.run("SET opencl.fallback = off")
        assert uploaded(analyze(session, "SELECT count(*) FROM facts WHERE word LIKE '%abc%' AND v > 0")) == 0
    assert len(list((cluster.folder / f"cache_{preload}" / "resident").iterdir())) == 1


def test_the_default_limits_of_many_contexts_fit_the_device_together(cluster: Cluster) -> None:
    cluster.settings["opencl.max_contexts"] = 10
    cluster.restart()
    with many_sessions(cluster, 11) as sessions:
        for session in sessions:
            session.run("SELECT cl_filter(ARRAY[1], '=', 1)")
        first = sessions[0].context()
        address = (first["platform"], first["device"])
        memory = sessions[0].value(
            "SELECT global_memory FROM cl_device_info() WHERE (platform, device) = (%s, %s)", address
        )
        limits = [session.context()["memory_limit"] for session in sessions]
        assert len(workers(sessions[0], "shared")) == 1
        assert limits[0] in (memory // 2, memory // 8) and min(limits) >= memory // 44 and sum(limits) <= memory


def test_a_cold_subquery_keeps_postgresqls_plan_whole(cluster: Cluster) -> None:
    sql = "SELECT bit_xor(k) FROM names WHERE k NOT IN (SELECT k FROM facts WHERE v < 90000)"
    with connect(cluster) as session:
        assert not analyze(session, sql).uses_device()
        await_loader(session)
        assert uploaded(analyze(session, sql)) < 1000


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
def test_only_a_few_queries_fall_back_at_once(cluster: Cluster, sql: str, has_context: bool, ending: str) -> None:
    cluster.settings["opencl.max_contexts"] = 40
    cluster.restart()
    open_context = "SELECT cl_filter(ARRAY[1], '=', 1)"
    with ExitStack() as stack, cluster.connect() as observer:
        # The server learns how long a context takes, and is kept from learning better.
        observer.run_each(open_context, "SELECT cl_release_context()")
        [profile] = cluster.data.glob("pgsql_tmp_opencl_workers/*/profile-*")
        profile.chmod(0o400)

        def newcomer() -> Session:
            session = stack.enter_context(connect(cluster))
            if has_context:
                session.run(open_context)
            return session

        def waits_alone(factor: float) -> bool:
            with newcomer() as session:
                has_waited = begin_query(session, sql, factor)
                session.run_each("ROLLBACK", "SELECT cl_release_context()")
                return has_waited

        # At an eighth of the costs that make one query wait, several together do.
        factor = next(factor for factor in (2.0**power for power in range(-7, 12)) if waits_alone(factor)) / 8
        crowd = [newcomer()]
        while not begin_query(crowd[-1], sql, factor):
            assert len(crowd) < 39, "they have all fallen back"
            crowd.append(newcomer())
        assert len(crowd) > 1
        for session in crowd:
            session.run(ending)
        assert not begin_query(newcomer(), sql, factor), "the queries that have ended still count"


@contextmanager
def crowded(cluster: Cluster, session: Session) -> Iterator[None]:
    """Stands in for a crowd, by taking every slot of the queries that fall back."""
    workers(session, "shared")
    [folder] = cluster.data.glob("pgsql_tmp_opencl_workers/*")
    with ExitStack() as stack:
        for number in range(200):
            path = folder / f"fallback-{number}.lock"
            fcntl.flock(stack.enter_context(path.open("a")), fcntl.LOCK_EX)
            path.chmod(0o666)
        yield


def test_the_partitions_of_a_query_in_a_crowd_count_together(cluster: Cluster) -> None:
    with cluster.connect() as session:
        session.run("CREATE TABLE parted (id int, v bigint) PARTITION BY HASH (id)")
        for part in range(32):
            session.run(
                f"CREATE TABLE parted_{part} PARTITION OF parted FOR VALUES WITH (MODULUS 32, REMAINDER {part})"
            )
        session.run("INSERT INTO parted SELECT id, v FROM facts; CREATE INDEX ON parted USING opencl (v)")
        session.run("VACUUM ANALYZE parted")
    cluster.restart()
    sql = "SELECT bit_xor(id) FROM parted WHERE v < 90000"
    with connect(cluster) as alone, connect(cluster) as session:
        assert not begin_query(alone, sql, 16)
        alone.run("ROLLBACK")
        with crowded(cluster, session):
            scale_costs(session, 16)
            assert uploaded(analyze(session, sql)) > 0


def test_a_query_in_a_crowd_waits_for_a_slot_that_a_parallel_plan_has(cluster: Cluster) -> None:
    cluster.settings |= {"max_worker_processes": 1, "max_logical_replication_workers": 0}
    cluster.restart()
    with connect(cluster, "shared") as session, connect(cluster) as other, crowded(cluster, session):
        other.run(
            """SET max_parallel_workers_per_gather = 1;
               SELECT set_config(name, 'on', false) FROM pg_settings
               WHERE name IN ('force_parallel_mode', 'debug_parallel_query')"""
        )
        sleeper = Thread(target=other.run, args=("SELECT pg_sleep(2)",))
        sleeper.start()
        parallel = "SELECT FROM pg_stat_activity WHERE backend_type = 'parallel worker'"
        wait_until(lambda: session.rows(parallel), "the parallel worker")
        scale_costs(session, 8)
        session.run("SET max_parallel_workers_per_gather = 1; SET parallel_setup_cost = 0")
        assert uploaded(analyze(session, TOTALS)) > 0
        sleeper.join()


def test_a_crowd_without_worker_slots_falls_back_in_turn_and_holds_nobody_up(cluster: Cluster) -> None:
    cluster.settings["max_worker_processes"] = 0
    cluster.restart()
    with connect(cluster, "shared") as session, connect(cluster, "shared") as other, ThreadPoolExecutor(1) as pool:
        scale_costs(session, 8)
        other.run("SET enable_seqscan = off")
        with crowded(cluster, session):
            queued = pool.submit(analyze, session, TOTALS)
            waiting = f"SELECT FROM pg_stat_activity WHERE pid = {session.pid} AND wait_event_type = 'Extension'"
            wait_until(lambda: other.rows(waiting), "the queue")
            check_answer(other, TOTALS)
            assert other.take_notices("WARNING") and not queued.done()
        assert queued.result().fallbacks() == [COLD]
        assert not list(cluster.data.glob("pgsql_tmp_opencl_workers/*/failed-*"))


def test_a_failed_query_of_a_crowd_does_not_make_later_ones_wait(cluster: Cluster) -> None:
    with connect(cluster) as session:
        scale_costs(session, 8)
        session.run("BEGIN; SAVEPOINT before")
        with crowded(cluster, session):
            session.error("SELECT bit_xor(id) FROM facts WHERE v < 90000 AND 1 / (pg_backend_pid() * 0) = 1")
        session.run("ROLLBACK TO before; SELECT cl_release_context()")
        assert analyze(session, TOTALS).fallbacks() == [COLD]


def test_a_session_queues_in_vain_only_once(cluster: Cluster) -> None:
    cluster.settings["max_worker_processes"] = 0
    cluster.restart()
    with connect(cluster, "shared") as session, crowded(cluster, session):
        scale_costs(session, 8)
        assert analyze(session, TOTALS).fallbacks() == [COLD]
        # Another queue would outlast this.
        session.set("statement_timeout", "4900ms")
        assert analyze(session, TOTALS).fallbacks() == [COLD]
