"""Time every public call and command, as processor time on one thread.

Each line is one call with one kind of input, at each number of rows. A call is left out where it
does not take the input, and stops growing once it takes over --most-seconds. The scores are skewed
risks with a bend, unlike those of the suites in bench/speed.
"""

import argparse
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path

from calibre._bench.basics import duration

VARIANTS = ["plain", "weights", "groups", "text groups", "segments", "text segments"]
LIBRARIES = ["numpy", "pandas", "polars", "torch", "stream"]
_MOST_SCORES = 2 * 10**7
_MOST_FALL = 1.3
"""A call should not take over this many times as long as it does on more rows."""


class Worker:
    """A process that imports the library from one checkout."""

    def __init__(self, checkout, kernels):
        threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        self.process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("worker.py"), *["--kernels"] * kernels],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=checkout,
            env={**os.environ, **threads, "PYTHONPATH": str(checkout), "MPLBACKEND": "Agg"},
        )
        self.calls = json.loads(self.process.stdout.readline())

    def seconds(self, **case):
        print(json.dumps(case), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


def _arguments(argv):
    parser = argparse.ArgumentParser(prog="python -m bench.sweep", description=__doc__)
    sizes = [300, 3000, 20_000, 10**5, 10**6, 10**7]
    parser.add_argument("--calls", default="", help="a regular expression; all by default")
    parser.add_argument("--rows", type=lambda text: int(float(text)), nargs="+", default=sizes)
    parser.add_argument("--classes", type=int, nargs="+", default=[1, 3, 10, 100, 1000])
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--beside", type=Path, help="another checkout, to time in turn with this")
    parser.add_argument("--kernels", action="store_true", help="load the kernels at the first call")
    parser.add_argument("--budget", type=float, default=0.2, help="seconds to repeat a call for")
    parser.add_argument("--most-seconds", type=float, default=10)
    parser.add_argument("--output", type=Path, help="a file for the results, as JSON")
    return parser.parse_args(argv)


def _inputs(arguments):
    """Return the kinds of input. Options and libraries are varied one at a time."""
    variant, *variants = arguments.variants
    libraries = arguments.libraries
    return [(variant, each) for each in libraries] + [(each, libraries[0]) for each in variants]


def _over_rows(workers, arguments, **case):
    for rows in arguments.rows:
        if rows * case["classes"] > _MOST_SCORES:
            return
        seconds, *beside = (w.seconds(**case, rows=rows, budget=arguments.budget) for w in workers)
        if seconds is not None:
            yield {**case, "rows": rows, "seconds": seconds, "beside": next(iter(beside), None)}
            if seconds > arguments.most_seconds:
                return


def _line(records):
    first = records[0]
    words = [first["call"], f"x {first['classes']}" * (first["classes"] > 1)]
    words += [first[key] for key in ("variant", "library") if first[key] not in ("plain", "numpy")]
    cells = []
    for at, record in enumerate(records):
        cell = f"{record['rows']:,}: {duration(record['seconds'])}"
        if record["beside"]:
            cell += f" ({record['beside'] / record['seconds']:.2f}x)"
        if any(record["seconds"] > _MOST_FALL * later["seconds"] for later in records[at:]):
            cell += " SLOWER THAN ON MORE"
        cells.append(f"{cell:27}")
    return f"{' '.join(filter(None, words)):44}{' '.join(cells)}".rstrip()


def main(argv=None):
    arguments = _arguments(argv)
    checkouts = filter(None, [Path(__file__).parents[2], arguments.beside])
    workers = [Worker(checkout.absolute(), arguments.kernels) for checkout in checkouts]
    calls = [call for call in workers[0].calls if re.search(arguments.calls, call)]
    results = []
    for call, classes in itertools.product(calls, arguments.classes):
        for variant, library in _inputs(arguments):
            case = {"call": call, "classes": classes, "variant": variant, "library": library}
            if records := list(_over_rows(workers, arguments, **case)):
                print(_line(records), flush=True)
                results += records
    for worker in workers:
        worker.close()
    if arguments.output:
        arguments.output.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
