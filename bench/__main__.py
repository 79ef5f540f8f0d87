"""Time calibre beside its peers, or one backend beside another, checking every answer."""

import argparse
import sys
from pathlib import Path

from .audit import coverage
from .gpu import backends, device
from .gpu.backend_calls import BY_NAME
from .speed import publish, runs
from .speed.harness import machine
from .speed.suites import LONG, SUITES


def main():
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument(
        "suites",
        nargs="*",
        help=f"any of {', '.join(SUITES)}, by default all but {' and '.join(LONG)}; "
        "or coverage, the statistical audit",
    )
    parser.add_argument("--publish", action="store_true", help="write the run into the docs")
    parser.add_argument(
        "--resume", action="store_true", help="keep the saved suites that ended with right answers"
    )
    parser.add_argument(
        "--only", default="", help="for coverage: the rows whose procedure or design has this text"
    )
    parser.add_argument("--output", type=Path, default=Path("bench-results"), help="a folder")
    parser.add_argument("--backends", help="compare these instead: numpy,portable,cupy")
    parser.add_argument("--max-rows", type=float, default=1e8, help="for --backends")
    parser.add_argument(
        "--call", action="append", choices=BY_NAME, help="for --backends; all by default"
    )
    parser.add_argument("--require-gpu", action="store_true", help="fail, not skip, without one")
    arguments = parser.parse_args()
    chosen = arguments.backends.split(",") if arguments.backends else []
    if unknown := set(chosen) - set(backends.NAMES):
        parser.error(f"no backend is named {unknown.pop()}")
    if unknown := set(arguments.suites) - {*SUITES, "coverage"}:
        parser.error(f"no suite is named {unknown.pop()}")
    auditing = "coverage" in arguments.suites
    if auditing and (chosen or len(arguments.suites) > 1):
        parser.error("coverage runs on its own, without other suites or --backends")
    if (arguments.publish or arguments.resume) and (auditing or chosen):
        parser.error("--publish and --resume are for the suites, not for coverage or --backends")
    if arguments.only and not (auditing and coverage.rows(arguments.only)):
        parser.error(f"--only must match a row of the coverage audit, found {arguments.only!r}")
    if not arguments.max_rows >= 1000:
        parser.error(f"--max-rows must be 1000 or more, found {arguments.max_rows:g}")
    if arguments.require_gpu:
        device.require()
    arguments.output.mkdir(parents=True, exist_ok=True)
    if auditing:
        return not coverage.audit(arguments.output, arguments.only)
    print(machine())
    if chosen:
        calls = [BY_NAME[name] for name in arguments.call or BY_NAME]
        return not backends.compare(chosen, arguments.max_rows, arguments.output, calls)
    names = arguments.suites or [name for name in SUITES if name not in LONG]
    suites = {name: SUITES[name] for name in names}
    run = runs.run_suites(suites, arguments.output / "peers.json", arguments.resume)
    if arguments.publish:
        publish.publish(run)
    return not all(map(runs.passed, run["suites"].values()))


if __name__ == "__main__":
    sys.exit(main())
