"""Checks the planner's choice for each query of the suites: against PostgreSQL alone, warm and on a new connection."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace

from bench.cases import dashboard, lineitem, ssb, ssb_queries, sweep, tpch, tpch_queries, weblog
from bench.cases.hazard_queries import QUERIES as HAZARDS
from bench.dataset import column_names
from bench.datasets.shipments import Shipments
from bench.errors import BenchError, CancelledError
from bench.libpq import Connection
from bench.plans import Plan, explain
from bench.provisioning import Need
from bench.report import markdown_table, number
from bench.run import Run
from bench.sessions import connect
from bench.suite.definition import SuiteQuery
from bench.targets import at_most

# A query counts as slower once it takes more than this factor of PostgreSQL's time, plus these milliseconds.
_FACTOR, _GRACE = 1.2, 2
# A query counts as missed if the device would be so many times as quick.
_WORTHWHILE = 3
# Each time is the least of a few runs, since noise only adds time. A query that seems slower gets all the runs.
_MOST_RUNS, _SECONDS_OF_RUNS = 5, 0.3
_MOST_LOADS = 3
_FORCING = {f"enable_{scan}": "off" for scan in ("seqscan", "indexscan", "bitmapscan")}
_COLUMNS = ("PostgreSQL", "warm", "forced", "PostgreSQL, new", "new", "PostgreSQL's cost", "cost", "plan")


@dataclass(frozen=True)
class _Workload:
    needs: Sequence[Need]
    btrees: Sequence[str]
    queries: Callable[[Run], Sequence[SuiteQuery]]


def _fixed(queries: Mapping[str, str]) -> list[SuiteQuery]:
    def query(name: str, sql: str) -> SuiteQuery:
        return SuiteQuery(name, lambda _: sql)

    return [query(name, sql) for name, sql in queries.items()]


_WORKLOADS = {
    "hazards": _Workload(
        [Need(Shipments, column_names(Shipments.columns)[:-1], key="id")],
        ["shipments (sent)", "shipments (customer)"],
        lambda _: _fixed(HAZARDS),
    ),
    "sweep": _Workload([lineitem.need(lineitem.Q6_INDEX)], ["lineitem (l_shipdate)"], sweep.queries),
    "tpch": _Workload(
        tpch.NEEDS,
        ["lineitem (l_partkey, l_suppkey)", "lineitem (l_shipdate)", "orders (o_custkey)", "orders (o_orderdate)"],
        lambda run: [SuiteQuery(name, write) for name, write in tpch_queries.queries(run.options.scale).items()],
    ),
    "ssb": _Workload(
        ssb.NEEDS,
        ["lineorder (lo_orderdate)", "lineorder (lo_partkey)", "lineorder (lo_custkey)"],
        lambda _: [SuiteQuery(name, write) for name, write in ssb_queries.QUERIES.items()],
    ),
    "weblog": _Workload([weblog.NEED], ["weblog (site_id, viewed_on)", "weblog (user_id)"], weblog.queries),
    "dashboard": _Workload(
        dashboard.NEEDS, ["app_events (received_at)", "app_events (user_id)"], dashboard.prepared_queries
    ),
}


@contextmanager
def _btrees(run: Run, definitions: Sequence[str]) -> Iterator[None]:
    names = [f"choices_btree_{position}" for position in range(len(definitions))]
    drop = f"DROP INDEX IF EXISTS {', '.join(names)}"
    run.admin.execute(drop)
    try:
        for name, definition in zip(names, definitions, strict=True):
            run.admin.execute(f"CREATE INDEX {name} ON {definition}")
        yield
    finally:
        run.admin.execute(drop)


class _Choice:
    """Measures one query. A time is infinite if the query was cut off."""

    def __init__(self, run: Run, sessions: tuple[Connection, Connection], query: SuiteQuery) -> None:
        self._run = run
        self._opencl, self._postgres = sessions
        self._sql = query.write(run.random())
        limit = str(round(1000 * run.options.cutoff))
        self._settings = {"TimeZone": "UTC", "statement_timeout": limit, **query.settings}

    def _time(self, session: Connection) -> float:
        try:
            return 1000 * session.timed(self._sql)[0]
        except CancelledError:
            return float("inf")
        finally:
            # A time-out that comes as a query ends cancels the next statement instead.
            with suppress(CancelledError):
                session.execute("SELECT")

    def _time_new_connection(self, is_enabled: bool) -> float:
        settings = {"opencl.enabled": "on" if is_enabled else "off"}
        settings |= {"opencl.device": self._run.options.device} if self._run.options.device else {}
        with closing(connect(self._run.options, settings)) as session, session.settings(self._settings):
            milliseconds = self._time(session)
        self._await_loaders()
        return milliseconds

    def _await_loaders(self) -> None:
        time.sleep(0.01)
        while self._run.admin.integer("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'opencl loader'"):
            time.sleep(0.01)

    def _warm_plan(self) -> Plan:
        """Runs the query as a user would, until the device no longer counts as cold. Returns its plan then."""
        plan = explain(self._opencl, self._sql)
        for _ in range(_MOST_LOADS if plan.uses_device else 0):
            try:
                plan = explain(self._opencl, self._sql, analyze=True, timing=False)
            except CancelledError:
                break
            if not plan.values("Fallback"):
                break
            self._await_loaders()
        return plan

    @staticmethod
    def _compare(opencl: Callable[[], float], plain: Callable[[], float]) -> tuple[float, float]:
        times = [(opencl(), plain())]
        while True:
            best, best_plain = (min(side) for side in zip(*times, strict=True))
            is_cheap = sum(map(sum, times)) < 1000 * _SECONDS_OF_RUNS
            if len(times) == _MOST_RUNS or not (is_cheap or _is_slower(best, best_plain)):
                return best, best_plain
            times.append((opencl(), plain()))

    def measure(self) -> dict[str, float | str]:
        with ExitStack() as stack:
            for session in (self._opencl, self._postgres):
                stack.enter_context(session.settings(self._settings))
            plan, plain = self._warm_plan(), explain(self._postgres, self._sql)
            warm, postgres = self._compare(lambda: self._time(self._opencl), lambda: self._time(self._postgres))
            row: dict[str, float | str] = {"warm": warm, "PostgreSQL": postgres}
            row |= {"cost": plan.cost, "PostgreSQL's cost": plain.cost}
            row["plan"] = "; ".join(plan.values("Fallback")) or ("device" if plan.uses_device else "PostgreSQL's")
            if not plan.uses_device and postgres > _GRACE:
                with self._opencl.settings(_FORCING):
                    if self._warm_plan().uses_device:
                        row["forced"] = min(self._time(self._opencl), self._time(self._opencl))
        if postgres < float("inf"):
            row["new"], row["PostgreSQL, new"] = self._compare(
                lambda: self._time_new_connection(True), lambda: self._time_new_connection(False)
            )
        return row


def _is_slower(opencl: float, postgres: float) -> bool:
    return opencl > _FACTOR * postgres + _GRACE


def _excess(row: Mapping[str, float | str], greater: str, less: str) -> float:
    return float(row[greater]) - float(row[less])


def _report(run: Run, rows: Mapping[str, Mapping[str, float | str]]) -> None:
    def pairs(column: str, other: str) -> dict[str, tuple[float, float]]:
        return {name: (float(row[column]), float(row[other])) for name, row in rows.items() if column in row}

    verdicts = {
        "slower when warm": [name for name, times in pairs("warm", "PostgreSQL").items() if _is_slower(*times)],
        "slower on a new connection": [
            name for name, times in pairs("new", "PostgreSQL, new").items() if _is_slower(*times)
        ],
        "left to PostgreSQL, though the device is worthwhile": [
            name for name, (forced, warm) in pairs("forced", "warm").items() if _WORTHWHILE * forced < warm
        ],
    }
    for label, names in verdicts.items():
        run.report.figure(label, len(names), f"of {len(rows)}", at_most(0))
        if names:
            run.report.note("these are", ", ".join(names))
    chosen = [row for row in rows.values() if row["plan"] == "device" and row["PostgreSQL"] != float("inf")]
    savings = [(_excess(row, "PostgreSQL", "warm"), _excess(row, "PostgreSQL's cost", "cost")) for row in chosen]
    if units := [1000 * measured / estimated for measured, estimated in savings if estimated > 0]:
        run.report.median("time saved for each unit of cost saved", units, "us")
    cells = [[name, *(_cell(row.get(column)) for column in _COLUMNS)] for name, row in rows.items()]
    print(f"\n{markdown_table(['Query', *_COLUMNS], cells)}", flush=True)


def _cell(value: float | str | None) -> str:
    return "cut off" if value == float("inf") else number(value) if isinstance(value, float) else value or ""


def choices(run: Run) -> None:
    """`--only` takes the names of workloads, or of their queries as `workload.query`."""
    if run.opencl is None or run.postgres is None:
        raise BenchError("this case compares the engines opencl and postgres")
    only = [name.partition(".") for name in run.options.only]
    if unknown := {workload for workload, _, _ in only} - _WORKLOADS.keys():
        raise BenchError(f'no workload is named "{unknown.pop()}"; there are {", ".join(_WORKLOADS)}')
    for title, workload in _WORKLOADS.items():
        wanted = {query for name, _, query in only if name == title} if only else {""}
        if not wanted:
            continue
        run.report.section(title)
        needs = [replace(need, with_duckdb=False) for need in workload.needs]
        run.provisioner.provide(needs)
        for need in needs:
            run.table(need)
        queries = [query for query in workload.queries(run) if wanted & {"", query.name}]
        with _btrees(run, workload.btrees):
            _report(run, {query.name: _Choice(run, (run.opencl, run.postgres), query).measure() for query in queries})
