"""What a data set must offer to be loaded into PostgreSQL and DuckDB. Each one is a module of this package."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import IO, Protocol


class Dataset(Protocol):
    @property
    def table(self) -> str: ...

    @property
    def columns(self) -> str:
        """Column definitions that both PostgreSQL and DuckDB accept."""

    @property
    def identity(self) -> str:
        """Equal for two data sets only if their rows are."""

    def csv(self, part: int, parts: int) -> AbstractContextManager[IO[bytes]]:
        """One share of the rows, counted from 0, with a header line."""

    def parquet(self, cores: int) -> AbstractContextManager[Path]:
        """A file of all the rows."""
