"""Q6 and Q1 after 1% of the rows, spread evenly, have been updated and not vacuumed."""

from bench.cases.aggregates import q1_query, q6_query
from bench.cases.lineitem import Q1_INDEX, prepare
from bench.comparison import Comparison, compare
from bench.profile import profile
from bench.run import Run
from bench.targets import Target

# An order has four lines on average, so the first line of every 25th order is one row in a hundred.
_UPDATE = "UPDATE lineitem SET l_quantity = l_quantity + 1 WHERE l_orderkey % 25 = 0 AND l_linenumber = 1"


def dirty(run: Run) -> None:
    prepare(run, Q1_INDEX).modify(_UPDATE)
    if run.duckdb is not None:
        run.duckdb.timed(_UPDATE)
    for title, query in (("Q6", q6_query), ("Q1", q1_query)):
        run.report.section(title)
        # Each query sends the device a mask of the rows that its snapshot cannot see.
        medians = compare(run, Comparison(query, over_postgres=Target(gpu=1.5, cpu=3), may_upload=True))
        profile(run, query, medians)
