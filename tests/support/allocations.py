"""Letting a backend's memory run out at a chosen allocation, by way of failing_malloc.c."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from tests.support.cluster import Cluster
from tests.support.platforms import compile_library, new_folder

CONTROL = struct.Struct("qqq")
PLENTY = 2**62


class Allocations:
    """Controls the libraries' allocations in a cluster. It must be made before the cluster starts."""

    def __init__(self, cluster: Cluster) -> None:
        folder = new_folder(cluster, "allocations")
        self._control = folder / "control"
        self._control.write_bytes(bytes(CONTROL.size))
        self._control.chmod(0o666)
        library = compile_library("failing_malloc", folder, f'-DCONTROL="{self._control}"', "-ldl")
        library.chmod(0o755)
        cluster.environment["LD_PRELOAD"] = str(library)
        self.made = 0

    @contextmanager
    def limited(self, pid: int, allowed: int = PLENTY) -> Iterator[None]:
        """Lets the process make `allowed` allocations, and fails the rest. Afterwards `made` holds how many it made."""
        # The file is mapped, so it must never be truncated.
        with self._control.open("r+b") as file:
            os.pwrite(file.fileno(), CONTROL.pack(pid, allowed, 0), 0)
            try:
                yield
            finally:
                self.made = allowed - CONTROL.unpack(file.read())[1]
                os.pwrite(file.fileno(), bytes(CONTROL.size), 0)
