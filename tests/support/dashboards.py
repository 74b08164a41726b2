"""A table of visits to a site, for the queries that dashboards send."""

from tests.support.oracle import check_aggregate
from tests.support.plans import AGGREGATE, Node
from tests.support.session import Session

COLUMNS = "id, site, day, at, browser, source, ms, big, price, amount, score, weight, wait, flags"
SPELLINGS = "ARRAY['1.0', '1.00', '2.5', '2.50', '-3', '0.125', NULL]::numeric[]"
WAITS = "ARRAY['1 day', '-3 hours', '76 hours', '1 mon 3 days 4 hours', '-1 mon 3 days', '1 day -4 hours', NULL]"


def visits(first: int, last: int) -> str:
    """`amount` spells equal numbers in several ways, and `score` has a mean that dwarfs its spread."""
    return f"""
        SELECT g AS id, nullif(g % 7, 6) AS site, date '2024-01-01' + g % 45 AS day,
               timestamp '2024-01-01' + g * 7919 % 100003 * interval '1 minute' AS at,
               (ARRAY['Firefox', 'Chrome', 'Safari', NULL])[g * 3 % 13 % 4 + 1] AS browser,
               'https://www.site' || nullif(g * 11 % 31, 0) || '.example/' || g % 5 AS source,
               CASE WHEN g % 23 > 0 AND g % 7 <> 5 THEN g * 7919 % 1009 * (g % 97) END AS ms,
               (g * 7919 % 10007 - 5000) * 900000000000037 AS big,
               (g * 37 % 10007 / 100.0)::numeric(8, 2) AS price, ({SPELLINGS})[g % 11 % 7 + 1] AS amount,
               1e6 + nullif(g * 31 % 211, 0) / 8.0::float8 AS score, (sin(g) * g)::float4 AS weight,
               ({WAITS}::interval[])[g % 17 % 7 + 1] + g * interval '1 ms' AS wait, 8 + (1 << g % 19 % 3) AS flags
        FROM generate_series({first}::bigint, {last}) series, CAST(series AS int) g"""


def create_visits(db: Session, rows: int = 6000) -> None:
    """The last rows are inserted after the index has been built, and some of all are deleted."""
    db.run_each(
        f"CREATE TABLE visits AS {visits(1, rows - 200)}",
        f"CREATE INDEX ON visits USING opencl ({COLUMNS})",
        "VACUUM ANALYZE visits",
        f"INSERT INTO visits {visits(rows - 199, rows)}",
        "DELETE FROM visits WHERE id % 101 = 0",
    )
    db.set("enable_seqscan", "off")


def create_partitioned_visits(db: Session, rows: int = 6000) -> None:
    """Creates the same table with four partitions, of which one has no index and one is empty."""
    db.run_each(
        f"""CREATE TABLE model AS {visits(1, 0)};
            CREATE TABLE visits (LIKE model) PARTITION BY RANGE (id);
            CREATE TABLE unindexed PARTITION OF visits FOR VALUES FROM (0) TO (40);
            CREATE TABLE early PARTITION OF visits FOR VALUES FROM (40) TO ({rows // 2});
            CREATE TABLE late PARTITION OF visits FOR VALUES FROM ({rows // 2}) TO ({rows + 1});
            CREATE TABLE future PARTITION OF visits DEFAULT;
            INSERT INTO visits {visits(1, rows)}""",
        *(f"CREATE INDEX ON {table} USING opencl ({COLUMNS})" for table in ("early", "late", "future")),
        "CREATE INDEX ON unindexed (id)",
        "VACUUM ANALYZE visits",
    )
    db.set("enable_seqscan", "off")


def check_regrouped(db: Session, sql: str, streams: str | None = None, tolerance: float = 0) -> Node:
    """Asserts that the backend has regrouped the device's groups, and that the answer is right. Returns the node."""
    node = check_aggregate(db, sql, tolerance=tolerance).one(AGGREGATE)
    assert "Regrouped From" in node, node
    assert streams in (None, node["Regrouped From"]), node
    return node
