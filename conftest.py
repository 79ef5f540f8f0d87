"""Set-up that the docstring examples share with the tests."""

import os
import sys

import pytest

os.environ["MPLBACKEND"] = "Agg"
# Idle BLAS and OpenMP threads spin, and so take the cores of the other test workers. Neither
# setting limits the library's own threads, which the tests must use.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
