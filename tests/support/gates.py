"""Holding a worker inside a call of its driver, failing its commands, and making its device a lesser one."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.support.background import running
from tests.support.cluster import Cluster
from tests.support.platforms import compile_library, new_folder
from tests.support.processes import wait_until
from tests.support.session import Answer, Session


class Launch(NamedTuple):
    queue: int
    first_group: int
    groups: int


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
    def stalled(self) -> Iterator[None]:
        """Holds every launch until the block ends."""
        with self._file("stalled", ""):
            yield

    @contextmanager
    def recording(self) -> Iterator[list[Launch]]:
        """Yields a list that has the block's launches once it has ended."""
        launches: list[Launch] = []
        with self._file("launches", "") as file:
            yield launches
            launches.extend(Launch(*map(int, line.split())) for line in file.read_text().splitlines())

    def memory(self, size: int) -> AbstractContextManager[Path]:
        """Leaves each worker so many bytes of the device."""
        return self._file("memory", str(size))

    def work_group_size(self, size: int) -> AbstractContextManager[Path]:
        """Allows the kernels only so many work-items in a work-group, whatever the device allows."""
        return self._file("work_group_size", str(size))

    def losing_work_groups(self) -> AbstractContextManager[Path]:
        """Runs only the first work-group of each launch, and reports no error."""
        return self._file("work_groups", "1")

    def without_wide_atomics(self) -> AbstractContextManager[Path]:
        return self._file("atomic_bits", "32")

    @contextmanager
    def _file(self, name: str, content: str) -> Iterator[Path]:
        file = self._folder / name
        file.write_text(content)
        file.chmod(0o666)
        try:
            yield file
        finally:
            file.unlink()
