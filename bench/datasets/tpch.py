"""TPC-H's eight tables."""

from contextlib import AbstractContextManager
from typing import IO, ClassVar

from bench.datasets import tpchgen
from bench.datasets.derived import Derived
from bench.libpq import Connection


class Lineitem(Derived):
    benchmark = "TPC-H"
    table = "lineitem"
    key = None
    columns = """
        l_orderkey bigint NOT NULL,
        l_partkey integer NOT NULL,
        l_suppkey integer NOT NULL,
        l_linenumber integer NOT NULL,
        l_quantity numeric(15, 2) NOT NULL,
        l_extendedprice numeric(15, 2) NOT NULL,
        l_discount numeric(15, 2) NOT NULL,
        l_tax numeric(15, 2) NOT NULL,
        l_returnflag char(1) NOT NULL,
        l_linestatus char(1) NOT NULL,
        l_shipdate date NOT NULL,
        l_commitdate date NOT NULL,
        l_receiptdate date NOT NULL,
        l_shipinstruct char(25) NOT NULL,
        l_shipmode char(10) NOT NULL,
        l_comment varchar(44) NOT NULL"""

    def query(self, part: int, parts: int) -> str:
        share = tpchgen.share_of_orders("l_orderkey", self.scale, part, parts)
        return f"FROM {tpchgen.parquet(self.table, self.scale)} WHERE {share}"

    def csv(self, part: int, parts: int) -> AbstractContextManager[IO[bytes]]:
        """One share of the rows, with a header line."""
        return tpchgen.csv(self.table, self.scale, part, parts)

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        """Straight from the generator, which saves two files."""
        with self.csv(part, parts) as rows:
            connection.copy_csv(self.table, rows)


class Orders(Derived):
    benchmark = "TPC-H"
    table = "orders"
    key = None
    columns = """
        o_orderkey bigint NOT NULL,
        o_custkey integer NOT NULL,
        o_orderstatus char(1) NOT NULL,
        o_totalprice numeric(15, 2) NOT NULL,
        o_orderdate date NOT NULL,
        o_orderpriority char(15) NOT NULL,
        o_clerk char(15) NOT NULL,
        o_shippriority integer NOT NULL,
        o_comment varchar(79) NOT NULL"""

    def query(self, part: int, parts: int) -> str:
        share = tpchgen.share_of_orders("o_orderkey", self.scale, part, parts)
        return f"FROM {tpchgen.parquet(self.table, self.scale)} WHERE {share}"


class Partsupp(Derived):
    benchmark = "TPC-H"
    table = "partsupp"
    key = None
    columns = """
        ps_partkey integer NOT NULL,
        ps_suppkey integer NOT NULL,
        ps_availqty integer NOT NULL,
        ps_supplycost numeric(15, 2) NOT NULL,
        ps_comment varchar(199) NOT NULL"""

    def query(self, part: int, parts: int) -> str:
        width = int(200_000 * self.scale) // parts + 1
        share = f"ps_partkey > {width * part} AND ps_partkey <= {width * (part + 1)}"
        return f"FROM {tpchgen.parquet(self.table, self.scale)} WHERE {share}"


class _Small(Derived):
    benchmark = "TPC-H"
    key: ClassVar[str]

    def query(self, part: int, parts: int) -> str:
        return f"FROM {tpchgen.parquet(self.table, self.scale)} WHERE {self.key} % {parts} = {part}"


class Part(_Small):
    table = "part"
    key = "p_partkey"
    columns = """
        p_partkey integer NOT NULL,
        p_name varchar(55) NOT NULL,
        p_mfgr char(25) NOT NULL,
        p_brand char(10) NOT NULL,
        p_type varchar(25) NOT NULL,
        p_size integer NOT NULL,
        p_container char(10) NOT NULL,
        p_retailprice numeric(15, 2) NOT NULL,
        p_comment varchar(23) NOT NULL"""


class Customer(_Small):
    table = "customer"
    key = "c_custkey"
    columns = """
        c_custkey integer NOT NULL,
        c_name varchar(25) NOT NULL,
        c_address varchar(40) NOT NULL,
        c_nationkey integer NOT NULL,
        c_phone char(15) NOT NULL,
        c_acctbal numeric(15, 2) NOT NULL,
        c_mktsegment char(10) NOT NULL,
        c_comment varchar(117) NOT NULL"""


class Supplier(_Small):
    table = "supplier"
    key = "s_suppkey"
    columns = """
        s_suppkey integer NOT NULL,
        s_name char(25) NOT NULL,
        s_address varchar(40) NOT NULL,
        s_nationkey integer NOT NULL,
        s_phone char(15) NOT NULL,
        s_acctbal numeric(15, 2) NOT NULL,
        s_comment varchar(101) NOT NULL"""


class Nation(_Small):
    table = "nation"
    key = "n_nationkey"
    columns = """
        n_nationkey integer NOT NULL,
        n_name char(25) NOT NULL,
        n_regionkey integer NOT NULL,
        n_comment varchar(152) NOT NULL"""


class Region(_Small):
    table = "region"
    key = "r_regionkey"
    columns = """
        r_regionkey integer NOT NULL,
        r_name char(25) NOT NULL,
        r_comment varchar(152) NOT NULL"""
