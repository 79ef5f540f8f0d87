"""One calibrator for each class."""

import math
import reprlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from .. import _operations as op
from .._crossfit.contract import CalibratorTags, check_calibrator, is_built_in, tags_of
from .._crossfit.fitting import fit_clone, fit_sets, model_of
from .._crossfit.models import Model
from .._data.columns import Range
from .._data.kind import score_kind
from .._data.options import check_option
from .._data.rows import Rows
from .._data.source import RowSource
from .._solvers.class_scores import class_log_odds, described_class_log_odds
from .._solvers.training_sets import TrainingSets
from .._types import AnyCalibrator, Array
from .._utils.messages import warn, withheld
from ..backends._api import HOST, NEVER, Backend, Integers, Softmax, map_pieces, tuning
from ._base import BaseCalibrator
from ._core import Calibrator, Learned
from ._learned import read_calibrators, read_positions
from ._logistic import INVERTED

_COLUMNS = ("given", "log_odds", "softmax")


def _rounded(columns: str, scores: Any) -> Any:
    """Round computed scores, as an array or a formula, to about ten digits.

    Libraries' ``exp`` and ``log`` differ in the last bit, and a member may step at a training
    score. Adding and taking away a far larger number drops the low bits, the same way everywhere.
    """
    if columns == "log_odds":
        return (scores + 1.5 * 2**20) - 1.5 * 2**20
    larger = scores * 2.0**20 + scores
    return larger - (larger - scores)


def _member_scores(columns: str, backend: Backend, x: Array) -> Array:
    def piece(be: Backend, x: Array) -> Array:
        if columns == "log_odds":
            return _rounded(columns, class_log_odds(be, x))
        return _rounded(columns, Softmax(logits=True).values(be, x))

    return x if columns == "given" else map_pieces(backend, piece, x)


def _within_unmasked_range(backend: Backend, log_odds: Array) -> Array:
    """Bring in the log-odds of masked classes, which would be outliers to any fit."""
    xp = backend.xp
    ordinary = xp.where(xp.abs(log_odds) < -NEVER / 2, log_odds, xp.zeros_like(log_odds))
    return backend.clamp(log_odds, *backend.extent(ordinary))


def _rescaled(backend: Backend, values: Array, open_to: Any = 1.0) -> Array:
    """Scale rows of non-negative values to sum to 1; a row of zeros goes evenly where it may."""
    xp = backend.xp
    values = (
        values + backend.widen(xp.sum(values * open_to, axis=1, keepdims=True) == 0)
    ) * open_to
    total = xp.sum(values, axis=1, keepdims=True)
    values /= total + backend.widen(total == 0)
    return values


def _described_rescaling(values: op.Node, open_to: op.Node) -> op.Node:
    values = op.if_less(0, op.row_sum(values), values, open_to)
    total = op.row_sum(values)
    return values / op.if_less(0, total, total, 1)


class OneVsRest(NamedTuple):
    models: Sequence[Model | None]
    """``None`` for a class that keeps its uncalibrated share."""
    columns: str = "given"
    movable: bool = False
    """Whether the models work on any backend, so that a few rows may go to the host."""

    def apply(self, backend: Backend, x: Array) -> Array:
        most_moved = min(backend.tuning.host_values, tuning.HOST_COLUMN_ROWS)
        if self.movable and 0 < x.shape[0] <= most_moved:
            return backend.receive(HOST, self.apply(HOST, backend.to_host(x)))
        xp, scores = backend.xp, _member_scores(self.columns, backend, x)
        fitted = {k: model for k, model in enumerate(self.models) if model is not None}
        columns = [
            model.apply(backend, backend.compact(scores[:, k])) for k, model in fitted.items()
        ]
        open_to = 1.0
        if self.columns != "given":  # a masked class keeps its probability of zero
            open_to = backend.widen(
                xp.take(x > -math.inf, backend.from_host(np.array([*fitted])), axis=1)
            )
        values = _rescaled(backend, backend.clamp(xp.stack(columns, axis=1), 0.0, 1.0), open_to)
        if len(fitted) == len(self.models):
            return values
        if self.columns == "given":
            shares = _rescaled(backend, backend.clamp(backend.widen(x), 0.0, math.inf))
        else:
            shares = Softmax(logits=True).values(backend, x)
        is_fitted = np.array([model is not None for model in self.models])
        place, is_fitted = map(
            backend.from_host, (np.maximum(is_fitted.cumsum() - 1, 0), is_fitted)
        )
        room = xp.sum(shares * backend.widen(is_fitted), axis=1, keepdims=True)
        return xp.where(is_fitted, xp.take(values, place, axis=1) * room, shares)

    def _describe(self, x: op.Node) -> op.Node:
        scores = x
        if self.columns != "given":
            scores = op.softmax(x) if self.columns == "softmax" else described_class_log_odds(x)
            scores = _rounded(self.columns, scores)
        fitted = np.array([model is not None for model in self.models], float)
        stand_in = next(model for model in self.models if model is not None)
        describers = [(stand_in if model is None else model)._describe for model in self.models]
        values, open_to = op.clip(op.by_class(describers, scores), 0, 1), op.constant(fitted)
        if self.columns != "given":
            open_to = op.if_less(x, NEVER, 0, fitted)
        values = _described_rescaling(values * open_to, open_to)
        if fitted.all():
            return values
        shares = op.softmax(x)
        if self.columns == "given":
            shares = _described_rescaling(
                op.clip(x, 0, math.inf), op.constant(np.ones(fitted.size))
            )
        return values * op.row_sum(shares * fitted) + shares * (1 - fitted)


class OneVsRestCalibrator(BaseCalibrator):
    """Calibrate each class against the others, then rescale the rows to sum to 1.

    A row whose columns all come out as zero becomes uniform. A class with no training row keeps its
    uncalibrated share, with a warning.

    Parameters
    ----------
    calibrator : object with ``fit`` and ``transform``
        A one-dimensional calibrator, which is cloned for each class.
    input : {"auto", "logit", "columns"}
        With ``"logit"``, each class's calibrator gets its log-odds against the others if it takes
        logits, and otherwise its softmax, so no row's offset matters. With ``"columns"`` it gets
        its column as it is. ``"auto"`` follows the calibrator's score kind; if that is open, scores
        well outside [0, 1] are logits, unless all rows have one positive sum, as percentages do.

    Attributes
    ----------
    calibrators_ : list
        The fitted clones.
    columns_ : {"given", "log_odds", "softmax"}
        What they get.
    absent_classes_ : ndarray of int
        The classes that keep their uncalibrated share.

    Examples
    --------
    >>> from calibre import IsotonicCalibrator
    >>> model = OneVsRestCalibrator(IsotonicCalibrator()).fit([[0.9, 0.1]] * 4, [0, 0, 0, 1])
    >>> model.transform([[0.9, 0.1]])
    array([[0.75, 0.25]])
    """

    _learned_rules: ClassVar = {
        "calibrators_": read_calibrators,
        "columns_": partial(check_option, options=_COLUMNS),
        "absent_classes_": read_positions,
    }
    _added_since_release: ClassVar = {"input": "auto", "columns_": "given", "absent_classes_": []}
    _tags = CalibratorTags(matrix=True)
    input = "auto"  # for a released subclass whose constructor does not set it
    calibrators_: list[Any]
    columns_: str
    absent_classes_: Integers

    def __init__(
        self, calibrator: AnyCalibrator, *, input: Literal["auto", "logit", "columns"] = "auto"
    ) -> None:
        self.calibrator = calibrator
        self.input = input

    def _check_parameters(self) -> None:
        check_calibrator(self.calibrator)
        check_option("input", self.input, ("auto", "logit", "columns"))
        if tags_of(self.calibrator).matrix:
            raise ValueError(f"calibrator must take one column, found {self.calibrator!r}.")

    def _current_tags(self) -> CalibratorTags:
        member = tags_of(self.calibrator)
        kind = "logit" if self.input == "logit" else member.score_kind
        return CalibratorTags(score_kind=kind, matrix=True, weights=member.weights)

    def _check_scores(self, source: RowSource, x: Array, extent: Range) -> None:
        as_given = self.input == "columns" or vars(self).get("columns_") == "given"
        if as_given and extent[0] == -math.inf:
            raise ValueError("X must not contain NaN or infinity unless it is logits, found -inf.")
        if isinstance(self.calibrator, Calibrator) and self.input != "logit":
            self.calibrator._check_scores(source, x[:, 0], extent)

    def _check_learned(self) -> None:
        count, absent = self.n_features_in_, set(self.absent_classes_.tolist())
        if [member.n_features_in_ for member in self.calibrators_] != [1] * count:
            raise ValueError(f"calibrators_ must hold one for each of {count} classes.")
        if not absent < set(range(count)):
            raise ValueError(f"absent_classes_ must be some of the {count} classes.")

    def _columns_for(self, rows: Rows) -> str:
        member_kind = tags_of(self.calibrator).score_kind
        are_logits = self.input == "logit"
        if self.input == "auto" and member_kind is not None:
            are_logits = member_kind == "logit"
        elif self.input == "auto" and score_kind(rows) == "logit":
            least, most = rows.backend.extent(rows.backend.row_summary(rows.x).total)
            are_logits = rows.x_range[0] < 0 or least < 0.98 * most
        if not are_logits:
            return "given"
        return "log_odds" if member_kind == "logit" else "softmax"

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        rows, columns = sets.rows, self._columns_for(sets.rows)
        rows = rows.for_small_steps() if is_built_in(self.calibrator) else rows
        if columns != "given":
            scores = _member_scores(columns, rows.backend, rows.x)
            if rows.is_masked and columns == "log_odds":
                scores = _within_unmasked_range(rows.backend, scores)
            rows = replace(rows, x=scores, x_range=rows.backend.extent(scores))
        sets = sets.with_rows(rows)
        with withheld(INVERTED):  # the fit for a rare class often falls by chance
            by_class = [
                self._members(sets.with_rows(rows.column(k))) for k in range(rows.n_classes)
            ]
        labels = sets.with_rows(replace(rows, x=rows.x[:, 0]))  # spares copies of the matrix
        learned = []
        for number, members in enumerate(zip(*by_class, strict=True)):
            present = labels.subset(number).label_weights(rows.n_classes) > 0
            absent = np.flatnonzero(~present)
            learned.append(
                {"calibrators_": list(members), "columns_": columns, "absent_classes_": absent}
            )
        if absent.size and sets.folds is None:
            warn(
                f"{absent.size} class(es) have no training rows, and keep their uncalibrated "
                f"share: {reprlib.repr(absent.tolist())}."
            )
        return learned

    def _members(self, sets: TrainingSets) -> list[Any]:
        if sets.folds is None:
            return [fit_clone(self.calibrator, sets.rows)]
        return fit_sets(self.calibrator, sets)

    def _build_model(self) -> Model:
        members, absent = self.calibrators_, set(map(int, self.absent_classes_))
        models = [None if k in absent else model_of(member) for k, member in enumerate(members)]
        return OneVsRest(models, self.columns_, all(map(is_built_in, members)))
