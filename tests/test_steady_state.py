"""Autovacuum alone keeps a busy table's index near the size of a fresh one."""

import pytest

from tests.support.background import repeating
from tests.support.cluster import BACKGROUND_WORKERS, NewCluster
from tests.support.pauses import FIRST_KEY
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_TOTALS, check_index, check_items, create_items, index_info, insert_items

AUTOVACUUM = {"autovacuum": "on", "autovacuum_naptime": "1s", "autovacuum_vacuum_cost_delay": 0}
SIZE = "SELECT pg_relation_size('items_cl')"
# Autovacuum passes over a page that is pinned, and does not come back for so few rows.
VACUUMED = """
    SELECT n_dead_tup < 1000 AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'autovacuum worker')
    FROM pg_stat_user_tables WHERE relname = 'items'"""


@pytest.mark.parametrize("burst", [3, 10], ids=["in bursts", "at once"])
def test_ten_rewrites_leave_the_index_within_twice_a_fresh_one(new_cluster: NewCluster, burst: int) -> None:
    cluster = new_cluster({**AUTOVACUUM, **BACKGROUND_WORKERS})
    cluster.create()
    with cluster.connect() as session:
        create_items(session, 60_000)
        for done in range(1, 11):
            session.run("UPDATE items SET k = (k + 1) % 100")
            if done % burst == 0 or done == 10:
                session.run("SELECT pg_stat_force_next_flush()")
                wait_until(lambda: session.value(VACUUMED), "autovacuum", 120)
        # A VACUUM that ends just after an UPDATE overwrites its count of dead rows, until an ANALYZE corrects it.
        session.run("ANALYZE items")
        wait_until(lambda: session.value(VACUUMED), "autovacuum", 120)
        settled = session.value(SIZE)
        # A query's time follows from the segments and the rows that it must go through.
        assert index_info(session, "segments") <= 4
        assert index_info(session, "deleted_rows") + index_info(session, "tail_rows") <= 20_000
        check_items(session)
        check_index(session)
        session.run("REINDEX INDEX items_cl")
        assert settled <= 2 * session.value(SIZE)


def read_briefly(session: Session) -> None:
    """Holds a lock on the index nearly all the time, in short transactions."""
    session.run(f"EXPLAIN {ITEM_TOTALS}; SELECT pg_sleep(0.02)")


def bloat(session: Session) -> int:
    """Leaves an index that is mostly free, and gives the size that it needs."""
    create_items(session, 10_000)
    fresh = int(session.value(SIZE))
    session.run("ALTER TABLE items SET (autovacuum_enabled = off)")
    session.run_each(*["UPDATE items SET k = (k + 1) % 100"] * 5)
    assert session.value(SIZE) > 4 * fresh
    return fresh


def summon_autovacuum(session: Session) -> None:
    """Lets autovacuum process the table as soon as it has a dead row. It looks every second."""
    session.run("""
        ALTER TABLE items SET (
            autovacuum_enabled = on, autovacuum_vacuum_threshold = 0, autovacuum_vacuum_scale_factor = 0,
            vacuum_index_cleanup = on)""")


def nudge(session: Session) -> None:
    session.run("UPDATE items SET k = k + 1 WHERE id = 1; SELECT pg_stat_force_next_flush()")
    session.run("SELECT pg_sleep(0.2)")


def test_autovacuum_shortens_the_file_though_readers_always_overlap(new_cluster: NewCluster) -> None:
    cluster = new_cluster(AUTOVACUUM)
    cluster.create()
    with cluster.connect() as session:
        fresh = bloat(session)
        with repeating(cluster, *[read_briefly] * 6, nudge):
            summon_autovacuum(session)
            wait_until(lambda: session.value(SIZE) <= 2 * fresh, "a shorter file", 120)
        check_items(session)
        check_index(session)


def test_autovacuum_leaves_the_queue_when_a_reader_stays(new_cluster: NewCluster) -> None:
    cluster = new_cluster({**AUTOVACUUM, "opencl.test_pause": "queue"})
    cluster.create()
    with cluster.connect() as session, cluster.connect() as reader:
        fresh = bloat(session)
        session.run(f"SELECT pg_advisory_lock({FIRST_KEY})")
        with repeating(cluster, *[read_briefly] * 6, nudge):
            summon_autovacuum(session)
            held = "SELECT FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
            wait_until(lambda: session.rows(held), "autovacuum to decide to queue", 120)
            reader.run(f"BEGIN; EXPLAIN {ITEM_TOTALS}")
            count = "SELECT autovacuum_count FROM pg_stat_user_tables WHERE relname = 'items'"
            before = session.value(count)
            session.run("SELECT pg_advisory_unlock_all()")
            wait_until(lambda: session.value(count) > before, "autovacuum to finish")
        assert session.value(SIZE) > 2 * fresh
        check_items(session)
        check_index(session)
    assert "lock timeout" not in cluster.log.read_text()


def test_a_file_that_cannot_be_shortened_stops_growing(db: Session, other: Session) -> None:
    create_items(db, 20_000)
    other.run(f"BEGIN; {ITEM_TOTALS}")
    sizes = []
    for _ in range(12):
        db.run_each("UPDATE items SET k = (k + 1) % 100", "VACUUM items")
        sizes.append(db.value(SIZE))
    assert index_info(db, "free_pages") * 8192 > sizes[-1] / 2
    assert sizes[-1] <= sizes[5] * 1.1, sizes
    check_items(db)
    check_index(db)


def test_a_lone_segment_moves_down_into_less_room_than_it_takes(db: Session) -> None:
    create_items(db, 40_000)
    db.run_each(insert_items(40_001, 90_000), "DELETE FROM items WHERE id <= 40000", "VACUUM items")
    db.run("SELECT cl_compact('items_cl')")
    settled = db.value(SIZE)
    check_items(db)
    check_index(db)
    db.run("REINDEX INDEX items_cl")
    assert settled <= 1.25 * db.value(SIZE)
