"""The queries of an application's dashboards, as analysts, their tools and two ORMs write them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from bench.cases.dashboard import analyst_queries, tenant_queries, tool_queries
from bench.dataset import column_names
from bench.datasets.application import Items, Orders, Users
from bench.datasets.events import Events
from bench.provisioning import Need
from bench.run import Run
from bench.suite.definition import DUCKDB, Subset, Suite, SuiteQuery
from bench.suite.runner import run_suite
from bench.targets import Target

# The index holds two paths into the JSON documents in place of the documents themselves.
_EVENT_KEYS = (
    *(name for name in column_names(Events.columns) if name != "properties"),
    "(properties ->> 'plan')",
    "(properties ->> 'variant')",
)
NEEDS = (
    Need(Events, _EVENT_KEYS, weight=2),
    Need(Users, column_names(Users.columns)),
    Need(Orders, column_names(Orders.columns), key="id", weight=0.15),
    Need(Items, column_names(Items.columns), key="id", weight=0.3),
)

_TIMES = {"latency_percentiles": Target(gpu=10, is_ceiling=True)}


def queries() -> list[SuiteQuery]:
    """The ORMs are imported only here, so that the other cases run without them."""
    from bench.cases.dashboard import django_queries, sqlalchemy_queries

    sources = (analyst_queries, tool_queries, tenant_queries, django_queries, sqlalchemy_queries)
    return [replace(query, time=_TIMES.get(query.name, query.time)) for source in sources for query in source.QUERIES]


@contextmanager
def _in_utc(run: Run) -> Iterator[None]:
    with ExitStack() as stack:
        for engine in (run.opencl, run.postgres, run.duckdb):
            if engine is not None:
                stack.enter_context(engine.settings({"TimeZone": "UTC"}))
        yield


def prepared_queries(run: Run) -> list[SuiteQuery]:
    """The queries, once the function and the policy that they need have been made."""
    run.admin.execute(f"{analyst_queries.POSTGRES_FUNCTION}; {tenant_queries.POLICY}")
    if run.duckdb is not None:
        run.duckdb.execute(analyst_queries.DUCKDB_FUNCTION)
    return queries()


def dashboard(run: Run) -> None:
    for need in NEEDS:
        run.prepare(need)
    chosen = prepared_queries(run)
    names = [query.name for query in chosen]
    suite = Suite(
        chosen,
        [Subset(f"all {len(names)}", names, {DUCKDB: Target(gpu=8)})],
        wholly_on_device=Target(gpu=len(names) - len(names) // 10),
    )
    with _in_utc(run):
        run_suite(run, suite, run.duckdb)
