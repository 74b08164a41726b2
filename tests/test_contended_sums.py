"""Many work-items add floats to one cell at once, on a device that has no atomic addition of floats."""

import ctypes
import math
from pathlib import Path

import pytest

from tests.support.platforms import compile_library

KERNEL = Path(__file__).parents[1] / "crates/worker/kernels/float_sum.cl"
# The sum of each list is the same in any order.
ADDENDS = {
    "one": [2.5],
    "a work-group": [float(n) for n in range(256)],
    "a whole device": [0.25] * 8192,
    "cancelling": [1.0, -1.0, -0.0] * 500 + [3.0],
    "infinite": [1.0] * 99 + [math.inf],
    "not a number": [math.inf, 1.0, -math.inf] * 99,
}


@pytest.mark.parametrize("addends", ADDENDS.values(), ids=ADDENDS)
def test_the_sum_is_right_and_takes_a_few_atomics_for_each_addend(tmp_path: Path, addends: list[float]) -> None:
    contended_sum = ctypes.CDLL(str(compile_library("contended_sum", tmp_path, f'-DKERNEL="{KERNEL}"'))).contended_sum
    contended_sum.restype, atomics = ctypes.c_double, ctypes.c_uint64()
    total = contended_sum((ctypes.c_double * len(addends))(*addends), len(addends), ctypes.byref(atomics))
    assert repr(total) == repr(sum(addends))
    assert len(addends) <= atomics.value <= 8 * len(addends)
