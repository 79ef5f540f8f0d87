"""Calibrators that are a logistic function of the score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .._rows import Rows
from .._solvers.logistic import features_for, fit_logistic, log_floor, sigmoid
from .._solvers.points import TrainingSets
from .._validation import check_unit_targets
from ..backends._api import LOG_ODDS, LOG_SIDES, Array, Backend, feature_columns
from ._base import BaseCalibrator, Fitted, TakesInput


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

        return backend.map_rows(piece, x)


class Beta(NamedTuple):
    a: float
    b: float
    c: float
    floor: float

    def apply(self, backend: Backend, x: Array) -> Array:
        def piece(be: Backend, x: Array) -> Array:
            lower, upper = feature_columns(be.xp, features_for(LOG_SIDES, self.floor), be.widen(x))
            return sigmoid(be, self.a * lower + self.b * upper + self.c)

        return backend.map_rows(piece, x)


def _published(model: Platt | Beta) -> Fitted:
    return Fitted(model, {f"{name}_": value for name, value in model._asdict().items()})


class PlattCalibrator(TakesInput):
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

    _distributes = True

    def __init__(self, *, input: str = "probability", enable_diagnostics: bool = False) -> None:
        self.input = input
        self.enable_diagnostics = enable_diagnostics

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "PlattCalibrator")

    def _fit_one(self, rows: Rows) -> Fitted:
        floor = log_floor(rows) if self.input == "probability" else None
        if floor is None:  # an outlier that is held out or weightless must not set the scale
            rows = rows.tightened()
        features = features_for(LOG_ODDS, floor)
        intercept, slope = fit_logistic(rows, features, np.full(2, -np.inf), True).tolist()
        return _published(Platt(slope, intercept, floor))

    def _solve(self, sets: TrainingSets) -> Sequence[Fitted]:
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

    _distributes = True

    def _score_kind(self) -> str:
        return "probability"

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "BetaCalibrator")

    def _fit_one(self, rows: Rows) -> Fitted:
        floor, lower = log_floor(rows), np.array([-np.inf, 0.0, 0.0])
        c, a, b = fit_logistic(rows, features_for(LOG_SIDES, floor), lower, False).tolist()
        return _published(Beta(a, b, c, floor))

    def _solve(self, sets: TrainingSets) -> Sequence[Fitted]:
        return sets.each_subset(self._fit_one)
