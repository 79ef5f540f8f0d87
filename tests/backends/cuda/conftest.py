"""Fixtures of the tests that only CUDA has."""

import pytest

from ... import gpu, hostgpu


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def counters():
    if not gpu.simulated():
        pytest.skip("only the simulator counts launches and transfers")
    return hostgpu.counters
