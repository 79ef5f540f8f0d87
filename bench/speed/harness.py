"""Run cases beside their peers, check the answers, and print one line each.

A case gives a record, which is a dictionary with a ``title`` and any of these:

- ``rows``, ``seconds`` and ``peak``, in bytes. A title and a number of rows name one case.
- ``peer`` and ``peer_seconds``: what the case stands beside.
- ``target``, the least speed-up that passes; ``most_bytes``; and ``missed``, the targets not met.
- ``difference`` between two answers, its ``tolerance``, and ``wrong``.
- ``note``, for what is neither time nor memory.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calibre._bench import findings
from calibre._bench.basics import duration

from .peer import ROOT, Unavailable, peer_python


@dataclass(frozen=True)
class Call:
    name: str
    options: str
    library: str = "ours"


def call(name, by="ours", **options):
    """Name a function of ``calls.py``; ``by="calibre 0.14"`` runs it in the peer's environment."""
    return Call(name, json.dumps(options), by)


@dataclass(frozen=True)
class Case:
    title: str
    n: int
    ours: Call
    theirs: Call | None = None
    target: float | None = None
    """The least speed-up that passes."""
    tolerance: float | None = 1e-9
    """How far the answers may differ; ``None`` where the two compute different things."""
    most_bytes: float | None = None
    """The greatest peak memory, beyond inputs, that passes."""
    peer: str | None = None
    """What to call ``theirs``, if not by its library."""


def machine():
    found = findings.machine()
    return f"{found['processor']}, {found['devices'][0]}, Python {found['python']}"


def _work(timed, n, environment=None):
    # The peer ignores PYTHONPATH, or it could import this checkout under their common name.
    python = [peer_python(), "-E"] if timed.library == "calibre 0.14" else [sys.executable]
    request = {"name": timed.name, "n": n, "options": json.loads(timed.options)}
    request["warm"] = timed.library == "ours"
    done = subprocess.run(
        [*python, "-P", Path(__file__).with_name("worker.py"), json.dumps(request)],
        capture_output=True,
        text=True,
        env={**os.environ, **(environment or {})},
    )
    if done.returncode:
        last = (done.stderr.strip() or f"exit status {done.returncode}").splitlines()[-1]
        if timed.library == "ours":
            raise RuntimeError(f"{timed.name} failed:\n{done.stderr or last}")
        raise Unavailable(f"{timed.library} failed: {last}")
    return json.loads(done.stdout.splitlines()[-1])


measured = functools.cache(_work)
"""A call is timed once in a run, however many cases stand beside it."""


@functools.cache
def apart(work, *arguments, python=sys.executable):
    """Return what a module's function returns in a process of its own, by way of JSON."""
    code = (
        f"import json; from {work.__module__} import {work.__name__} as work; "
        f"print(json.dumps(work(*{arguments!r})))"
    )
    done = subprocess.run(
        [python, "-W", "ignore", "-c", code], capture_output=True, text=True, cwd=ROOT
    )
    if done.returncode:
        raise RuntimeError((done.stderr.strip() or f"status {done.returncode}").splitlines()[-1])
    *printed, result = done.stdout.splitlines()
    for line in printed:
        print(line)
    return json.loads(result)


def verdict(met):
    return "ok" if met else "MISSED"


def reported(title, rows=None, missed=(), **figures):
    """Judge a case by its targets and its tolerance, print its line, and return its record."""
    record = {"title": title, "rows": rows, **figures}
    record = {key: value for key, value in record.items() if value is not None}
    missed, parts = list(missed), []
    if "seconds" in record:
        parts.append(duration(record["seconds"]))
    if "peak" in record:
        parts.append(f"peak {record['peak'] / 1e6:,.0f} MB")
        if record["peak"] > record.get("most_bytes", np.inf):
            missed.append(f"{record['most_bytes'] / 1e6:,.0f} MB")
    if "peer_seconds" in record:
        ratio = record["peer_seconds"] / record["seconds"]
        parts.append(f"{record['peer']} {duration(record['peer_seconds'])}: {ratio:,.2f}x")
        if ratio < record.get("target", 0):
            missed.append(f"{record['target']:.2g}x")
    if "difference" in record:
        record["wrong"] = not record["difference"] <= record["tolerance"]
        parts.append(f"answers within {record['difference']:.0e}")
    parts += filter(None, [record.get("note"), record.get("wrong") and "WRONG"])
    parts += [f"MISSED {target}" for target in missed]
    print(f"{title:48}{f'{rows:,}' if rows else '':>14}  {', '.join(parts)}", flush=True)
    return record | {"missed": missed}


def run_case(case):
    ours = measured(case.ours, case.n)
    found = {"seconds": ours["seconds"], "peak": ours["peak"], "most_bytes": case.most_bytes}
    try:
        theirs = case.theirs and measured(case.theirs, case.n)
    except Unavailable as reason:
        theirs = None
        print(f"No comparison: {reason}")
    if theirs:
        found |= {"peer": case.peer or case.theirs.library, "peer_seconds": theirs["seconds"]}
        if case.tolerance is not None:
            gap = np.max(np.abs(np.subtract(ours["answer"], theirs["answer"])))
            found |= {"difference": float(gap), "tolerance": case.tolerance}
    return reported(case.title, case.n, target=case.target, **found)


def first_calls(title, timed):
    """Time the first large call, with Numba's disk cache empty and then filled."""
    n = 1 << 22
    with tempfile.TemporaryDirectory() as folder:
        for state in ("compiling", "cached"):
            seconds = _work(timed, n, {"NUMBA_CACHE_DIR": folder})["first_call"]
            yield reported(f"First {title}, {state}", n, seconds=seconds)
