"""A week of readings from a thousand hosts, which take turns at even intervals. Each engine computes them."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from duckdb import DuckDBPyConnection

from bench.libpq import Connection

HOSTS = 1000
START = datetime(2024, 3, 4, tzinfo=UTC)
SPAN = timedelta(weeks=1)

_ROWS_PER_SCALE = 10_000_000
_PRIME = 2**31 - 1


@dataclass(frozen=True)
class Readings:
    scale: float

    table = "readings"
    key = None
    columns = "taken timestamptz NOT NULL, host text NOT NULL, usage double precision NOT NULL"

    @property
    def rounds(self) -> int:
        """How many readings each host has."""
        return max(1, round(_ROWS_PER_SCALE * self.scale / HOSTS))

    @property
    def identity(self) -> str:
        return f"{self.rounds} readings from each of {HOSTS} hosts"

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        """The shares take turns, so that the table fills in about the order of time, as a real one does."""
        rounds = f"(SELECT generate_series({part}::int8, {self.rounds - 1}, {parts})) AS rounds (r)"
        numbers = f"(SELECT {HOSTS} * r + generate_series(0, {HOSTS - 1}) FROM {rounds})"
        connection.execute(self._insert(numbers, "{} * interval '1 microsecond'"))

    def fill_duckdb(self, connection: DuckDBPyConnection, part: int, parts: int) -> None:
        rows = self.rounds * HOSTS
        numbers = f"range({rows * part // parts}, {rows * (part + 1) // parts})"
        connection.execute(self._insert(numbers, "to_microseconds({})"))

    def _insert(self, numbers: str, as_interval: str) -> str:
        offset = as_interval.format(f"n * {SPAN // timedelta(microseconds=self.rounds * HOSTS)}")
        return f"""
            INSERT INTO {self.table}
            SELECT timestamptz '{START}' + {offset}, 'host_' || n % {HOSTS},
                   ((n * n % {_PRIME} + n) * 1103515245 % {_PRIME} % 10000)::float8 / 100
            FROM {numbers} AS numbers (n)"""
