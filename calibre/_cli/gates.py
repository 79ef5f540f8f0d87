"""The gates ``--max-error`` and ``--max-ratio``, which fail only on a fault beyond noise."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._utils.tables import label_text, significant

_LEVEL = 0.01


def least_ratio(tables: Sequence[Callable[..., Any]]) -> tuple[float, str]:
    """Return a 99% lower bound on the greatest O/E or E/O of any segment, and words for where.

    Each of ``tables`` is ``calibration_table`` with all but its level, and the first is of all the
    rows. They share the 1% equally, and each divides its share among its segments (Bonferroni).
    """
    faults: list[tuple[float, str]] = []
    for tabulate in tables:
        table = tabulate(level=1 - _LEVEL / len(tables) / len(tabulate()))
        with np.errstate(divide="ignore"):
            bounds = np.fmax(np.fmax(table.lower, 1 / table.upper), 1.0)
        at = bounds.argmax()
        place = f"in {label_text(table.segments[at])}" if faults else "overall"
        faults.append((float(bounds[at]), f"It is {table.observed_expected[at]:.3f} {place}."))
    return max(faults, key=lambda fault: fault[0])


def gate(claim: str, least: float, limit: float) -> str:
    passed = least <= limit
    return (
        f"Gate {'passed' if passed else 'failed'}: with 99% confidence {claim} at least "
        f"{significant(least)}, which is {'not ' * passed}above {limit:g}."
    )
