"""Every threshold that bears on speed alone, with where its value comes from.

"Measured" means on the benchmark machine of docs/evidence/performance.md. A value for CUDA that
names no card is an estimate from counted launches, at about 10 microseconds each.
"""

import math
from dataclasses import dataclass


@dataclass
class Tuning:
    """The thresholds that differ between backends."""

    sort_free_rows: float
    """Isotonic fits of this many rows skip the sort. ``python -m bench --backends`` sweeps it."""
    piece_size: int
    """Elements that a pass in array operations handles at once."""
    batch_size: int
    """Table entries, over all training sets or resamples, that are solved at once."""
    unwidened_values: int = 0
    """A matrix of half precision with more values than this gets no float32 copy."""


PORTABLE = Tuning(
    sort_free_rows=math.inf,  # the standard cannot count without sorting
    piece_size=1 << 22,  # bounds each temporary at 32 MB
    batch_size=1 << 22,
)
CPU = Tuning(
    sort_free_rows=1 << 17,  # measured in NumPy; see SORT_FREE_KERNEL_SHARE
    piece_size=1 << 16,  # a float64 temporary then fits a second-level cache of 512 KB
    batch_size=1 << 19,  # 4 MB a table, so that several fit the third-level cache
    unwidened_values=1 << 23,  # a smaller copy takes under 32 MB, and spares each pass a cast
)
CUDA = Tuning(
    sort_free_rows=1 << 23,  # measured on an H200: five folds gain from here, one fit from 2^25
    piece_size=1 << 23,  # estimate: enough for a kernel to outlast its launch
    batch_size=1 << 24,
)

# The CPU

KERNEL_SIZE = 1 << 8
"""A loaded kernel runs from this many elements. A smaller job never loads one."""
LARGE_JOB = 1 << 21
"""A job of this many elements has its kernels compiled at once."""
LARGE_MATRIX_FACTOR = 8
"""A matrix must be this much larger, since its kernels take longer to compile and gain less."""
IMPORT_SECONDS = 0.3
"""Measured: importing Numba. A third of it remains if the caller has imported it already."""
COMPILE_SECONDS = {
    "isotonic": 2.0,
    "taut_string": 0.3,
    "resample": 0.4,
    "logistic_sums": 1.2,
    "softmax_sums": 1.5,
    "correction_sums": 0.4,
    "scaling": 3.0,
    "binned_sums": 0.3,
    "cell_sums": 1.0,
    "tally": 2.5,
    "decoded": 0.1,
}
"""Measured: compiling each group of kernels for one precision. Loading one takes 10 ms."""
COMPILED_SIZE = 1 << 17
"""From this many elements, a caller may count on the speed of a kernel."""
NARROW_ROW, NARROW_VALUES = 10, 1 << 23
"""Measured: on one thread, NumPy scales rows of up to so many classes faster than the kernels do.
Over so many values the kernels run all the same, since they gain more from threads."""
FUSED_VALUES = 1 << 17
"""Scores in one call of a fused kernel: measured at 0.3 to 1 ms, far above the call's cost."""
PACKED_SORT_ROWS = 1 << 11
"""Measured: from here, sorting packed keys is faster than NumPy's argsort."""
SEARCH_TABLE_ROWS = 1 << 12
"""Measured: from here, a table that spares most binary searches pays for itself."""
LONG_SEGMENT = 16
"""NumPy's ``reduceat`` vectorises within a segment, so from this mean length it needs no help."""
TAUT_STRING_PASSES = 16
"""The portable taut string takes some thirty passes, so compiled code pays that much sooner."""

# CUDA

HOST_SIZES = {
    "call": 100_000,  # scores of any public call, which could take thousands of launches
    "search": 1 << 20,  # scores of a search, which takes 10,000 launches or more at any size
    "class": 1 << 13,  # rows of a matrix that is mapped class by class
    "spline": 1 << 14,  # points of a Newton step
    "string": 1 << 22,  # points of a taut string, which the host solves in one sequential pass
}
"""Estimates: up to these sizes, the CPU finishes before a GPU could launch all the kernels."""
POOLING_FAN = 4
"""The stretches that one thread joins, in turn, in a launch. Measured on an H200, over fits and
folds of 10^6 to 10^8 rows: 2 is about as fast but takes more launches, and 8 and 16 are slower."""
POOLING_PATIENCE = 1 << 12
"""Estimate: the most blocks that one thread merges in a row, before array operations are faster."""
WARP_ROW = 32
"""From this width, a row of a matrix is shared by a warp of 32 threads."""
BLOCK_ROW = 1 << 12
"""Estimate: from this width a row gets a block, each thread of which then has 16 scores or more."""
FULL_CARD_THREADS = 1 << 15
"""A block for each of the 128 multiprocessors of an RTX 4090."""
FLOAT64_VALUES = 1 << 17
"""Estimate: a pass over this many scores takes about as long as its launch even in float64."""

# The sort-free fit

BUCKET_FACTOR = 7
"""Buckets for each n^(2/3). Measured at 10^8 rows: 7 leaves 2% of the rows, 4 leaves 6% and 2.5
leaves 13%."""
SORT_FREE_KERNEL_SHARE = 0.45
"""Measured: with Numba's kernels, it pays from this share of the CPU's ``sort_free_rows``."""
MOST_SURVIVING_SHARE = 0.6
"""If a greater share of the weight may hold a breakpoint, it is faster to sort all the rows."""
MOST_SHARED_FOLDS = 32
"""The table of (bucket, fold) totals outgrows the rows at about this many folds."""

# Iterative fits

PILOT_ROWS = 1 << 16
"""The largest sample that starts a fit. Its error, about 0.01, takes three Newton passes to
remove, and so does that of a sample eight times the size."""

# Summaries

POOLED_ROWS = 100_000
"""From here, a call with no threshold of its own works on a summary of the rows."""
POOLED_UNGROUPED_ROWS = 40_000
"""The same for the test, the bands and the validation statistics, of rows without groups."""
POOLED_ORDER_ROWS = 1 << 21
"""The same for the report, and for the statistics of grouped rows. On fewer rows, pooling would
move the sweep error, or widen the intervals, by over a tenth of their noise."""
