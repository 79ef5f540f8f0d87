"""Choose the *lane type* of a kernel: the float type that each thread computes in.

A workstation card does float64 at 1/64 of its float32 rate. So for scores of 32 bits or fewer, each
thread works in float32, with compensated sums, and only the threads' totals are added in float64.
Where that could move a fitted parameter by 1e-6, the pass runs in float64 instead.
"""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from .. import _tuning
from .._types import Floats

Lane: TypeAlias = Literal["float", "double"]
DTYPES: dict[Lane, Any] = {"float": np.float32, "double": np.float64}

_ORDINARY = 1e-12, 1e12
"""Products of two such sizes and a weight are normal float32 numbers."""


def are_ordinary(*values: Any) -> bool:
    """Say whether each coefficient, in scalars or arrays, is 0 or of a size that float32 suits."""
    sizes = np.abs(np.hstack(values))
    return bool(((sizes == 0) | ((sizes >= _ORDINARY[0]) & (sizes <= _ORDINARY[1]))).all())


def lane_for(*arrays: Any) -> Lane:
    """Return "float" if every array that a kernel reads or writes has 32 bits or fewer."""
    return "float" if all(np.dtype(array.dtype).itemsize <= 4 for array in arrays) else "double"


def lane_for_sums(x: Any) -> Lane:
    """Return the lane type for a pass over scores, which is float64 where that costs nothing."""
    return lane_for(x) if x.size > _tuning.FLOAT64_VALUES else "double"


def summed(
    lane: Lane, run: Callable[[Lane], Floats], is_close: Callable[[Floats], bool] | None = None
) -> Floats:
    """Run a pass, and again in float64 if float32 overflowed or was not close enough."""
    if lane == "float":
        with np.errstate(all="ignore"):
            sums = run("float")
            if np.isfinite(sums).all() and (is_close is None or is_close(sums)):
                return sums
    return run("double")
