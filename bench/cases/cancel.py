"""Measures how long a statement goes on after statement_timeout, at worst, in each phase of the extension's work."""

import time
import uuid
from contextlib import closing, suppress
from dataclasses import dataclass

from bench.device import read_context
from bench.errors import BenchError, CancelledError
from bench.libpq import Connection, literal
from bench.run import Run
from bench.sessions import connect, enable_device
from bench.targets import at_most

# Nearly a full segment, the largest unit of work, with room to merge a few more rows into it.
_MOST_ROWS = 1_040_000
_FEWEST_ROWS = 100_000
_FIRST_TIMEOUT_MS = 3
_GROWTH = 1.4
# A phase may spend this long on its attempts.
_PHASE_SECONDS = 2.5

# A memory limit below the context's current use evicts all its columns.
_EVICT = "SET opencl.memory_limit = '1MB'; SELECT cl_filter(ARRAY[1, 2], '>', 1); RESET opencl.memory_limit"


@dataclass(frozen=True)
class _Phase:
    """`first` runs once, and `each` before every attempt."""

    name: str
    sql: str
    first: str = "SELECT"
    each: str = "SELECT"
    is_planned: bool = False


def _insert(table: str, rows: int) -> str:
    return f"""
        INSERT INTO {table} SELECT g, hashint8extended(g, 0), 'label ' || g % 50000 FROM generate_series(1, {rows}) g"""


def _phases(table: str, rows: int) -> list[_Phase]:
    index = f"{table}_opencl"
    prewarm = f"SELECT cl_prewarm('{index}')"
    no_cache = literal(f"pgsql_tmp_opencl/cancel-{uuid.uuid4().hex}")
    return [
        _Phase("index build", f"REINDEX INDEX {index}"),
        _Phase("cl_index_check", f"SELECT cl_index_check('{index}')"),
        _Phase("upload", prewarm, each=_EVICT),
        _Phase(
            "scan",
            f"SELECT count(label || id) FROM {table} WHERE wide > 0 AND label LIKE '%1%'",
            first=prewarm,
            is_planned=True,
        ),
        _Phase(
            "aggregate",
            f"SELECT label, sum(wide) FROM {table} WHERE id > 5 GROUP BY label ORDER BY 2 LIMIT 1",
            is_planned=True,
        ),
        _Phase("sketching", prewarm, first=f"ALTER INDEX {index} SET (device_bits = 12)", each=_EVICT),
        _Phase("cl_compact that merges", f"SELECT cl_compact('{index}')", first=_insert(table, 10)),
        _Phase("VACUUM that merges", f"VACUUM {table}", first=f"DELETE FROM {table} WHERE id % 3 = 0"),
        _Phase("insert that seals", _insert(table, min(rows, 200_000))),
        _Phase(
            "kernel build",
            "SELECT cl_filter(ARRAY[1, 2], '>', 1)",
            first=f"SELECT cl_release_context(); SET opencl.cache_directory = {no_cache}",
        ),
    ]


def _overrun(session: Connection, sql: str, timeout_ms: int) -> tuple[float, bool]:
    """The milliseconds that the statement took beyond its timeout, and whether it was cancelled."""
    session.execute(f"SET statement_timeout = {timeout_ms}")
    started, cancelled = time.perf_counter(), False
    try:
        session.execute(sql)
    except CancelledError:
        cancelled = True
    overrun = 1000 * (time.perf_counter() - started) - timeout_ms
    while True:
        # The timeout holds for this statement too.
        with suppress(CancelledError):
            session.execute("RESET statement_timeout")
            return max(overrun, 0), cancelled


def _measure(run: Run, session: Connection, phase: _Phase) -> None:
    """Lengthens the timeout with each attempt, until the statement finishes before it."""
    session.execute(phase.first)
    timeout_ms, overruns, cancelled = _FIRST_TIMEOUT_MS, [], True
    deadline = time.monotonic() + _PHASE_SECONDS * min(1.0, 10 * run.options.scale)
    while cancelled and time.monotonic() < deadline:
        session.execute(phase.each)
        overrun, cancelled = _overrun(session, phase.sql, timeout_ms)
        overruns.append(overrun)
        timeout_ms = round(timeout_ms * _GROWTH) + 1
    run.report.figure(f"{phase.name}, worst of {len(overruns)}", max(overruns), "ms", at_most(200))


def cancel(run: Run) -> None:
    if run.opencl is None:
        return
    rows = max(_FEWEST_ROWS, round(_MOST_ROWS * min(1.0, run.options.scale)))
    settings = {"maintenance_work_mem": "1GB", "opencl.context": "backend", "opencl.fallback": "off"}
    with run.scratch_table("cancel") as table, closing(connect(run.options, settings)) as session:
        enable_device(session, run.options)
        session.execute(f"""
            SET enable_seqscan = off;
            CREATE UNLOGGED TABLE {table} (id integer, wide bigint, label text) WITH (autovacuum_enabled = off);
            {_insert(table, rows)};
            CREATE INDEX cancel_opencl ON {table} USING opencl (id, wide, label);
            {_EVICT}""")
        session.execute(f"VACUUM ANALYZE {table}")
        for phase in _phases(table, rows):
            if phase.is_planned:
                _check_on_device(session, phase.sql)
            _measure(run, session, phase)


def _check_on_device(session: Connection, sql: str) -> None:
    before = read_context(session).kernel_launches
    session.execute(sql)
    if read_context(session).kernel_launches == before:
        raise BenchError(f"no kernel was launched for {sql}")
