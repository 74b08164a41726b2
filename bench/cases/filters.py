"""The lineitem conditions of TPC-H Q12 and Q19: text IN lists, OR groups, and one column against another."""

from random import Random

from bench.cases.lineitem import SHIPPING_INDEX, prepare
from bench.comparison import Comparison, Query, compare
from bench.profile import profile
from bench.run import Run
from bench.targets import Target, at_most

SHIP_MODES = ("REG AIR", "AIR", "RAIL", "SHIP", "TRUCK", "MAIL", "FOB")


def _q12_query(random: Random) -> str:
    first, second = random.sample(SHIP_MODES, 2)
    year = random.randint(1993, 1997)
    return f"""
        SELECT count(*) FROM lineitem
        WHERE l_shipmode IN ('{first}', '{second}') AND l_commitdate < l_receiptdate AND l_shipdate < l_commitdate
          AND l_receiptdate >= date '{year}-01-01' AND l_receiptdate < date '{year}-01-01' + interval '1' year"""


def _q19_query(random: Random) -> str:
    groups = [
        f"""(l_quantity >= {quantity} AND l_quantity <= {quantity} + 10
             AND l_shipmode IN ('AIR', 'AIR REG') AND l_shipinstruct = 'DELIVER IN PERSON')"""
        for quantity in (random.randint(1, 10), random.randint(10, 20), random.randint(20, 30))
    ]
    return f"SELECT count(*) FROM lineitem WHERE {' OR '.join(groups)}"


def _measure(run: Run, query: Query) -> None:
    prepare(run, SHIPPING_INDEX)
    scan = profile(run, query, compare(run, Comparison(query)), Target(gpu=2, is_ceiling=True))
    if scan is not None:
        run.report.note("on the device", scan.get("Device Cond", "nothing"))
        run.report.note("in PostgreSQL", scan.get("Filter", "nothing"))
        run.report.figure("filters left to PostgreSQL", int("Filter" in scan), "", at_most(0))
        run.report.figure("rows left to PostgreSQL", scan.get("Rows Rechecked", 0), "", at_most(0))


def q12_filter(run: Run) -> None:
    _measure(run, _q12_query)


def q19_filter(run: Run) -> None:
    _measure(run, _q19_query)
