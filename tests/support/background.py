"""Sessions that work beside a test."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import psycopg

from tests.support.cluster import Cluster
from tests.support.processes import wait_until
from tests.support.session import Answer, Session

Step = Callable[[Session], object]


@contextmanager
def repeating(cluster: Cluster, *steps: Step, until_killed: bool = False) -> Iterator[list[int]]:
    """Repeats each step in a session of its own while the block runs, and yields their counts of rounds.

    A step's failure is raised when the block ends. With `until_killed`, losing the server does not count as a failure.
    """
    stop = threading.Event()
    rounds = [0] * len(steps)

    def repeat(number: int, session: Session) -> None:
        with session:
            try:
                while not stop.is_set():
                    steps[number](session)
                    rounds[number] += 1
            except psycopg.OperationalError:
                if not (until_killed and session.connection.closed):
                    raise

    sessions = [cluster.connect() for _ in steps]
    with ThreadPoolExecutor(len(steps)) as pool:
        futures = [pool.submit(repeat, *numbered) for numbered in enumerate(sessions)]
        try:
            wait_until(
                lambda: all(rounds) or any(future.done() for future in futures),
                "every step to run once",
                120,
            )
            yield rounds
        finally:
            stop.set()
    for future in futures:
        future.result()


@contextmanager
def running(session: Session, sql: str) -> Iterator[Future[Answer]]:
    """Runs one statement while the block does, and cancels it if it is still running after."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(session.answer, sql)
        try:
            yield future
        finally:
            if not future.done():
                session.connection.cancel()


def wait_until_active(observer: Session, session: Session) -> None:
    active = f"SELECT state = 'active' FROM pg_stat_activity WHERE pid = {session.pid}"
    wait_until(lambda: observer.value(active), "the statement to start")
