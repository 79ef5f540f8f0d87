"""Calibrators that are a logistic function of the score."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from .._crossfit.contract import CalibratorTags
from .._crossfit.models import Model
from .._data.checks import check_unit_targets
from .._data.losses import EPS
from .._data.options import check_number
from .._data.rows import Rows
from .._solvers.logistic import features_for, fit_logistic, log_floor, sigmoid
from .._solvers.training_sets import TrainingSets
from .._types import Array, ScoreKind
from ..backends._api import LOG_ODDS, LOG_SIDES, Backend, feature_columns, map_pieces
from ._base import BaseCalibrator
from ._core import Learned, TakesInput
from ._learned import optional, read_floor, read_non_negative


class Platt(NamedTuple):
    slope: float
    intercept: float
    floor: float | None
    """``None`` where scores are logits."""

    def apply(self, backend: Backend, x: Array) -> Array:
        def piece(be: Backend, x: Array) -> Array:
            (log_odds,) = feature_columns(be.xp, features_for(LOG_ODDS, self.floor), be.widen(x))
            with np.errstate(over="ignore"):
                z = self.slope * log_odds + self.intercept
            return sigmoid(be, z)

        return map_pieces(backend, piece, x)


class Beta(NamedTuple):
    a: float
    b: float
    c: float
    floor: float

    def apply(self, backend: Backend, x: Array) -> Array:
        def piece(be: Backend, x: Array) -> Array:
            lower, upper = feature_columns(be.xp, features_for(LOG_SIDES, self.floor), be.widen(x))
            return sigmoid(be, self.a * lower + self.b * upper + self.c)

        return map_pieces(backend, piece, x)


class PlattCalibrator(TakesInput, BaseCalibrator):
    """Logistic regression on the score's log-odds, with Platt's (1999) smoothed targets.

    Labels become ``1 / (non-events + 2)`` and ``(events + 1) / (events + 2)``, which keeps the fit
    finite on separable data.

    Parameters
    ----------
    input : {"probability", "logit"}
        ``"logit"`` takes any real score as it is.

    Attributes
    ----------
    slope_, intercept_ : float
        The result is ``sigmoid(slope_ * log_odds + intercept_)``.
    floor_ : float or None
        Probabilities are first clipped to ``[floor_, 1 - 2**-52]``. It is 2**-52, or the least
        positive training score if that is less.

    Examples
    --------
    >>> PlattCalibrator().fit_transform([0.1, 0.1, 0.9, 0.9], [0, 0, 1, 1]).round(3)
    array([0.25, 0.25, 0.75, 0.75])
    """

    _learned_rules: ClassVar = {
        "slope_": check_number,
        "intercept_": check_number,
        "floor_": optional(read_floor),
    }
    _tags = CalibratorTags(passes_only=True)
    slope_: float
    intercept_: float
    floor_: float | None

    def __init__(
        self, *, input: ScoreKind = "probability", enable_diagnostics: bool = False
    ) -> None:
        self.input = input
        self.enable_diagnostics = enable_diagnostics

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "PlattCalibrator")

    def _fit_one(self, rows: Rows) -> Learned:
        floor = log_floor(rows) if self.input == "probability" else None
        if floor is None:  # an outlier that is held out or weightless must not set the scale
            rows = rows.tightened()
        features = features_for(LOG_ODDS, floor)
        intercept, slope = fit_logistic(rows, features, np.full(2, -np.inf), True).tolist()
        return {"slope_": slope, "intercept_": intercept, "floor_": floor}

    def _build_model(self) -> Model:
        floor = None if self.input == "logit" else self.floor_ or EPS
        return Platt(self.slope_, self.intercept_, floor)

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        return sets.each_subset(self._fit_one)


class BetaCalibrator(BaseCalibrator):
    """Beta calibration of probabilities (Kull, Silva Filho and Flach 2017).

    Minimises the log loss of ``sigmoid(a * log(p) - b * log(1 - p) + c)`` with ``a, b >= 0``, so
    the map never falls. Unlike Platt's, it can treat the two ends differently.

    Attributes
    ----------
    a_, b_, c_ : float
    floor_ : float
        As in :class:`PlattCalibrator`.

    Examples
    --------
    >>> BetaCalibrator().fit_transform([0.1] * 4 + [0.9] * 2, [0, 0, 0, 1, 0, 1]).round(3)
    array([0.25, 0.25, 0.25, 0.25, 0.5 , 0.5 ])
    """

    _learned_rules: ClassVar = {
        "a_": read_non_negative,
        "b_": read_non_negative,
        "c_": check_number,
        "floor_": read_floor,
    }
    _tags = CalibratorTags(score_kind="probability", passes_only=True)
    _task_kinds = ("probability",)
    a_: float
    b_: float
    c_: float
    floor_: float

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "BetaCalibrator")

    def _fit_one(self, rows: Rows) -> Learned:
        floor, lower = log_floor(rows), np.array([-np.inf, 0.0, 0.0])
        c, a, b = fit_logistic(rows, features_for(LOG_SIDES, floor), lower, False).tolist()
        return {"a_": a, "b_": b, "c_": c, "floor_": floor}

    def _build_model(self) -> Model:
        return Beta(self.a_, self.b_, self.c_, self.floor_)

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        return sets.each_subset(self._fit_one)
