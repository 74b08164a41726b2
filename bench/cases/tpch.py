"""All 22 queries of TPC-H, on tables with their primary keys and one opencl index on all columns of each."""

from bench.cases.tpch_queries import queries
from bench.dataset import column_names
from bench.datasets.tpch import Customer, Lineitem, Nation, Orders, Part, Partsupp, Region, Supplier
from bench.provisioning import Need
from bench.run import Run
from bench.suite.definition import DUCKDB, POSTGRES, Subset, Suite, SuiteQuery
from bench.suite.runner import run_suite
from bench.targets import Target, at_least

NEEDS = (
    Need(Lineitem, column_names(Lineitem.columns), key="l_orderkey, l_linenumber"),
    Need(Orders, column_names(Orders.columns), key="o_orderkey", weight=0.4),
    Need(Partsupp, column_names(Partsupp.columns), key="ps_partkey, ps_suppkey", weight=0.25),
    *(Need(table, column_names(table.columns)) for table in (Part, Customer, Supplier, Nation, Region)),
)

_EACH = {DUCKDB: Target(gpu=1), POSTGRES: Target(cpu=2)}


def tpch(run: Run) -> None:
    for need in NEEDS:
        run.prepare(need)
    writers = queries(run.options.scale)
    suite = Suite(
        [SuiteQuery(name, write, _EACH) for name, write in writers.items()],
        [Subset("all 22", writers, {DUCKDB: Target(gpu=15, cpu=0.7)})],
        wholly_on_device=at_least(22),
    )
    run_suite(run, suite, run.duckdb)
