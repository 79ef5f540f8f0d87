"""Marks that spare a costly test the backends that would only repeat another's work."""

import pytest

each_kernel = pytest.mark.backends("numpy", "numba", "portable", "strict", "plain-torch", "cupy")
"""For a test of the computation. Once checked, a torch tensor on the CPU is a NumPy array."""

either_way = pytest.mark.filterwarnings("ignore:The outcome falls:calibre.CalibrationWarning")
"""For a test of a solver, some of whose rows fall with the score."""

each_library = pytest.mark.backends(
    "numpy", "strict", "torch", "cupy", "cupy-offloaded", "cuda-torch"
)
"""For a test of what is done with arrays and results, whichever kernels computed them."""
