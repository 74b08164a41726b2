"""A dashboard's query on a logged table while an application writes to it, and what that costs the writers.

`bench.summary.headline` finds these figures by their labels.
"""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from random import Random

from bench.answers import check_identical
from bench.datasets.payments import CHANNELS, MOST_CENTS, REGIONS, Payments
from bench.device import check_warm_runs, read_context
from bench.errors import BenchError
from bench.libpq import Connection
from bench.pgbench import Load, Outcome
from bench.plans import explain
from bench.provisioning import Need
from bench.run import Run
from bench.targets import Target, at_most
from bench.timing import percentile

_INDEX = ("made", "region", "channel", "amount")
NEED = Need(Payments, _INDEX, with_duckdb=False, key="id", is_logged=True)

_CLIENTS = 16
_PAUSE_SECONDS = 0.05
_THROUGHPUT_SECONDS = 6
_INSERT_SECONDS = 15
_ASYNCHRONOUS = {"synchronous_commit": "off"}

_DRAWS = f"""\
\\set region random(0, {REGIONS - 1})
\\set channel random(0, {CHANNELS - 1})
\\set cents random(0, {MOST_CENTS - 1})
"""
_INSERT = """INSERT INTO {table}
    VALUES (nextval('{sequence}'), now(), :region, 'channel ' || :channel::int, :cents::int * 0.01, 'paid in full');
"""
_MIX = """\
\\set id random(1, {rows})
\\set kind random(1, 10)
\\if :kind <= 5
{insert}\\elif :kind <= 9
UPDATE {table} SET amount = :cents::int * 0.01 WHERE id = :id;
\\else
DELETE FROM {table} WHERE id = :id;
\\endif
"""


def _query(random: Random) -> str:
    return f"""
        SELECT region, count(*), sum(amount) FROM payments
        WHERE channel <> 'channel {random.randrange(CHANNELS)}' AND amount > {random.randint(100, 300)}
        GROUP BY region ORDER BY region"""


def _poll(session: Connection, random: Random, pause: float, is_over: Callable[[], bool]) -> list[float]:
    """Runs a query after each pause until `is_over`, and returns the milliseconds of each."""
    before, times = read_context(session), list[float]()
    while not times or not is_over():
        time.sleep(pause)
        times.append(1000 * session.timed(_query(random))[0])
    check_warm_runs(before, read_context(session), len(times), may_upload=True)
    return times


def _poll_under_load(run: Run, session: Connection, load: Load, pause: float) -> tuple[list[float], Outcome]:
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(load.run, run.options)
        return _poll(session, run.random(), pause, outcome.done), outcome.result()


def _check_under_load(run: Run, session: Connection, load: Load) -> None:
    """Under one snapshot, and while the table changes, the device and PostgreSQL must agree."""
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(replace(load, seconds=2).run, run.options)
        time.sleep(0.5)
        sql = _query(run.random())
        session.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        got, scan = session.execute(sql), explain(session, sql, analyze=True).device_scan
        with session.settings({"opencl.enabled": "off"}):
            check_identical(session.execute(sql), got, "the device differs from PostgreSQL on a changing table")
        session.execute("COMMIT")
        outcome.result()
    run.report.note("visibility", scan.get("Visibility", "few pages have changed"))


def _queries(run: Run, session: Connection, mix: Load) -> None:
    report, seconds = run.report, run.options.duration
    report.section("at rest")
    deadline = time.monotonic() + 3 * min(1, run.options.scale)
    at_rest = report.median(
        "query", _poll(session, run.random(), _PAUSE_SECONDS, lambda: time.monotonic() > deadline), "ms"
    )

    rate = 2000 if report.is_gpu else 500
    report.section(f"{rate:,} transactions a second")
    times, outcome = _poll_under_load(run, session, replace(mix, rate=rate, seconds=seconds), _PAUSE_SECONDS)
    report.figure("transactions", outcome.per_second, "/s")
    fifth = max(1, len(times) // 5)
    for label, part in (("first", times[:fifth]), ("last", times[-fifth:])):
        median = report.median(f"query in the {label} fifth", part, "ms", Target(gpu=3, is_ceiling=True))
        report.figure("over its time at rest", median / at_rest, "x", Target(cpu=2, is_ceiling=True))
    report.figure("99% of queries within", percentile(times, 0.99), "ms", Target(gpu=15, is_ceiling=True))
    _check_under_load(run, session, replace(mix, rate=rate))

    report.section(f"{5 * rate:,} transactions a second")
    times, outcome = _poll_under_load(run, session, replace(mix, rate=5 * rate, seconds=seconds // 10), _PAUSE_SECONDS)
    report.figure("transactions", outcome.per_second, "/s")
    report.median("query", times, "ms", Target(gpu=6, is_ceiling=True))
    report.figure("99% of queries within", percentile(times, 0.99), "ms")


def _end_follower(run: Run) -> None:
    is_follower = "backend_type = 'opencl follower' AND datname = current_database()"
    run.admin.execute(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {is_follower}")


def _await_follower(run: Run, session: Connection) -> None:
    deadline = time.monotonic() + run.options.timeout
    while explain(session, _query(run.random()), analyze=True).device_scan.get("Visibility", "").startswith("heap"):
        if time.monotonic() > deadline:
            raise BenchError("no follower has taken up the table")


def _throughput(run: Run, session: Connection, mix: Load) -> None:
    """The order of the runs cancels out a steady drift. A first run, which logs most pages whole, is not counted."""
    replace(mix, seconds=_THROUGHPUT_SECONDS, settings=_ASYNCHRONOUS).run(run.options)
    for title, settings in (("synchronous", {}), ("asynchronous", _ASYNCHRONOUS)):
        run.report.section(f"writers at top speed, with {title} commits")
        load, times = replace(mix, seconds=_THROUGHPUT_SECONDS, settings=settings), list[float]()
        alone, polled = list[float](), list[float]()
        for is_polled in (True, False, False, True, False, True, True, False)[: 2 * run.options.repeats]:
            if is_polled:
                _await_follower(run, session)
                more, outcome = _poll_under_load(run, session, load, min(1, run.options.scale))
                times += more
                polled.append(outcome.per_second)
            else:
                _end_follower(run)
                alone.append(load.run(run.options).per_second)
        run.report.median("with no reader", alone, "/s")
        run.report.median("with a query each second", polled, "/s")
        run.report.figure("share kept", 100 * statistics.mean(polled) / statistics.mean(alone), "%", Target(gpu=95))
        run.report.median("that query", times, "ms")


def _insert_latency(run: Run, sequence: str) -> None:
    """Commits are asynchronous, so that the index's own stalls are not lost among the disk's."""
    run.report.section("single-row inserts into a new table")
    latencies = {}
    for method in ("btree", "opencl"):
        with run.scratch_table("inserts") as table:
            run.admin.execute(f"""
                CREATE TABLE {table} ({Payments.columns});
                CREATE INDEX ON {table} USING {method} ({", ".join(_INDEX)})""")
            run.admin.execute("CHECKPOINT")
            script = _DRAWS + _INSERT.format(table=table, sequence=sequence)
            outcome = Load(script, min(4, run.options.cores), _INSERT_SECONDS, "prepared", _ASYNCHRONOUS).run(
                run.options
            )
        latencies[method] = outcome.milliseconds
        run.report.figure(f"inserts with {method}", len(outcome.milliseconds), "rows")
    for label, share in (("99.9th percentile", 0.999), ("worst", 1.0)):
        times = {method: percentile(samples, share) for method, samples in latencies.items()}
        for method, value in times.items():
            run.report.figure(f"{label} with {method}", value, "ms")
        run.report.figure(f"{label} over a B-tree's", times["opencl"] / times["btree"], "x", at_most(2))


def live(run: Run) -> None:
    if (session := run.opencl) is None:
        return
    for name in ("fsync", "autovacuum"):
        run.report.note(name, run.admin.value(f"SHOW {name}") or "")
    table, rows = run.prepare(NEED), Payments(run.options.scale).rows
    sequence = f"{table.name}_id"
    run.admin.execute(f"""
        COMMENT ON TABLE {table.name} IS NULL;
        ALTER TABLE {table.name} RESET (autovacuum_enabled);
        CREATE SEQUENCE {sequence} START {rows + 1} OWNED BY {table.name}.id""")
    run.admin.execute("CHECKPOINT")
    insert = _INSERT.format(table=table.name, sequence=sequence)
    script = _DRAWS + _MIX.format(table=table.name, rows=rows, insert=insert)
    mix = Load(script, _CLIENTS, 0, "prepared")
    session.execute(_query(run.random()))
    _queries(run, session, mix)
    _throughput(run, session, mix)
    _end_follower(run)
    _insert_latency(run, sequence)
