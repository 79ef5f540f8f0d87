"""Hold the hot CUDA kernels to a budget, with no card: ``make kernel-budget``.

Each row makes a real call on the simulator, at a shape of the benchmark, and stops it at the launch
of its kernel. That kernel is compiled for each card and disassembled. These are counts, not times.
An instruction counts once for each trip of the loops around it, on both sides of every branch. The
command fails if a kernel passes its limit, spills registers, adds floats atomically in shared
memory, or launches under 128 blocks.

To add a kernel, add a row to ``ROWS``.
"""

import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import NamedTuple
from unittest import mock

import numpy as np

from calibre._curve import Curve, pack
from calibre._statistics.outcomes import tally_edges, tally_rules
from calibre.backends import _api as api
from tests import hostgpu

from . import disassembly


class Card(NamedTuple):
    name: str
    architecture: int
    multiprocessors: int


CARDS = Card("RTX 4090", 89, 128), Card("H100", 90, 132)
MEMORY_LIMIT = 2.5
"""The float64 instructions that an RTX 4090 issues in the time that it reads a float32."""
LEAST_BLOCKS = 128
_KNOTS = 4096


class Row(NamedTuple):
    work: str
    kernel: str
    call: Callable
    """Takes a backend and the scores. Only their shape and dtype matter."""
    shape: tuple[int, ...]
    most_float64: float | None
    """Instructions an element, or ``None`` where the kernel is meant to work in float64."""
    dtype: str = "float32"


def _labels(be, x, dtype=np.int64):
    return be.xp.empty(x.size // x.shape[1] if x.ndim > 1 else x.size, dtype=dtype)


def softmax(logits=True, smoothing=0.0):
    return lambda be, x: be.softmax_sums(logits, smoothing, 0.5, x, _labels(be, x), None)


def meter(be, x):
    table = be.xp.empty(api.tally_size(15, x.shape[1], True))
    edges = be.from_host(tally_edges(15, 53))
    be.tally(table, tally_rules("logit", x.shape[1]), edges, x, _labels(be, x), None)


def _features(form):
    return api.Features(form, 2.0**-52, 1 - 2.0**-52)


def logistic(form):
    def call(be, x):
        labels = _labels(be, x, np.uint8)
        be.logistic_sums(_features(form), (0.0, 1.0, 0.0), (0.0, 1.0), x, labels, None)

    return call


def _vector(k):
    return api.Scaling(True, 0.0, 0.5, -36.0, 1.0, np.zeros(k), np.zeros(k))


def scaling(be, x):
    # The rows are never worked out here, and would look tied.
    with mock.patch("calibre.backends._cuda.likelihoods._have_ties", return_value=False):
        be.scaling_sums(_vector(x.shape[1]), x, _labels(be, x), None)


def transform(formula, dtype=np.float32):
    return lambda be, x: be.write(formula, x, be.xp.empty(x.shape, dtype=dtype))


def check(be, x):
    be.extent(x)


def bins(be, x):
    be.binned_sums(np.arange(1, 15) / 15, x, _labels(be, x, np.uint8), None)


def locate(be, x):
    be.locate(api.build_map(np.linspace(0, 1, 1000), 100), x)


def count(be, x):
    be.label_counts(_labels(be, x, np.int32), (1, 100), _labels(be, x, np.uint8), None)


def interpolate(be, x):
    knots = np.linspace(0, 1, _KNOTS)
    be.evaluate(pack([Curve(knots, knots)]), x)


def cells(be, x):
    be.cell_sums(np.linspace(0, 1, _KNOTS), x, _labels(be, x, np.uint8), None, 1.0, None, 1)


CLASSES = 50_000, 1000
FEW_CLASSES = 10**7, 10
PART = (1 << 23) // 50_257, 50_257
IMAGES = 8, 19, 512**2
COLUMN = (10**8,)
_SOFTMAX = api.Softmax(True, 2.0)
_PLATT = api.Logistic(_features(api.LOG_ODDS), (0.0, 1.0, 0.0))

ROWS = [
    Row("temperature", "softmax_sums", softmax(), CLASSES, MEMORY_LIMIT),
    Row("temperature", "softmax_sums", softmax(), FEW_CLASSES, MEMORY_LIMIT),
    Row("temperature", "softmax_sums", softmax(), PART, MEMORY_LIMIT),
    Row("  of probabilities", "softmax_sums", softmax(logits=False), CLASSES, MEMORY_LIMIT),
    Row("  smoothed", "softmax_sums", softmax(smoothing=0.01), CLASSES, MEMORY_LIMIT),
    Row("  of float64", "softmax_sums", softmax(), CLASSES, None, "float64"),
    Row("meter", "tally", meter, CLASSES, MEMORY_LIMIT),
    Row("meter", "tally", meter, PART, MEMORY_LIMIT),
    Row("meter", "tally", meter, IMAGES, MEMORY_LIMIT),
    Row("meter", "tally", meter, (*COLUMN, 1), MEMORY_LIMIT),
    Row("Platt", "logistic_sums", logistic(api.LOG_ODDS), COLUMN, 8),
    Row("  of float64", "logistic_sums", logistic(api.LOG_ODDS), COLUMN, None, "float64"),
    Row("beta", "logistic_sums", logistic(api.LOG_SIDES), COLUMN, 12),
    Row("vector scaling", "scaling_rows", scaling, CLASSES, MEMORY_LIMIT),
    Row("vector scaling", "scaling_columns", scaling, CLASSES, MEMORY_LIMIT),
    Row(
        "temperature transform",
        "softmax_map",
        transform(_SOFTMAX),
        CLASSES,
        MEMORY_LIMIT,
    ),
    Row("  to float64", "softmax_map", transform(_SOFTMAX, np.float64), CLASSES, None),
    Row("vector transform", "scaling_map", transform(_vector(1000)), CLASSES, MEMORY_LIMIT),
    Row("  to float64", "scaling_map", transform(_vector(1000), np.float64), CLASSES, None),
    Row("Platt transform", "logistic_map", transform(_PLATT), COLUMN, None),
    Row("input check", "survey", check, CLASSES, MEMORY_LIMIT),
    Row("input check", "extent", check, COLUMN, MEMORY_LIMIT),
    Row("binned error", "binned_counts", bins, COLUMN, None),
    Row("isotonic fit", "locate", locate, COLUMN, None),
    Row("isotonic fit", "count_rows", count, COLUMN, MEMORY_LIMIT),
    Row("isotonic transform", "evaluate", interpolate, COLUMN, None),
    Row("summary", "total_cells", cells, COLUMN, None),
]


class Launch(Exception):
    """Ends a call at its kernel, with what that would have been given."""

    def __init__(self, name, blocks, arguments):
        self.name = name
        self.blocks = blocks
        self.sizes = {k: int(v) for k, v in arguments.items() if isinstance(v, np.integer)}


def launch_of(row, card):
    """Return the launch that the row's call makes on a card of that size."""
    from calibre.backends._cuda import launcher
    from calibre.backends._cuda.backend import Cuda

    def kernel(name):
        def run(grid, block, arguments):
            if name.startswith(f"{row.kernel}<"):
                names = [parameter.name for parameter in launcher._signature(row.kernel)[1]]
                raise Launch(name, grid[0], dict(zip(names, arguments, strict=True)))

        return run

    be, properties = Cuda(0), {"multiProcessorCount": card.multiprocessors}
    with (
        mock.patch.object(launcher, "_compiled", kernel),
        mock.patch.object(launcher, "gpu_properties", lambda _: properties),
        hostgpu.untouched_memory(),
    ):
        try:
            row.call(be, be.xp.empty(row.shape, dtype=row.dtype))
        except Launch as launch:
            return launch.with_traceback(None)
    raise RuntimeError(f"{row.work} did not launch {row.kernel}.")


@cache
def _compiled(name, architecture):
    from calibre.backends._cuda.launcher import OPTIONS, SOURCE

    return disassembly.compiled(SOURCE, name, architecture, OPTIONS)


class Figures(NamedTuple):
    float64: float
    registers: int
    spilled_bytes: int
    blocks: int
    has_shared_float_atomics: bool


def figures(row, card, launch):
    from calibre.backends._cuda.launcher import BLOCK

    sizes = {"width": 1, "lanes": 1} | launch.sizes
    threads = launch.blocks * BLOCK
    items = sizes["n"] * sizes["lanes"]
    if "n_shares" in sizes:
        items = sizes["n_shares"] * sizes["width"]
    trips = {
        "EACH": max(1, items / threads),
        "each tile": math.ceil(sizes["width"] / (4 * sizes["lanes"])),
        "each row of a share": math.ceil(sizes["n"] / sizes.get("n_shares", 1)),
        "while (low < high)": math.log2(_KNOTS),
    }
    code = _compiled(launch.name, card.architecture)
    float64 = code.float64_instructions(trips) * threads / math.prod(row.shape)
    return Figures(
        float64, code.registers, code.spilled_bytes, launch.blocks, code.has_shared_float_atomics
    )


def faults(row, found):
    """Return how a kernel passes its budget."""
    rules = {
        "too much float64": row.most_float64 is not None and found.float64 > row.most_float64,
        "spills": found.spilled_bytes > 0,
        "too few blocks": found.blocks < LEAST_BLOCKS,
        "float atomics in shared memory": found.has_shared_float_atomics,
    }
    return [fault for fault, is_broken in rules.items() if is_broken]


def _line(row, found):
    shape = " x ".join(f"{length:,}" for length in row.shape)
    limit = "" if row.most_float64 is None else f"{row.most_float64:g}"
    return (
        f"{row.work:23}{row.kernel:17}{shape:>18}{found.float64:>9.2f}{limit:>8}"
        f"{found.registers:>11}{found.spilled_bytes:>8}{found.blocks:>8}"
    )


def main():
    hostgpu.install()
    print(
        "Counts from the machine code, not times. float64: instructions of that pipe, an element."
    )
    n_faults = 0
    for card in CARDS:
        title = f"{card.name}, sm_{card.architecture}"
        print(f"\n{title:53}shape  float64   limit  registers  spills  blocks")
        launches = [launch_of(row, card) for row in ROWS]
        with ThreadPoolExecutor() as pool:
            counted = pool.map(figures, ROWS, [card] * len(ROWS), launches)
        for row, found in zip(ROWS, counted, strict=True):
            broken = faults(row, found)
            n_faults += len(broken)
            print(_line(row, found), *(f" FAILS: {fault}" for fault in broken))
    print(f"\n{n_faults} limit(s) are passed." if n_faults else "\nAll are within the budget.")
    return n_faults > 0


if __name__ == "__main__":
    sys.exit(main())
