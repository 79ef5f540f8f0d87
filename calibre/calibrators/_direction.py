"""Whether a fit rises or falls with the score, and the warning where the rows say otherwise."""

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from .._curve import Curve
from .._data.options import check_flag, check_flag_or_auto
from .._data.rows import Rows
from .._solvers.ranks import rank_correlation
from .._solvers.training_sets import TrainingSets
from .._summary.pooling import pooled_if_large
from .._types import Auto
from .._utils.messages import warn
from ..backends._api import HOST
from ._core import Calibrator, Learned
from ._learned import read_curve

FALLS = (
    "The outcome falls as the score rises, so a rising fit comes out flat, or reverses the "
    "ranking. If a high score means a low chance, pass increasing=False. Otherwise the labels may "
    "be inverted: label 1 must be the outcome whose chance the score gives."
)
RISES = (
    "The outcome rises with the score, so a falling fit comes out flat, or reverses the ranking. "
    "Pass increasing=True, or check which outcome has label 1."
)
RELEASED_DIRECTION = {"increasing": True, "increasing_": True}
_FLAT_SHARE = 0.25
"""A fit is flat if it changes less between the quartiles, as a share of its distance to 0 or 1."""
_QUARTILE_ROWS = 128
_TESTED_ROWS = 1 << 17
_EVIDENT_Z = 2.576


def with_direction(member: Any, increasing: Any) -> Any:
    """Return a wrapper's member, told of any direction but the default."""
    if increasing != "auto" and increasing:
        return member
    if not hasattr(member, "increasing"):
        raise ValueError(
            f"increasing={increasing!r} needs calibrators that take it too, found {member!r}."
        )
    told = copy.copy(member)
    told.increasing = increasing
    return told


def _trend(rows: Rows) -> float:
    """Return Spearman's correlation in standard errors, or NaN if a side is constant."""
    sample = rows.host_sample(_TESTED_ROWS)
    if sample is None or not sample[2].any():
        return math.nan
    x, y, w = sample
    shares = w / w.max()
    if rows.count_unit is None:
        size = shares.sum() ** 2 / np.asarray(rows.per_observation(shares**2)).sum()
    else:
        size = rows.count_unit * w.sum()
    return rank_correlation(HOST, x, y, shares) * math.sqrt(max(size - 1, 0))


class Directed(Calibrator):
    """A calibrator with the parameter ``increasing``."""

    increasing: bool | Auto = True  # for a released subclass whose constructor does not set it

    def _finds_direction(self) -> bool:
        return isinstance(self.increasing, str)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag_or_auto("increasing", self.increasing)

    def _solves_sets_apart(self) -> bool:
        return self._finds_direction() or super()._solves_sets_apart()

    def _is_increasing(self, rows: Rows) -> bool:
        """Return the direction that was asked for, or else the sign of Spearman's correlation."""
        if not self._finds_direction():
            return bool(self.increasing)
        rows = pooled_if_large(rows)
        return not rank_correlation(rows.backend, rows.x, rows.y, rows.w) < 0

    def _warn_of_direction(self) -> None:
        warn(FALLS if self.increasing else RISES)

    def _may_be_flat(self) -> bool:
        """Say, from what was learned alone, whether the rows are worth a look."""
        return True

    def _check_trend(self, rows: Rows) -> None:
        if self._finds_direction() or not self._may_be_flat():
            return
        sign = 1 if self.increasing else -1
        if (sample := rows.host_sample(_QUARTILE_ROWS)) is None:
            return
        scores = np.sort(sample[0])
        quartiles = scores[[scores.size // 4, 3 * scores.size // 4]]
        values = np.asarray(self._model_of_trend().apply(HOST, quartiles))
        room = min(abs(values.max()), abs(1 - values.min()))
        is_flat = sign * (values[1] - values[0]) <= _FLAT_SHARE * room
        if is_flat and sign * _trend(rows) < -_EVIDENT_Z:
            self._warn_of_direction()

    def _model_of_trend(self) -> Any:
        """Return a map that takes any score, with no conversion."""
        return vars(self).get("calibration_curve_") or self._build_model()


class RisingCurve(Directed):
    """A calibrator whose solver finds rising curves. A falling one is that of minus the scores."""

    _learned_rules: ClassVar = {"calibration_curve_": read_curve, "increasing_": check_flag}
    _added_since_release: ClassVar = RELEASED_DIRECTION
    calibration_curve_: Curve
    increasing_: bool

    def _solve_rising(self, sets: TrainingSets) -> Sequence[Learned]:
        raise NotImplementedError

    def _mirrored(self, learned: Learned) -> Learned:
        """Return what was learned of minus the scores, in terms of the scores."""
        return learned | {
            name: Curve(0.0 - value.x[::-1], value.y[::-1].copy())
            for name, value in learned.items()
            if isinstance(value, Curve)
        }

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        if self._is_increasing(sets.rows):
            return [learned | {"increasing_": True} for learned in self._solve_rising(sets)]

        def negated() -> TrainingSets:
            return sets.with_rows(sets.rows.with_scores(lambda be, x: 0.0 - be.widen(x)))

        found = self._solve_rising(sets.shared("negated", negated))
        return [self._mirrored(learned) | {"increasing_": False} for learned in found]
