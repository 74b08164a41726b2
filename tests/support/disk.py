"""A disk that a test can fill, by way of full_disk.c."""

from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.cluster import Cluster
from tests.support.index_file import PAGE
from tests.support.platforms import compile_library, new_folder


class Disk:
    """Controls the disk that holds a cluster's relations. It must be made before the cluster starts."""

    def __init__(self, cluster: Cluster) -> None:
        folder = new_folder(cluster, "disk")
        self._room = folder / "room"
        library = compile_library("full_disk", folder, f'-DROOM="{self._room}"')
        library.chmod(0o755)
        cluster.environment["LD_PRELOAD"] = str(library)

    @contextmanager
    def full(self, but_for_pages: int = 0) -> Iterator[None]:
        """Fills the disk for the length of the block. Space that a truncation frees cannot be used again."""
        self._room.write_bytes(bytes(but_for_pages * PAGE))
        self._room.chmod(0o666)
        try:
            yield
        finally:
            self._room.unlink()
