"""Check the CUDA path on a card: the main job, the benchmark, then the tests.

It needs no network and installs nothing. Run ``make wheels`` first, where there is a network.
"""

import argparse
import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from . import stages
from .stages import Stage

_DEADLINES = {"card": 0.08, "main-job": 0.28, "benchmark": 0.68, "tests": 1.0}
"""The share of the whole time by which each stage must end."""
_RESULTS = ("main-job.json", "backends.json", "backends.png")
_MOST_WORKERS = 12
_REHEARSED_TESTS = "-k test_primitives.py"


def parallel(most=_MOST_WORKERS):
    """Return pytest's options for several workers, where the machine can have them."""
    workers = min(most, (os.cpu_count() or 1) * 3 // 4)
    return ["-p", "xdist", "-n", str(workers)] if workers > 1 and find_spec("xdist") else []


def _pytest(selection):
    return ["pytest", "--cuda", "-v", "-p", "no:benchmark", *parallel(), *shlex.split(selection)]


def plan(folder, seconds, simulate, tests):
    """Return the stages. Only ``simulate`` puts the simulator under them."""
    python = [sys.executable, "-m"]
    output = ["--output", str(folder)]
    job = ["bench.gpu.main_job", *output]
    benchmark = ["bench", "--backends", "numpy,cupy", "--require-gpu", *output]
    if simulate:
        python += ["tests.hostgpu", "-m"]
        job += ["--max-rows", "2e4"]
        benchmark += ["--max-rows", "1e4"]
        tests = tests or _REHEARSED_TESTS
    commands = {
        "card": ["bench.gpu.device"],
        "main-job": job,
        "benchmark": benchmark,
        "tests": [*_pytest(tests), *([] if simulate else ["--require-gpu"])],
    }
    usable = seconds - 3 * stages.GRACE_SECONDS
    return [
        Stage(name, python + command, _DEADLINES[name] * usable, needed=name == "card")
        for name, command in commands.items()
    ]


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.check", description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("bench-results"), help="a folder")
    parser.add_argument("--simulate", action="store_true", help="rehearse, at small sizes")
    parser.add_argument("--minutes", type=float, help="for all of it: 9, or 30 with --simulate")
    parser.add_argument("--tests", default="", help="arguments for pytest, as one string")
    arguments = parser.parse_args()
    minutes = arguments.minutes
    if minutes is None:
        minutes = 30 if arguments.simulate else 9
    if not 1 <= minutes <= 1440:
        parser.error(f"--minutes must be from 1 to 1440, found {minutes:g}")
    if not find_spec("array_api_compat") and not any(stages.ROOT.glob(".wheels/*.whl")):
        parser.error("array-api-compat is missing. Run `make wheels` where there is a network.")
    folder = arguments.output.resolve()
    for name in _RESULTS:
        (folder / name).unlink(missing_ok=True)
    title = "Check on a real GPU"
    if arguments.simulate:
        title = "Rehearsal on the simulator: nothing ran on a GPU"
    stages.exit_on_termination()
    chosen = plan(folder, 60 * minutes, arguments.simulate, arguments.tests)
    return not stages.run(title, chosen, folder)


if __name__ == "__main__":
    sys.exit(main())
