"""What a data set must offer to be loaded into PostgreSQL and DuckDB. Each one is in a module of this package."""

from typing import Protocol

from duckdb import DuckDBPyConnection

from bench.libpq import Connection


class Dataset(Protocol):
    @property
    def table(self) -> str: ...

    @property
    def columns(self) -> str:
        """Column definitions that both PostgreSQL and DuckDB accept."""

    @property
    def key(self) -> str | None:
        """The primary key of a small table. A large one has none, unless a case's need asks for it."""

    @property
    def identity(self) -> str:
        """Equal for two data sets only if their rows are."""

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        """Adds one share of the rows, counted from 0, to the table."""

    def fill_duckdb(self, connection: DuckDBPyConnection, part: int, parts: int) -> None:
        """The same for DuckDB."""
