"""Random writers of every kind for the table of `live`, and readers that compare the device with a full scan."""

import time
from collections import Counter
from random import Random

import psycopg

from tests.support import live
from tests.support.background import Step
from tests.support.plans import analyze
from tests.support.session import Session

_KEYS = 4 * live.ROWS
_TOTALS = "SELECT ARRAY[count(*), sum(id), sum(id::int8 * amount)]::text FROM events WHERE kind <> 3"
_BOTH = f"SELECT ({_TOTALS}), totals_by_heap()"


def create_events(session: Session) -> None:
    """Also creates `totals_by_heap`. It is stable, so it has its caller's snapshot at any isolation level."""
    live.create_events(session)
    session.run(f"""
        CREATE FUNCTION totals_by_heap() RETURNS text STABLE LANGUAGE sql
        SET opencl.enabled = off SET enable_seqscan = on AS '{_TOTALS}'""")


def _change(rng: Random) -> str:
    first = rng.randrange(_KEYS)
    last = first + rng.choice([0, 0, 0, 0, 5, 50, 3000])
    rows = f"id BETWEEN {first} AND {last}"
    return rng.choice(
        [
            f"INSERT INTO events {live.rows(first, last)} ON CONFLICT DO NOTHING",
            f"INSERT INTO events {live.rows(first, last)} ON CONFLICT (id) DO UPDATE SET amount = events.amount + 1",
            f"UPDATE events SET amount = {rng.randrange(100)} WHERE {rows}",
            f"UPDATE events SET spare = spare + 1 WHERE {rows}",
            f"DELETE FROM events WHERE {rows}",
            f"SELECT FROM events WHERE {rows} FOR KEY SHARE",
        ]
    )


def _statements(rng: Random) -> list[str]:
    """Returns the statements of one transaction, without its BEGIN and its end."""
    statements = []
    for _ in range(rng.choice([1, 1, 1, 4])):
        statements += rng.choice(
            [
                [_change(rng)],
                [_change(rng)],
                ["SAVEPOINT a", _change(rng), rng.choice(["RELEASE a", "ROLLBACK TO a"])],
                [_change(rng), f"SELECT pg_sleep({rng.random() / 20})"],
            ]
        )
    if rng.random() < 0.03:
        statements += [f"SAVEPOINT b; DELETE FROM events WHERE id = {rng.randrange(_KEYS)}" for _ in range(150)]
    return statements


def _compare(session: Session, seen: Counter[str]) -> None:
    [(by_device, by_heap)] = session.rows(_BOTH)
    assert by_device == by_heap, f"{by_device}, expected {by_heap}"
    seen["comparisons"] += 1
    if seen["comparisons"] % 8 == 0:
        plan = analyze(session, _TOTALS)
        assert plan.uses_device()
        seen.update(live.visibility(plan))


def writer(name: str, seed: int, seen: Counter[str]) -> Step:
    """Returns a step that runs one random transaction, which now and then reads its own writes."""
    rng = Random(f"{seed}/{name}")

    def step(session: Session) -> None:
        session.run(f"BEGIN; SET LOCAL synchronous_commit = {rng.choice(['on', 'off'])}; SET LOCAL lock_timeout = 100")
        try:
            for statement in _statements(rng):
                session.run(statement)
                if rng.random() < 0.05:
                    _compare(session, seen)
        except (psycopg.errors.LockNotAvailable, psycopg.errors.DeadlockDetected):
            session.run("ROLLBACK")
            return
        end = rng.choice(["COMMIT", "COMMIT", "COMMIT", "ROLLBACK"])
        if rng.random() < 0.1:
            session.run_each(f"PREPARE TRANSACTION '{name}'", f"{end} PREPARED '{name}'")
        else:
            session.run(end)

    return step


def reader(name: str, seed: int, seen: Counter[str]) -> Step:
    rng = Random(f"{seed}/{name}")

    def step(session: Session) -> None:
        session.run(f"BEGIN ISOLATION LEVEL {rng.choice(['READ COMMITTED', 'REPEATABLE READ'])}")
        try:
            for _ in range(rng.choice([1, 5])):
                _compare(session, seen)
                time.sleep(rng.choice([0, 0, 0.05]))
        except psycopg.errors.SerializationFailure:
            # A standby's replay has cancelled the query.
            seen["conflicts"] += 1
        session.run("ROLLBACK")

    return step


def maintainer(seed: int) -> Step:
    rng = Random(f"{seed}/maintainer")
    vacuum = "VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF) events"

    def step(session: Session) -> None:
        time.sleep(rng.random() / 2)
        session.run(rng.choice([vacuum, vacuum, "SELECT cl_compact('events_cl')", "CHECKPOINT"]))

    return step


def killer(seed: int) -> Step:
    """Ends the followers and the sealers, at any moment."""
    rng = Random(f"{seed}/killer")

    def step(session: Session) -> None:
        time.sleep(rng.random() / 5)
        if rng.random() < 0.03:
            session.run("""
                SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                WHERE backend_type IN ('opencl follower', 'opencl sealer')""")

    return step
