"""A disk that a test can fill, by way of full_disk.c."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.cluster import Cluster
from tests.support.index_file import PAGE
from tests.support.platforms import compile_library, new_folder


class Disk:
    """The disk that holds the relations of a cluster, which has not started yet."""

    def __init__(self, cluster: Cluster) -> None:
        folder = new_folder(cluster, "disk")
        self._room = folder / "room"
        library = compile_library("full_disk", folder, f'-DROOM="{self._room}"')
        library.chmod(0o755)
        cluster.environment["LD_PRELOAD"] = str(library)

    @contextmanager
    def full(self, but_for_pages: int = 0) -> Iterator[None]:
        """The room that a truncation frees stays out of reach."""
        self._room.write_bytes(bytes(but_for_pages * PAGE))
        self._room.chmod(0o666)
        try:
            yield
        finally:
            self._room.unlink()
