"""Run the kernel tests on a card, under compute-sanitizer's memcheck and racecheck."""

import argparse
import os
import shutil
import sys
from pathlib import Path

from . import stages
from .check import parallel
from .stages import Stage

_FILES = [
    "tests/backends/test_primitives.py",
    "tests/backends/test_fused_sums.py",
    "tests/backends/cuda/test_lanes.py",
    "tests/backends/cuda/test_kernels.py",
]
_KERNEL_TESTS = "not test_kernels.py or no_kernel or subnormals or strided or patience"
_MOST_WORKERS = 4
_DEADLINES = {"card": 0.08, "memcheck": 0.5, "racecheck": 1.0}
"""The share of the whole time by which each stage must end."""


def find_sanitizer():
    toolkit = os.environ.get("CUDA_PATH") or os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    name = "compute-sanitizer"
    return shutil.which(name) or shutil.which(name, path=Path(toolkit) / "bin")


def plan(sanitizer, seconds):
    usable = seconds - 3 * stages.GRACE_SECONDS
    python = [sys.executable, "-m"]
    # Inside CuPy's pool, an access beyond an array would land in memory that the process owns.
    tests = ["pytest", "--cuda", "--require-gpu", "--no-memory-pool", "-v", "-p", "no:benchmark"]
    tests += ["-k", _KERNEL_TESTS, *_FILES, *parallel(_MOST_WORKERS)]
    found = [Stage("card", [*python, "bench.gpu.device"], _DEADLINES["card"] * usable, needed=True)]
    for tool in ("memcheck", "racecheck"):
        # A failed API call is CuPy's to raise or to expect, and says nothing about a kernel.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        if tool == "racecheck":  # which warns of the scan in CuPy's own nonzero
            options += ["--kernel-name-exclude", "kns=cupy_"]
        command = [sanitizer, *options, *python, *tests]
        found.append(Stage(tool, command, _DEADLINES[tool] * usable))
    return found


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.sanitize", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=Path("bench-results/sanitize"), help="a folder"
    )
    parser.add_argument("--minutes", type=float, default=9, help="for all of it")
    arguments = parser.parse_args()
    if not 1 <= arguments.minutes <= 1440:
        parser.error(f"--minutes must be from 1 to 1440, found {arguments.minutes:g}")
    sanitizer = find_sanitizer()
    if sanitizer is None:
        return "compute-sanitizer is not on PATH or in CUDA_PATH. It comes with the CUDA toolkit."
    stages.exit_on_termination()
    chosen = plan(sanitizer, 60 * arguments.minutes)
    return not stages.run("Kernel tests under compute-sanitizer", chosen, arguments.output)


if __name__ == "__main__":
    sys.exit(main())
