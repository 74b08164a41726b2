"""Compiles every kernel for AMD's and Intel's GPUs without such a device, and prints what each needs of it."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.installation import UNDER_TEST

COMPILERS = Path(os.environ.get("OPENCL_TEST_COMPILERS", "/"))
LIBRARIES = COMPILERS / "usr/lib/x86_64-linux-gnu"
SHAPE = ["-cl-std=CL1.2", "-DGROUP_SIZE=256", "-DTILE_WORDS=1024"]
DOUBLES, WIDE_ATOMICS = ["-DDOUBLES"], ["-DWIDE_ATOMICS", "-DWIDE_MAXIMUM"]
# With more, a compute unit has room for only one work-group of the scan. That of gfx90a has twice the registers.
MOST_VECTOR_REGISTERS = {"gfx900": 128, "gfx90a": 256, "gfx1030": 128}
MOST_SPILLED_REGISTERS = 16
# Intel's compiler gives a work-item's arrays and spills together. The scan's arrays take 1 kB.
MOST_PRIVATE_BYTES = 2048


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    path = tmp_path_factory.mktemp("kernels") / "kernels.cl"
    path.write_bytes(subprocess.check_output([UNDER_TEST.programs / "opencl_ext_worker", "source"]))
    return path


def kernel_names(source: Path) -> set[str]:
    return set(re.findall(r"^__kernel .*?void (\w+)\(", source.read_text(), re.MULTILINE))


def run(*command: str | Path) -> str:
    environment = {**os.environ, "LD_LIBRARY_PATH": f"{LIBRARIES}:{LIBRARIES.parent}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace", check=False)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def figures(description: str, *names: str) -> list[int]:
    """The greatest value of each of these fields in a kernel's metadata, or 0."""
    return [max(map(int, re.findall(rf"\b{name}: +(\d+)", description)), default=0) for name in names]


@pytest.mark.parametrize("gpu", MOST_VECTOR_REGISTERS)
def test_amd(source: Path, gpu: str) -> None:
    target = ["-target", "amdgcn-amd-amdhsa", f"-mcpu={gpu}", f"--rocm-device-lib-path={LIBRARIES / 'amdgcn/bitcode'}"]
    assembly = run("clang-15", "-x", "cl", "-O3", *target, *SHAPE, *DOUBLES, *WIDE_ATOMICS, "-S", "-o-", source)
    kernels = dict(re.findall(r"^    \.name: +(\w+)\n(.*?)\.wavefront_size", assembly, re.MULTILINE | re.DOTALL))
    assert kernels.keys() == kernel_names(source)
    for name, description in kernels.items():
        registers, spilled, private = figures(
            description, "vgpr_count", "vgpr_spill_count", "private_segment_fixed_size"
        )
        print(f"{gpu} {name}: {registers} vector registers, {spilled} spilled, {private} private bytes")
        assert 0 < registers <= MOST_VECTOR_REGISTERS[gpu] and spilled <= MOST_SPILLED_REGISTERS


@pytest.mark.parametrize(
    ("gpu", "features"),
    [("skl", DOUBLES + WIDE_ATOMICS), ("tgllp", []), ("acm-g10", WIDE_ATOMICS), ("pvc", DOUBLES + WIDE_ATOMICS)],
)
def test_intel(source: Path, tmp_path: Path, gpu: str, features: list[str]) -> None:
    options = ["-device", gpu, "-options", " ".join(SHAPE + features), "--format", "zebin", "-out_dir", str(tmp_path)]
    run(COMPILERS / "usr/bin/ocloc", "compile", "-file", source, *options)
    (binary,) = tmp_path.glob("*.bin")
    metadata = binary.read_text("latin-1").partition("\nkernels:")[2].partition("\nkernels_misc_info:")[0]
    kernels = dict(re.findall(r"^  - name: +(\w+)\n(.*?)(?=^  - name:|\Z)", metadata, re.MULTILINE | re.DOTALL))
    assert kernels.keys() >= kernel_names(source)
    for name, description in kernels.items():
        (width,) = figures(description, "simd_size")
        # All but `private_space` are given for a hardware thread, which runs `width` work-items.
        spaces = re.findall(r"usage: +(\w+)\n +size: +(\d+)", description)
        private = sum(int(size) // (1 if usage == "private_space" else width) for usage, size in spaces)
        print(f"{gpu} {name}: SIMD {width}, {private} private bytes")
        assert width > 0 and private <= MOST_PRIVATE_BYTES
