"""The base class of tables that both engines fill with the same INSERT from a series of numbers."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from duckdb import DuckDBPyConnection

from bench.libpq import Connection


@dataclass(frozen=True)
class Series(ABC):
    scale: float

    rows_per_scale: ClassVar[int]

    @property
    def rows(self) -> int:
        return max(1, round(self.rows_per_scale * self.scale))

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        connection.execute(self._insert(*self._bounds(part, parts)))

    def fill_duckdb(self, connection: DuckDBPyConnection, part: int, parts: int) -> None:
        connection.execute(self._insert(*self._bounds(part, parts)))

    def _bounds(self, part: int, parts: int) -> tuple[int, int]:
        return self.rows * part // parts + 1, self.rows * (part + 1) // parts

    @abstractmethod
    def _insert(self, first: int, last: int) -> str:
        """The statement that adds the rows with these numbers, and those between."""
