"""The base classes of the calibrators that learn a piecewise-linear curve of one column."""

import copy
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np

from .._crossfit.out_of_fold import CrossFit
from .._crossfit.search import OuterFold, check_budget
from .._crossfit.splitting import is_count
from .._curve import Curve
from .._inputs.checks import advice_on_ignored
from .._inputs.options import check_flag, check_number, check_seed
from .._inputs.rows import Rows
from .._inputs.saved import Flag, read_fields, read_floats
from .._solvers.steps import clipped
from .._solvers.training_sets import TrainingSets
from .._statistics.scores import check_scoring_name
from .._types import Array, Auto
from .._utils.messages import warn
from ._base import BaseCalibrator
from ._fitting import Learned, is_increasing, select_parameters

_ROUNDING = 1e-9


def _read_curve(name: str, value: Any) -> Curve:
    knots = read_fields(name, value, "xy")
    x = read_floats(f"The knots {name}.x", knots["x"])
    y = read_floats(f"The knots {name}.y", knots["y"])
    if x.size != y.size or not x.size:
        raise ValueError(f"{name} must have as many x as y, found {x.size} and {y.size} knots.")
    if (x[1:] <= x[:-1]).any():
        raise ValueError(f"The knots {name}.x must be strictly increasing, found them unordered.")
    if np.abs(y).max() > 1e300:
        raise ValueError(f"The knots {name}.y are too large to interpolate.")
    return Curve(x, y)


LearnedCurve = Annotated[Curve, _read_curve]


def check_saved_curves(calibrator: Any, has_unit_targets: bool) -> None:
    """Refuse a curve that no fit gives: one out of its range, or against its direction."""
    attributes = vars(calibrator)
    # Only isotonic regression has its bounds in its curve, and follows its targets beyond [0, 1].
    is_unit = attributes.get("clip_output", has_unit_targets or calibrator._is_unit)
    y_min, y_max = (None, None) if calibrator._is_unit else (calibrator.y_min, calibrator.y_max)
    bounds = [0, 1, y_min or 0, y_max or 0]
    low = min(bounds) if is_unit or y_min is not None else -math.inf
    high = max(bounds) if is_unit or y_max is not None else math.inf
    is_monotone = "lam_" not in attributes and attributes.get("min_increment_", 0) >= 0
    for name, curve in attributes.items():
        if not isinstance(curve, Curve):
            continue
        for extreme in (curve.y.min(), curve.y.max()):
            check_number(f"Each of {name}.y", float(extreme), low, high)
        rises = np.diff(curve.y) * (1 if calibrator.increasing_ else -1)
        if is_monotone and rises.min(initial=0) < -_ROUNDING * np.abs(curve.y).max():
            raise ValueError(f"{name}.y must be monotone, found a turn at knot {rises.argmin()}.")


def _negated(sets: TrainingSets) -> TrainingSets:
    negate = partial(sets.rows.with_scores, lambda be, x: 0.0 - be.widen(x))
    negated: TrainingSets = sets.shared("negated", lambda: sets.with_rows(negate()))
    return negated


class CurveCalibrator(BaseCalibrator):
    """A subclass fits rising curves. A falling curve is the mirrored fit of minus the scores.

    Negating is exact, where ``1 - p`` would round. Isotonic regression and the logistic fits take a
    sign instead, which spares a copy.
    """

    calibration_curve_: LearnedCurve
    increasing_: Flag
    increasing: bool | Auto | None
    clip_output: bool
    _outer: OuterFold | None = None

    def _solve_rising(self, sets: TrainingSets) -> Sequence[Learned]:
        raise NotImplementedError

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        if is_increasing(self.increasing, sets.rows):
            return [learned | {"increasing_": True} for learned in self._solve_rising(sets)]

        solver, negated = self, _negated(sets)
        if outer := self._outer:
            solver = self._copy(_outer=OuterFold(_negated(outer.sets), outer.number, negated.rows))
        fits = solver._solve_rising(negated)
        return [self._mirrored(learned) | {"increasing_": False} for learned in fits]

    def _mirrored(self, learned: Learned) -> Learned:
        """Turn a fit of minus the scores into one of the scores."""
        return learned | {
            name: Curve(0.0 - value.x[::-1], value.y[::-1].copy())
            for name, value in learned.items()
            if isinstance(value, Curve)
        }

    def _may_be_flat(self, learned: Learned) -> bool:
        return True

    def _check_targets(self, rows: Rows) -> None:
        if check_flag("clip_output", self.clip_output) and not rows.unit_targets:
            warn(
                f"y runs from {rows.y_range[0]:g} to {rows.y_range[1]:g}, but clip_output=True "
                "cuts results off at 0 and 1. Convert a label coding such as -1/1 or 1/2 with "
                "y == positive_label, or pass clip_output=False." + advice_on_ignored(*rows.y_range)
            )

    def _clipped(self, curve: Curve) -> Curve:
        return clipped(curve) if self.clip_output else curve

    def _build_model(self) -> Any:
        return self.calibration_curve_


class TunedCurveCalibrator(CurveCalibrator):
    """A curve whose ``"auto"`` parameters are selected by cross-validation."""

    cv: Any
    scoring: str
    max_cv_samples: int | None
    random_state: Any
    _searches_pooled = False
    """Whether its fits are so smooth that a summary ranks them as the rows would."""

    def _searches(self) -> bool:
        """Say whether any parameter is ``"auto"``, after checking those that may be."""
        raise NotImplementedError

    def _solves_sets_apart(self) -> bool:
        return self._searches() or super()._solves_sets_apart()

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._searches()
        is_count(self.cv)
        check_scoring_name(self.scoring)
        check_budget(self.max_cv_samples)
        check_seed(copy.deepcopy(self.random_state))

    def _select(
        self, solve: Callable[..., Sequence[Learned]], candidates: list[dict[str, Any]], rows: Rows
    ) -> dict[str, Any]:
        """Choose keywords for ``solve(sets, ...)``; the first candidate is the most regular."""

        def predict(trial: CrossFit, candidate: dict[str, Any]) -> Array:
            fits = trial.solved((type(self), *candidate.items()), partial(solve, **candidate))
            return trial.apply([learned["calibration_curve_"] for learned in fits])

        names = ("cv", "scoring", "max_cv_samples", "random_state")
        options = {name: getattr(self, name) for name in names}
        options |= {"outer": self._outer, "pools": self._searches_pooled and self._pools_well()}
        return select_parameters(self, predict, candidates, rows, **options)
