"""When a new process imports Numba, and when it compiles."""

import pytest

from ..processes import python

pytestmark = pytest.mark.slow

START = """
import itertools, numpy as np
from calibre.backends import _tuning
from calibre.backends._cpu import loading
from calibre.backends._cpu.backend import Cpu

# Each call in NumPy seems to take an eighth of a second.
loading.time = type("Clock", (), {"thread_time": itertools.count(step=0.125).__next__})
_tuning.IMPORT_SECONDS, _tuning.COMPILE_SECONDS["binned_sums"] = 0.25, 0.5

def call(size=1000, dtype=float):
    x, y = np.full(size, 0.25, dtype), np.ones(size, np.uint8)
    sums = Cpu().binned_sums(np.array([0.5]), x, y, None)
    assert sums.tolist() == [[size, 0], [size, 0], [size / 4, 0], [size, 0]]
    totals = sys.modules.get("calibre.backends._cpu.totals")
    print(len(totals._binned_sums.signatures) if totals else "-", end="")
"""


def test_kernels_are_loaded_once_the_time_in_numpy_would_have_paid(tmp_path):
    def kernels_after_each_call(code, **options):
        return python(START + code, NUMBA_CACHE_DIR=str(tmp_path), **options)

    six_calls = "for _ in range(6): call()\n"
    assert kernels_after_each_call(six_calls + "call(dtype='f')") == "--00111"
    assert kernels_after_each_call(six_calls) == "--1111"  # from the disk cache
    assert kernels_after_each_call(six_calls, absent=("numba",)) == "------"
    small_then_large = "for _ in range(6): call(100)\ncall(_tuning.LARGE_JOB, 'f')"
    assert kernels_after_each_call(small_then_large) == "------1"


def test_the_time_of_an_import_pays_for_nothing():
    code = """
def importing(x):
    sys.modules[f"module_{len(sys.modules)}"] = sys

for _ in range(6):
    loading.with_kernel("totals", importing, "binned_sums")(np.ones(1000))
call()
"""
    assert python(START + code) == "-"
