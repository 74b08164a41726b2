"""TPC-H Q14 and Q19, which join lineitem to part, with constants drawn as the specification says."""

from random import Random

from bench.cases.lineitem import PARTS_INDEX, need
from bench.comparison import Comparison, Query
from bench.datasets.tpch import Part
from bench.provisioning import Need
from bench.pushdown import compare_pushdown, joins
from bench.run import Run
from bench.targets import Target

NEEDS = (need(PARTS_INDEX), Need(Part, ("p_partkey", "p_type", "p_brand", "p_container", "p_size")))

# The containers, the range of the least quantity, and the greatest size.
_Q19_GROUPS = (
    ("'SM CASE', 'SM BOX', 'SM PACK', 'SM PKG'", (1, 10), 5),
    ("'MED BAG', 'MED BOX', 'MED PKG', 'MED PACK'", (10, 20), 10),
    ("'LG CASE', 'LG BOX', 'LG PACK', 'LG PKG'", (20, 30), 15),
)


def q14_query(random: Random) -> str:
    month = f"date '{random.randint(1993, 1997)}-{random.randint(1, 12):02}-01'"
    return f"""
        SELECT 100.00 * sum(CASE WHEN p_type LIKE 'PROMO%' THEN l_extendedprice * (1 - l_discount) ELSE 0 END)
               / sum(l_extendedprice * (1 - l_discount)) AS promo_revenue
        FROM lineitem, part
        WHERE l_partkey = p_partkey AND l_shipdate >= {month} AND l_shipdate < {month} + interval '1' month"""


def q19_query(random: Random) -> str:
    groups = []
    for containers, quantities, size in _Q19_GROUPS:
        quantity = random.randint(*quantities)
        groups.append(f"""(
            p_partkey = l_partkey AND p_brand = 'Brand#{random.randint(1, 5)}{random.randint(1, 5)}'
            AND p_container IN ({containers}) AND l_quantity >= {quantity} AND l_quantity <= {quantity} + 10
            AND p_size BETWEEN 1 AND {size}
            AND l_shipmode IN ('AIR', 'AIR REG') AND l_shipinstruct = 'DELIVER IN PERSON')""")
    return f"SELECT sum(l_extendedprice * (1 - l_discount)) AS revenue FROM lineitem, part WHERE {' OR '.join(groups)}"


def _measure(run: Run, query: Query) -> None:
    for table in NEEDS:
        run.prepare(table)
    compare_pushdown(run, Comparison(query, over_postgres=Target(gpu=4)), joins("part"))


def q14(run: Run) -> None:
    _measure(run, q14_query)


def q19(run: Run) -> None:
    _measure(run, q19_query)
