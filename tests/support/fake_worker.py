"""A worker that is broken."""

import uuid

from tests.support.cluster import Cluster


class FakeWorker:
    """A program for opencl.worker_path that notes its process id and then runs a shell command."""

    def __init__(self, cluster: Cluster, command: str) -> None:
        self.path = cluster.folder / f"worker-{uuid.uuid4().hex}"
        self._starts = self.path.with_suffix(".pids")
        self.path.write_text(f"#!/bin/sh\necho $$ >> '{self._starts}'\n{command}\n")
        self.path.chmod(0o755)

    def pids(self) -> list[int]:
        return [int(pid) for pid in self._starts.read_text().split()] if self._starts.exists() else []
