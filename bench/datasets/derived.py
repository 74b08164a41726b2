"""Data sets whose rows are the result of a DuckDB query."""

import os
from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import ClassVar

import duckdb

from bench.libpq import Connection


@dataclass(frozen=True)
class Derived(ABC):
    scale: float

    table: ClassVar[str]
    benchmark: ClassVar[str]

    @property
    def identity(self) -> str:
        return f"{self.benchmark} scale {self.scale:g}"

    @abstractmethod
    def query(self, part: int, parts: int) -> str:
        """Selects one share of the rows."""

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        """The rows go through a pipe, since a file of them would be nearly as large as the table."""
        reading, writing = os.pipe()

        def derive() -> None:
            with os.fdopen(writing, "wb"), duckdb.connect(config={"threads": 1}) as deriver:
                deriver.sql(self.query(part, parts)).write_csv(f"/dev/fd/{writing}", header=True, use_tmp_file=False)

        with ThreadPoolExecutor(1) as pool, os.fdopen(reading, "rb") as rows:
            derived = pool.submit(derive)
            connection.copy_csv(self.table, rows)
        derived.result()

    def fill_duckdb(self, connection: duckdb.DuckDBPyConnection, part: int, parts: int) -> None:
        connection.execute(f"INSERT INTO {self.table} {self.query(part, parts)}")
