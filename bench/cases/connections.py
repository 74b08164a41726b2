"""Q6 from many connections: through the shared worker, and all at once with default settings."""

import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing

from bench.answers import check_identical
from bench.cases.aggregates import Q6_SCRIPT, q6_query
from bench.cases.lineitem import Q6_INDEX, prepare
from bench.comparison import draw
from bench.device import read_context, read_memory, release_context
from bench.engines import Rows
from bench.errors import BenchError
from bench.libpq import Connection
from bench.pgbench import Load
from bench.run import Run
from bench.sessions import connect, connect_with, device_settings
from bench.targets import NO_TARGET, Target

_CLIENTS = 64
_CROWD = 200
_MAX_CONNECTIONS = 220
_CHECKED_QUERIES = 8
_SAMPLE_SECONDS = 0.05

Answers = dict[str, Rows]


def _shared_settings(run: Run) -> dict[str, str]:
    return {**device_settings(run.options), "opencl.context": "shared"}


def _check(answers: Answers, sql: str, rows: Rows) -> None:
    check_identical(answers[sql], rows, f"opencl_ext differs from PostgreSQL on {' '.join(sql.split())}")


def _worker_figure(observer: Connection, column: str, pid: int) -> int:
    figure = observer.value(f"SELECT {column} FROM cl_workers() WHERE pid = {pid} AND mode = 'shared'")
    if figure is None:
        raise BenchError(f"the shared worker, process {pid}, is gone")
    return int(figure)


def _under_load(run: Run, observer: Connection, load: Load, rate: Target, latency: Target) -> int:
    """Returns the most device memory that the shared worker was seen to hold."""
    pid = read_context(observer).worker_pid
    launches = _worker_figure(observer, "kernel_launches", pid)
    peak = 0
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(load.run, run.options)
        while not running.done():
            wait([running], _SAMPLE_SECONDS)
            peak = max(peak, _worker_figure(observer, "bytes_allocated", pid))
    outcome = running.result()
    times = sorted(outcome.milliseconds)
    run.report.figure("throughput", outcome.per_second, "q/s", rate)
    run.report.figure("median latency", statistics.median(times), "ms")
    run.report.figure("99% within", times[len(times) * 99 // 100], "ms", latency)
    run.report.figure("device memory", peak / 1e6, "MB")
    if (launches := _worker_figure(observer, "kernel_launches", pid) - launches) < len(times):
        raise BenchError(f"{len(times)} queries launched only {launches} kernels; on a small table, try --force-device")
    return peak


def _throughput(run: Run, observer: Connection) -> None:
    settings = _shared_settings(run)
    run.report.section("1 connection, shared mode")
    alone = _under_load(run, observer, Load(Q6_SCRIPT, 1, seconds=3, settings=settings), NO_TARGET, NO_TARGET)
    run.report.section(f"{_CLIENTS} connections, shared mode")
    load = Load(Q6_SCRIPT, _CLIENTS, seconds=10, settings=settings)
    together = _under_load(run, observer, load, Target(gpu=10_000), Target(gpu=50, is_ceiling=True))
    run.report.figure("device memory over one connection's", together / alone, "x", Target(gpu=1.2, is_ceiling=True))


def _first_queries(run: Run, observer: Connection, answers: Answers) -> None:
    run.report.section("new connections, shared mode")
    pid = read_context(observer).worker_pid
    samples = []
    for sql in answers:
        launches = _worker_figure(observer, "kernel_launches", pid)
        with closing(connect_with(_shared_settings(run))) as session:
            seconds, rows = session.timed(sql)
        _check(answers, sql, rows)
        if _worker_figure(observer, "kernel_launches", pid) == launches:
            raise BenchError("a new connection's first query did not use the shared worker")
        samples.append(1000 * seconds)
    run.report.median("first query", samples, "ms", Target(gpu=20, is_ceiling=True))


def _crowd(run: Run, answers: Answers) -> None:
    """Any error or wrong answer fails the case."""
    run.report.section(f"{_CROWD} connections at once, default settings")
    queries = list(answers)
    search_path = run.admin.value("SHOW search_path")
    start = threading.Barrier(_CROWD)

    def ask(number: int, session: Connection) -> None:
        sql = queries[number % len(queries)]
        start.wait()
        _check(answers, sql, session.execute(sql))

    with ExitStack() as stack:
        sessions = [stack.enter_context(closing(connect_with(device_settings(run.options)))) for _ in range(_CROWD)]
        started = time.perf_counter()
        with ThreadPoolExecutor(_CROWD) as pool:
            list(pool.map(ask, range(_CROWD), sessions))
        run.report.figure("until the last right answer", time.perf_counter() - started, "s")
        mode = f"SET search_path = {search_path}; SELECT mode FROM cl_context()"
        modes = Counter(session.value(mode) or "none" for session in sessions)
    run.report.note("contexts", ", ".join(f"{count} {name}" for name, count in modes.most_common()))
    if modes["none"] == _CROWD:
        raise BenchError("no connection used the device")


def connections(run: Run) -> None:
    if run.opencl is None:
        return
    if (allowed := run.admin.integer("SHOW max_connections")) < _MAX_CONNECTIONS:
        raise BenchError(f"this case needs a server with max_connections of {_MAX_CONNECTIONS} or more, not {allowed}")
    index = prepare(run, Q6_INDEX, with_duckdb=False).index_name("opencl")
    release_context(run.opencl)
    answers: Answers = {sql: run.admin.execute(sql) for sql in draw(run, q6_query, _CHECKED_QUERIES)}
    with closing(connect(run.options, _shared_settings(run))) as observer:
        observer.execute(f"SELECT cl_prewarm('{index}')")
        for sql in answers:
            _check(answers, sql, observer.execute(sql))
        run.report.figure("resident in the shared worker", read_memory(observer).resident / 1e6, "MB")
        _throughput(run, observer)
        _first_queries(run, observer, answers)
    _crowd(run, answers)
