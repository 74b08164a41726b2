"""The tail: who seals it, and what it costs its readers."""

import pytest

from tests.support import live
from tests.support.cluster import Cluster, NewCluster
from tests.support.live import total
from tests.support.oracle import check_aggregate
from tests.support.pauses import FIRST_KEY, held, take_out
from tests.support.plans import analyze
from tests.support.processes import wait_until
from tests.support.session import Session
from tests.support.tables import check_index

TOTALS = "SELECT count(*), sum(id), max(note) FROM notes WHERE id % 7 <> 3"
# The tail is due for sealing at some 10,000 of these rows.
DUE = 11_000


def create_notes(session: Session, kind: str = "") -> None:
    live.allow(session)
    session.set("opencl.seal_in_background", "on")
    session.run_each(
        f"CREATE {kind} TABLE notes (id int, note text)", "CREATE INDEX notes_cl ON notes USING opencl (id, note)"
    )


def insert(count: int) -> str:
    return f"INSERT INTO notes SELECT g, lpad(g::text, 200, 'x') FROM generate_series(1, {count}) g"


def segments(session: Session) -> int:
    return int(session.value("SELECT max(segments) FROM cl_index_info('notes_cl')"))


@pytest.fixture
def holding_sealers(new_cluster: NewCluster) -> Cluster:
    cluster = new_cluster({"opencl.test_pause": "seal"})
    cluster.create()
    return cluster


def test_a_sealer_does_the_work_and_may_be_ended(holding_sealers: Cluster) -> None:
    with holding_sealers.connect() as session, holding_sealers.connect() as keeper:
        create_notes(session)
        keeper.run(f"SELECT pg_advisory_lock({FIRST_KEY})")
        # The statement would be held too, if it sealed.
        session.run(insert(DUE))
        sealers = "SELECT pid, database, lag_bytes > 2e6, lag_ms > 0 FROM cl_workers() WHERE mode = 'sealer'"
        wait_until(lambda: session.rows(sealers), "a sealer")
        [(pid, *details)] = session.rows(sealers)
        assert details == ["postgres", True, True]
        check_aggregate(session, TOTALS)

        assert session.value(f"SELECT pg_terminate_backend({pid}, 30000)")
        assert (session.rows(sealers), segments(session)) == ([], 0)
        keeper.close()
        wait_until(lambda: session.run(insert(100)) and segments(session) > 0, "another sealer")
        wait_until(lambda: not session.rows(sealers), "the sealer to end")
        check_index(session, "notes_cl")
        check_aggregate(session, TOTALS)


@pytest.mark.parametrize(
    ("kind", "before", "rows"),
    [
        ("TEMPORARY", "SELECT", DUE),
        ("", "TRUNCATE notes", DUE),
        ("", "SET LOCAL opencl.seal_in_background = off", DUE),
        ("", "LOCK notes", 8 * DUE),
    ],
)
def test_the_inserter_seals_where_no_sealer_can(db: Session, kind: str, before: str, rows: int) -> None:
    create_notes(db, kind)
    db.run(f"BEGIN; {before}; {insert(rows)}")
    assert segments(db) > 0
    check_aggregate(db, TOTALS)


def test_a_sealer_runs_the_owners_functions_with_the_owners_rights(db: Session) -> None:
    db.run("""
        CREATE FUNCTION constant() RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
            IF current_user <> 'alice' THEN RAISE 'run by %', current_user; END IF; RETURN 1; END $$;
        SET ROLE alice;
        CREATE TABLE notes (id int, note text);
        CREATE INDEX notes_cl ON notes USING opencl ((id + constant()), note)""")
    db.run(insert(DUE))
    wait_until(lambda: segments(db) > 0, "a sealer")


def test_clients_of_a_context_share_the_tail(server: Cluster, db: Session) -> None:
    create_notes(db)
    db.run(insert(9000))
    uploads = []
    live.settle(db, TOTALS)
    for _ in range(2):
        with server.connect() as client:
            live.allow(client)
            # From PostgreSQL 19 on, a scan can make the pages all-visible, and a query would then need no follower.
            take_out("few_pages", client)
            client.set("opencl.context", "shared")
            uploads.append(total(analyze(client, TOTALS), "Bytes Uploaded"))
            live.check_followed(client, TOTALS)
    # Only the last piece, which is still growing, has gone with the first client.
    assert uploads[1] < uploads[0] / 8


@pytest.mark.parametrize("follows", ["on", "off"])
def test_a_seal_makes_no_reader_start_again(server: Cluster, db: Session, other: Session, follows: str) -> None:
    create_notes(db)
    db.run(insert(9000))
    live.follow(db, TOTALS)
    db.set("opencl.follow_changes", follows)
    with held(server, db, f"EXPLAIN ANALYZE {TOTALS}", "entries") as hold:
        other.run(insert(DUE))
        assert segments(other) > 0
        plan = str(hold.finish().rows)
    assert "Kernel Time" in plan
    assert "Retries" not in plan
