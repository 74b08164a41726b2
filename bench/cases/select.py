"""All columns of about one row in 85,000."""

from random import Random

from bench.cases.lineitem import Q6_INDEX, prepare
from bench.comparison import Comparison, compare
from bench.profile import first_query, profile
from bench.run import Run
from bench.targets import Target, at_most


def _query(random: Random) -> str:
    price = random.randint(45_000, 55_000)
    return f"""
        SELECT * FROM lineitem
        WHERE l_extendedprice BETWEEN {price} AND {price + 10} AND l_discount = 0.0{random.randint(1, 9)}"""


def select(run: Run) -> None:
    prepare(run, Q6_INDEX)
    medians = compare(
        run, Comparison(_query, over_postgres=Target(gpu=200, cpu=50), over_duckdb=Target(gpu=5, cpu=1.5))
    )
    profile(run, _query, medians)
    first_query(run, _query, medians, at_most(1))
