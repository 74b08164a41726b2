"""The things that are timed. Each answers SQL with the seconds that it took and its rows."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

import duckdb

from bench.datasets import Dataset
from bench.errors import CancelledError
from bench.table import in_shares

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
            cursor.execute(f"CREATE OR REPLACE TABLE {dataset.table} ({dataset.columns})")
        in_shares(fill, parts)
        self._loaded.add(dataset.table)

    @contextmanager
    def time_limit(self, seconds: float) -> Iterator[None]:
        self.execute(f"SET max_execution_time = {max(1, round(1000 * seconds))}")
        try:
            yield
        finally:
            self.execute("RESET max_execution_time")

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
