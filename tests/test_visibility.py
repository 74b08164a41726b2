"""Scans, aggregates and cl_select see what their snapshot sees."""

import pytest
from psycopg.errors import SerializationFailure

from tests.support.oracle import assert_same, check_device, expected, on_device
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, check_index, check_items, create_items, insert_items

LEVELS = ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]
CALL = "SELECT * FROM cl_select(NULL::items, 'k', '<', 7)"
WRITES = f"""
    {insert_items(5001, 5400)};
    UPDATE items SET k = 3, amount = amount + 1 WHERE id % 11 = 0;
    UPDATE items SET spare = 1 WHERE id % 13 = 0;
    DELETE FROM items WHERE id % 17 = 0"""


@pytest.fixture(autouse=True)
def items(db: Session) -> None:
    create_items(db)
    check_items(db)


def check_all(session: Session) -> None:
    check_items(session)
    check_device(session, CALL, "SELECT * FROM items WHERE k < 7")


@pytest.mark.parametrize("level", LEVELS)
def test_own_writes_and_savepoints(db: Session, level: str) -> None:
    for step in (f"BEGIN ISOLATION LEVEL {level}; {WRITES}", f"SAVEPOINT s; {WRITES}", "ROLLBACK TO s", "ROLLBACK"):
        db.run(step)
        check_all(db)


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_another_transactions_writes(db: Session, other: Session, level: str, end: str) -> None:
    before = expected(db, ITEM_TOTALS)
    other.run(f"BEGIN; {WRITES}")
    db.run(f"BEGIN ISOLATION LEVEL {level}")
    check_all(db)
    other.run(end)
    check_all(db)
    other.run("VACUUM (TRUNCATE OFF) items")
    check_all(db)
    changed = sorted(db.answer(ITEM_TOTALS).rows) != sorted(before.rows)
    assert changed == (level == "READ COMMITTED" and end == "COMMIT")


def test_uncommitted_rows_sealed_into_a_segment(db: Session, other: Session) -> None:
    other.run(f"BEGIN; {WRITES}")
    db.run_each("SELECT cl_compact('items_cl')", "VACUUM items")
    check_all(db)
    check_all(other)
    other.run("ROLLBACK")
    db.run("VACUUM items")
    check_all(db)


def test_an_old_snapshot_outlasts_vacuum_and_compaction(db: Session, other: Session) -> None:
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    before = expected(db, ITEM_TOTALS)
    for _ in range(3):
        other.run_each(WRITES, "VACUUM items", "SELECT cl_compact('items_cl')")
        check_all(db)
    assert_same(db.answer(ITEM_TOTALS), before)


def test_a_cursor_does_not_see_later_writes_of_its_own_transaction(db: Session) -> None:
    want = expected(db, ITEM_TOTALS)
    db.run(f"BEGIN; DECLARE c CURSOR FOR {ITEM_TOTALS}; {WRITES}")
    with on_device(db):
        assert_same(db.answer("FETCH ALL c"), want)


def test_a_statement_does_not_see_its_own_writes_on_rescans(db: Session) -> None:
    with on_device(db):
        inserted = db.rows("""
            INSERT INTO items (id, k) SELECT (SELECT count(*) FROM items WHERE k = g / 100), 0
            FROM generate_series(1, 5) g RETURNING id""")
    assert inserted == [(50,)] * 5


def test_hot_chains_before_and_after_pruning(db: Session) -> None:
    db.run("BEGIN")
    for value in range(4):
        db.run(f"UPDATE items SET spare = {value} WHERE id % 50 = 1")
    assert db.value("SELECT pg_stat_get_xact_tuples_hot_updated('items'::regclass)") > 0
    db.run("COMMIT")
    for step in ("SELECT", "REINDEX INDEX items_cl", "VACUUM items", "UPDATE items SET spare = 9 WHERE id % 50 = 1"):
        db.run(step)
        check_all(db)
        check_index(db)


def test_an_index_built_over_broken_hot_chains_is_not_used_by_older_snapshots(db: Session, other: Session) -> None:
    other.run("UPDATE items SET spare = 1 WHERE id % 50 = 1")
    other.run("VACUUM items")
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    other.run("UPDATE items SET spare = 2 WHERE id % 50 = 1")
    other.run("CREATE INDEX ON items USING opencl (spare)")
    assert db.value("SELECT count(*) FROM items WHERE spare = 1") == 100
    assert db.value("SELECT count(*) FROM cl_select(NULL::items, 'spare', '=', 1)") == 100


@pytest.mark.parametrize("where", ["segment", "tail"])
def test_a_reused_tid_does_not_inherit_its_old_keys(db: Session, where: str) -> None:
    if where == "tail":
        db.run_each("TRUNCATE items", insert_items(1, 5000))
    freed = db.rows("DELETE FROM items WHERE k < 7 RETURNING ctid")
    db.run("VACUUM (INDEX_CLEANUP ON) items")
    used = db.rows("INSERT INTO items SELECT g, 60 + g % 30, 1, 'new' FROM generate_series(1, 2000) g RETURNING ctid")
    assert set(freed) & set(used)
    assert db.rows(CALL) == []
    check_items(db)
    db.run("VACUUM items")
    check_items(db)
    check_index(db)


@pytest.mark.parametrize("options", ["INDEX_CLEANUP ON", "INDEX_CLEANUP OFF", "FREEZE, TRUNCATE OFF"])
def test_vacuum_after_the_end_of_the_heap_is_deleted(db: Session, options: str) -> None:
    db.run_each("DELETE FROM items WHERE id > 1000", f"VACUUM ({options}) items")
    check_all(db)
    db.run(insert_items(7000, 9000))
    check_all(db)


@pytest.mark.parametrize(
    "read",
    [
        "SELECT count(*) FROM items WHERE k = {}",
        "SELECT id FROM items WHERE k = {}",
        "SELECT id FROM cl_select(NULL::items, 'k', '=', {})",
    ],
)
@pytest.mark.parametrize(
    "write",
    ["INSERT INTO items (k) VALUES ({})", "DELETE FROM items WHERE ctid = '(0,{})'"],
)
@pytest.mark.parametrize("read_first", [True, False])
def test_write_skew_fails_under_serializable(
    db: Session, other: Session, read: str, write: str, read_first: bool
) -> None:
    """Each transaction reads the group that the other changes, with a plan made beforehand."""
    sides = [(db, 1, 2), (other, 2, 1)]
    for session, mine, _ in sides:
        session.run(f"PREPARE q AS {read.format(mine)}; EXECUTE q")
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE")

    def reads() -> None:
        for session, _, _ in sides:
            with on_device(session):
                session.run("EXECUTE q")

    def writes() -> None:
        for session, _, theirs in sides:
            session.run(write.format(theirs))

    with pytest.raises(SerializationFailure):
        for step in (reads, writes) if read_first else (writes, reads):
            step()
        db.run("COMMIT")
        other.run("COMMIT")
