"""The device that CuPy works on. ``python -m bench.gpu.device`` names it, or says why not."""

import os
import sys

from .internals import cuda_problem, describe_devices


def simulated():
    return os.environ.get("HOSTGPU") == "1"


def description():
    return "the simulator, not a GPU" if simulated() else "; ".join(describe_devices()[1:])


def require():
    """Exit with the cause unless CuPy can compute."""
    if problem := cuda_problem():
        sys.exit(f"No usable GPU. {problem}")


if __name__ == "__main__":
    require()
    print(description())
