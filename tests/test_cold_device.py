"""A query does not wait for a cold device if PostgreSQL is quicker, and a loader makes the device ready meanwhile."""

import os
import signal
from threading import Timer

import psycopg
import pytest

from tests.support.cluster import Cluster
from tests.support.cold import COLD, DISTINCT_WORDS, FACTS, TOTALS, connect, scale_costs, uploaded
from tests.support.fake_worker import FakeWorker
from tests.support.oracle import check_answer
from tests.support.plans import analyze, explain
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.workers import MODES, many_sessions, shared_worker, workers

JOIN = "SELECT kind, sum(v) FROM facts JOIN names USING (k) GROUP BY 1"


def await_loader(session: Session, resident: int = 0) -> int:
    """Waits until more than so many bytes are resident and the loader has ended. Returns the bytes."""
    total = "SELECT coalesce(sum(bytes_resident), 0) FROM cl_workers()"
    loaders = "SELECT FROM pg_stat_activity WHERE backend_type IN ('opencl loader', 'opencl autoprewarm')"
    wait_until(lambda: session.value(total) > resident and not session.rows(loaders), "the loader")
    return int(session.value(total))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sql", [TOTALS, JOIN, "SELECT id FROM facts WHERE v < 9000 OR word LIKE '%abcd%'"])
def test_postgresql_answers_and_the_next_query_finds_all_ready(cold: Cluster, mode: str, sql: str) -> None:
    with connect(cold, mode) as session:
        assert analyze(session, sql).fallbacks() == [COLD]
        await_loader(session)
        # The backend sends the rows of a table without an index itself.
        assert uploaded(analyze(session, sql)) < 1000
        check_answer(session, sql)
        assert session.context()["mode"] == mode


def test_only_the_columns_that_are_read_are_loaded_and_then_their_ids(cold: Cluster) -> None:
    """A GPU or many cores number these strings within a millisecond, which a query does not leave to a loader."""
    cold.environment["POCL_MAX_PTHREAD_COUNT"] = "2"
    cold.restart()
    with connect(cold) as session:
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


def test_a_new_connection_uses_a_warm_shared_context_though_its_greeting_is_late(cold: Cluster) -> None:
    with connect(cold, "shared") as first:
        first.run(TOTALS)
    with connect(cold, "shared") as observer, connect(cold, "shared") as session:
        await_loader(observer)
        worker = shared_worker(observer)["pid"]
        os.kill(worker, signal.SIGSTOP)
        Timer(0.3, os.kill, (worker, signal.SIGCONT)).start()
        assert uploaded(analyze(session, TOTALS)) == 0


@pytest.mark.parametrize("setting", ["enable_seqscan = off", "opencl.fallback = off", "seq_page_cost = 10000"])
def test_a_query_waits_if_it_insists_or_if_postgresql_is_slow(cold: Cluster, setting: str) -> None:
    with connect(cold) as session:
        session.run(f"SET {setting}")
        assert uploaded(analyze(session, TOTALS)) > 0


@pytest.mark.parametrize("joined", ["", "JOIN names USING (k)"])
def test_temporary_tables_are_loaded_once_the_fallbacks_have_cost_enough(cold: Cluster, joined: str) -> None:
    with connect(cold) as session:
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


def test_a_loader_gives_up_on_a_worker_that_has_died_unreaped(cold: Cluster) -> None:
    with connect(cold) as session, cold.connect() as observer:
        session.set("opencl.worker_path", FakeWorker(cold, "exit 1").path)
        assert analyze(session, TOTALS).fallbacks() == [COLD]
        loaders = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'opencl loader'"
        wait_until(lambda: observer.value(loaders) == 1, "the loader's start")
        wait_until(lambda: observer.value(loaders) == 0, "the loader's end")


def test_connections_of_one_query_each_learn_that_there_is_no_such_device(cold: Cluster) -> None:
    def is_told() -> bool:
        with connect(cold) as session:
            session.run("SET opencl.device = nonesuch")
            try:
                session.run(TOTALS)
            except psycopg.Error as error:
                return "nonesuch" in str(error)
            return "nonesuch" in str(session.take_notices("WARNING"))

    wait_until(is_told, "the report")


def test_a_withheld_scan_comes_back_after_many_other_plans(cold: Cluster) -> None:
    with connect(cold) as session:
        session.run("PREPARE below AS SELECT bit_xor(id) FROM facts WHERE v < 90000")
        assert not analyze(session, "EXECUTE below").uses_device()
        await_loader(session)
        session.run_each(*(f"EXPLAIN SELECT count(*) FROM facts WHERE k = {k}" for k in range(300)))
        assert uploaded(analyze(session, "EXECUTE below")) == 0


def test_a_cached_plan_does_not_wait_for_a_context_that_has_been_given_back(cold: Cluster) -> None:
    with connect(cold) as session:
        session.run(f"SELECT cl_prewarm('facts_cl'); PREPARE totals AS {TOTALS}")
        assert uploaded(analyze(session, "EXECUTE totals")) == 0
        session.run("SELECT cl_release_context()")
        assert analyze(session, "EXECUTE totals").fallbacks() == [COLD]


@pytest.mark.parametrize("mode", MODES)
def test_a_scan_below_postgresqls_nodes_is_planned_only_once_there_is_a_context(cold: Cluster, mode: str) -> None:
    with connect(cold, mode) as session:
        sql = "SELECT bit_xor(id) FROM facts WHERE v < 90000"
        assert explain(session, sql).uses_device()
        session.run(f"PREPARE below AS {sql}")
        assert not analyze(session, "EXECUTE below").uses_device()
        await_loader(session)
        session.run("EXECUTE below")
        assert uploaded(analyze(session, "EXECUTE below")) == 0


@pytest.mark.parametrize("mode", MODES)
def test_a_start_that_fails_in_the_background_is_reported_by_a_later_query(cold: Cluster, mode: str) -> None:
    cold.settings["opencl.worker_path"] = FakeWorker(cold, "exit 1").path
    cold.restart()
    with connect(cold, mode) as session:
        wait_until(lambda: check_answer(session, TOTALS) and session.take_notices("WARNING"), "the warning")


@pytest.mark.parametrize("preload", ["", "opencl_ext"])
def test_a_shared_context_loads_its_indexes_again_after_a_restart(cold: Cluster, preload: str) -> None:
    cold.settings |= {"opencl.autoprewarm": "on", "opencl.context": "shared", "shared_preload_libraries": preload}
    cold.settings["opencl.cache_directory"] = cold.folder / f"cache_{preload}"
    cold.environment["POCL_CACHE_DIR"] = str(cold.cache / "pocl")
    cold.restart()
    with cold.connect() as session:
        session.run_each(
            TOTALS, "CREATE INDEX doomed ON names USING opencl (k)", "SELECT cl_prewarm('doomed')", "DROP INDEX doomed"
        )
    # This one stands for an index of a dropped database.
    (cold.folder / f"cache_{preload}" / "resident" / "999999-1").touch()
    cold.restart()
    cold.restart()
    if preload:
        wait_until(lambda: list(cold.data.glob("pgsql_tmp_opencl_workers/*/*device*.status")), "the worker")
    with connect(cold, "shared") as session:
        await_loader(session)
        session.run("SET opencl.fallback = off")
        assert uploaded(analyze(session, "SELECT count(*) FROM facts WHERE word LIKE '%abc%' AND v > 0")) == 0
    assert len(list((cold.folder / f"cache_{preload}" / "resident").iterdir())) == 1


def test_the_default_limits_of_many_contexts_fit_the_device_together(cold: Cluster) -> None:
    cold.settings["opencl.max_contexts"] = 10
    cold.restart()
    with many_sessions(cold, 11) as sessions:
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


def test_a_cold_subquery_keeps_postgresqls_plan_whole(cold: Cluster) -> None:
    sql = "SELECT bit_xor(k) FROM names WHERE k NOT IN (SELECT k FROM facts WHERE v < 90000)"
    with connect(cold) as session:
        assert not analyze(session, sql).uses_device()
        await_loader(session)
        assert uploaded(analyze(session, sql)) < 1000
