"""Which call takes which input, found by making each call on a few rows."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import array_api_strict
import dask
import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
from scipy.special import softmax

import calibre

from .calls import CALLS, NO_ROWS, Call, Sample

N_ROWS = 60
HEADER = ["Calls", "Column", "Matrix", "Multi-label", "Weights", "Groups", "Dask", "Stream", "GPU"]
OPTIONS = {"sample_weight": np.linspace(0.5, 1.5, N_ROWS), "groups": np.arange(N_ROWS) // 3}
REFUSALS = (TypeError, ValueError, calibre.NotDistributedError)
"""Any other error is a fault, and stops the tool."""


def _samples() -> list[Sample]:
    rng = np.random.default_rng(0)
    column = rng.random(N_ROWS)
    logits = rng.normal(size=(N_ROWS, 3))
    classes = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    tags = rng.random((N_ROWS, 3))
    segments = np.arange(N_ROWS) % 2
    return [
        Sample("column", column, rng.binomial(1, column), segments),
        Sample("matrix", softmax(logits, axis=1), classes, segments),
        Sample("multi-label", tags, rng.binomial(1, tags), segments),
    ]


def _as_dask(rows: Sample) -> Sample:
    scores = da.from_array(rows.scores, chunks={0: N_ROWS // 2})
    labels = da.from_array(rows.labels, chunks={0: N_ROWS // 2})
    return replace(rows, scores=scores, labels=labels)


def _as_stream(rows: Sample) -> Sample:
    batches = list(zip(np.split(rows.scores, 2), np.split(rows.labels, 2), strict=True))
    scores, labels = calibre.stream(
        batches, class_axis=None if rows.shape == "column" else -1, cache_bytes=0
    )
    return replace(rows, scores=scores, labels=labels)


def _on_device(rows: Sample) -> Sample:
    device = array_api_strict.Device("device1")
    scores = array_api_strict.asarray(rows.scores, device=device)
    labels = array_api_strict.asarray(rows.labels, device=device)
    return replace(rows, scores=scores, labels=labels)


def _finish(result: object, rows: Sample) -> None:
    """Compute a lazy result, which may refuse only then."""
    if dask.is_dask_collection(result):
        dask.compute(result)
    elif isinstance(result, type(rows.scores)) and not hasattr(result, "__array_namespace__"):
        list(result)  # a stream's batches


def _works(call: Call, rows: Sample, **options: object) -> bool:
    try:
        _finish(call(rows, **options), rows)
    except REFUSALS:
        return False
    finally:
        plt.close("all")
    return True


def _container_cell(call: Call, taken: list[Sample], convert: Callable[[Sample], Sample]) -> str:
    shapes = [rows.shape for rows in taken if _works(call, convert(rows))]
    return "yes" if len(shapes) == len(taken) else ", ".join(shapes)


def _cells(name: str) -> Iterator[str]:
    call = CALLS[name]
    taken = []
    for rows in _samples():
        works = _works(call, rows)
        if works:
            taken.append(rows)
        yield "yes" if works else ""
    if not taken:
        raise ValueError(f"{name} refused every sample; fix its entry in tools/reference/calls.py.")
    for keyword, values in OPTIONS.items():
        yield "yes" if _works(call, taken[0], **{keyword: values}) else ""
    for convert in (_as_dask, _as_stream, _on_device):
        yield _container_cell(call, taken, convert)


def table() -> list[list[str]]:
    """Return the header, and a row for each set of public calls that take the same inputs."""
    unmatched = set(calibre.__all__) ^ {*CALLS, *NO_ROWS}
    if unmatched:
        raise ValueError(
            "CALLS and NO_ROWS in tools/reference/calls.py must between them hold exactly the "
            f"public names, but differ by {sorted(unmatched)}. Add or remove an entry for each."
        )
    calls = defaultdict(list)
    # So few rows draw warnings that the data are too few.
    with warnings.catch_warnings(), dask.config.set(scheduler="synchronous"):
        warnings.simplefilter("ignore", calibre.CalibrationWarning)
        for name in sorted(CALLS):
            calls[tuple(_cells(name))].append(f"`{name}`")
    return [HEADER, *([", ".join(names), *cells] for cells, names in calls.items())]
