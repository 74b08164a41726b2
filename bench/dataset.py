"""What a data set must offer to be loaded into PostgreSQL and DuckDB. The data sets are in `bench.datasets`."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

from duckdb import DuckDBPyConnection

from bench.libpq import Connection

Columns = tuple[str, ...]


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
        """A text that is equal for two data sets only if their rows are."""

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        """Adds one share of the rows, counted from 0, to the table."""

    def fill_duckdb(self, connection: DuckDBPyConnection, part: int, parts: int) -> None:
        """Adds one share of the rows to the table in DuckDB."""


@runtime_checkable
class WithTypes(Protocol):
    """A data set whose columns need types to be created. Each name maps to what follows AS in CREATE TYPE."""

    @property
    def postgres_types(self) -> Mapping[str, str]: ...

    @property
    def duckdb_types(self) -> Mapping[str, str]: ...


@runtime_checkable
class Partitioned(Protocol):
    """A data set whose table in PostgreSQL is partitioned by range."""

    @property
    def partition_key(self) -> str: ...

    @property
    def partitions(self) -> Mapping[str, tuple[str, str]]:
        """The lower and upper bound of each partition, by the suffix of its name."""


def column_names(definitions: str) -> Columns:
    """The names in a data set's column definitions, which have a line each."""
    return tuple(line.split()[0] for line in definitions.strip().splitlines())
