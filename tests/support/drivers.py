"""Missing and broken drivers and workers, made in a cluster's own folder."""

import os
import shutil
import subprocess
import uuid
from pathlib import Path

from tests.support.cluster import Cluster


def _folder(cluster: Cluster, name: str) -> Path:
    folder = cluster.folder / name
    folder.mkdir()
    folder.chmod(0o755)
    return folder


def remove_platforms(cluster: Cluster) -> None:
    cluster.environment["OCL_ICD_VENDORS"] = str(_folder(cluster, "vendors"))


def remove_loader(cluster: Cluster) -> None:
    """Shadows the OpenCL library with files that cannot be loaded."""
    folder = _folder(cluster, "libraries")
    for name in ("libOpenCL.so", "libOpenCL.so.1"):
        (folder / name).write_text("not a library")
    cluster.environment["LD_LIBRARY_PATH"] = str(folder)


def add_broken_platforms(cluster: Cluster) -> None:
    """Beside the host's drivers: one whose library is gone, and one that cannot list its devices."""
    folder = _folder(cluster, "vendors")
    for driver in Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")).glob("*.icd"):
        shutil.copy(driver, folder)
    library = folder / "libbroken.so"
    source = Path(__file__).with_name("broken_platform.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", library, source], check=True)
    (folder / "0-broken.icd").write_text(f"{library}\n")
    (folder / "0-gone.icd").write_text(f"{folder / 'libgone.so'}\n")
    cluster.environment["OCL_ICD_VENDORS"] = str(folder)


class FakeWorker:
    """A program for opencl.worker_path that notes its process id and then runs a shell command."""

    def __init__(self, cluster: Cluster, command: str) -> None:
        self.path = cluster.folder / f"worker-{uuid.uuid4().hex}"
        self._starts = self.path.with_suffix(".pids")
        self.path.write_text(f"#!/bin/sh\necho $$ >> '{self._starts}'\n{command}\n")
        self.path.chmod(0o755)

    def pids(self) -> list[int]:
        return [int(pid) for pid in self._starts.read_text().split()] if self._starts.exists() else []
