"""The engines that are timed. Each runs SQL, and returns the seconds that it took and the rows."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

import duckdb

from bench.dataset import Dataset, WithTypes
from bench.errors import CancelledError
from bench.parallel import in_parallel

Rows = Sequence[tuple[object, ...]]

_FEW_ROWS = 50


class Engine(Protocol):
    def timed(self, sql: str) -> tuple[float, Rows]: ...


class DuckDB:
    """DuckDB in memory, in this process."""

    def __init__(self, cores: int) -> None:
        self._loaded: set[str] = set()
        self._connection = duckdb.connect()
        self._connection.execute(f"SET threads = {cores}")

    def close(self) -> None:
        self._connection.close()

    def has(self, dataset: Dataset) -> bool:
        return dataset.table in self._loaded

    def load(self, dataset: Dataset, parts: int) -> None:
        def fill(part: int, parts: int) -> None:
            with self._connection.cursor() as cursor:
                dataset.fill_duckdb(cursor, part, parts)

        with self._connection.cursor() as cursor:
            if isinstance(dataset, WithTypes):
                for name, definition in dataset.duckdb_types.items():
                    cursor.execute(f"CREATE TYPE IF NOT EXISTS {name} AS {definition}")
            cursor.execute(f"CREATE OR REPLACE TABLE {dataset.table} ({dataset.columns})")
        in_parallel(fill, parts)
        self._loaded.add(dataset.table)

    @contextmanager
    def settings(self, settings: Mapping[str, str]) -> Iterator[None]:
        """Changes settings from their defaults for the length of a block."""
        for name, value in settings.items():
            self.execute(f"SET {name} = '{value}'")
        try:
            yield
        finally:
            for name in settings:
                self.execute(f"RESET {name}")

    def execute(self, sql: str) -> Rows:
        with _as_cancelled():
            return self._connection.execute(sql).fetchall()

    def timed(self, sql: str) -> tuple[float, Rows]:
        """Making Python values of many rows is not DuckDB's work, so such a query is timed again without it."""
        with _as_cancelled():
            started = time.perf_counter()
            rows = self._connection.execute(sql).fetchall()
            if len(rows) > _FEW_ROWS:
                started = time.perf_counter()
                self._connection.sql(sql).materialize()
            return time.perf_counter() - started, rows


@contextmanager
def _as_cancelled() -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException as error:
        raise CancelledError(str(error)) from error
