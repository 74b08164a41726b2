"""Selects all columns of about one row in 85,000."""

from random import Random

from bench.cases.lineitem import Q6_INDEX, prepare
from bench.comparison import Comparison, compare
from bench.profile import first_query, profile
from bench.run import Run
from bench.targets import Target, at_most

_WARM_UP_ROUNDS = 10


def _query(random: Random) -> str:
    price = random.randint(45_000, 55_000)
    return f"""
        SELECT * FROM lineitem
        WHERE l_extendedprice BETWEEN {price} AND {price + 10} AND l_discount = 0.0{random.randint(1, 9)}"""


def _warm_connection(run: Run) -> None:
    """Times a connection's early queries, and runs on until they have stopped getting quicker.

    Without huge pages, a backend takes a page fault when it first touches each part of shared buffers, and at
    first nearly every row is in a new part.
    """
    if run.opencl is None:
        return
    random = Random(-run.options.seed)
    queries = [_query(random) for _ in range(1 + _WARM_UP_ROUNDS * run.options.repeats)]
    milliseconds = [1000 * run.opencl.timed(sql)[0] for sql in queries][1:]
    run.report.median("opencl_ext, a connection's early queries", milliseconds[: run.options.repeats], "ms")


def select(run: Run) -> None:
    prepare(run, Q6_INDEX)
    _warm_connection(run)
    medians = compare(
        run, Comparison(_query, over_postgres=Target(gpu=200, cpu=50), over_duckdb=Target(gpu=5, cpu=1.5))
    )
    profile(run, _query, medians)
    first_query(run, _query, medians, at_most(1))
