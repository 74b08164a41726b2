"""Queries on tables that have changed since their last VACUUM: what they cost, and that they are exact."""

import pytest

from tests.support import live
from tests.support.cluster import Cluster
from tests.support.live import ROWS, TOTALS, check_followed, total, visibility
from tests.support.oracle import DEVICE_JOINS, check_answer, expected
from tests.support.pauses import take_out
from tests.support.plans import SCAN, analyze, explain
from tests.support.session import Session

CHURN = f"""
    DELETE FROM events WHERE id % 7 = 0;
    UPDATE events SET amount = amount + 1 WHERE id % 11 = 0;
    INSERT INTO events {live.rows(ROWS + 1, ROWS + 500)}"""


@pytest.fixture(autouse=True)
def events(db: Session, other: Session) -> None:
    live.allow(db, other)
    live.create_events(db)
    live.follow(db)


@pytest.mark.parametrize(
    "sql",
    [
        TOTALS,
        "SELECT amount, count(DISTINCT kind) FROM events GROUP BY amount HAVING count(*) > 3",
        "SELECT id, amount FROM events WHERE amount < 50",
        "SELECT id FROM events ORDER BY amount DESC, id LIMIT 10",
        "SELECT b.kind, count(*), sum(a.amount) FROM events a JOIN events b ON b.id = a.id + 1 GROUP BY 1",
        "SELECT count(*) FROM events a WHERE NOT EXISTS (SELECT FROM events b WHERE b.id = a.id + 1)",
    ],
)
def test_no_operator_looks_at_the_heap_once_the_follower_has(db: Session, sql: str) -> None:
    db.run(CHURN)
    live.settle(db)
    with db.settings({**DEVICE_JOINS, "enable_indexscan": "off", "enable_bitmapscan": "off"}):
        plan = check_followed(db, sql)
    assert total(plan, "Heap Fetches") == total(plan, "Pages Reread") == 0


def test_a_scan_fetches_no_dead_row(db: Session) -> None:
    db.run("DELETE FROM events WHERE amount = 5 AND id > 1000")
    live.settle(db)
    assert total(check_followed(db, "SELECT spare FROM events WHERE amount = 5"), "Heap Fetches") == 10


def test_approximate_counts_are_exact_on_whole_columns(db: Session) -> None:
    db.run(CHURN)
    live.settle(db)
    count = db.value("SELECT count(*) FROM events TABLESAMPLE SYSTEM (100) WHERE amount < 50")
    assert db.rows("SELECT * FROM cl_approx_count(NULL::events, 'amount', '<', 50)") == [(count, count)]


def test_a_new_connection_profits_at_once(db: Session, fresh: Session) -> None:
    db.run(CHURN)
    live.settle(db)
    live.allow(fresh)
    plan = analyze(fresh, TOTALS)
    assert (visibility(plan), total(plan, "Heap Fetches"), total(plan, "Pages Reread")) == ({"follower"}, 0, 0)


def test_the_planner_counts_on_the_follower(db: Session) -> None:
    def cost() -> float:
        return float(explain(db, TOTALS).root["Total Cost"])

    followed = cost()
    with db.settings({"opencl.follow_changes": "off"}):
        assert cost() > 1.5 * followed
    db.run("BEGIN; CLUSTER events USING events_pkey")
    assert cost() > 1.5 * followed


@pytest.mark.parametrize("settings", [{"opencl.memory_limit": "1MB"}, {}])
def test_sketched_and_streamed_segments_hide_their_rows(db: Session, settings: dict[str, str]) -> None:
    db.run_each(
        f"INSERT INTO events {live.rows(ROWS + 1000, ROWS + 150_000)}",
        "ALTER INDEX events_cl SET (device_bits = 8)",
        "SELECT cl_compact('events_cl')",
        CHURN,
    )
    live.settle(db)
    db.run("BEGIN; DELETE FROM events WHERE id BETWEEN 90000 AND 90100")
    with db.settings(settings | {"enable_indexscan": "off", "enable_bitmapscan": "off"}):
        for sql in (TOTALS, "SELECT count(*) FROM events WHERE id > 77777"):
            assert total(check_followed(db, sql), "Bytes Streamed") > 0


def test_a_mask_stays_on_the_device_while_few_rows_change(db: Session) -> None:
    db.run("DELETE FROM events WHERE id % 7 = 0")
    live.settle(db)
    for key in (1, 100, 4096, 4097, 6000):
        db.run(f"DELETE FROM events WHERE id = {key}")
        assert total(analyze(db, TOTALS), "Bytes Uploaded") == 0
        check_followed(db)


def test_own_writes_and_savepoints(db: Session, other: Session) -> None:
    db.run(f"BEGIN; {CHURN}; SAVEPOINT a; DELETE FROM events WHERE id < 900")
    for step in ("SAVEPOINT b; UPDATE events SET amount = 0", "RELEASE b", "ROLLBACK TO a", "COMMIT"):
        db.run(step)
        check_followed(db)
        check_followed(other)


def test_a_large_write_of_the_reader_is_checked_only_where_it_matches(db: Session) -> None:
    db.run(f"BEGIN; DELETE FROM events WHERE id % 7 = 0; INSERT INTO events {live.rows(ROWS + 1, ROWS + 50_000)}")
    check_followed(db)
    plan = check_followed(db, "SELECT count(*), sum(id) FROM events WHERE amount = 7")
    assert total(plan, "Pages Reread") == 0 < total(plan, "Heap Fetches") < 2000


@pytest.mark.parametrize("writer", ["db", "other"])
def test_rescans_read_the_changed_pages_once(db: Session, other: Session, writer: str) -> None:
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = off")
    db.run("SELECT")
    {"db": db, "other": other}[writer].run("DELETE FROM events WHERE id % 100 = 1")
    live.settle(other)
    sql = "SELECT (SELECT count(*) FROM events WHERE amount <= n) FROM generate_series(1, 5) n"
    plan = analyze(db, sql)
    assert plan.one(SCAN)["Actual Loops"] == 5
    assert total(plan, "Pages Reread") == ROWS // 100
    check_followed(db, sql)


@pytest.mark.parametrize("end", ["COMMIT", "ROLLBACK"])
def test_overflowed_subtransactions(db: Session, other: Session, end: str) -> None:
    db.run("""
        BEGIN;
        DO $$ BEGIN FOR n IN 1..300 LOOP
            BEGIN DELETE FROM events WHERE id = 17 * n; PERFORM 1 / (n % 3); EXCEPTION WHEN division_by_zero THEN END;
        END LOOP; END $$""")
    other.run("BEGIN ISOLATION LEVEL REPEATABLE READ")
    for session in (db, other):
        check_followed(session)
    db.run(end)
    live.settle(db)
    for session in (db, other):
        check_followed(session)


def test_a_cursor_keeps_its_snapshot(db: Session, other: Session) -> None:
    db.run("BEGIN; DELETE FROM events WHERE id < 100")
    before = expected(db, TOTALS)
    db.run(f"DECLARE totals CURSOR FOR {TOTALS}; DELETE FROM events WHERE id < 200")
    other.run("DELETE FROM events WHERE id > 5000")
    live.settle(other)
    launches = db.launches()
    assert db.answer("FETCH totals") == before
    assert db.launches() > launches


def test_an_imported_snapshot(server: Cluster, db: Session, other: Session) -> None:
    with server.connect() as exporter:
        exporter.run("BEGIN; DELETE FROM events WHERE id < 6")
        name = exporter.value("SELECT pg_export_snapshot()")
        other.run("DELETE FROM events WHERE id > 5000")
        db.run(f"BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{name}'")
        exporter.run("COMMIT")
    live.settle(other)
    check_followed(db)
    assert db.rows(TOTALS)[0][0] == ROWS


def test_an_old_snapshot_through_seals_and_vacuums(db: Session, other: Session) -> None:
    other.run(CHURN)
    db.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    for step in (
        "DELETE FROM events WHERE id % 3 = 0",
        "UPDATE events SET amount = 0 WHERE id % 5 = 0",
        "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) events",
        "SELECT cl_compact('events_cl')",
    ):
        other.run(step)
        live.settle(other)
        check_followed(db)


def test_hot_chains_and_pruning(db: Session) -> None:
    # From PostgreSQL 19 on, a scan can make the pages all-visible, and a query would then need no follower.
    take_out("few_pages", db)
    last_item = "SELECT max((ctid::text::point)[1]) FROM events"
    before = db.value(last_item)
    for _ in range(12):
        db.run("UPDATE events SET spare = spare + 1")
    assert db.value(last_item) > before
    live.settle(db)
    db.run(CHURN)
    check_followed(db)
    live.end_follower(db)
    live.follow(db)
    check_followed(db)


def test_reused_addresses(db: Session, other: Session) -> None:
    db.set("opencl.test_without", "few_pages")
    other.run("DELETE FROM events WHERE id <= 600")
    live.settle(db)
    other.run("VACUUM (INDEX_CLEANUP ON) events")
    other.run(f"BEGIN; INSERT INTO events {live.rows(10_001, 10_500)}")
    assert other.value("SELECT min(ctid) FROM events") == "(0,1)"
    check_followed(db)
    other.run("COMMIT")
    check_followed(db)


def test_vacuum_cuts_off_pages_that_come_back(db: Session) -> None:
    db.set("opencl.test_without", "few_pages")
    db.run("DELETE FROM events WHERE id > 1000")
    live.settle(db)
    db.run("VACUUM (INDEX_CLEANUP ON) events")
    assert db.value("SELECT pg_relation_size('events')") < 100 * 8192
    db.run(f"BEGIN; INSERT INTO events {live.rows(1001, 3000)}; ROLLBACK")
    live.follow(db)
    check_followed(db)


@pytest.mark.parametrize(
    "rewrite",
    [
        f"TRUNCATE events; INSERT INTO events {live.rows(5, 5000)}",
        "VACUUM FULL events",
        "REINDEX INDEX events_cl",
        "REINDEX INDEX CONCURRENTLY events_cl",
        "ALTER TABLE events ALTER amount TYPE bigint",
    ],
)
def test_a_rewritten_table_or_index(db: Session, rewrite: str) -> None:
    db.run_each(CHURN, rewrite, "DELETE FROM events WHERE id % 13 = 0")
    check_answer(db, TOTALS)
    live.follow(db)
    check_followed(db)


def test_copy_freeze(db: Session, other: Session) -> None:
    other.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    db.run("BEGIN; TRUNCATE events")
    with db.connection.cursor().copy("COPY events FROM STDIN (FREEZE)") as copy:
        copy.write("".join(f"{key}\t{key % 2}\t1\t0\n" for key in range(ROWS)))
    db.run("DELETE FROM events WHERE id % 9 = 0")
    check_answer(db, TOTALS)
    assert visibility(analyze(db, TOTALS)) == {
        "heap, because the table or the index was created or rewritten in this transaction"
    }
    db.run("COMMIT")
    live.follow(db)
    check_followed(db)
    check_answer(other, TOTALS)


@pytest.mark.parametrize(
    ("setup", "reason"),
    [
        ("SET opencl.follow_changes = off", "opencl.follow_changes is off"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "the transaction is SERIALIZABLE"),
        ("ALTER TABLE events SET UNLOGGED", "the table is unlogged or temporary"),
    ],
)
def test_explain_says_why_there_is_no_follower(db: Session, setup: str, reason: str) -> None:
    db.run_each(CHURN, setup)
    check_answer(db, TOTALS)
    plan = analyze(db, TOTALS)
    assert visibility(plan) == {f"heap, because {reason}"}
    assert total(plan, "Heap Fetches") > ROWS / 2


def test_a_vacuumed_table_needs_no_follower(db: Session) -> None:
    db.run_each("VACUUM events", "DELETE FROM events WHERE id = 7")
    assert visibility(analyze(db, TOTALS)) == set()


def test_row_security_hides_the_count_of_pages(db: Session) -> None:
    db.run("""
        ALTER TABLE events ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON events USING (amount < 9);
        GRANT SELECT ON events TO alice; SET ROLE alice""")
    assert not any("Pages Reread" in node for node in check_followed(db).nodes())
