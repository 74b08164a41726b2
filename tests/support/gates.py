"""Holding a worker inside a call of its driver, failing its commands, and giving its device little memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager

from tests.support.background import running
from tests.support.cluster import Cluster
from tests.support.platforms import compile_library, new_folder
from tests.support.processes import wait_until
from tests.support.session import Answer, Session


class Gates:
    """Puts gated_loader.c before the OpenCL loader of a cluster that has not started."""

    def __init__(self, cluster: Cluster) -> None:
        self._folder = new_folder(cluster, "gates")
        self._folder.chmod(0o777)
        library = compile_library("gated_loader", self._folder, "-Wl,--no-as-needed", "-l:libOpenCL.so.1", "-ldl")
        cluster.environment |= {"OPENCL_DYLIB_PATH": str(library), "GATES": str(self._folder)}

    @contextmanager
    def holding(self, gate: str, session: Session, sql: str) -> Iterator[Future[Answer]]:
        """Runs the statement until its worker stands at `build`, `upload` or `scan`; it ends after the block."""
        with ExitStack() as later:
            with self.closed(gate) as is_held:
                statement = later.enter_context(running(session, sql))
                wait_until(lambda: is_held() or statement.done(), f"the {gate}", 120)
                assert is_held(), f"ended with {statement.result()!s:.200}, and never came to the {gate}"
                yield statement
            statement.exception(120)

    @contextmanager
    def closed(self, gate: str) -> Iterator[Callable[[], bool]]:
        """Holds the first worker to come to the gate. Yields a function that says whether one stands there."""
        holding = self._folder / f"{gate}.holding"
        holding.with_suffix(".closed").touch()
        try:
            yield holding.exists
        finally:
            holding.with_suffix(".closed").unlink(missing_ok=True)
            holding.unlink(missing_ok=True)

    @contextmanager
    def failing(self, command: str) -> Iterator[None]:
        """The block's first `upload`, `request`, `fill`, `scan` or `read` is accepted, and then fails."""
        doomed = self._folder / f"{command}.doomed"
        doomed.touch()
        yield
        assert not doomed.exists(), f"there was no {command}"

    @contextmanager
    def memory(self, size: int) -> Iterator[None]:
        """Leaves each worker so many bytes of the device."""
        file = self._folder / "memory"
        file.write_text(str(size))
        file.chmod(0o644)
        try:
            yield
        finally:
            file.unlink()
