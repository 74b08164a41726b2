"""Runs a suite's queries in turn, and reports the means, what ran where, and the losses."""

from collections.abc import Sequence

import duckdb

from bench.bounds import Bound
from bench.engines import DuckDB
from bench.errors import BenchError
from bench.report import Report
from bench.run import Run
from bench.suite.definition import DUCKDB, Subset, Suite, SuiteQuery
from bench.suite.measurement import Measurement
from bench.suite.render import render
from bench.suite.results import QueryResult, as_json, mean, names_at
from bench.suite.where import Placement
from bench.targets import NO_TARGET


def run_suite(run: Run, suite: Suite, peer: DuckDB | None) -> None:
    """A query that fails does not stop the others, but fails the case at the end."""
    results: list[QueryResult] = []
    for query in _chosen(suite, run.options.only):
        run.report.section(query.name)
        try:
            results.append(Measurement(run, query, peer, suite.is_portable).take())
        except (BenchError, duckdb.Error) as error:
            run.report.failure(str(error))
            results.append(QueryResult(query.name, failure=str(error)))
        run.report.suite(as_json(suite.subsets, results))
        if not all(session.is_alive for session in (run.admin, run.opencl, run.postgres) if session):
            raise BenchError(f"a connection was lost in {query.name}")

    subsets = [*suite.subsets, *_subset_for_duckdb(results)]
    for subset in subsets:
        _report_mean(run.report, subset, results)
    if run.opencl is not None:
        run.report.section("what ran where")
        for place in Placement:
            is_judged = place is Placement.WHOLLY and len(results) == len(suite.queries)
            target = suite.wholly_on_device if is_judged else NO_TARGET
            run.report.figure(place, len(names_at(place, results)), "", target)
    record = as_json(subsets, results)
    run.report.suite(record)
    print(f"\n{render(record)}", flush=True)
    if failed := [result.name for result in results if result.failure is not None]:
        raise BenchError(f"failed queries: {', '.join(failed)}")


def _chosen(suite: Suite, only: Sequence[str]) -> list[SuiteQuery]:
    names = [query.name for query in suite.queries]
    if unknown := [name for name in only if name not in names]:
        raise BenchError(f'no query is named "{unknown[0]}"; there are {", ".join(names)}')
    return [query for query in suite.queries if query.name in (only or names)]


def _subset_for_duckdb(results: Sequence[QueryResult]) -> list[Subset]:
    """Where DuckDB was left out of some queries, the others get a mean of their own."""
    names = [result.name for result in results if DUCKDB in result.times]
    is_partial = 0 < len(names) < sum(result.failure is None for result in results)
    return [Subset(f"the {len(names)} that DuckDB ran", names)] if is_partial else []


def _report_mean(report: Report, subset: Subset, results: Sequence[QueryResult]) -> None:
    """The targets apply only if every query of the subset was measured."""
    if (found := mean(subset, results)) is None:
        return
    report.section(f"geometric mean, {found.title}")
    for engine, time in found.times.items():
        report.figure(engine, time.milliseconds, "ms", bound=Bound.of_time(time.timed_out))
    targets = subset.speed_ups if len(found.queries) == len(subset.names) else {}
    for peer, speed_up in found.speed_ups.items():
        report.figure(f"speed-up over {peer}", speed_up.factor, "x", targets.get(peer, NO_TARGET), speed_up.bound)
