"""Shipments, with columns of very few to all distinct values, in the order of their time."""

from bench.datasets.series import Series

_PRIME = 2**31 - 1


class Shipments(Series):
    rows_per_scale = 2_000_000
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
    def identity(self) -> str:
        return f"{self.rows} shipments"

    def _insert(self, first: int, last: int) -> str:
        return f"""
            INSERT INTO {self.table}
            SELECT n, timestamptz '2026-01-01 00:00Z' + n * interval '5 seconds', draw % {self.rows // 10 + 1},
                   draw % 997 % 50, draw % 999983 % 2000, draw % {self.rows // 2 + 1},
                   md5((draw % 100003)::text), md5(n::text), md5((n - n % 6)::text)::uuid,
                   draw % 20011 * interval '1 second', draw % 99991 * 0.01, draw % 1000033 / 7e0, 'handle with care'
            FROM (SELECT n, (n * n % {_PRIME} + n) * 1103515245 % {_PRIME} AS draw
                  FROM generate_series({first}::int8, {last}::int8) AS numbers (n)) AS draws"""
