"""Choose what the CUDA tests run on: the card, or the simulator if there is none.

A machine with a card never falls back, however broken its CuPy. ``HOSTGPU=1`` asks for the
simulator there.
"""

import os
import subprocess
import sys

import pytest

from bench.gpu import card

from . import hostgpu


def simulated():
    return os.environ.get("HOSTGPU") == "1"


def has_card():
    if card.present():
        return True
    # The simulator must be installed before CuPy is imported, so another process has a look.
    probe = [sys.executable, "-c", "import cupy; assert cupy.cuda.runtime.getDeviceCount()"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def start(require_gpu=False, memory_pool=True):
    """Make CuPy work in this process, or stop the run: these tests are never skipped."""
    if require_gpu and simulated():
        raise pytest.UsageError("--require-gpu rules out the simulator, which HOSTGPU=1 asks for.")
    if simulated() or not (require_gpu or has_card()):
        hostgpu.install()
    from calibre.backends._probe import cuda_problem

    if problem := cuda_problem():
        if not simulated():
            problem += " The simulator does not stand in for a card unless HOSTGPU=1 is set."
        raise pytest.UsageError(problem)
    import cupy

    if not memory_pool:
        cupy.cuda.set_allocator(None)


def description():
    from bench.gpu import device

    return device.description()
