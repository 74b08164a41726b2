"""A reader that is held between its steps, while the table and the index change, keeps its answer."""

import json
from collections.abc import Callable

import pytest

from tests.support.cluster import Cluster, NewCluster
from tests.support.oracle import assert_same, check_device, expected, on_device
from tests.support.pauses import held
from tests.support.plans import AGGREGATE, SCAN, Node, Plan, explain
from tests.support.session import Answer, Session
from tests.support.tables import ITEM_SCAN, ITEM_TOTALS, check_index, check_items, create_items, insert_items

VACUUM = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) items"
COMPACT = "SELECT cl_compact('items_cl')"
ANALYZE = "EXPLAIN (ANALYZE, FORMAT JSON)"
STOPS = [
    pytest.param(ITEM_TOTALS, AGGREGATE, "entries", id="aggregate-entries"),
    pytest.param(ITEM_TOTALS, AGGREGATE, "map", id="aggregate-map"),
    pytest.param(ITEM_TOTALS, AGGREGATE, "deletions", id="aggregate-deletions"),
    pytest.param(ITEM_SCAN, SCAN, "entries", id="scan-entries"),
]


def insert(session: Session) -> None:
    session.run(insert_items(100_001, 101_000))


def delete_and_update(session: Session) -> None:
    session.run_each("DELETE FROM items WHERE k = 2", "UPDATE items SET amount = 0 WHERE k = 3")


def vacuum(session: Session) -> None:
    session.run(VACUUM)


def reuse_tids(session: Session) -> None:
    vacuum(session)
    insert(session)
    assert session.value("SELECT count(*) FROM items WHERE id > 100000 AND ctid < '(5,0)'") > 0


def reuse_tids_and_vacuum(session: Session) -> None:
    reuse_tids(session)
    vacuum(session)


def seal_and_merge(session: Session) -> None:
    insert(session)
    session.run(COMPACT)


def reuse_pages(session: Session) -> None:
    for _ in range(3):
        vacuum(session)
        seal_and_merge(session)


def counters(explained: Answer, provider: str) -> Node:
    """Returns the scan node, which also holds the counters of an aggregate above it."""
    plan = Plan(json.loads(explained.rows[0][0])[0]["Plan"])
    assert not plan.fallbacks()
    plan.one(provider)
    return plan.one(SCAN)


def create_worn_items(session: Session) -> None:
    """A segment and a tail, both with rows that VACUUM can remove, beside all-visible pages."""
    create_items(session, 10_000)
    session.run_each(insert_items(10_001, 11_000), "DELETE FROM items WHERE id <= 600 OR id > 10500 AND k < 30")


@pytest.mark.parametrize("resident", [True, False], ids=["resident", "cold"])
@pytest.mark.parametrize(
    "change", [insert, delete_and_update, vacuum, reuse_tids, reuse_tids_and_vacuum, seal_and_merge, reuse_pages]
)
@pytest.mark.parametrize(("sql", "provider", "point"), STOPS)
def test_a_change_between_two_steps(
    server: Cluster,
    db: Session,
    other: Session,
    sql: str,
    provider: str,
    point: str,
    change: Callable[[Session], None],
    resident: bool,
) -> None:
    create_worn_items(db)
    want = check_device(db, sql) if resident else expected(db, sql)
    explain(db, sql).one(provider)
    with on_device(db), held(server, db, sql, point) as reader:
        change(other)
        assert_same(reader.finish(), want)
    check_device(db, sql)
    check_index(db)


def test_a_change_between_every_two_steps(server: Cluster, db: Session, other: Session) -> None:
    create_worn_items(db)
    want = expected(db, ITEM_TOTALS)
    with on_device(db), held(server, db, ITEM_TOTALS, "entries", "map", "deletions") as reader:
        vacuum(other)
        reader.advance("map")
        insert(other)
        reader.advance("deletions")
        delete_and_update(other)
        reuse_pages(other)
        assert_same(reader.finish(), want)


def test_an_aggregate_that_keeps_being_overtaken_turns_to_the_heap(
    server: Cluster, db: Session, other: Session
) -> None:
    def overtaken(sql: str) -> Answer:
        with on_device(db), held(server, db, sql, "entries", "map") as reader:
            for _ in range(3):
                other.run(f"BEGIN; {insert_items(0, 0)}; ROLLBACK")
                vacuum(other)
                reader.advance("map")
                reader.advance("entries")
            vacuum(other)
            return reader.finish()

    create_worn_items(db)
    want = check_device(db, ITEM_TOTALS)
    assert_same(overtaken(ITEM_TOTALS), want)
    node = counters(overtaken(f"{ANALYZE} {ITEM_TOTALS}"), AGGREGATE)
    assert node["Retries"] >= 3
    assert node["Heap Fetches"] > 10_000


@pytest.mark.parametrize(("sql", "provider", "point"), STOPS)
def test_a_reader_whose_pages_are_reused_retries(
    server: Cluster, db: Session, other: Session, sql: str, provider: str, point: str
) -> None:
    create_worn_items(db)
    with on_device(db), held(server, db, f"{ANALYZE} {sql}", point) as reader:
        reuse_pages(other)
        assert counters(reader.finish(), provider)["Retries"] == 1
    assert "Retries" not in counters(db.answer(f"{ANALYZE} {sql}"), provider)


def test_a_standbys_reader_whose_pages_are_reused_retries(new_cluster: NewCluster) -> None:
    primary, standby = new_cluster(), new_cluster()
    primary.create()
    standby.follow(primary)
    with primary.connect() as writer, primary.connect() as bystander, standby.connect() as session:

        def overtaken(sql: str, prefix: str, point: str) -> tuple[Answer, Answer]:
            writer.run("DROP TABLE IF EXISTS items")
            create_worn_items(writer)
            standby.catch_up(writer)
            want = expected(session, sql)
            # Its lock keeps the index from being cut short, whose replay would wait for the reader.
            bystander.run(f"BEGIN; EXPLAIN {sql}")
            with on_device(session), held(standby, session, f"{prefix} {sql}", point) as reader:
                vacuum(writer)
                for _ in range(3):
                    seal_and_merge(writer)
                standby.catch_up(writer)
                got = reader.finish()
            bystander.rollback()
            return got, want

        for sql, provider, point in (stop.values for stop in STOPS):
            assert_same(*overtaken(sql, "", point))
            assert counters(overtaken(sql, ANALYZE, point)[0], provider)["Retries"] == 1
        check_items(session)
