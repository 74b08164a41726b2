"""Points around a thousand towns of unequal size, in random order, so that no engine can skip a range of rows.

Each engine computes them from the row's number. All is exact integer arithmetic in nanodegrees, up to one correctly
rounded division, so both get the same doubles.
"""

from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from bench.libpq import Connection

TOWNS = 1024

_ROWS_PER_SCALE = 25_000_000
_NANO = 10**9
_PRIME = 2**31 - 1


@dataclass(frozen=True)
class Axis:
    """Towns lie within `reach` degrees of zero, scattered by `stride`."""

    reach: int
    stride: int

    def centre(self, town: int) -> float:
        return (town * town * self.stride % (2 * self.reach * _NANO) - self.reach * _NANO) / _NANO

    def sql(self, noise: str) -> str:
        """The product of two uniform numbers crowds near the centre, and reaches about a degree from it."""
        centre = f"town * town * {self.stride} % {2 * self.reach * _NANO} - {self.reach * _NANO}"
        return f"({centre} + (({noise} & 65535) - 32768) * ({noise} >> 16))::float8 / {_NANO}"


LATITUDE = Axis(reach=60, stride=74_164_078_649)
LONGITUDE = Axis(reach=175, stride=144_974_746_831)


@dataclass(frozen=True)
class Points:
    scale: float

    table = "points"
    key = None
    columns = "latitude double precision NOT NULL, longitude double precision NOT NULL"

    @property
    def rows(self) -> int:
        return round(_ROWS_PER_SCALE * self.scale)

    @property
    def raw_bytes(self) -> int:
        return 16 * self.rows

    @property
    def identity(self) -> str:
        return f"{self.rows} clustered points"

    def fill_postgres(self, connection: Connection, part: int, parts: int) -> None:
        # In the select list the series is not stored first, as it would be in FROM.
        connection.execute(self._insert("(SELECT generate_series({}::int8, {}))", part, parts))

    def fill_duckdb(self, connection: DuckDBPyConnection, part: int, parts: int) -> None:
        connection.execute(self._insert("generate_series({}, {})", part, parts))

    def _insert(self, series: str, part: int, parts: int) -> str:
        """Each OFFSET 0 keeps PostgreSQL from computing a value again wherever it is used."""
        numbers = series.format(self.rows * part // parts + 1, self.rows * (part + 1) // parts)
        return f"""
            INSERT INTO {self.table}
            SELECT {LATITUDE.sql("b")}, {LONGITUDE.sql("c")} FROM (
                SELECT (a & 1023) * (a >> 21) >> 10 AS town, b, (b * b + a) % {_PRIME} AS c FROM (
                    SELECT a, (a * a + n) % {_PRIME} AS b FROM (
                        SELECT n, (n * n % {_PRIME} + n) * 1103515245 % {_PRIME} AS a FROM {numbers} AS numbers (n)
                        OFFSET 0) AS once
                    OFFSET 0) AS twice
                OFFSET 0) AS thrice"""
