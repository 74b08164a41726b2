"""A table whose columns have more distinct values than a few bits can tell apart."""

from tests.support.session import Session

READINGS = 20_000


def insert_readings(first: int, last: int, table: str = "readings") -> str:
    return f"""
        INSERT INTO {table} (id, wide, level, price, taken, sensor)
        SELECT g, hashint8extended(g, 1), nullif(hashint4(g) % 100000, 7) / 7.0,
               CASE WHEN g % 19 > 0 THEN abs(hashint4(-g) % 1000000) * 0.01 END,
               timestamptz '2024-01-01 00:00+00' + abs(hashint4(g + 7) % 31000000) * interval '1 s',
               'sensor ' || g * 31 % 300
        FROM generate_series({first}, {last}) g"""


def create_readings(session: Session, device_bits: int | None = None) -> None:
    """A vacuumed table `readings` with the index `readings_cl`, in several segments."""
    storage = "" if device_bits is None else f"WITH (device_bits = {device_bits})"
    session.run_each(
        """CREATE TABLE readings
            (id int, wide bigint, level float8, price numeric(10, 2), taken timestamptz, sensor text, spare int)
            WITH (fillfactor = 80)""",
        insert_readings(1, READINGS),
        f"""SET LOCAL maintenance_work_mem = '1MB';
            CREATE INDEX readings_cl ON readings USING opencl (id, wide, level, price, taken, sensor) {storage}""",
        "VACUUM ANALYZE readings",
    )
