"""Run commands in turn, each until its deadline, and keep what they print as it comes.

This needs only the standard library, so it outlives any failure of CuPy or of the card.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
GRACE_SECONDS = 5
"""What an interrupted command gets in which to print its failures, or where it hung."""


class Stage(NamedTuple):
    name: str
    command: list[str]
    deadline: float
    """Seconds from the start of the run, so that a stage inherits what earlier ones left."""
    needed: bool = False
    """Whether the later stages are pointless if this one fails."""


def environment():
    """Return an environment that imports the checkout and ``.wheels/``, and simulates nothing."""
    paths = [ROOT, *sorted(ROOT.glob(".wheels/*.whl")), os.environ.get("PYTHONPATH")]
    inherited = {name: value for name, value in os.environ.items() if name != "HOSTGPU"}
    return inherited | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",
        # An image's other plugins may warn, which this suite takes for an error.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }


def _copy(source, path):
    with source, path.open("wb", buffering=0) as log:
        while piece := source.read1():
            log.write(piece)
            print(piece.decode(errors="replace"), end="", flush=True)


def _stop(process):
    """End a command and all that it started."""
    for ending in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, ending)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)


def _outcome(command, seconds, log):
    process = subprocess.Popen(
        command,
        cwd=ROOT,
        env=environment(),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        process_group=0,
    )
    copier = threading.Thread(target=_copy, args=(process.stdout, log), daemon=True)
    copier.start()
    try:
        status = process.wait(seconds)
    except subprocess.TimeoutExpired:
        return "DID NOT FINISH in its time"
    finally:
        _stop(process)
        copier.join(GRACE_SECONDS)
    return f"FAILED with exit status {status}" if status else "passed"


def exit_on_termination():
    """Make a request to terminate end the running stage too."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def run(title, stages, folder):
    """Write a log for each stage and ``summary.txt``, and say whether all of them passed."""
    folder.mkdir(parents=True, exist_ok=True)
    outcomes = {stage.name: "NOT RUN" for stage in stages}
    for name in outcomes:
        (folder / f"{name}.log").unlink(missing_ok=True)

    def summarise():
        lines = [title, *(f"{name}: {outcome}" for name, outcome in outcomes.items())]
        text = "\n".join(lines) + "\n"
        (folder / "summary.txt").write_text(text)
        return text

    start = time.monotonic()
    for stage in stages:
        print(f"\n== {stage.name}", flush=True)
        outcomes[stage.name] = "DID NOT FINISH"
        summarise()
        seconds = start + stage.deadline - time.monotonic()
        outcomes[stage.name] = _outcome(stage.command, seconds, folder / f"{stage.name}.log")
        if stage.needed and outcomes[stage.name] != "passed":
            break
    print(f"\n== summary, in {folder}\n{summarise()}", end="", flush=True)
    return set(outcomes.values()) == {"passed"}
