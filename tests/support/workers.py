"""Looking at a server's workers, and giving them many clients."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from tests.support.cluster import Cluster
from tests.support.session import Session

MODES = ("backend", "shared")

Result = TypeVar("Result")


def workers(observer: Session, mode: str) -> list[dict[str, Any]]:
    return observer.records("SELECT * FROM cl_workers() WHERE mode = %s", (mode,))


def shared_worker(observer: Session) -> dict[str, Any]:
    [worker] = workers(observer, "shared")
    return worker


def server_launches(observer: Session) -> int:
    return int(observer.value("SELECT coalesce(sum(kernel_launches), 0) FROM cl_workers()"))


@contextmanager
def on_devices_of(*observers: Session) -> Iterator[None]:
    """Asserts that the block launches a kernel on each observer's server, from whichever backend."""
    before = [server_launches(observer) for observer in observers]
    yield
    for observer, launches in zip(observers, before, strict=True):
        assert server_launches(observer) > launches, f"no kernel was launched on {observer.connection.info.host}"


@contextmanager
def many_sessions(cluster: Cluster, count: int) -> Iterator[list[Session]]:
    with ExitStack() as stack:
        yield [stack.enter_context(cluster.connect()) for _ in range(count)]


def all_at_once(sessions: Sequence[Session], step: Callable[[Session], Result]) -> list[Result]:
    start = threading.Barrier(len(sessions))

    def take_part(session: Session) -> Result:
        start.wait()
        return step(session)

    with ThreadPoolExecutor(len(sessions)) as pool:
        return list(pool.map(take_part, sessions))
