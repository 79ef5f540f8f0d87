"""The command line, timed as whole processes.

They start from a fresh process, since on Linux a child's peak memory is never below its parent's.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import calibre
from calibre._bench.basics import GRID, forecasts

from .harness import apart, reported

_SCRIPT = """
import io, json, sys
import numpy as np, pandas as pd
from sklearn.isotonic import IsotonicRegression
frame = pd.read_parquet(io.BytesIO(sys.stdin.buffer.read()) if sys.argv[1] == "-" else sys.argv[1])
model = IsotonicRegression(out_of_bounds="clip").fit(frame["score"], frame["label"])
json.dump([model.X_thresholds_.tolist(), model.y_thresholds_.tolist()], open(sys.argv[2], "w"))
"""
_FLAGS = "--score", "score", "--device", "cpu", "--force", "-o"
_PARQUET = "Parquet", "rows.parquet", False
_PARTS = "Parquet parts", "parts", False
_PIPED_PARQUET = "piped Parquet", "rows.parquet", True
_PIPED_CSV = "piped CSV", "rows.csv", True
_WRITE = (
    "import sys; from bench.speed.command_line import write; write(sys.argv[1], int(sys.argv[2]))"
)


def write(path, n):
    """Write Parquet or CSV, by the name; a name with no suffix is a folder of Parquet parts."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet as pq

    path, schema = Path(path), pa.schema([("score", pa.float64()), ("label", pa.int64())])
    tables = (pa.table(list(forecasts(10**6, seed)), schema=schema) for seed in range(n // 10**6))
    if not path.suffix:
        path.mkdir(exist_ok=True)
        for number, table in enumerate(tables):
            pq.write_table(table, path / f"part-{number}.parquet")
        return
    with (pyarrow.csv.CSVWriter if path.suffix == ".csv" else pq.ParquetWriter)(
        path, schema
    ) as out:
        for table in tables:
            out.write_table(table)


def _process(*arguments, repeats=3, piped=None):
    """Return the least wall time, and the peak memory in bytes. ``piped`` is a file to pipe in."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        child = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            stdin=subprocess.PIPE if piped else None,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        if piped:
            with open(piped, "rb") as file, child.stdin:
                shutil.copyfileobj(file, child.stdin)
        with child.stderr:
            said = child.stderr.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
        times.append(time.perf_counter() - start)
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            raise RuntimeError(f"{arguments} failed: {said}")
    return min(times), usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _fit(folder, title, name, piped):
    rows, model, theirs = Path(folder, name), Path(folder, "model"), Path(folder, "theirs")
    _process("-c", _WRITE, rows, 10**7, repeats=1)
    given, pipe = ("-", rows) if piped else (rows, None)
    fit = "fit", given, "--label", "label", "--method", "isotonic", *_FLAGS, model
    seconds, _ = _process("-m", "calibre", *fit, piped=pipe)
    peer, _ = _process("-c", _SCRIPT, given, theirs, piped=pipe)
    expected = np.interp(GRID, *json.loads(theirs.read_text()))
    return reported(
        f"`fit --method isotonic`, {title}",
        10**7,
        seconds=seconds,
        peer="pandas and scikit-learn",
        peer_seconds=peer,
        target=2,
        difference=float(np.abs(calibre.load(model).transform(GRID) - expected).max()),
        tolerance=1e-9,
    )


def _large_fit(folder, n):
    rows = Path(folder, "large.parquet")
    _process("-c", _WRITE, rows, n, repeats=1)
    for method in ("auto", "isotonic"):
        fit = "fit", rows, "--label", "label", "--method", method, *_FLAGS, Path(folder, "large")
        seconds, peak = _process("-m", "calibre", *fit, repeats=1)
        title = f"`fit --method {method}`, Parquet"
        yield reported(title, n, seconds=seconds, peak=peak, most_bytes=500e6)
    rows.unlink()


def _apply(folder, title, name, piped, n):
    rows, model = Path(folder, f"{n}-{name}"), Path(folder, "model")
    _process("-c", _WRITE, rows, n, repeats=1)
    given, out = ("-", "-") if piped else (rows, Path(folder, "out.parquet"))
    command = "-m", "calibre", "apply", model, given, *_FLAGS, out
    seconds, peak = _process(*command, repeats=1, piped=rows if piped else None)
    (shutil.rmtree if rows.is_dir() else os.remove)(rows)
    return reported(f"`apply`, {title}", n, seconds=seconds, peak=peak)


def _usual_files():
    seconds, _ = _process("-m", "calibre", "--help")
    with tempfile.TemporaryDirectory() as folder:
        return [
            reported("`--help`", seconds=seconds, missed=["0.5 s"] * (seconds > 0.5)),
            _fit(folder, *_PARQUET),
            *_large_fit(folder, 10**8),
            *(_apply(folder, *case, 10**7) for case in (_PARQUET, _PIPED_CSV)),
        ]


def _large_files():
    with tempfile.TemporaryDirectory() as folder:
        fits = [_fit(folder, *case) for case in (_PARTS, _PIPED_PARQUET)]
        return fits + [_apply(folder, *case, 10**8) for case in (_PARQUET, _PARTS, _PIPED_CSV)]


def cli():
    yield from apart(_usual_files)


def large_files():
    yield from apart(_large_files)
