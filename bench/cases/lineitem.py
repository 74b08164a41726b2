"""The opencl indexes that the cases put on lineitem, and the set-up that they share."""

from bench.dataset import Columns
from bench.datasets.tpch import Lineitem
from bench.provisioning import Need
from bench.run import Run
from bench.table import Table

Q6_INDEX = ("l_shipdate", "l_discount", "l_quantity", "l_extendedprice")
Q1_INDEX = (*Q6_INDEX, "l_tax", "l_returnflag", "l_linestatus")
SHIPPING_INDEX = ("l_shipmode", "l_shipinstruct", "l_quantity", "l_shipdate", "l_commitdate", "l_receiptdate")
SUPPLIER_INDEX = ("l_suppkey", "l_extendedprice", "l_shipdate")
PARTS_INDEX = (*Q6_INDEX, "l_partkey", "l_shipmode", "l_shipinstruct")
RANKING_INDEX = ("l_extendedprice", "l_orderkey", "l_linenumber", "l_shipdate", "l_shipmode")


def need(index: Columns | None, with_duckdb: bool = True) -> Need:
    return Need(Lineitem, index, with_duckdb)


def prepare(run: Run, index: Columns, with_duckdb: bool = True) -> Table:
    """Provides lineitem with this index, and makes the index resident."""
    return run.prepare(need(index, with_duckdb))
