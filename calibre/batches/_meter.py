"""Running totals for a training loop."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from .._data.axes import check_layout_options, class_axis_of
from .._data.options import check_integer, check_option
from .._data.source import opened
from .._types import Array, ArrayLike, ScoreKind
from ..backends._api import (
    Backend,
    Floats,
    Tally,
    add_all,
    raw_scores,
    significand_bits,
    tally_blocks,
    tally_size,
)
from ..evaluation._binned_reports import BinnedReport, MulticlassReport, report_of
from ..metrics._tally import tally_edges, tally_rules


@dataclass(eq=False)
class _Totals:
    """A table that stays on one device, and that one queue of work adds to."""

    backend: Backend
    edges: Array
    table: Array

    def on_host(self) -> Floats:
        with self.backend.scope():
            self.backend.wait()
            return np.array(self.backend.to_host(self.table))


class CalibrationMeter:
    """Accumulate accuracy, proper scores and calibration errors over batches, in constant memory.

    An update is one pass over the tensor, in its own layout and precision. On a GPU it waits for
    nothing, so bad values are reported by :meth:`compute`. Meters pickle, and add with ``+``.

    Parameters
    ----------
    input : {"probability", "logit"}
        What the scores are. A logit of ``-inf`` is a masked class.
    class_axis, ignore_index : int, optional
        As in :func:`as_rows`.
    n_bins : int
        The number of bins of equal width.

    Raises
    ------
    ValueError
        If an argument is not of its kind.

    Examples
    --------
    >>> import numpy as np
    >>> meter = CalibrationMeter(input="logit", class_axis=1, ignore_index=255)
    >>> logits = np.zeros((1, 2, 2, 2))  # batch, class, height, width
    >>> meter.update([[[0, 1], [1, 255]]], logits)
    >>> report = meter.compute()
    >>> report.n_observations, report.mean_confidence
    (3, 0.5)
    """

    def __init__(
        self,
        *,
        input: ScoreKind = "probability",
        class_axis: int | None = None,
        ignore_index: int | None = None,
        n_bins: int = 15,
    ) -> None:
        check_layout_options(class_axis, ignore_index)
        self.input = check_option("input", input, ("probability", "logit"))
        self.class_axis = class_axis
        self.ignore_index = ignore_index
        self.n_bins = check_integer("n_bins", n_bins, 1, 1 << 16)
        self.reset()

    def reset(self) -> None:
        """Forget all that was added."""
        self._width: int | None = None
        self._merged: Floats | None = None
        self._running: dict[Hashable, _Totals] = {}

    def _expect_width(self, width: int) -> None:
        if self._width not in (None, width):
            raise ValueError(
                f"The scores must have {self._width} class(es), as before, found {width}. Call "
                "reset() to start afresh."
            )
        self._width = width

    def _class_axis(self, scores: Array, labels: Array) -> int | None:
        try:
            return class_axis_of(scores, labels, self.class_axis)
        except ValueError as error:
            if labels.ndim <= scores.ndim:
                raise
            raise ValueError(  # torchmetrics has the other order
                f"y_true must not have more axes than y_pred, found shapes {tuple(labels.shape)} "
                f"and {tuple(scores.shape)}. Pass the labels first: update(y_true, y_pred)."
            ) from error

    def update(self, y_true: ArrayLike, y_pred: ArrayLike) -> None:
        """Add a batch.

        Parameters
        ----------
        y_true : array-like
            Class numbers, or 0/1 labels for one score an element.
        y_pred : array-like
            Scores on any device, in float16, bfloat16, float32 or float64.

        Raises
        ------
        ValueError
            If the shapes do not pair, or the number of classes has changed.
        """
        with opened(y_pred) as source:
            be, logits = source.backend, self.input == "logit"
            scores, labels = raw_scores(be, "y_pred", y_pred), source.column("y_true", y_true)
            axis = self._class_axis(scores, labels)
            self._expect_width(width := 1 if axis is None else scores.shape[axis])
            key = be.queue(), significand_bits(y_pred)
            if key not in self._running:
                edges = be.from_host(tally_edges(self.n_bins, logits, y_pred))
                self._running[key] = _Totals(
                    be, edges, be.full(tally_size(self.n_bins, width), 0.0)
                )
            totals, rules = (
                self._running[key],
                tally_rules(logits, width, ignored=self.ignore_index),
            )
            for x, y in tally_blocks(be, scores, labels, axis):
                totals.table = be.tally(totals.table, rules, totals.edges, x, y, None)

    def _table(self) -> Floats | None:
        tables = [totals.on_host() for totals in self._running.values()]
        tables += [] if self._merged is None else [self._merged]
        return add_all(tables) if tables else None

    def compute(self) -> MulticlassReport | BinnedReport:
        """Report on all that was added. The meter goes on from there.

        Returns
        -------
        MulticlassReport or BinnedReport
            The second for one score an element.

        Raises
        ------
        ValueError
            If nothing was added, or any batch held a bad score or label.
        """
        table, width = self._table(), self._width or 1
        found = Tally.of(
            np.zeros(tally_size(self.n_bins, 1)) if table is None else table, self.n_bins
        )
        _, _, bad_scores, bad_labels = found.totals
        if bad_labels:
            raise ValueError(
                f"y_true must hold integer labels from 0 to {max(2, width) - 1}, found "
                f"{bad_labels:,.0f} other value(s). To skip a label, pass it as ignore_index."
            )
        if bad_scores and self.input == "logit":
            raise ValueError(
                f"y_pred must not contain NaN or infinity, but for -inf on some classes; found "
                f"{bad_scores:,.0f} such element(s)."
            )
        if bad_scores:
            rule = "in [0, 1]" if width == 1 else "that sum to 1 along class_axis"
            raise ValueError(
                f"y_pred must hold probabilities {rule}, and no NaN; found {bad_scores:,.0f} "
                "other element(s). For logits, pass input='logit'."
            )
        if not (count := round(found.bins[:, 0].sum())):
            raise ValueError("The meter must have at least one element, found none; call update.")
        return report_of(found, count, are_counts=True)

    def merge(self, other: "CalibrationMeter") -> Self:
        """Add what another meter holds, such as one from another process.

        Parameters
        ----------
        other : CalibrationMeter
            With the same ``input`` and ``n_bins``. It is left as it is.

        Returns
        -------
        self
            This meter.

        Raises
        ------
        ValueError
            If the two differ in those, or in their number of classes.
        """
        if not isinstance(other, CalibrationMeter) or (other.input, other.n_bins) != (
            self.input,
            self.n_bins,
        ):
            raise ValueError(f"other must have the input and n_bins of {self!r}, found {other!r}.")
        if (table := other._table()) is not None and other._width is not None:
            self._expect_width(other._width)
            self._merged = table if self._merged is None else self._merged + table
        return self

    def __add__(self, other: "CalibrationMeter | Literal[0]") -> Self:
        total = copy.copy(self)
        return total if isinstance(other, int) and other == 0 else total.merge(other)  # as in sum()

    __radd__ = __add__

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_merged": self._table(), "_running": {}}

    def __repr__(self) -> str:
        names = ("input", "class_axis", "ignore_index", "n_bins")
        return f"CalibrationMeter({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
