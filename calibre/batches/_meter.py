"""Running totals for a training loop."""

import copy
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from .._data.axes import check_layout_options, class_axis_of
from .._data.kind import check_input
from .._data.options import check_integer
from .._data.source import opened
from .._results.binned_reports import BinnedReport, MulticlassReport, report_of
from .._totals.outcomes import MOST_KEPT, Kept, Outcomes, cells_of, tally_edges, tally_rules
from .._types import Array, ArrayLike, ScoreKind
from ..backends._api import (
    Backend,
    Floats,
    Tally,
    TallyRules,
    add_all,
    joined,
    raw_scores,
    significand_bits,
    tally_blocks,
    tally_size,
)


@dataclass(eq=False)
class _Running:
    """A table that stays on one device, and that one queue of work adds to."""

    backend: Backend
    edges: Array
    table: Array
    kept: list[Array] | None
    """The signed confidences of each update, or ``None`` if the table has cells."""

    def add(self, rules: TallyRules, x: Array, y: Array) -> None:
        keep = self.kept is not None
        rules = rules._replace(has_cells=not keep)
        self.table, signed = self.backend.tally(self.table, rules, self.edges, x, y, None, keep)
        if self.kept is not None and signed is not None:
            self.kept.append(signed)

    def on_host(self, width: int) -> Outcomes:
        be = self.backend
        with be.scope():
            be.wait()
            kept = None
            if self.kept is not None:
                kept = Kept.of(be.to_host(joined(self.kept)) if self.kept else np.empty(0))
            return Outcomes(np.array(be.to_host(self.table)), self.edges.shape[0], width, kept)


def _with_cells(table: Floats, n_bins: int, width: int) -> Floats:
    """Extend a table of release 0.2.0, which had no cells: each bin goes to that of its mean."""
    table = np.append(table, np.zeros(tally_size(n_bins, width, True) - table.size))
    tally = Tally.of(table, n_bins, width)
    occupied = tally.bins[tally.bins[:, 0] > 0]
    weight, _, confidence, _ = occupied.T
    np.add.at(tally.cells, cells_of(confidence / weight), occupied)
    return table


class CalibrationMeter:
    """Accumulate accuracy, proper scores and calibration errors over batches, in constant memory.

    An update is one pass over the tensor, in its own layout and precision. On a GPU it waits for
    nothing, so bad values are reported by :meth:`compute`. Meters pickle, and add with ``+``.

    Parameters
    ----------
    input : {"probability", "logit", "log_probability", "clipped"}
        What the scores are. A logit of ``-inf`` is a masked class.
    class_axis, ignore_index : int, optional
        As in :func:`as_rows`.
    n_bins : int
        The number of bins: of equal width, and for the debiased error of equal mass.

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
        self.input = check_input(input)
        self.class_axis = class_axis
        self.ignore_index = ignore_index
        self.n_bins = check_integer("n_bins", n_bins, 1, 1 << 16)
        self.reset()

    def reset(self) -> None:
        """Forget all that was added."""
        self._width: int | None = None
        self._n_elements = 0
        self._merged: Outcomes | None = None
        self._running: dict[Hashable, _Running] = {}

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
            be = source.backend
            scores = raw_scores(be, "y_pred", y_pred)
            labels = source.column("y_true", y_true)
            axis = self._class_axis(scores, labels)
            width = 1 if axis is None else scores.shape[axis]
            self._expect_width(width)
            kind = self.input
            bits = significand_bits(y_pred) if kind in ("probability", "clipped") else 53
            if kind == "clipped":
                scores = be.decoded(scores)
                # Infinity is left as it is, so that the pass counts it as a bad score.
                scores = be.xp.where(be.xp.isinf(scores), scores, be.clamp(scores, 0.0, 1.0))
            elif kind == "log_probability" and width == 1:
                kind = "probability"
                with np.errstate(over="ignore", under="ignore"):
                    scores = be.xp.exp(be.widen(be.decoded(scores)))
            self._n_elements += math.prod(labels.shape)
            keep = self._n_elements <= MOST_KEPT
            key = be.queue(), bits, keep
            if key not in self._running:
                edges = be.from_host(tally_edges(self.n_bins, bits))
                table = be.full(tally_size(self.n_bins, width, not keep), 0.0)
                self._running[key] = _Running(be, edges, table, kept=[] if keep else None)
            rules = tally_rules(kind, width, ignored=self.ignore_index)
            for x, y in tally_blocks(be, scores, labels, axis):
                self._running[key].add(rules, x, y)

    def _outcomes(self) -> Outcomes | None:
        parts = [running.on_host(self._width or 1) for running in self._running.values()]
        parts += [] if self._merged is None else [self._merged]
        return add_all(parts) if parts else None

    def _refuse_bad_values(self, found: Outcomes) -> None:
        _, _, bad_scores, bad_labels = found.tally.totals
        if bad_labels:
            raise ValueError(
                f"y_true must hold integer labels from 0 to {max(2, found.width) - 1}, found "
                f"{bad_labels:,.0f} other value(s). To skip a label, pass it as ignore_index."
            )
        if bad_scores and self.input == "logit":
            raise ValueError(
                f"y_pred must not contain NaN or infinity, but for -inf on some classes; found "
                f"{bad_scores:,.0f} such element(s)."
            )
        if bad_scores:
            values = "logarithms of " * (self.input == "log_probability") + "probabilities"
            rule = "in [0, 1]" if found.width == 1 else "that sum to 1 along class_axis"
            raise ValueError(
                f"y_pred must hold {values} {rule}, and no NaN; found {bad_scores:,.0f} "
                "other element(s). For logits, pass input='logit'."
            )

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
        found = self._outcomes()
        if found is not None:
            self._refuse_bad_values(found)
        if found is None or not found.bins.weight.any():
            raise ValueError("The meter must have at least one element, found none; call update.")
        return report_of(found, round(found.bins.weight.sum()))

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
        if (found := other._outcomes()) is not None:
            self._expect_width(found.width)
            self._merged = found if self._merged is None else self._merged + found
        return self

    def __add__(self, other: "CalibrationMeter | Literal[0]") -> Self:
        total = copy.copy(self)
        return total if isinstance(other, int) and other == 0 else total.merge(other)  # as in sum()

    __radd__ = __add__

    def __getstate__(self) -> dict[str, Any]:
        """Give plain arrays, of one size however many elements are kept."""
        state: dict[str, Any] = {**vars(self), "_merged": None, "_running": {}}
        del state["_n_elements"]
        if (found := self._outcomes()) is not None:
            state["_merged"] = found.table
            if found.kept is not None:
                room = MOST_KEPT - found.kept.confidence.size
                state["_kept"] = np.append(found.kept.confidence, np.full(room, np.nan))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _n_elements=0)
        kept = vars(self).pop("_kept", None)
        table = state["_merged"]
        if table is not None:
            width = state["_width"]
            if kept is None and table.size < tally_size(self.n_bins, width, True):
                table = _with_cells(table, self.n_bins, width)
            kept = None if kept is None else Kept.of(kept)
            self._merged = Outcomes(table, self.n_bins, width, kept)

    def __repr__(self) -> str:
        names = ("input", "class_axis", "ignore_index", "n_bins")
        return f"CalibrationMeter({', '.join(f'{name}={getattr(self, name)!r}' for name in names)})"
