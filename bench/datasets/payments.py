"""Payments, for a table that an application keeps writing to."""

from bench.datasets.series import Series

REGIONS = 20
CHANNELS = 5
MOST_CENTS = 100_000

_PRIME = 2**31 - 1


class Payments(Series):
    rows_per_scale = 3_000_000
    table = "payments"
    key = None
    columns = """id bigint NOT NULL, made timestamptz NOT NULL, region integer NOT NULL, channel text NOT NULL,
        amount numeric(10, 2) NOT NULL, note text"""

    @property
    def identity(self) -> str:
        return f"{self.rows} payments"

    def _insert(self, first: int, last: int) -> str:
        return f"""
            INSERT INTO {self.table}
            SELECT n, timestamptz '2024-01-01 00:00Z' + n * interval '1 second', draw % {REGIONS},
                   'channel ' || draw % 997 % {CHANNELS}, draw % 999983 % {MOST_CENTS} * 0.01, 'paid in full'
            FROM (SELECT n, (n * n % {_PRIME} + n) * 1103515245 % {_PRIME} AS draw
                  FROM generate_series({first}::int8, {last}::int8) AS numbers (n)) AS draws"""
