"""Missing, broken and further OpenCL platforms for a cluster that has not started, made in its own folder."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.clinfo import run_clinfo
from tests.support.cluster import Cluster

OCLGRIND = "liboclgrind-rt-icd.so"


def new_folder(cluster: Cluster, name: str) -> Path:
    folder = cluster.folder / name
    folder.mkdir()
    folder.chmod(0o755)
    return folder


def compile_library(name: str, folder: Path, *flags: str) -> Path:
    """Builds the C file of that name beside this module."""
    library, source = folder / f"lib{name}.so", Path(__file__).with_name(f"{name}.c")
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", library, source, *flags], check=True)
    return library


def remove_platforms(cluster: Cluster) -> Path:
    """Gives the empty folder in which the cluster now looks for drivers."""
    folder = new_folder(cluster, "vendors")
    # Khronos's loader, which comes with CUDA, needs the slash, and also loads the libraries of the second variable.
    cluster.environment |= {"OCL_ICD_VENDORS": f"{folder}/", "OCL_ICD_FILENAMES": ""}
    return folder


def remove_loader(cluster: Cluster) -> None:
    """Shadows the OpenCL library with files that cannot be loaded."""
    folder = new_folder(cluster, "libraries")
    for name in ("libOpenCL.so", "libOpenCL.so.1"):
        (folder / name).write_text("not a library")
    cluster.environment["LD_LIBRARY_PATH"] = str(folder)


def _copy_platforms(cluster: Cluster, containing: str = "") -> Path:
    folder = remove_platforms(cluster)
    for driver in Path(os.environ.get("OCL_ICD_VENDORS", "/etc/OpenCL/vendors")).glob("*.icd"):
        if containing in (library := driver.read_text()) and OCLGRIND not in library:
            shutil.copy(driver, folder)
    return folder


def use_pocl_alone(cluster: Cluster) -> None:
    """A worker starts every driver to list the devices, whichever it then chooses."""
    _copy_platforms(cluster, "pocl")


def use_gpu_shape(cluster: Cluster) -> None:
    """Has the kernels built as for a GPU, whatever the device."""
    cluster.environment["OPENCL_EXT_KERNEL_SHAPE"] = "gpu"
    # In about one build of twenty, PoCL 6's usual method makes the work-items of a group share a private variable.
    if any("PoCL 6." in platform["CL_PLATFORM_VERSION"] for platform in run_clinfo().platforms):
        cluster.environment["POCL_WORK_GROUP_METHOD"] = "cbs"


def add_broken_platforms(cluster: Cluster) -> None:
    """Beside the host's drivers: one whose library is gone, and one that cannot list its devices."""
    folder = _copy_platforms(cluster)
    (folder / "0-broken.icd").write_text(f"{compile_library('broken_platform', folder)}\n")
    (folder / "0-gone.icd").write_text(f"{folder / 'libgone.so'}\n")


def add_oclgrind(cluster: Cluster) -> None:
    """Puts Oclgrind beside the host's drivers."""
    program = shutil.which("oclgrind")
    if not program:
        pytest.skip("Oclgrind is not installed")
    prefix = Path(program).resolve().parents[1]
    libraries = [path for folder in ("lib*", "lib*/*") for path in prefix.glob(f"{folder}/{OCLGRIND}")]
    assert libraries, f"no {OCLGRIND} under {prefix}"
    (_copy_platforms(cluster) / "oclgrind.icd").write_text(f"{libraries[0]}\n")


def use_odd_platform(cluster: Cluster) -> None:
    """Makes odd_platform.c the only driver."""
    folder = remove_platforms(cluster)
    (folder / "odd.icd").write_text(f"{compile_library('odd_platform', folder)}\n")
