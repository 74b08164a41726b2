"""Holding a backend at the points that the `test_hooks` feature compiles in."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from tests.support.background import running
from tests.support.cluster import Cluster
from tests.support.processes import wait_until
from tests.support.session import Answer, Session

FIRST_KEY = 4242


def wait_for_lock(observer: Session, session: Session, statement: Future[Answer], lock: str) -> None:
    """Waits until the statement queues for a lock that meets `lock`, a condition on pg_locks."""
    queued = f"SELECT EXISTS (SELECT FROM pg_locks WHERE pid = {session.pid} AND NOT granted AND {lock})"
    wait_until(lambda: statement.done() or observer.value(queued), f"a wait with {lock}")
    assert not statement.done(), f"ended with {statement.result()!s:.200}, and never waited with {lock}"


class Hold:
    """A statement that stands at one of its session's pause points."""

    def __init__(self, keeper: Session, session: Session, points: tuple[str, ...], statement: Future[Answer]) -> None:
        self._keeper = keeper
        self._session = session
        self._points = points
        self._statement = statement
        self._key = FIRST_KEY
        self._arrive()

    def advance(self, point: str) -> None:
        """Lets the statement go on until it next comes to this other point."""
        left, self._key = self._key, FIRST_KEY + self._points.index(point)
        self._keeper.run(f"SELECT pg_advisory_lock({self._key}); SELECT pg_advisory_unlock({left})")
        self._arrive()

    def finish(self) -> Answer:
        self._keeper.run("SELECT pg_advisory_unlock_all()")
        return self._statement.result()

    def failure(self) -> BaseException | None:
        """Waits for the statement to fail while it is still held, and returns its error."""
        return self._statement.exception(60)

    def _arrive(self) -> None:
        lock = f"locktype = 'advisory' AND objid = {self._key}"
        wait_for_lock(self._keeper, self._session, self._statement, lock)


@contextmanager
def held(cluster: Cluster, session: Session, sql: str, *points: str) -> Iterator[Hold]:
    """Runs the statement up to the first of the points. Only one can be held at a time."""
    with cluster.connect() as keeper:
        keeper.run(f"SELECT pg_advisory_lock({FIRST_KEY})")
        session.set("opencl.test_pause", ",".join(points))
        with running(session, sql) as statement:
            yield Hold(keeper, session, points, statement)
    if not session.connection.closed:
        session.run("RESET opencl.test_pause")


def take_out(guard: str, *sessions: Session) -> None:
    for session in sessions:
        session.set("opencl.test_without", guard)
