"""The Star Schema Benchmark's tables, in its sizes and with its hierarchies, derived from TPC-H's data by DuckDB.

The small tables lack the columns that no query reads, such as addresses.
"""

import math
from typing import ClassVar

from bench.datasets import tpchgen
from bench.datasets.derived import Derived


class _Star(Derived):
    benchmark = "SSB"

    def source(self, table: str) -> str:
        return tpchgen.parquet(table, self.scale)

    def size(self, table: str) -> int:
        """How many of TPC-H's rows are kept. At a tiny scale, all: most cities would otherwise have no supplier."""
        if table == "part":
            return int(200_000 * (self.scale if self.scale < 1 else 1 + math.floor(math.log2(self.scale))))
        return int({"customer": 150_000, "supplier": 10_000}[table] * min(self.scale, max(0.2, self.scale / 5)))


class Lineorder(_Star):
    table = "lineorder"
    key = None
    columns = """
        lo_orderkey bigint NOT NULL,
        lo_linenumber integer NOT NULL,
        lo_custkey integer NOT NULL,
        lo_partkey integer NOT NULL,
        lo_suppkey integer NOT NULL,
        lo_orderdate integer NOT NULL,
        lo_orderpriority varchar(15) NOT NULL,
        lo_shippriority integer NOT NULL,
        lo_quantity integer NOT NULL,
        lo_extendedprice integer NOT NULL,
        lo_ordtotalprice integer NOT NULL,
        lo_discount integer NOT NULL,
        lo_revenue integer NOT NULL,
        lo_supplycost integer NOT NULL,
        lo_tax integer NOT NULL,
        lo_commitdate integer NOT NULL,
        lo_shipmode varchar(10) NOT NULL"""

    def query(self, part: int, parts: int) -> str:
        """Money is in cents. Adding the order's key spreads TPC-H's keys over small tables of any size."""
        return f"""
            SELECT l_orderkey, l_linenumber,
                   (o_custkey + l_orderkey) % {self.size("customer")} + 1,
                   (l_partkey + l_orderkey) % {self.size("part")} + 1,
                   (l_suppkey + l_orderkey) % {self.size("supplier")} + 1,
                   {_date_key("o_orderdate")}, o_orderpriority, o_shippriority, l_quantity::int,
                   {_hundredths("l_extendedprice")} AS price, {_hundredths("o_totalprice")},
                   {_hundredths("l_discount")} AS discount, price * (100 - discount) // 100,
                   6 * price // (10 * l_quantity::int), {_hundredths("l_tax")}, {_date_key("l_commitdate")}, l_shipmode
            FROM {self.source("lineitem")} JOIN {self.source("orders")} ON l_orderkey = o_orderkey
            WHERE {tpchgen.share_of_orders("l_orderkey", self.scale, part, parts)}
              AND {tpchgen.share_of_orders("o_orderkey", self.scale, part, parts)}"""


class Dates(_Star):
    table = "ssb_date"
    key = "d_datekey"
    columns = """
        d_datekey integer NOT NULL,
        d_year integer NOT NULL,
        d_yearmonthnum integer NOT NULL,
        d_yearmonth varchar(7) NOT NULL,
        d_weeknuminyear integer NOT NULL"""

    def query(self, part: int, parts: int) -> str:
        return f"""
            SELECT {_date_key("d")} AS k, year(d), k // 100, strftime(d, '%b%Y'), dayofyear(d) // 7 + 1
            FROM range(date '1992-01-01', date '1999-01-01', interval 1 day) AS days (d) WHERE k % {parts} = {part}"""


class _People(_Star):
    origin: ClassVar[str]
    key: ClassVar[str]

    @property
    def columns(self) -> str:
        return f"""
            {self.key} integer NOT NULL,
            {self.key[0]}_name varchar(25) NOT NULL,
            {self.key[0]}_city varchar(10) NOT NULL,
            {self.key[0]}_nation varchar(15) NOT NULL,
            {self.key[0]}_region varchar(12) NOT NULL"""

    def query(self, part: int, parts: int) -> str:
        """A city is nine letters of its nation and a digit."""
        return f"""
            SELECT {self.key}, {self.key[0]}_name, rpad(n_name, 9, ' ') || {self.key} % 10, n_name, r_name
            FROM {self.source(self.origin)} JOIN {self.source("nation")} ON {self.key[0]}_nationkey = n_nationkey
            JOIN {self.source("region")} ON n_regionkey = r_regionkey
            WHERE {self.key} <= {self.size(self.origin)} AND {self.key} % {parts} = {part} ORDER BY 1"""


class Customers(_People):
    table = "ssb_customer"
    origin = "customer"
    key = "c_custkey"


class Suppliers(_People):
    table = "ssb_supplier"
    origin = "supplier"
    key = "s_suppkey"


class Parts(_Star):
    table = "ssb_part"
    key = "p_partkey"
    columns = """
        p_partkey integer NOT NULL,
        p_mfgr varchar(6) NOT NULL,
        p_category varchar(7) NOT NULL,
        p_brand1 varchar(9) NOT NULL,
        p_type varchar(25) NOT NULL,
        p_size integer NOT NULL,
        p_container varchar(10) NOT NULL"""

    def query(self, part: int, parts: int) -> str:
        """TPC-H's 25 brands are the categories, each with 40 brands."""
        return f"""
            SELECT p_partkey, 'MFGR#' || p_brand[7], 'MFGR#' || p_brand[7:8] AS category,
                   category || p_partkey % 40 + 1, p_type, p_size, p_container
            FROM {self.source("part")} WHERE p_partkey <= {self.size("part")} AND p_partkey % {parts} = {part}"""


def _date_key(day: str) -> str:
    return f"10000 * year({day}) + 100 * month({day}) + day({day})"


def _hundredths(amount: str) -> str:
    return f"(100 * {amount})::int"
