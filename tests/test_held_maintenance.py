"""Seals, merges and deletions that are held just before they publish, against everything else."""

from collections.abc import Iterator

import pytest
from psycopg.errors import OperationalError, QueryCanceled

from tests.support.background import running
from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import assert_same, expected, on_device
from tests.support.pauses import held, wait_for_lock
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.tables import ITEM_SCAN, check_index, check_items, create_items, index_info, insert_items

VACUUM = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items"
COMPACT = "SELECT cl_compact('items_cl')"
PAGES = "SELECT pg_relation_size('items_cl') / 8192"
MAINTENANCE_LOCK = "locktype = 'page'"
# More than the tail takes before an inserter seals it.
FLOOD_ROWS = 110_000
FLOOD = insert_items(1_000_001, 1_000_000 + FLOOD_ROWS)
STOPS = [
    pytest.param(COMPACT, "seal", id="compact-seal"),
    pytest.param(COMPACT, "merge", id="compact-merge"),
    pytest.param(VACUUM, "seal", id="vacuum-seal"),
    pytest.param(VACUUM, "delete", id="vacuum-delete"),
    pytest.param(VACUUM, "merge", id="vacuum-merge"),
]
BUILDS = {
    "create": ("CREATE INDEX CONCURRENTLY second_cl ON items USING opencl (id, k, amount, label)", "second_cl"),
    "reindex": ("REINDEX INDEX CONCURRENTLY items_cl", "items_cl"),
}


@pytest.fixture
def third(server: Cluster) -> Iterator[Session]:
    with server.connect() as session:
        yield session


def create_worn_items(session: Session) -> None:
    """A segment and a tail that have each lost enough rows for VACUUM to rewrite them."""
    create_items(session, 10_000)
    session.run_each(insert_items(10_001, 20_000), "DELETE FROM items WHERE id % 3 = 0")


def check_built(session: Session, index: str) -> None:
    if index != "items_cl":
        session.run("DROP INDEX items_cl")
    check_index(session, index)
    check_items(session)


@pytest.mark.parametrize(("sql", "point"), STOPS)
def test_readers_and_writers_do_not_wait(server: Cluster, db: Session, other: Session, sql: str, point: str) -> None:
    create_worn_items(db)
    db.set("lock_timeout", "5s")
    with held(server, other, sql, point) as maintainer:
        check_items(db)
        db.run_each(FLOOD, "UPDATE items SET amount = 1 WHERE id <= 100", "DELETE FROM items WHERE k = 4")
        assert index_info(db, "tail_rows") >= FLOOD_ROWS
        check_items(db)
        maintainer.finish()
    check_items(db)
    check_index(db)


@pytest.mark.parametrize(
    ("sql", "point", "rival"),
    [
        *(pytest.param(*stop.values, VACUUM if COMPACT in stop.values else COMPACT, id=stop.id) for stop in STOPS),
        pytest.param(FLOOD, "seal", VACUUM, id="insert-seal"),
    ],
)
def test_maintainers_take_turns(
    server: Cluster, db: Session, other: Session, third: Session, sql: str, point: str, rival: str
) -> None:
    create_worn_items(db)
    with held(server, other, sql, point) as maintainer, running(third, rival) as second:
        wait_for_lock(db, third, second, MAINTENANCE_LOCK)
        db.run(insert_items(30_001, 30_100))
        maintainer.finish()
        second.result()
    check_items(db)
    db.run(insert_items(40_001, 47_000))
    assert db.value("SELECT count(*) FROM items WHERE id > 30000 AND ctid < '(50,0)'") > 0
    check_items(db)
    check_index(db)


@pytest.mark.parametrize(("sql", "point"), STOPS)
def test_a_cursor_is_read_before_during_and_after(
    server: Cluster, db: Session, other: Session, sql: str, point: str
) -> None:
    """Each row of the second cursor reads the index anew, under the cursor's old snapshot."""
    create_worn_items(db)
    queries = {
        "scan": ITEM_SCAN,
        "rescan": "SELECT g, (SELECT sum(amount) FROM items WHERE k = g) FROM generate_series(1, 9) g",
    }
    want = {name: expected(db, query) for name, query in queries.items()}
    db.run("BEGIN")
    got = {}
    for name, query in queries.items():
        with on_device(db):
            db.run(f"DECLARE {name} CURSOR FOR {query}")
            got[name] = db.answer(f"FETCH 3 {name}")

    def fetch(count: str) -> None:
        with on_device(db):
            for name in queries:
                got[name].rows.extend(db.answer(f"FETCH {count} {name}").rows)

    with held(server, other, sql, point) as maintainer:
        fetch("3")
        maintainer.finish()
    other.run_each(VACUUM, insert_items(30_001, 37_000), "UPDATE items SET amount = 0 WHERE k < 9", COMPACT)
    fetch("ALL")
    for name in queries:
        assert_same(got[name], want[name])


@pytest.mark.parametrize("point", ["seal", "merge"])
@pytest.mark.parametrize(("build", "index"), BUILDS.values(), ids=BUILDS)
def test_a_concurrent_build_begins_beside_maintenance(
    server: Cluster, db: Session, other: Session, third: Session, build: str, index: str, point: str
) -> None:
    create_worn_items(db)
    with held(server, other, COMPACT, point) as maintainer, running(third, build) as builder:
        wait_for_lock(db, third, builder, "locktype = 'virtualxid'")
        db.run_each(insert_items(30_001, 31_000), "UPDATE items SET amount = 1 WHERE k = 5")
        check_items(db)
        maintainer.finish()
        builder.result()
    check_built(db, index)


@pytest.mark.parametrize("point", ["seal", "merge"])
@pytest.mark.parametrize(("build", "index"), BUILDS.values(), ids=BUILDS)
def test_a_concurrent_build_validates_an_index_that_an_inserter_is_maintaining(
    server: Cluster, db: Session, other: Session, third: Session, build: str, index: str, point: str
) -> None:
    def wait_for_writers(step: str) -> None:
        phase = f"SELECT phase FROM pg_stat_progress_create_index WHERE pid = {third.pid} AND current_locker_pid > 0"
        wait_until(lambda: db.rows(phase) == [(f"waiting for writers before {step}",)], f"the wait before {step}")

    create_items(db, 70_000)
    # The build then leaves enough small segments for an inserter to merge.
    third.set("maintenance_work_mem", "1MB")
    with server.connect() as early, server.connect() as late:
        early.run(f"BEGIN; {insert_items(80_001, 80_100)}")
        with running(third, build) as builder:
            wait_for_writers("build")
            late.run(f"BEGIN; {insert_items(80_101, 80_200)}")
            early.run("COMMIT")
            wait_for_writers("validation")
            # The new index's tail is now the longer, so the inserter comes to seal that one first.
            db.run_each(insert_items(81_001, 85_000), COMPACT)
            with held(server, other, FLOOD, point) as inserter:
                late.run("COMMIT")
                wait_for_lock(db, third, builder, MAINTENANCE_LOCK)
                inserter.finish()
            builder.result()
    check_built(db, index)


@pytest.mark.parametrize(("build", "index"), BUILDS.values(), ids=BUILDS)
def test_writers_do_not_wait_for_a_concurrent_builds_validation(
    server: Cluster, db: Session, other: Session, build: str, index: str
) -> None:
    create_worn_items(db)
    db.set("lock_timeout", "5s")
    with held(server, other, build, "delete") as builder:
        db.run_each(FLOOD, "UPDATE items SET amount = 1 WHERE id <= 100", COMPACT)
        builder.finish()
    check_built(db, index)


def check_orphans_are_reused(before: int, held_at: list[int]) -> None:
    """`held_at` has the index's pages at each attempt, of which all but the last were lost."""
    assert held_at[0] >= before + 5, "the first attempt orphaned too little to tell"
    assert held_at == [held_at[0]] * len(held_at)


def prepare_for(session: Session, point: str) -> int:
    """Sets the index up so that cl_compact has only this step left to do. Returns the index's count of pages."""
    create_items(session, 30_000)
    if point == "seal":
        session.run(insert_items(30_001, 50_000))
    else:
        session.run_each("DELETE FROM items WHERE k = 3", VACUUM)
    return session.value(PAGES)


@pytest.mark.parametrize("point", ["seal", "merge"])
def test_pages_orphaned_by_a_cancel_are_reused(server: Cluster, db: Session, other: Session, point: str) -> None:
    before, held_at = prepare_for(db, point), []
    for _ in range(3):
        with held(server, other, COMPACT, point) as maintainer:
            held_at.append(db.value(PAGES))
            other.connection.cancel()
            assert isinstance(maintainer.failure(), QueryCanceled)
        check_items(db)
    with held(server, other, COMPACT, point) as maintainer:
        held_at.append(db.value(PAGES))
        maintainer.finish()
    check_orphans_are_reused(before, held_at)
    check_items(db)
    check_index(db)


@pytest.mark.parametrize("point", ["seal", "merge"])
def test_pages_orphaned_by_a_crash_are_reused(new_cluster: NewCluster, point: str) -> None:
    cluster = new_cluster()
    cluster.create()
    with cluster.connect() as db, cluster.connect() as other:
        before = prepare_for(db, point)
        with held(cluster, other, COMPACT, point) as maintainer:
            held_at = [db.value(PAGES)]
            # A commit flushes the WAL of the unpublished pages too.
            db.run("SELECT pg_logical_emit_message(true, 'flush', '')")
            cluster.kill()
            assert isinstance(maintainer.failure(), OperationalError)
    cluster.start()
    with cluster.connect() as db, cluster.connect() as other:
        assert index_info(db, "free_pages") >= held_at[0] - before - 1
        check_items(db)
        with held(cluster, other, COMPACT, point) as maintainer:
            held_at.append(db.value(PAGES))
            maintainer.finish()
        check_orphans_are_reused(before, held_at)
        check_items(db)
        check_index(db)
