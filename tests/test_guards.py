"""Each guard of exactness has a schedule that is right with it, and wrong without it."""

from contextlib import ExitStack

import pytest
from psycopg.errors import SerializationFailure

from tests.support.background import running
from tests.support.cluster import Cluster
from tests.support.oracle import check_aggregate, expected, on_device
from tests.support.pauses import held, take_out, wait_for_lock
from tests.support.plans import SCAN
from tests.support.session import Answer, Session
from tests.support.tables import check_index, create_items, insert_items

COUNT = "SELECT count(*) FROM items WHERE k <> 50"
VACUUM = "VACUUM (INDEX_CLEANUP ON) items"
COMPACT = "SELECT cl_compact('items_cl')"
# They fetch few rows, since the predicate locks of many would be promoted to one on the table.
READS = {
    "aggregate": "SELECT count(*) FROM items WHERE k = {} AND id < 300",
    "scan": "SELECT id FROM items WHERE k = {} AND id < 300",
}

with_and_without = pytest.mark.parametrize("guarded", [True, False], ids=["with", "without"])


def count_of(answer: Answer) -> int:
    [(count,)] = answer.rows
    return int(count)


@with_and_without
def test_entries_first_hides_a_row_inserted_after_the_snapshot(
    server: Cluster, db: Session, other: Session, guarded: bool
) -> None:
    create_items(db)
    db.run_each("DELETE FROM items WHERE id <= 50", VACUUM)
    assert check_aggregate(db, COUNT).one(SCAN)["Heap Fetches"] == 0
    right = count_of(expected(db, COUNT))
    if not guarded:
        take_out("entries_first", db)
    # Either point lies between the first two steps, in the order that they then have.
    with on_device(db), held(server, db, COUNT, "entries" if guarded else "early_map") as reader:
        assert other.value("INSERT INTO items (k) VALUES (1) RETURNING ctid < '(1,0)'")
        assert count_of(reader.finish()) == (right if guarded else right + 1)


@with_and_without
@pytest.mark.parametrize("rows", ["id <= 10", "id > 5000"], ids=["segment", "tail"])
def test_deletions_last_hides_rows_that_vacuum_removes_meanwhile(
    server: Cluster, db: Session, other: Session, rows: str, guarded: bool
) -> None:
    create_items(db)
    db.run_each(insert_items(5001, 5010), f"DELETE FROM items WHERE {rows}")
    check_aggregate(db, COUNT)
    right = count_of(expected(db, COUNT))
    if not guarded:
        take_out("deletions_last", db)
    with on_device(db), held(server, db, COUNT, "entries") as reader:
        other.run("VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items")
        assert count_of(reader.finish()) == (right if guarded else right + 10)


def create_dead_items(session: Session) -> None:
    """Two segments with 1980 rows for COUNT, all dead.

    VACUUM drops such segments without writing a page, so two maintainers that run at once do not
    overwrite each other's pages, and the race shows as a wrong answer instead of as damage.
    """
    create_items(session, 1000)
    session.run("ALTER TABLE items SET (vacuum_truncate = off)")
    session.run_each(insert_items(1001, 2000), VACUUM, "DELETE FROM items")


def overtake(server: Cluster, first: Session, sql: str, point: str, second: Session, *rest: str, waits: bool) -> None:
    """Runs `rest` while `sql` is held. With `waits`, the last of them must queue for the maintenance lock."""
    with held(server, first, sql, point) as maintainer, server.connect() as observer:
        second.run_each(*rest[:-1])
        with running(second, rest[-1]) as rival:
            if waits:
                wait_for_lock(observer, second, rival, "locktype = 'page'")
            else:
                rival.result()
            maintainer.finish()
            rival.result()


def surplus(session: Session) -> int:
    """By how many rows the device's count is off, once it has a few rows to count in any case."""
    session.run(insert_items(9001, 9010))
    with on_device(session):
        return session.value(COUNT) - count_of(expected(session, COUNT))


@with_and_without
def test_the_maintenance_lock_keeps_a_merge_from_reviving_vacuumed_rows(
    server: Cluster, db: Session, other: Session, guarded: bool
) -> None:
    create_dead_items(db)
    if not guarded:
        take_out("maintenance_lock", db, other)
    overtake(server, db, COMPACT, "merge", other, VACUUM, waits=guarded)
    if guarded:
        assert surplus(db) == 0
        check_index(db)
    else:
        assert surplus(db) > 1000
        assert db.error("SELECT cl_index_check('items_cl')").sqlstate == "XX002"


@with_and_without
def test_the_maintenance_lock_keeps_vacuum_from_losing_sealed_rows(
    server: Cluster, db: Session, other: Session, guarded: bool
) -> None:
    create_dead_items(db)
    if not guarded:
        take_out("maintenance_lock", db, other)
    overtake(server, db, VACUUM, "delete", other, insert_items(3001, 3020), COMPACT, waits=guarded)
    if guarded:
        assert surplus(db) == 0
        check_index(db)
    else:
        assert surplus(db) == -20
        assert db.error("SELECT cl_index_check('items_cl')").sqlstate == "XX002"


def read(session: Session, kind: str, group: int) -> None:
    with on_device(session):
        session.run(READS[kind].format(group))


def check_skew(first: Session, second: Session, last_write: str, guarded: bool) -> None:
    """Ends two transactions that have each written what the other has read. Only one may commit."""
    with ExitStack() as stack:
        if guarded:
            stack.enter_context(pytest.raises(SerializationFailure))
        second.run(last_write)
        first.run("COMMIT")
        second.run("COMMIT")
    first.rollback()
    second.rollback()
    assert first.value("SELECT count(*) FROM items WHERE id < 0") == (1 if guarded else 2)


@with_and_without
@pytest.mark.parametrize("kind", READS)
def test_the_predicate_lock_stops_write_skew(db: Session, other: Session, kind: str, guarded: bool) -> None:
    create_items(db)
    if not guarded:
        take_out("predicate_lock", db, other)
    for session, group in ((db, 1), (other, 2)):
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        read(session, kind, group)
    db.run("INSERT INTO items (id, k) VALUES (-1, 2)")
    check_skew(db, other, "INSERT INTO items (id, k) VALUES (-2, 1)", guarded)


@with_and_without
@pytest.mark.parametrize("kind", READS)
def test_the_inserts_check_stops_write_skew_by_a_row_not_yet_in_the_index(
    server: Cluster, db: Session, other: Session, kind: str, guarded: bool
) -> None:
    """PostgreSQL looks for a conflict just before it calls the index, so the insert is held inside the call.

    There it fetches a toasted label, whose table is locked. The heap fetches that label too, so the
    lock is taken while a unique index, being the older, holds the insert between the two.
    """
    create_items(db)
    db.run("""
        DROP INDEX items_cl;
        CREATE UNIQUE INDEX ON items (spare);
        CREATE INDEX items_cl ON items USING opencl (id, k, label);
        CREATE TABLE toasted (label text, filler text);
        ALTER TABLE toasted ALTER label SET STORAGE EXTERNAL, ALTER filler SET STORAGE PLAIN;
        INSERT INTO toasted VALUES (repeat('l', 100), repeat('f', 3000))""")
    if not guarded:
        take_out("insert_conflict", db, other)
    with server.connect() as duplicate, server.connect() as locker:
        duplicate.run("BEGIN; INSERT INTO items (spare) VALUES (7)")
        db.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
        read(db, kind, 1)
        with running(db, "INSERT INTO items (id, k, spare, label) SELECT -1, 2, 7, label FROM toasted") as insert:
            wait_for_lock(locker, db, insert, "locktype = 'transactionid'")
            locker.run("BEGIN; REINDEX TABLE toasted")
            duplicate.rollback()
            wait_for_lock(duplicate, db, insert, "locktype = 'relation'")
            other.run("BEGIN ISOLATION LEVEL SERIALIZABLE")
            read(other, kind, 2)
            locker.rollback()
            insert.result()
    check_skew(db, other, "INSERT INTO items (id, k) VALUES (-2, 1)", guarded)
