"""Tables that many tests start from."""

from tests.support.oracle import check_aggregate, check_scan
from tests.support.session import Session

TRIPS = """
    CREATE TYPE samples.payment AS ENUM ('cash', 'card', 'account', 'dispute');
    CREATE VIEW samples.trip_source AS
    SELECT g AS id,
           date '2024-01-01' + g / 200 AS day,
           timestamptz '2024-01-01 00:00+00' + g * interval '432 s' AS picked_up,
           (nullif(g % 7, 6))::smallint AS passengers,
           CASE WHEN g % 53 > 0 THEN (g * 7919 % 4000)::float8 / 100 END AS distance,
           CASE WHEN g % 41 > 0 THEN (g * 3571 % 50000) * 0.01 END::numeric(8, 2) AS fare,
           ((g * 17 % 2000) * 0.01)::numeric(8, 2) AS tip,
           (ARRAY['Harbour', 'airport', 'Old Town', 'old mill', 'Zoo', 'Écluse', NULL])
               [1 + g * 31 % 97 % 7] AS zone,
           (enum_range(NULL::samples.payment))[1 + g % 4] AS paid_by,
           nullif(g % 3, 2) = 1 AS shared,
           g * 13 % 1000 AS driver,
           'note ' || g % 10 AS note
    FROM generate_series(1, 46000) g;
    CREATE TABLE samples.trips AS SELECT * FROM samples.trip_source WHERE id <= 45000;
    SET LOCAL maintenance_work_mem = '1MB';
    CREATE INDEX trips_cl ON samples.trips USING opencl
        (id, day, picked_up, passengers, distance, fare, tip, zone, paid_by, shared, driver);
"""


def create_trips(session: Session) -> None:
    """Creates samples.trips, which tests must not change.

    Its index has several segments and a tail, and lacks `note`.
    """
    session.run_each(
        "CREATE SCHEMA samples",
        TRIPS,
        "INSERT INTO samples.trips SELECT * FROM samples.trip_source WHERE id > 45000",
        "ANALYZE samples.trips",
    )


def insert_items(first: int, last: int, table: str = "items") -> str:
    return f"""
        INSERT INTO {table} (id, k, amount, label)
        SELECT g, g % 100, nullif(g % 997, 0) * 0.25, 'label ' || g % 13
        FROM generate_series({first}, {last}) g"""


def create_items(session: Session, rows: int = 5000, kind: str = "") -> None:
    """A vacuumed table `items` with the index `items_cl`, and room in its pages for HOT updates."""
    session.run_each(
        f"""CREATE {kind} TABLE items (id int, k int, amount numeric(10, 2), label text, spare int)
            WITH (fillfactor = 80)""",
        insert_items(1, rows),
        "CREATE INDEX items_cl ON items USING opencl (id, k, amount, label)",
        "VACUUM ANALYZE items",
    )


def create_partitioned_items(session: Session) -> None:
    """Four leaves: one has its columns in another order, and two are a level further down."""
    session.run("""
        CREATE TABLE items (id int, k int, amount numeric(10, 2), label text) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (2000);
        CREATE TABLE middle (gone int, label text, amount numeric(10, 2), k int, id int);
        ALTER TABLE middle DROP gone;
        ALTER TABLE items ATTACH PARTITION middle FOR VALUES FROM (2000) TO (4000);
        CREATE TABLE high PARTITION OF items DEFAULT PARTITION BY HASH (k);
        CREATE TABLE high0 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE high1 PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1)""")
    session.run(insert_items(1, 6000))


def create_partly_indexed_items(session: Session, storage: str = "") -> None:
    """Creates `items` with three partitions, of which the last has no index. `storage` is the indexes' WITH clause."""
    session.run_each(
        """CREATE TABLE items (id int, k int, amount numeric(10, 2), label text) PARTITION BY RANGE (id);
           CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (2000);
           CREATE TABLE middle PARTITION OF items FOR VALUES FROM (2000) TO (4000);
           CREATE TABLE unindexed PARTITION OF items DEFAULT""",
        insert_items(1, 4200),
        *(f"CREATE INDEX ON {name} USING opencl (id, k, amount, label) {storage}" for name in ("low", "middle")),
        "VACUUM ANALYZE items",
    )


ITEM_SCAN = "SELECT * FROM items WHERE k < 7 OR amount > 245"
ITEM_TOTALS = "SELECT label, count(*), sum(amount), max(id) FROM items WHERE k <> 50 GROUP BY label"


def check_items(session: Session) -> None:
    check_scan(session, ITEM_SCAN)
    check_aggregate(session, ITEM_TOTALS)


def check_index(session: Session, index: str = "items_cl") -> None:
    session.run("SELECT cl_index_check(%s::regclass)", (index,))


def index_info(session: Session, field: str, index: str = "items_cl") -> int:
    """One of the figures that cl_index_info repeats for each column."""
    return int(session.value(f"SELECT DISTINCT {field} FROM cl_index_info('{index}')"))
