"""43 queries of web analytics on one wide table, with one opencl index on all its columns."""

import re

from bench.cases.weblog_queries import QUERIES, writer
from bench.dataset import column_names
from bench.datasets.weblog import Weblog
from bench.provisioning import Need
from bench.run import Run
from bench.suite.definition import DUCKDB, POSTGRES, Subset, Suite, SuiteQuery
from bench.suite.runner import run_suite
from bench.targets import NO_TARGET, Target, at_most

NEED = Need(Weblog, column_names(Weblog.columns))

_MOSTLY_DISTINCT_STRING = re.compile(r"\b(url|referrer|title|search_phrase)\b")
WITHOUT_DISTINCT_STRINGS = [name for name, sql in QUERIES.items() if not _MOSTLY_DISTINCT_STRING.search(sql)]

# On a GPU: the distinct users, the top users, the count under LIKE, the top of a unique key, and the top URLs.
_MILLISECONDS = {"q5": 5, "q16": 5, "q21": 5, "q33": 12, "q34": 10}


def _query(name: str, dataset: Weblog) -> SuiteQuery:
    speed_ups = {DUCKDB: Target(gpu=1), POSTGRES: Target(cpu=4 if name in WITHOUT_DISTINCT_STRINGS else 2)}
    time = Target(gpu=_MILLISECONDS[name], is_ceiling=True) if name in _MILLISECONDS else NO_TARGET
    return SuiteQuery(name, writer(QUERIES[name], dataset), speed_ups, time)


def queries(run: Run) -> list[SuiteQuery]:
    return [_query(name, Weblog(run.options.scale)) for name in QUERIES]


def weblog(run: Run) -> None:
    table = run.prepare(NEED)
    if run.opencl is not None:
        run.report.figure("index over heap", 100 * table.index_bytes("opencl") / table.heap_bytes(), "%", at_most(40))
    plain = WITHOUT_DISTINCT_STRINGS
    suite = Suite(
        queries(run),
        [
            Subset(f"the {len(plain)} that read no mostly-distinct string", plain, {DUCKDB: Target(gpu=12, cpu=1)}),
            Subset(f"all {len(QUERIES)}", QUERIES, {DUCKDB: Target(gpu=20, cpu=1)}),
        ],
    )
    run_suite(run, suite, run.duckdb)
