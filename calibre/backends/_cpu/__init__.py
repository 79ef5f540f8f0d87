"""The primitives on NumPy, SciPy and Numba."""
