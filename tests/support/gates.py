"""Holding a worker inside a call of its driver, and giving its device little memory."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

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
        holding = self._folder / f"{gate}.holding"
        holding.with_suffix(".closed").touch()
        with running(session, sql) as statement:
            try:
                wait_until(lambda: holding.exists() or statement.done(), f"the {gate}", 120)
                assert holding.exists(), f"ended with {statement.result()!s:.200}, and never came to the {gate}"
                yield statement
            finally:
                holding.unlink(missing_ok=True)
            statement.exception(120)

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
