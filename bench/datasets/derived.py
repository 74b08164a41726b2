"""Data sets whose rows are the result of a DuckDB query."""

import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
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
        with tempfile.TemporaryDirectory(prefix="opencl_bench.") as folder:
            path = Path(folder, "rows.csv")
            with duckdb.connect(config={"threads": 1}) as deriver:
                deriver.sql(self.query(part, parts)).write_csv(str(path), header=True)
            with path.open("rb") as rows:
                connection.copy_csv(self.table, rows)

    def fill_duckdb(self, connection: duckdb.DuckDBPyConnection, part: int, parts: int) -> None:
        connection.execute(f"INSERT INTO {self.table} {self.query(part, parts)}")
