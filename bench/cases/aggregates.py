"""TPC-H Q6 and Q1, with constants drawn as the specification says, and a GROUP BY with many groups."""

from datetime import date, timedelta
from random import Random

from bench.cases.lineitem import Q1_INDEX, Q6_INDEX, SUPPLIER_INDEX, prepare
from bench.comparison import Comparison, compare
from bench.dataset import Columns
from bench.profile import first_query, profile
from bench.run import Run
from bench.targets import Target

_Q6_RANGES = {"year": (1993, 1997), "discount": (2, 9), "quantity": (24, 25)}
_Q6_SELECT = "SELECT sum(l_extendedprice * l_discount) AS revenue FROM lineitem"
_Q6_CONDITION = """
    l_shipdate >= date '{year}-01-01' AND l_shipdate < date '{year}-01-01' + interval '1' year
    AND l_discount BETWEEN 0.0{discount} - 0.01 AND 0.0{discount} + 0.01
    AND l_quantity < {quantity}"""

# For pgbench's simple protocol, which puts variables into the text, inside quotes too.
Q6_SCRIPT = "\n".join(
    [
        *(f"\\set {name} random({low}, {high})" for name, (low, high) in _Q6_RANGES.items()),
        f"{_Q6_SELECT} WHERE {_Q6_CONDITION.format_map({name: f':{name}' for name in _Q6_RANGES})};",
    ]
)


def _q6_condition(random: Random) -> str:
    return _Q6_CONDITION.format_map({name: random.randint(*ends) for name, ends in _Q6_RANGES.items()})


def q6_query(random: Random) -> str:
    return f"{_Q6_SELECT} WHERE {_q6_condition(random)}"


def _q6_count_query(random: Random) -> str:
    return f"SELECT count(*) FROM lineitem WHERE {_q6_condition(random)}"


def q1_query(random: Random) -> str:
    return f"""
        SELECT l_returnflag, l_linestatus,
               sum(l_quantity) AS sum_qty,
               sum(l_extendedprice) AS sum_base_price,
               sum(l_extendedprice * (1 - l_discount)) AS sum_disc_price,
               sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS sum_charge,
               avg(l_quantity) AS avg_qty,
               avg(l_extendedprice) AS avg_price,
               avg(l_discount) AS avg_disc,
               count(*) AS count_order
        FROM lineitem
        WHERE l_shipdate <= date '1998-12-01' - interval '{random.randint(60, 120)}' day
        GROUP BY l_returnflag, l_linestatus
        ORDER BY l_returnflag, l_linestatus"""


def _suppkey_query(random: Random) -> str:
    """The condition keeps about 98% of the rows; it is there so that the answer varies."""
    return f"""
        SELECT l_suppkey, sum(l_extendedprice) AS total FROM lineitem
        WHERE l_shipdate <= date '{date(1998, 12, 1) - timedelta(days=random.randint(60, 120))}'
        GROUP BY l_suppkey ORDER BY total DESC, l_suppkey LIMIT 10"""


def _measure(run: Run, index: Columns, comparison: Comparison) -> dict[str, float]:
    prepare(run, index)
    medians = compare(run, comparison)
    profile(run, comparison.query, medians)
    return medians


def q6(run: Run) -> None:
    comparison = Comparison(
        q6_query,
        over_postgres=Target(gpu=800),
        over_duckdb=Target(gpu=30, cpu=3),
        milliseconds=Target(gpu=0.5, is_ceiling=True),
    )
    first_query(run, q6_query, _measure(run, Q6_INDEX, comparison))


def q6_count(run: Run) -> None:
    comparison = Comparison(_q6_count_query, over_postgres=Target(gpu=800), over_duckdb=Target(gpu=30, cpu=3))
    _measure(run, Q6_INDEX, comparison)


def q1(run: Run) -> None:
    comparison = Comparison(q1_query, over_postgres=Target(gpu=1000), over_duckdb=Target(gpu=50, cpu=1))
    first_query(run, q1_query, _measure(run, Q1_INDEX, comparison))


def suppkey(run: Run) -> None:
    _measure(run, SUPPLIER_INDEX, Comparison(_suppkey_query, over_postgres=Target(cpu=10), over_duckdb=Target(gpu=3)))
