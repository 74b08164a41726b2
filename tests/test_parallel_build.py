"""CREATE INDEX with parallel workers."""

import os
import signal
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import groupby

import psycopg
import pytest

from tests.support.background import repeating, running
from tests.support.cluster import Cluster, NewCluster
from tests.support.index_file import ID_BYTES, OWNER, IndexFile
from tests.support.oracle import check_aggregate, check_answer, check_scan
from tests.support.plans import SCAN
from tests.support.processes import wait_until
from tests.support.session import Answer, Session
from tests.support.tables import check_index, index_info

ROWS = 40_000
# Each process says who it is when it meets one of some rows. At the row that `test.stop` names it waits for
# advisory lock 1, and at that of `test.fail` it raises.
WATCHED = """
    CREATE FUNCTION watched(id int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS $$
    BEGIN
        IF id % 1000 = 0 THEN
            RAISE NOTICE '%', pg_backend_pid();
            IF id::text = current_setting('test.stop', true) THEN
                PERFORM pg_advisory_xact_lock_shared(1);
            ELSIF id::text = current_setting('test.fail', true) THEN
                RAISE 'bad row' USING ERRCODE = '22003', HINT = 'a hint';
            END IF;
        END IF;
        RETURN id;
    END $$"""
INDEX = "INDEX t_cl ON t USING opencl (id, cl_columns(k, label, watched(id)))"
CONCURRENT_INDEX = INDEX.replace("INDEX", "INDEX CONCURRENTLY")
BY_SIZE = "ALTER TABLE t RESET (parallel_workers); SET min_parallel_table_scan_size = 0"
WORKERS = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel worker'"


def create_table(session: Session, kind: str = "", rows: int = ROWS) -> None:
    session.run(f"""
        CREATE {kind} TABLE t WITH (parallel_workers = 3, fillfactor = 90) AS
        SELECT g AS id, g % 100 AS k, 'label ' || g % 13 AS label, 0 AS spare FROM generate_series(1, {rows}) g;
        {WATCHED};
        SET max_parallel_maintenance_workers = 8""")


def workers_of(session: Session, sql: str = f"CREATE {INDEX}") -> int:
    """Runs a statement, and counts the other processes that have read rows for it."""
    session.take_notices("NOTICE")
    session.run(sql)
    pids = {int(notice.message) for notice in session.take_notices("NOTICE")}
    assert session.pid in pids
    return len(pids) - 1


def check_table(session: Session) -> None:
    check_index(session, "t_cl")
    check_scan(session, "SELECT * FROM t WHERE k = 7")
    check_aggregate(session, "SELECT label, count(*), sum(id) FROM t WHERE k <> 50 GROUP BY label")


@contextmanager
def held_in_a_worker(db: Session, other: Session, sql: str) -> Iterator[tuple[Future[Answer], int]]:
    """Runs a build until its last worker waits near the table's end. Yields the build and that worker's pid."""
    waiting = f"{WORKERS} AND wait_event = 'advisory'"
    db.set("test.stop", ROWS - 1000)
    other.run("SELECT pg_advisory_lock(1)")
    with running(db, sql) as build:
        wait_until(lambda: other.rows(waiting), "a worker to pause")
        yield build, other.value(waiting)
    other.run("SELECT pg_advisory_unlock_all()")
    db.set("test.stop", "")


def test_workers_build_a_right_index(db: Session) -> None:
    create_table(db)
    db.run("DELETE FROM t WHERE id % 7 = 3")
    assert workers_of(db) == 3
    check_table(db)
    db.run_each("INSERT INTO t VALUES (1, 7, 'new')", "DELETE FROM t WHERE k = 9", "VACUUM t")
    check_table(db)


def test_the_statistics_count_the_rows_of_all(new_cluster: NewCluster) -> None:
    # Without autovacuum, PostgreSQL 18 leaves a table's statistics alone.
    cluster = new_cluster({"autovacuum": "on", "autovacuum_naptime": "1d"})
    cluster.create()
    with cluster.connect() as session:
        create_table(session)
        assert workers_of(session, f"CREATE {INDEX} WHERE k < 10") == 3
        counts = "SELECT reltuples FROM pg_class WHERE relname IN ('t', 't_cl') ORDER BY relname"
        assert session.rows(counts) == [(ROWS,), (ROWS / 10,)]


def test_segments_are_large_contiguous_and_in_order(db: Session) -> None:
    create_table(db, rows=150_000)
    db.run("ALTER TABLE t SET (parallel_workers = 1); SET maintenance_work_mem = '5MB'")
    assert workers_of(db, "CREATE INDEX t_cl ON t USING opencl (id, k, watched(id))") == 1
    # Half of the memory holds 32,768 rows, and all of it twice as many.
    assert index_info(db, "segments", "t_cl") == 6
    ids = [int(row[0] or 0) for row in check_answer(db, "SELECT id FROM t WHERE k = 7").rows]
    assert ids == sorted(ids)
    for first in (100, 60_000, 100_000, 149_000):
        scan = check_scan(db, f"SELECT * FROM t WHERE id BETWEEN {first} AND {first + 500}").one(SCAN)
        assert (scan["Segments Scanned"], scan["Segments Skipped"]) == (1, 5)


def test_a_segment_has_adjacent_pages(server: Cluster, db: Session) -> None:
    create_table(db)
    assert workers_of(db) == 3
    db.run("CHECKPOINT")
    pages = IndexFile(server.data / db.value("SELECT pg_relation_filepath('t_cl')")).pages
    runs = [owner for owner, _ in groupby(bytes(page[OWNER : OWNER + ID_BYTES]) for page in pages[2:]) if any(owner)]
    assert len(runs) == len(set(runs)) == 4 + 1, "four segments and the directory"


@pytest.mark.parametrize(
    ("change", "workers"),
    [
        ("SET max_parallel_maintenance_workers = 2", 2),
        ("SET max_parallel_maintenance_workers = 0", 0),
        ("SET max_parallel_workers = 1", 1),
        ("SET max_parallel_workers = 0", 0),
        ("ALTER TABLE t SET (parallel_workers = 0)", 0),
        ("ALTER TABLE t RESET (parallel_workers)", 0),
        (BY_SIZE, 1),
        (f"{BY_SIZE}; SET maintenance_work_mem = '96MB'", 2),
        ("SET maintenance_work_mem = '12MB'", 1),
        ("SET maintenance_work_mem = '1MB'", 0),
        ("ALTER FUNCTION watched PARALLEL RESTRICTED", 0),
    ],
)
def test_the_number_of_workers(db: Session, change: str, workers: int) -> None:
    create_table(db)
    db.run(change)
    assert workers_of(db) == workers
    check_index(db, "t_cl")


def test_a_temporary_table_gets_no_worker(db: Session) -> None:
    create_table(db, "TEMPORARY")
    assert workers_of(db) == 0
    check_table(db)


@pytest.mark.parametrize(("safety", "workers"), [("SAFE", 3), ("UNSAFE", 0)])
def test_a_partial_index(db: Session, safety: str, workers: int) -> None:
    create_table(db)
    db.run(f"ALTER FUNCTION watched PARALLEL {safety}")
    assert workers_of(db, "CREATE INDEX t_cl ON t USING opencl (k) WHERE watched(id) > 35000") == workers
    assert (index_info(db, "segments", "t_cl"), index_info(db, "live_rows", "t_cl")) == (1, 5000)
    check_index(db, "t_cl")


def test_a_table_with_fewer_blocks_than_participants(db: Session) -> None:
    create_table(db, rows=200)
    db.run_each("UPDATE t SET id = id * 1000", "VACUUM FULL t")
    assert db.value("SELECT pg_relation_size('t') / 8192") == 2
    assert workers_of(db) == 1
    check_table(db)
    db.run("TRUNCATE t")
    assert index_info(db, "live_rows", "t_cl") == 0


@pytest.mark.parametrize(
    "rebuild",
    [
        "REINDEX INDEX t_cl",
        "REINDEX TABLE CONCURRENTLY t",
        "VACUUM FULL t",
        "ALTER TABLE t ALTER k TYPE bigint",
        "ALTER TABLE t SET UNLOGGED",
        "BEGIN ISOLATION LEVEL SERIALIZABLE; UPDATE t SET k = 7 WHERE id % 9 = 0; REINDEX INDEX t_cl; COMMIT",
    ],
)
def test_rebuilds(db: Session, rebuild: str) -> None:
    create_table(db)
    db.run(f"CREATE {INDEX}")
    assert workers_of(db, rebuild) == 3
    check_table(db)


def test_workers_run_expressions_as_the_owner(db: Session) -> None:
    create_table(db)
    db.run("""
        ALTER TABLE t OWNER TO alice;
        CREATE FUNCTION who(int) RETURNS text IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql
            AS $$ BEGIN RETURN current_user; END $$""")
    assert workers_of(db, "CREATE INDEX t_cl ON t USING opencl (who(id), watched(id))") == 3
    check_index(db, "t_cl")


def test_a_broken_hot_chain_that_a_worker_meets(db: Session, other: Session) -> None:
    create_table(db)
    other.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run(f"UPDATE t SET k = -1 WHERE id = {ROWS - 1}")
    assert workers_of(db) == 3
    assert db.value("SELECT indcheckxmin FROM pg_index WHERE indexrelid = 't_cl'::regclass")
    assert len(check_answer(other, f"SELECT * FROM t WHERE k = 99 AND id > {ROWS - 50}").rows) == 1


def test_a_concurrent_build_beside_writers(server: Cluster, db: Session) -> None:
    create_table(db)
    row = f"(SELECT (random() * {ROWS})::int)"
    with repeating(
        server,
        lambda writer: writer.run("INSERT INTO t SELECT g, 7, 'new' FROM generate_series(1, 20) g"),
        lambda writer: writer.run(f"UPDATE t SET k = k + 1 WHERE id = {row}; DELETE FROM t WHERE id = {row}"),
    ):
        assert workers_of(db, f"CREATE {CONCURRENT_INDEX}") == 3
    check_table(db)


def test_rows_that_change_while_a_worker_scans(db: Session, other: Session) -> None:
    create_table(db)
    with held_in_a_worker(db, other, f"CREATE {CONCURRENT_INDEX}") as (build, _):
        other.run_each(
            "UPDATE t SET k = 7 WHERE id % 500 = 499",
            "DELETE FROM t WHERE id % 500 = 407",
            "INSERT INTO t SELECT g, 7, 'new' FROM generate_series(1, 900) g",
            "SELECT pg_advisory_unlock(1)",
        )
        build.result()
    check_table(db)


def test_progress_counts_the_work_of_all(db: Session, other: Session) -> None:
    create_table(db)
    progress = f"""SELECT phase, blocks_total FROM pg_stat_progress_create_index WHERE pid = {db.pid}
                   AND tuples_done BETWEEN {ROWS - 1500} AND {ROWS - 1000}
                   AND blocks_done BETWEEN blocks_total * 0.75 AND blocks_total - 1"""
    with held_in_a_worker(db, other, f"CREATE {INDEX}") as (build, worker):
        wait_until(lambda: other.rows(progress), "the leader to report")
        blocks = other.value("SELECT pg_relation_size('t') / 8192")
        assert other.rows(progress) == [("building index: scanning table and writing segments", blocks)]
        assert other.value(f"SELECT query FROM pg_stat_activity WHERE pid = {worker}") == f"CREATE {INDEX}"
        other.run("SELECT pg_advisory_unlock(1)")
        build.result()


@pytest.mark.parametrize("row", [2000, ROWS - 2000], ids=["leader", "worker"])
def test_an_error_ends_the_build(db: Session, row: int) -> None:
    create_table(db)
    db.set("test.fail", row)
    report = db.error(f"CREATE {INDEX}")
    assert (report.sqlstate, report.message, report.hint) == ("22003", "bad row", "a hint")
    db.run(f"""DO $$ BEGIN CREATE {INDEX};
               EXCEPTION WHEN numeric_value_out_of_range THEN UPDATE t SET k = 1 WHERE id = 5; END $$""")
    assert db.value("SELECT to_regclass('t_cl')") is None
    db.set("test.fail", "")
    assert workers_of(db) == 3
    check_table(db)


@pytest.mark.parametrize(("victim", "sqlstate"), [("leader", "57014"), ("worker", "57P01")])
def test_a_signal_ends_the_build(db: Session, other: Session, victim: str, sqlstate: str) -> None:
    create_table(db)
    with held_in_a_worker(db, other, f"CREATE {INDEX}") as (build, worker):
        if victim == "leader":
            db.connection.cancel()
        else:
            os.kill(worker, signal.SIGTERM)
        error = build.exception()
        assert isinstance(error, psycopg.Error) and error.sqlstate == sqlstate
        wait_until(lambda: not other.rows(WORKERS), "the workers to end")
    assert workers_of(db) == 3
    check_table(db)


@pytest.mark.parametrize("wal_level", ["minimal", "replica"])
def test_the_index_survives_a_crash(new_cluster: NewCluster, wal_level: str) -> None:
    cluster = new_cluster({"wal_level": wal_level, "max_wal_senders": 0, "wal_skip_threshold": 0})
    # With checksums, the scan would log the table's hint bits.
    cluster.create(checksums=False)
    with cluster.connect() as session:
        create_table(session)
        start = session.value("SELECT pg_current_wal_insert_lsn()")
        assert workers_of(session) == 3
        logged = session.value(f"SELECT pg_current_wal_insert_lsn() - '{start}'")
        assert (logged < session.value("SELECT pg_relation_size('t_cl')") / 2) == (wal_level == "minimal")
    cluster.kill()
    cluster.start()
    with cluster.connect() as session:
        check_table(session)


def test_an_unlogged_index_is_empty_after_a_crash(new_cluster: NewCluster) -> None:
    cluster = new_cluster()
    cluster.create()
    with cluster.connect() as session:
        create_table(session, "UNLOGGED")
        assert workers_of(session) == 3
        check_table(session)
    cluster.kill()
    cluster.start()
    with cluster.connect() as session:
        session.run("INSERT INTO t VALUES (1, 7, 'new')")
        assert index_info(session, "live_rows", "t_cl") == 1
        check_index(session, "t_cl")


def test_a_standby_gets_the_index(new_cluster: NewCluster) -> None:
    primary, standby = new_cluster(), new_cluster()
    primary.create()
    standby.follow(primary)
    with primary.connect() as session:
        create_table(session)
        assert workers_of(session) == 3
        standby.catch_up(session)
    with standby.connect() as session:
        check_table(session)
