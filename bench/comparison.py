"""Runs the same queries through each engine, checks the answers, and reports medians and ratios."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random

from bench.answers import check_close, check_identical, check_typed
from bench.device import check_warm_runs, read_context
from bench.libpq import Connection
from bench.run import Run
from bench.targets import NO_TARGET, Target
from bench.timing import Batch, Pace, time_batch, warm_up

Query = Callable[[Random], str]

WARM_UPS = 3


@dataclass(frozen=True)
class Comparison:
    """One query to time on each engine, and its targets.

    `query` writes the SQL with fresh constants. If the other engines need different SQL, `plain_query` writes that from
    the same random draws.
    """

    query: Query
    plain_query: Query | None = None
    over_postgres: Target = NO_TARGET
    over_duckdb: Target = NO_TARGET
    milliseconds: Target = NO_TARGET
    with_duckdb: bool = True
    may_upload: bool = False
    float_columns: tuple[int, ...] = ()
    needs_device: bool = True
    most_repeats: int | None = None
    pace: Pace = field(default_factory=Pace)


def draw(run: Run, query: Query, count: int) -> list[str]:
    random = run.random()
    return [query(random) for _ in range(count)]


def compare(run: Run, comparison: Comparison) -> dict[str, float]:
    """Returns each engine's median, in milliseconds."""
    count = WARM_UPS + min(run.options.repeats, comparison.most_repeats or run.options.repeats)
    plain_queries = draw(run, comparison.plain_query or comparison.query, count)
    batches = {}
    if run.opencl is not None:
        batches["opencl_ext"] = time_device(run, run.opencl, draw(run, comparison.query, count), comparison)
    batches |= time_plain(run, plain_queries, comparison)
    check_answers(batches, plain_queries[WARM_UPS:], comparison.float_columns)

    targets = {"opencl_ext": comparison.milliseconds}
    medians = {
        name: run.report.median(name, batch.milliseconds, "ms", targets.get(name, NO_TARGET))
        for name, batch in batches.items()
    }
    report_speed_ups(run, medians, comparison.over_postgres, comparison.over_duckdb)
    return medians


def report_speed_ups(run: Run, times: dict[str, float], over_postgres: Target, over_duckdb: Target) -> None:
    for name, target in (("PostgreSQL", over_postgres), ("DuckDB", over_duckdb)):
        if {name, "opencl_ext"} <= times.keys():
            run.report.figure(f"speed-up over {name}", times[name] / times["opencl_ext"], "x", target)


def check_answers(batches: dict[str, Batch], queries: list[str], float_columns: tuple[int, ...] = ()) -> None:
    """Compares every two engines on the queries that both of them ran."""
    for (name, batch), (peer, peer_batch) in itertools.combinations(batches.items(), 2):
        for sql, answer, peer_answer in zip(queries, batch.answers, peer_batch.answers, strict=False):
            what = f"{name} differs from {peer} on {' '.join(sql.split())}"
            if peer == "DuckDB":
                check_typed(peer_answer, answer, what)
            elif float_columns:
                check_close(peer_answer, answer, what, float_columns)
            else:
                check_identical(peer_answer, answer, what)


def time_plain(run: Run, queries: list[str], comparison: Comparison) -> dict[str, Batch]:
    """Times the engines other than opencl_ext. Here and in `time_device` the first WARM_UPS queries are not timed.

    PostgreSQL gets no warm-up: its data is in shared buffers, and its workers are new for each query.
    """
    batches = {}
    if run.postgres is not None:
        batches["PostgreSQL"] = time_batch(run.postgres, queries[WARM_UPS:], comparison.pace, run.options.query_budget)
    if run.duckdb is not None and comparison.with_duckdb:
        warm_up(run.duckdb, queries[:WARM_UPS])
        batches["DuckDB"] = time_batch(run.duckdb, queries[WARM_UPS:], comparison.pace, run.options.query_budget)
    return batches


def time_device(run: Run, session: Connection, queries: list[str], comparison: Comparison) -> Batch:
    # The first query uploads the columns, so its time says nothing of how slow the others will be.
    session.execute(queries[0])
    warm_up(session, queries[1:WARM_UPS])
    before = read_context(session)
    batch = time_batch(session, queries[WARM_UPS:], comparison.pace, run.options.query_budget)
    after = read_context(session)
    if comparison.needs_device:
        check_warm_runs(before, after, len(batch.answers), comparison.may_upload)
    if comparison.may_upload:
        uploaded = after.bytes_uploaded - before.bytes_uploaded
        run.report.figure("uploaded by each query", uploaded / len(batch.answers) / 1e6, "MB")
    return batch
