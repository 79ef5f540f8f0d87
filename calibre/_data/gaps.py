"""Several labels a row, of which some are not known."""

import math
import numbers
from typing import Any

from .._types import Array
from ..backends._api import library_of
from ..exceptions import NotDistributedError
from .source import RowSource

GAPS = " If some of a row's labels are unknown, pass their mark as ignore_index, such as -1 or NaN."


def check_gap_mark(ignore_index: Any) -> float:
    """Return the label of a gap. A saved file has NaN as text."""
    if ignore_index == "nan" or (
        isinstance(ignore_index, numbers.Real) and math.isnan(ignore_index)
    ):
        return math.nan
    if not isinstance(ignore_index, numbers.Integral) or ignore_index in (0, 1):
        raise ValueError(
            f"ignore_index must be NaN, or an integer other than 0 and 1; found {ignore_index!r}."
        )
    return float(ignore_index)


def without_gaps(
    source: RowSource, name: str, labels: Array | None, ignore_index: Any, multilabel: bool | None
) -> tuple[Array, Array]:
    """Return the labels with 0 in the gaps, and which are known. NaN is always a gap."""
    mark = check_gap_mark(ignore_index)
    if labels is None or labels.ndim != 2:
        raise ValueError(
            f"ignore_index needs several labels a row, found one in {name}. Drop such rows with "
            "calibre.as_rows(scores, labels, ignore_index=...)."
        )
    if not source.in_memory:
        raise NotDistributedError("Leaving out unknown labels")
    be = source.backend
    xp = be.xp
    values = xp.astype(labels, xp.float32, copy=False) if labels.dtype != xp.float64 else labels
    known = ~xp.isnan(values) & (values != mark)
    if not bool(xp.any(known)):
        raise ValueError(f"{name} must have a known label, found only gaps.")
    values = xp.where(known, values, xp.zeros_like(values))
    if not multilabel:
        _check_not_padded(values, known, multilabel)
    return values, known


def _check_not_padded(labels: Array, known: Array, multilabel: bool | None) -> None:
    """Refuse one-hot rows with padding between them, which are classes and not several labels."""
    xp = library_of(labels)
    has_any = xp.any(known, axis=1)
    is_one_hot = xp.all(known, axis=1) & (xp.sum(labels, axis=1) == 1)
    if multilabel is False or bool(xp.all(is_one_hot | ~has_any)):
        raise ValueError(
            "ignore_index needs several labels a row, but these are one-hot. Drop the padding with "
            "calibre.as_rows(scores, labels, class_axis=-1, ignore_index=...). If a row may have "
            "any number, say so with multilabel=True or average='micro'."
        )
