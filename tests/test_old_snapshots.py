"""Snapshots that see rows which the index lacks: the answer is PostgreSQL's, or so is the error."""

import time

import pytest

from tests.support.cluster import NewCluster
from tests.support.installation import UNDER_TEST
from tests.support.oracle import assert_same, check_answer, check_device, expected, on_device
from tests.support.plans import analyze
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, check_items, create_items

BEGIN = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1"
SNAPSHOT_TOO_OLD = "72000"
PLANNED = [
    ITEM_SCAN,
    ITEM_TOTALS,
    "SELECT count(*) FROM items WHERE k = 3",
    "SELECT id FROM items WHERE k < 50 ORDER BY id DESC LIMIT 100",
    "SELECT name, count(*), sum(amount) FROM items JOIN kinds USING (k) GROUP BY name",
]
# Each function's call, and a query with the same answer.
CALLS = {
    "SELECT * FROM cl_select(NULL::items, 'k', '<', 7)": "SELECT * FROM items WHERE k < 7",
    "SELECT * FROM cl_select_between(NULL::items, 'k', 2, 4)": "SELECT * FROM items WHERE k BETWEEN 2 AND 4",
    "SELECT * FROM cl_approx_count(NULL::items, 'k', '<', 7)": "SELECT count(*), count(*) FROM items WHERE k < 7",
}
# The standby is promoted after the last, while the snapshot is still in use.
REBUILDS = [
    "REINDEX INDEX CONCURRENTLY items_cl",
    "REINDEX INDEX items_cl",
    "DROP INDEX items_cl; CREATE INDEX items_cl ON items USING opencl (id, k, amount, label)",
    "REINDEX TABLE CONCURRENTLY items",
]


def create_tables(session: Session) -> None:
    create_items(session)
    session.run("CREATE TABLE kinds AS SELECT k, 'kind ' || k % 3 AS name FROM generate_series(0, 20) k")
    session.run("ANALYZE kinds")
    for sql in [*PLANNED, *CALLS]:
        with on_device(session):
            session.run(sql)


@pytest.mark.skipif(UNDER_TEST.major > 16, reason="PostgreSQL 17 has dropped old_snapshot_threshold")
def test_old_snapshot_threshold(new_cluster: NewCluster) -> None:
    cluster = new_cluster({"old_snapshot_threshold": 0})
    cluster.create()
    with cluster.connect() as writing, cluster.connect() as reading:
        create_tables(reading)
        reading.run("CREATE TABLE still AS SELECT * FROM items; CREATE INDEX ON still USING opencl (k)")
        reading.run(f"{BEGIN}; DECLARE open CURSOR FOR {ITEM_SCAN}")
        with on_device(reading):
            reading.run("FETCH 1 open")
        # Whole pages, so that no other row leads a scan to them.
        writing.run("DELETE FROM items WHERE id > 2500")
        # With a threshold of 0, a snapshot is old after five seconds.
        time.sleep(5.1)
        writing.run_each("SELECT pg_current_xact_id()", "SELECT 1", "VACUUM items")

        # Each error would otherwise end the transaction.
        reading.run("SAVEPOINT old")
        for sql in [*PLANNED, *CALLS, "SELECT cl_index_check('items_cl')", "FETCH ALL open"]:
            assert reading.error(sql).sqlstate == SNAPSHOT_TOO_OLD, sql
            reading.run("ROLLBACK TO old")
        # PostgreSQL answers for a table that has not changed.
        counted = check_answer(reading, "SELECT count(*) FROM still WHERE k < 7")
        check_device(reading, "SELECT * FROM cl_select(NULL::still, 'k', '<', 7)", "SELECT * FROM still WHERE k < 7")
        assert reading.answer("SELECT * FROM cl_approx_count(NULL::still, 'k', '<', 7)").rows == [counted.rows[0] * 2]
        reading.run("COMMIT")
        check_items(reading)


def test_a_standbys_snapshot_that_is_older_than_the_index(new_cluster: NewCluster) -> None:
    """Feedback keeps the deleted rows in the table, but a concurrent build leaves them out all the same."""
    primary, standby = new_cluster(), new_cluster({"hot_standby_feedback": "on", "wal_receiver_status_interval": "1s"})
    primary.create()
    with primary.connect() as writing:
        create_tables(writing)
        standby.follow(primary)
        wait_until(lambda: writing.value("SELECT count(backend_xmin) FROM pg_stat_replication"), "feedback")
        with standby.connect() as reading, standby.connect() as later:
            reading.run(f"SET plan_cache_mode = force_generic_plan; PREPARE totals AS {ITEM_TOTALS}; EXECUTE totals")
            for k, rebuild in enumerate(REBUILDS, 2):
                want = {sql: expected(reading, CALLS.get(sql, sql)) for sql in [*PLANNED, *CALLS]}
                want["EXECUTE totals"] = want[ITEM_TOTALS]
                reading.run(BEGIN)
                writing.run_each(f"DELETE FROM items WHERE k = {k}", rebuild)
                standby.catch_up(writing)
                check_items(later)
                if rebuild == REBUILDS[-1]:
                    assert later.value("SELECT pg_promote()")
                for sql, answer in want.items():
                    assert_same(reading.answer(sql), answer)
                assert set(analyze(reading, ITEM_TOTALS).fallbacks()) == {"the index is newer than the snapshot"}
                assert reading.error("SELECT cl_index_check('items_cl')").sqlstate == "40001"
                reading.run("ROLLBACK")
                check_items(reading)
