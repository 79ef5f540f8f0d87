"""Run suites, and save their records after each, so that a failure loses nothing before it."""

import datetime
import json
import time
import traceback
from importlib.metadata import distributions

import psutil

from calibre._bench.basics import duration
from calibre._utils.files import replacing

from .harness import machine

_LIBRARIES = "calibre-xp numpy scipy numba scikit-learn pandas torch onnxruntime duckdb"
"""The versions that are always recorded. A library that a record names as its peer is added."""


def passed(suite):
    return suite["finished"] and not any(record.get("wrong") for record in suite["records"])


def _run_suite(suite):
    start, records, finished = time.perf_counter(), [], True
    try:
        for record in suite():
            records.append(record)
    except Exception:  # noqa: BLE001  The other suites still run, and the exit status tells.
        traceback.print_exc()
        finished = False
    return {"finished": finished, "seconds": time.perf_counter() - start, "records": records}


def run_suites(suites, path, resume=False):
    """Run each of a dictionary of suites, and return the run as it is saved in ``path``."""
    installed = {package.name.lower(): package.version for package in distributions()}
    run = {
        "date": datetime.date.today().isoformat(),
        "machine": f"{machine()}, {psutil.virtual_memory().total / 2**30:.0f} GiB",
        "versions": {name: installed[name] for name in _LIBRARIES.split() if name in installed},
        "suites": {},
    }
    if resume:
        saved = json.loads(path.read_text())
        if (
            saved["machine"] != run["machine"]
            or run["versions"].items() - saved["versions"].items()
        ):
            raise SystemExit(f"{path} is from another machine or other versions, so start afresh.")
        run = saved
    for name, suite in suites.items():
        if name in run["suites"] and passed(run["suites"][name]):
            continue
        print(f"\n== {name}", flush=True)
        run["suites"][name] = done = _run_suite(suite)
        for record in done["records"]:
            if record.get("peer") in installed:
                run["versions"][record["peer"]] = installed[record["peer"]]
            run["versions"] |= record.get("versions", {})
        with replacing(path) as file:
            file.write(json.dumps(run, indent=1, default=lambda scalar: scalar.item()).encode())
        print(
            f"{name} {'took' if done['finished'] else 'FAILED after'} {duration(done['seconds'])}"
        )
    return run
