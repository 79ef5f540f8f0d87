"""Marks that spare a costly test the backends that would only repeat another's work."""

import pytest

each_kernel = pytest.mark.backends("numpy", "numba", "portable", "strict", "plain-torch", "cupy")
"""For a test of the computation. Past the door, a torch tensor on the CPU is a NumPy array."""

each_library = pytest.mark.backends("numpy", "strict", "torch", "cupy")
"""For a test of what is done with arrays and results, whichever kernels computed them."""
