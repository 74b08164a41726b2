"""A table that needs a follower, and ways to watch, hold and end that follower."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tests.support.cluster import BACKGROUND_WORKERS, Cluster
from tests.support.oracle import assert_same, expected, on_device
from tests.support.pauses import FIRST_KEY
from tests.support.plans import Plan, analyze
from tests.support.processes import wait_for_exit, wait_until
from tests.support.session import Session

ROWS = 6000
TOTALS = "SELECT count(*), sum(id), sum(amount) FROM events WHERE kind <> 3"

# The first positions are left to the points at which a test holds a session.
_POINTS = ["", "", "round", "first_entries"]
SETTINGS: dict[str, object] = {
    "opencl.test_pause": ",".join(_POINTS),
    "max_prepared_transactions": 8,
    **BACKGROUND_WORKERS,
}

_FOLLOWERS = "pg_stat_activity WHERE backend_type = 'opencl follower' AND datname = current_database()"


def rows(first: int, last: int) -> str:
    """Kinds are even, so that `TOTALS` matches every row and yet must ask the device."""
    return f"SELECT g, g % 5 * 2, g % 100, 0 FROM generate_series({first}, {last}) g"


def create_events(session: Session) -> None:
    """The table has some 300 pages, with room for HOT updates of `spare`, and is not vacuumed."""
    session.run_each(
        "CREATE TABLE events (id int PRIMARY KEY, kind int, amount int, spare int) WITH (fillfactor = 10)",
        f"INSERT INTO events {rows(1, ROWS)}",
        "CREATE INDEX events_cl ON events USING opencl (id, kind, amount)",
        "ANALYZE events",
    )


def allow(*sessions: Session) -> None:
    """Lets these sessions use a follower, in a cluster that was not started with `SETTINGS`."""
    for session in sessions:
        session.set("opencl.follow_changes", "on")


def visibility(plan: Plan) -> set[str]:
    return {node["Visibility"] for node in plan.nodes() if "Visibility" in node}


def total(plan: Plan, counter: str) -> int:
    return sum(node.get(counter, 0) for node in plan.nodes())


def follow(session: Session, sql: str = TOTALS) -> None:
    """Queries until the follower serves the query."""
    wait_until(lambda: visibility(analyze(session, sql)) == {"follower"}, "the follower to take up the table")


def settle(session: Session, sql: str = TOTALS) -> None:
    """Queries until the follower has folded every commit that a new snapshot sees."""

    def is_settled() -> bool:
        plan = analyze(session, sql)
        return visibility(plan) == {"follower"} and total(plan, "Pages Reread") + total(plan, "Heap Fetches") == 0

    wait_until(is_settled, "the follower to catch up")


def check_followed(session: Session, sql: str = TOTALS) -> Plan:
    """Asserts that the device gave the right answer with the follower's help. Returns the analysed plan."""
    with on_device(session):
        got = session.answer(sql)
    plan = analyze(session, sql)
    assert_same(got, expected(session, sql))
    if visibility(plan) == {"heap, because the follower has much WAL to read"}:
        follow(session, sql)
        return check_followed(session, sql)
    assert visibility(plan) == {"follower"}, plan
    assert not plan.fallbacks(), plan
    return plan


def is_right(session: Session) -> bool:
    with on_device(session):
        got = session.answer(TOTALS)
    return got == expected(session, TOTALS)


def follower(session: Session) -> dict[str, Any]:
    """The follower's row of pg_stat_activity; empty if there is none."""
    session.run("SELECT pg_stat_clear_snapshot()")
    return next(iter(session.records(f"SELECT * FROM {_FOLLOWERS}")), {})


def end_follower(session: Session) -> None:
    for pid, _ in session.rows(f"SELECT pid, pg_terminate_backend(pid) FROM {_FOLLOWERS}"):
        wait_for_exit(pid)


@contextmanager
def follower_held(cluster: Cluster, point: str = "round") -> Iterator[None]:
    """Holds any follower of a cluster with `SETTINGS` at the point. For `round`, one must be running."""
    with cluster.connect() as keeper:
        keeper.run(f"SELECT pg_advisory_lock({FIRST_KEY + _POINTS.index(point)})")
        if point == "round":
            wait_until_held(keeper)
        yield


def wait_until_held(session: Session) -> None:
    def is_held() -> bool:
        # A quiet follower has few rounds, and any WAL brings one on.
        session.run("SELECT pg_logical_emit_message(false, 'wake', '') WHERE NOT pg_is_in_recovery()")
        return follower(session).get("wait_event") == "advisory"

    wait_until(is_held, "the follower to be held")


@contextmanager
def wal_writer_stopped(session: Session) -> Iterator[None]:
    """Stops the WAL writer, so that WAL is flushed only when a backend asks for it."""
    idle = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter' AND wait_event = 'WalWriterMain'"
    wait_until(lambda: session.rows(idle), "the WAL writer to rest")
    pid = session.value("SELECT pid FROM pg_stat_activity WHERE backend_type = 'walwriter'")
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
