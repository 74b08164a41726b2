"""VACUUM on a full disk, which is how its owner frees space."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from psycopg.errors import OperationalError, QueryCanceled

from tests.support import sample
from tests.support.cluster import Cluster
from tests.support.disk import Disk
from tests.support.index_file import PAGE, IndexFile
from tests.support.metapage import spare_pages
from tests.support.oracle import assert_same, check_aggregate, expected, on_device
from tests.support.pauses import held
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, check_index, check_items, create_items, index_info, insert_items

VACUUM = "VACUUM (INDEX_CLEANUP ON) items"
DISK_FULL = "53100"


@pytest.fixture(scope="module")
def cluster_and_disk(cache: Path) -> Iterator[tuple[Cluster, Disk]]:
    # Recovery compares each page that it rebuilds with the original. Segments have some thousand rows.
    with Cluster(cache, {"wal_consistency_checking": "generic", "maintenance_work_mem": "1MB"}) as cluster:
        disk = Disk(cluster)
        cluster.create(checksums=False)
        yield cluster, disk


@pytest.fixture
def disk(cluster_and_disk: tuple[Cluster, Disk]) -> Disk:
    return cluster_and_disk[1]


@pytest.fixture
def cluster(cluster_and_disk: tuple[Cluster, Disk]) -> Iterator[Cluster]:
    cluster = cluster_and_disk[0]
    with cluster.connect() as session:
        session.run("DROP TABLE IF EXISTS items")
    yield cluster
    assert cluster.new_trouble() == []


@pytest.fixture
def db(cluster: Cluster) -> Iterator[Session]:
    with cluster.connect() as session:
        yield session
        assert session.take_notices("WARNING") == []


@pytest.fixture
def other(cluster: Cluster) -> Iterator[Session]:
    with cluster.connect() as session:
        yield session


def size(session: Session, relation: str) -> int:
    return session.value("SELECT pg_relation_size(%s)", (relation,))


def check_vacuumed(session: Session, table: str = "items") -> None:
    """The index has an entry for each row, and no other."""
    assert index_info(session, "live_rows", f"{table}_cl") == int(
        expected(session, f"SELECT count(*) FROM {table}").rows[0][0]
    )
    check_index(session, f"{table}_cl")


def create_worn_tail(session: Session) -> None:
    """Some pages of the tail have lost all their rows, some a part and some none."""
    create_items(session, 1000)
    session.run_each(
        insert_items(1001, 8800),
        "DELETE FROM items WHERE id BETWEEN 3000 AND 5000 OR (id % 3 = 0 AND id NOT BETWEEN 6000 AND 8000)",
    )


@pytest.mark.parametrize("room", [0, 1, 4, 12, 40])
def test_vacuum_shortens_the_table(db: Session, disk: Disk, room: int) -> None:
    """With more room, the disk fills up at a later step."""
    create_items(db, 30_000)
    db.run_each(insert_items(30_001, 36_000), "DELETE FROM items WHERE id % 3 = 0 OR id > 33000")
    before = size(db, "items")
    with disk.full(but_for_pages=room):
        db.run(VACUUM)
        assert size(db, "items") < before
        check_vacuumed(db)
        check_items(db)
    db.run_each(insert_items(40_001, 42_000), VACUUM)
    assert index_info(db, "tail_rows") == 0
    check_vacuumed(db)


def test_vacuum_removes_entries_that_are_larger_than_a_page(db: Session, disk: Disk) -> None:
    db.run_each("CREATE TABLE items (id int, a text, b text)", "CREATE INDEX items_cl ON items USING opencl (id, a, b)")
    insert = """INSERT INTO items SELECT g, string_agg(md5(g || '/' || n), ''), repeat('b', g % 3 * 4000)
                FROM generate_series(1, 60) g, generate_series(1, 200) n GROUP BY g"""
    db.run_each("INSERT INTO items VALUES (0)", VACUUM, insert, "DELETE FROM items WHERE id % 4 > 0")
    assert (index_info(db, "tail_rows"), index_info(db, "free_pages") < 10) == (60, True)
    with disk.full():
        assert db.error(insert).sqlstate == DISK_FULL
        db.run("VACUUM (INDEX_CLEANUP ON, PROCESS_TOAST OFF) items")
        check_vacuumed(db)
    db.run_each(insert, VACUUM)
    check_vacuumed(db)
    check_aggregate(db, "SELECT a, max(b), count(*) FROM items GROUP BY a")


def test_the_reserve_lasts_for_one_vacuum_after_another(db: Session, disk: Disk) -> None:
    create_items(db, 50_000)
    assert index_info(db, "segments") >= 3
    before = size(db, "items_cl")
    with disk.full():
        assert db.error(insert_items(50_001, 51_000)).sqlstate == DISK_FULL
        for doomed in ("k = 1", "k = 2", "k = 3 AND id > 30000", "k < 30", "id > 1000"):
            db.run_each(f"DELETE FROM items WHERE {doomed}", VACUUM)
            check_vacuumed(db)
        assert size(db, "items_cl") < before / 2
        check_items(db)


def test_inserts_leave_the_reserve_alone(db: Session, disk: Disk) -> None:
    """The table has room for the rows, so it is the index that refuses them."""
    create_items(db, 20_000)
    db.run_each("DELETE FROM items WHERE id < 19000", VACUUM, "REINDEX INDEX items_cl", insert_items(1, 2000), VACUUM)
    file = db.value("SELECT pg_relation_filepath('items_cl')")
    with disk.full():
        report = db.error(insert_items(2001, 18_000))
        assert report.sqlstate == DISK_FULL and file in report.message
        db.run_each("DELETE FROM items WHERE k = 5", VACUUM)
        check_vacuumed(db)
        check_items(db)


def test_the_pages_of_dead_segments_serve_the_seal_and_later_inserts(db: Session, disk: Disk) -> None:
    """The tail has no spare page, and a seal begins by adding a page to it."""
    create_items(db, 30_000)
    db.run_each(insert_items(30_001, 33_000), "DELETE FROM items WHERE id <= 30000")
    with disk.full():
        db.run("VACUUM (TRUNCATE OFF) items")
        assert index_info(db, "tail_rows") == 0
        db.run(insert_items(1, 2000))
        check_vacuumed(db)
        check_items(db)


def test_a_merge_takes_the_spare_pages_of_the_tail(cluster: Cluster, db: Session, disk: Disk) -> None:
    db.set("maintenance_work_mem", "64MB")
    create_items(db, 35_000)
    db.run_each(insert_items(35_001, 65_000), "VACUUM (TRUNCATE OFF) items", "CHECKPOINT")
    spare = spare_pages(cluster.data / db.value("SELECT pg_relation_filepath('items_cl')"))
    stored = db.value("SELECT sum(bytes) FROM cl_index_info('items_cl')") // PAGE
    assert index_info(db, "free_pages") - len(spare) < stored * 2 // 3, "the other free pages would do"
    db.run("DELETE FROM items WHERE k < 26")
    with disk.full():
        db.run("VACUUM (TRUNCATE OFF) items")
    assert index_info(db, "deleted_rows") == 0
    check_vacuumed(db)
    check_items(db)


def test_a_tail_of_one_page(db: Session, disk: Disk) -> None:
    create_items(db, 1000)
    db.run_each(insert_items(1001, 1100), "DELETE FROM items WHERE id > 1050")
    check_items(db)
    with disk.full():
        db.run(VACUUM)
        assert index_info(db, "tail_rows") == 50
        db.run(insert_items(2001, 2050))
        check_vacuumed(db)
        check_items(db)


def test_reads_and_inserts_between_the_pages_of_the_tail(
    cluster: Cluster, db: Session, other: Session, disk: Disk
) -> None:
    create_worn_tail(db)
    db.run("ALTER TABLE items SET (fillfactor = 100)")
    check_items(db)
    with disk.full(), held(cluster, other, VACUUM, "requeue", "requeued") as vacuum:
        for first in (10_001, 10_011, 10_021):
            db.run(insert_items(first, first + 4))
            vacuum.advance("requeued")
            check_items(db)
            vacuum.advance("requeue")
        vacuum.finish()
    check_vacuumed(db)
    check_items(db)


def test_an_aggregate_that_has_read_the_old_tail_starts_again(
    cluster: Cluster, db: Session, other: Session, disk: Disk
) -> None:
    """Otherwise the visibility map would vouch for the dead entries that it has read."""
    create_items(db, 1000)
    db.run_each(insert_items(1001, 9000), "DELETE FROM items WHERE id > 1000 AND id % 3 = 0")
    want = expected(db, ITEM_TOTALS)
    with on_device(db), held(cluster, db, ITEM_TOTALS, "entries") as reader, disk.full():
        other.run(VACUUM)
        assert index_info(other, "tail_rows") == 5333
        assert_same(reader.finish(), want)


@pytest.mark.parametrize("ending", ["cancel", "crash"])
def test_an_end_in_the_middle_of_the_tail(
    cluster: Cluster, db: Session, other: Session, disk: Disk, ending: str
) -> None:
    create_worn_tail(db)
    # Recovery would otherwise need room for the tables of earlier tests.
    db.run("CHECKPOINT")
    with disk.full():
        with held(cluster, other, VACUUM, "requeue", "requeued") as vacuum:
            for _ in range(8):
                vacuum.advance("requeued")
                vacuum.advance("requeue")
            rows = index_info(db, "tail_rows")
            assert rows < 7800
            if ending == "crash":
                # A commit flushes VACUUM's WAL too.
                db.run("SELECT pg_logical_emit_message(true, 'flush', '')")
                cluster.kill()
            else:
                other.connection.cancel()
            assert isinstance(vacuum.failure(), OperationalError if ending == "crash" else QueryCanceled)
        if ending == "crash":
            cluster.start()
        with cluster.connect() as session:
            assert index_info(session, "tail_rows") == rows
            check_index(session)
            check_items(session)
            session.run(VACUUM)
            check_vacuumed(session)
            check_items(session)


def test_the_stored_sample_of_format_1(cluster: Cluster, disk: Disk) -> None:
    sample.restore(cluster, 1)
    with cluster.connect() as session:
        # The sample has no free space map and no visibility map, and VACUUM would have to make them.
        session.run_each("VACUUM (INDEX_CLEANUP OFF) sample", "DELETE FROM sample WHERE id % 7 = 0 OR id > 950")
        with disk.full():
            session.run("VACUUM (INDEX_CLEANUP ON) sample")
        check_vacuumed(session, "sample")
        check_aggregate(session, "SELECT mood, count(*), sum(price) FROM sample WHERE id <> 500 GROUP BY mood")


def test_an_index_without_a_reserve_gets_one_from_its_first_vacuum(cluster: Cluster, disk: Disk) -> None:
    """Release 0.1 built an index without a single free page."""
    with cluster.connect() as session:
        create_items(session)
        file = cluster.data / session.value("SELECT pg_relation_filepath('items_cl')")
    cluster.stop()
    index = IndexFile(file)
    os.truncate(file, PAGE * sum(b"BLOB" in page or b"TAIL" in page or b"META" in page for page in index.pages))
    cluster.start()
    with cluster.connect() as session:
        session.run("DELETE FROM items WHERE k = 1")
        with disk.full():
            report = session.error(VACUUM)
        assert (report.sqlstate, report.hint) == (DISK_FULL, "Free some disk space, or drop the index.")
        check_index(session)
        session.run_each(VACUUM, "DELETE FROM items WHERE k = 2")
        with disk.full():
            session.run(VACUUM)
        check_vacuumed(session)
        check_items(session)
