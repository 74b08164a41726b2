"""VACUUM locks and truncates the index only where it may do so to the table."""

import pytest

from tests.support.cluster import Cluster
from tests.support.installation import UNDER_TEST
from tests.support.session import Session
from tests.support.tables import check_index, create_items

SIZE = "SELECT pg_relation_size('items_cl')"
TABLE_FORBIDS = "ALTER TABLE items SET (vacuum_truncate = off)"
SERVER_FORBIDS = "SET vacuum_truncate = off"
SINCE_18 = pytest.mark.skipif(UNDER_TEST.major < 18, reason="needs PostgreSQL 18")


def logs_exclusive_lock(server: Cluster, session: Session, sql: str) -> bool:
    """Whether the statement takes an exclusive lock on the index, which the log records for standbys."""
    position = "SELECT pg_current_wal_insert_lsn()::text"
    start = session.value("SELECT pg_current_wal_lsn()::text")
    session.run(sql)
    end = session.value(position)
    session.run("SELECT pg_logical_emit_message(true, 'flush', '')")
    folder = str(server.data / "pg_wal")
    records = server.tool("pg_waldump", "--rmgr=Standby", "--path", folder, "--start", start, "--end", end)
    return f" rel {session.value('''SELECT 'items_cl'::regclass::oid''')} " in records


@pytest.mark.parametrize(
    ("setting", "options", "truncates"),
    [
        ("", "", True),
        ("", "(TRUNCATE OFF)", False),
        ("", "(ANALYZE, TRUNCATE 0, INDEX_CLEANUP ON)", False),
        ("", "(TRUNCATE ON, TRUNCATE false)", False),
        (TABLE_FORBIDS, "", False),
        (TABLE_FORBIDS, "(TRUNCATE)", True),
        pytest.param(SERVER_FORBIDS, "", False, marks=SINCE_18),
        pytest.param(f"{SERVER_FORBIDS}; ALTER TABLE items SET (vacuum_truncate = on)", "", True, marks=SINCE_18),
    ],
)
def test_the_option_overrides_the_setting(
    server: Cluster, db: Session, fresh: Session, setting: str, options: str, truncates: bool
) -> None:
    """The backend loads the library only in the middle of its VACUUM."""
    create_items(db, 25_000)
    db.run("DELETE FROM items WHERE id > 1000")
    fresh.run(setting)
    before = db.value(SIZE)
    assert logs_exclusive_lock(server, fresh, f"VACUUM {options} items") == truncates
    assert (db.value(SIZE) < before) == truncates
    check_index(db)
