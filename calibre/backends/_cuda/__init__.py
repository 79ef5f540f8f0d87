"""The primitives on CuPy and CUDA kernels."""
