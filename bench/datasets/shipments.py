"""Shipments, with columns of very few to all distinct values, in the order of their time."""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from bench.libpq import Connection

_ROWS_PER_SCALE = 2_000_000
_PRIME = 2**31 - 1


@dataclass(frozen=True)
class Shipments:
    scale: float

    table = "shipments"
    key = None
    columns = """
        id bigint NOT NULL,
        sent timestamptz NOT NULL,
        customer integer NOT NULL,
        depot integer NOT NULL,
        minutes integer NOT NULL,
        parcel bigint NOT NULL,
        label text NOT NULL,
        token text NOT NULL,
        trip uuid NOT NULL,
        span interval NOT NULL,
        price numeric(10, 2) NOT NULL,
        weight double precision NOT NULL,
        remark text NOT NULL"""

    @property
    def rows(self) -> int:
        return max(1, round(_ROWS_PER_SCALE * self.scale))

    @property
    def identity(self) -> str:
        return f"{self.rows} shipments"

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        connection.execute(self._insert(part, parts))

    def fill_duckdb(self, connection: DuckDBPyConnection, part: int, parts: int) -> None:
        connection.execute(self._insert(part, parts))

    def _insert(self, part: int, parts: int) -> str:
        first, last = self.rows * part // parts + 1, self.rows * (part + 1) // parts
        return f"""
            INSERT INTO {self.table}
            SELECT n, timestamptz '2026-01-01 00:00Z' + n * interval '5 seconds', draw % {self.rows // 10 + 1},
                   draw % 997 % 50, draw % 999983 % 2000, draw % {self.rows // 2 + 1},
                   md5((draw % 100003)::text), md5(n::text), md5((n - n % 6)::text)::uuid,
                   draw % 20011 * interval '1 second', draw % 99991 * 0.01, draw % 1000033 / 7e0, 'handle with care'
            FROM (SELECT n, (n * n % {_PRIME} + n) * 1103515245 % {_PRIME} AS draw
                  FROM generate_series({first}::int8, {last}::int8) AS numbers (n)) AS draws"""
