"""Warnings about input that breaks no rule, but is probably not what was meant."""

from .._types import Array
from .._utils.messages import warn
from ..backends._api import Backend
from .rows import Rows


def warn_if_swapped(rows: Rows, names: tuple[str, str]) -> None:
    """Warn if the scores look like labels and the targets like scores."""
    if rows.has_classes or rows.x_range != (0, 1) or rows.source.binary_labels(rows.x) is None:
        return
    if rows.unit_targets or not _has_two_values(rows):
        first = "Labels come first here." if names[0] == "y_pred" else "Scores come first here."
        warn(
            f"{names[0]} holds only 0 and 1, and {names[1]} holds other values, so the two "
            f"arguments may be swapped. {first}"
        )


def _has_two_values(rows: Rows) -> bool:
    low, high = rows.y_range

    def between(be: Backend, y: Array) -> int:
        return be.count_nonzero((y > low) & (y < high))

    return low < high and not rows.source.reduce(sum, between, rows.y)


def warn_of_label_coding(rows: Rows) -> None:
    """Warn of targets that are labels in a coding other than 0/1."""
    if not rows.n_classes and rows.y_range in ((1, 2), (-1, 1)) and _has_two_values(rows):
        low, high = rows.y_range
        warn(
            f"y holds only {low:g} and {high:g}, which were taken for real values, so the results "
            f"are not probabilities. If they are labels, pass y == {high:g}."
        )
