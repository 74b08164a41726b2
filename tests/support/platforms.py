"""Further OpenCL platforms for a cluster that has not started, registered in its own folder."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.cluster import Cluster

OCLGRIND = "liboclgrind-rt-icd.so"


def _vendors(cluster: Cluster) -> Path:
    folder = cluster.folder / "vendors"
    folder.mkdir()
    folder.chmod(0o755)
    cluster.environment["OCL_ICD_VENDORS"] = str(folder)
    return folder


def add_oclgrind(cluster: Cluster) -> None:
    """Puts Oclgrind beside the host's drivers."""
    program = shutil.which("oclgrind")
    assert program, "these tests need Oclgrind"
    prefix = Path(program).resolve().parents[1]
    libraries = [path for folder in ("lib*", "lib*/*") for path in prefix.glob(f"{folder}/{OCLGRIND}")]
    assert libraries, f"no {OCLGRIND} under {prefix}"
    folder = _vendors(cluster)
    for driver in Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")).glob("*.icd"):
        if OCLGRIND not in driver.read_text():
            shutil.copy(driver, folder)
    (folder / "oclgrind.icd").write_text(f"{libraries[0]}\n")


def use_odd_platform(cluster: Cluster) -> None:
    """Makes odd_platform.c the only driver."""
    folder = _vendors(cluster)
    library = folder / "libodd.so"
    source = Path(__file__).with_name("odd_platform.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", library, source], check=True)
    (folder / "odd.icd").write_text(f"{library}\n")
