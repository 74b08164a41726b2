"""The opencl indexes that the cases put on lineitem, and the set-up that they share."""

from bench.datasets.tpch import Lineitem
from bench.run import Run
from bench.table import Columns, Table

Q6_INDEX = ("l_shipdate", "l_discount", "l_quantity", "l_extendedprice")
Q1_INDEX = (*Q6_INDEX, "l_tax", "l_returnflag", "l_linestatus")
SHIPPING_INDEX = ("l_shipmode", "l_shipinstruct", "l_quantity", "l_shipdate", "l_commitdate", "l_receiptdate")
SUPPLIER_INDEX = ("l_suppkey", "l_extendedprice", "l_shipdate")


def prepare(run: Run, index: Columns, with_duckdb: bool = True) -> Table:
    """Loads and indexes lineitem, and makes the index resident."""
    dataset = Lineitem(run.options.scale)
    table = run.table(dataset, index)
    if with_duckdb:
        run.load_duckdb(dataset)
    run.prewarm(table.index_name("opencl"))
    return table
