"""The figures that the README leads with: whole suites, with the queries that they lose, and the live table."""

from dataclasses import dataclass
from typing import Any, Self

from bench.cases.ssb_queries import QUERIES as SSB_QUERIES
from bench.datasets.payments import Payments
from bench.suite.definition import DUCKDB, OPENCL, PEERS, Subset
from bench.suite.results import Mean, QueryResult, SpeedUp, Time, mean
from bench.summary.files import Results, Section

_TITLES = {"tpch": "TPC-H", "ssb": "Star Schema Benchmark", "weblog": "Web log", "dashboard": "Dashboards"}


@dataclass(frozen=True)
class SuiteSummary:
    """`size` counts all the suite's queries. Those that failed or were not run are not among the `queries`."""

    title: str
    size: int
    queries: list[QueryResult]
    mean: Mean

    @property
    def extent(self) -> str:
        measured = len(self.queries)
        return f"{measured} queries" if measured == self.size else f"{measured} of {self.size} queries"

    @property
    def over_duckdb(self) -> dict[str, SpeedUp]:
        """The speed-up of each query that DuckDB ran."""
        return {query.name: query.speed_ups[DUCKDB] for query in self.queries if DUCKDB in query.speed_ups}

    @property
    def losses(self) -> list[tuple[str, SpeedUp]]:
        """The queries that DuckDB wins, each with DuckDB's speed-up over opencl_ext, the greatest first."""
        shared = [query for query in self.queries if query.name in self.over_duckdb]
        found = [(query.name, SpeedUp.of(query.times[DUCKDB], query.times[OPENCL])) for query in shared]
        return sorted((loss for loss in found if loss[1].factor > 1), key=lambda loss: -loss[1].factor)


@dataclass(frozen=True)
class LivePhase:
    """The query's milliseconds under one load. `p99` is the 99th percentile, if it was measured."""

    title: str
    median: float
    p99: float | None


@dataclass(frozen=True)
class Live:
    """`kept` is the percentage of their top throughput that writers keep beside a reader, by kind of commit."""

    rows: int
    phases: list[LivePhase]
    kept: dict[str, float]

    @property
    def title(self) -> str:
        rows = f"{self.rows / 1e6:g} million" if self.rows >= 1e6 else f"{self.rows:,}"
        return f"A GROUP BY over {rows} rows"

    @property
    def cost_to_writers(self) -> str:
        shares = " and ".join(f"{percent:.0f}% with {commits}" for commits, percent in self.kept.items())
        return shares and f"Top write throughput with a reader: {shares}."


@dataclass(frozen=True)
class Headline:
    title: str
    scale: float
    suites: list[SuiteSummary]
    live: Live | None

    @classmethod
    def of(cls, results: Results) -> Self:
        suites = [found for name in _TITLES if (found := _suite(name, results))]
        return cls(results.title, results.scale, suites, _live(results))

    @property
    def parts(self) -> int:
        return len(self.suites) + (self.live is not None)


def _suite(name: str, results: Results) -> SuiteSummary | None:
    if name in results.suites:
        size, queries = _suite_queries(results.suites[name])
    elif name == "ssb":
        size, queries = len(SSB_QUERIES), _ssb_queries(results.cases.get(name, {}))
    else:
        return None
    queries = [query for query in queries if OPENCL in query.times]
    found = mean(Subset(name, [query.name for query in queries]), queries)
    return SuiteSummary(_TITLES[name], size, queries, found) if found else None


def _suite_queries(suite: dict[str, Any]) -> tuple[int, list[QueryResult]]:
    """Returns the suite's size and its queries. The title of its whole mean, such as "all 22", gives the size."""
    sizes = [int(words[1]) for found in suite["means"] if (words := found["title"].split())[0] == "all"]
    queries = [
        QueryResult(query["name"], {engine: Time(**time) for engine, time in query["times"].items()})
        for query in suite["queries"]
        if query["failure"] is None
    ]
    return max(sizes, default=len(queries)), queries


def _ssb_queries(sections: dict[str, Section]) -> list[QueryResult]:
    """The case `ssb` has no record under `suites`. It reports a section of figures for each query."""

    def times(section: Section) -> dict[str, Time]:
        return {engine: Time(section[engine, "ms"]) for engine in (OPENCL, *PEERS) if (engine, "ms") in section}

    return [QueryResult(name, times(sections[name])) for name in SSB_QUERIES if name in sections]


def _live(results: Results) -> Live | None:
    """Of a long phase it takes the last fifth, when the most rows have changed. Rates are the ones reached."""
    phases, kept = [], {}
    for title, section in results.cases.get("live", {}).items():
        if median := section.get(("query in the last fifth", "ms")) or section.get(("query", "ms")):
            rate = section.get(("transactions", "/s"))
            load = "At rest" if rate is None else f"{float(f'{rate:.2g}'):,.0f} writes a second"
            phases.append(LivePhase(load, median, section.get(("99% of queries within", "ms"))))
        if ("share kept", "%") in section:
            kept[title.rpartition("with ")[2]] = section["share kept", "%"]
    return Live(Payments(results.scale).rows, phases, kept) if phases else None
