"""The Star Schema Benchmark, on data derived from TPC-H's: each query, and the geometric mean."""

from statistics import geometric_mean

from bench.cases.ssb_queries import QUERIES
from bench.comparison import Comparison, report_speed_ups
from bench.datasets.ssb import Customers, Dates, Lineorder, Parts, Suppliers
from bench.errors import BenchError
from bench.provisioning import Need
from bench.pushdown import compare_pushdown, joins
from bench.run import Run
from bench.targets import Target
from bench.timing import Pace

_MEAN = "geometric mean"

_KEYS = ("lo_orderdate", "lo_custkey", "lo_suppkey", "lo_partkey")
NEEDS = (
    Need(Lineorder, (*_KEYS, "lo_quantity", "lo_discount", "lo_extendedprice", "lo_revenue", "lo_supplycost")),
    Need(Dates),
    Need(Customers, ("c_custkey", "c_region", "c_nation", "c_city")),
    Need(Suppliers, ("s_suppkey", "s_region", "s_nation", "s_city")),
    Need(Parts, ("p_partkey", "p_mfgr", "p_category", "p_brand1")),
)

_PACE = Pace(seconds=0.5)


def ssb(run: Run) -> None:
    for need in NEEDS:
        run.prepare(need)
    results = []
    for name, query in QUERIES.items():
        run.report.section(name)
        try:
            comparison = Comparison(query, pace=_PACE, most_repeats=21)
            results.append(compare_pushdown(run, comparison, joins(*query.flight.dimensions)))
        except BenchError as error:
            run.report.failure(str(error))
    if len(results) < len(QUERIES):
        raise BenchError(f"{len(QUERIES) - len(results)} of the queries failed")

    run.report.section(_MEAN)
    means = {engine: geometric_mean(medians[engine] for medians in results) for engine in results[0]}
    for engine, mean in means.items():
        run.report.figure(engine, mean, "ms")
    report_speed_ups(run, means, over_postgres=Target(gpu=20), over_duckdb=Target(gpu=15))
