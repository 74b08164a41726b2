"""All columns of the ten dearest line items of one year and ship mode."""

from random import Random

from bench.cases.filters import SHIP_MODES
from bench.cases.lineitem import RANKING_INDEX, prepare
from bench.comparison import Comparison
from bench.pushdown import compare_pushdown, limit
from bench.run import Run
from bench.targets import Target


def _query(random: Random) -> str:
    """The item's key breaks ties, so that all engines must give the same rows."""
    start = f"date '{random.randint(1993, 1997)}-{random.randint(1, 12):02}-01'"
    return f"""
        SELECT * FROM lineitem
        WHERE l_shipdate >= {start} AND l_shipdate < {start} + interval '1' year
          AND l_shipmode = '{random.choice(SHIP_MODES)}'
        ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber LIMIT 10"""


def top_ten(run: Run) -> None:
    prepare(run, RANKING_INDEX)
    compare_pushdown(run, Comparison(_query, over_postgres=Target(gpu=200), over_duckdb=Target(gpu=5)), limit)
