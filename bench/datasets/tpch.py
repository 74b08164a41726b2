"""TPC-H's lineitem and part tables."""

from contextlib import AbstractContextManager
from typing import IO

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


class Part(Derived):
    benchmark = "TPC-H"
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

    def query(self, part: int, parts: int) -> str:
        return f"FROM {tpchgen.parquet(self.table, self.scale)} WHERE p_partkey % {parts} = {part}"
