"""A device may read a 64-bit cell as two halves while another work-item raises it."""

import ctypes
import itertools
from pathlib import Path

from tests.support.platforms import compile_library

KERNEL = Path(__file__).parents[1] / "crates/worker/kernels/maximum.cl"
HALVES = (0, 1, 2**31, 2**32 - 1)


def test_no_maximum_is_skipped(tmp_path: Path) -> None:
    library = compile_library("torn_maximum", tmp_path, f'-DKERNEL="{KERNEL}"')
    torn_maximum = ctypes.CDLL(str(library)).torn_maximum
    torn_maximum.argtypes, torn_maximum.restype = [ctypes.c_uint64] * 3, ctypes.c_uint64
    values = sorted(high << 32 | low for high in HALVES for low in HALVES)
    for (before, rivals), mine in itertools.product(itertools.combinations(values, 2), values):
        assert torn_maximum(before, rivals, mine) == max(rivals, mine), (before, rivals, mine)
