"""The steps of a built-in calibrator's fit: check the rows, choose the direction, and solve."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .._crossfit.out_of_fold import CrossFit
from .._crossfit.search import OuterFold, search
from .._inputs.options import check_flag_or_auto
from .._inputs.rows import Rows
from .._solvers.ranks import rank_correlation, trend
from .._solvers.training_sets import TrainingSets
from .._sources.summary.pooling import pooled_if_large
from .._types import Array
from .._utils.messages import tracked, warn
from ..backends._api import HOST
from ..exceptions import TooFewRowsError

if TYPE_CHECKING:
    from ._base import BaseCalibrator

Learned: TypeAlias = dict[str, Any]
"""The learned attributes of one fit, by name."""


def checked_sets(calibrator: "BaseCalibrator", sets: TrainingSets) -> TrainingSets:
    """Refuse rows that do not suit the calibrator, and make any "other" class an ordinary one."""
    if sets.rows.has_other_class:
        sets = sets.with_rows(replace(sets.rows, has_other_class=False, names=None))
    rows = sets.rows
    name = type(calibrator).__name__
    calibrator._check_parameters()
    matrix = calibrator._current_tags().matrix
    if matrix is not None and bool(rows.n_classes) != matrix:
        shape = "(n, k)" if matrix else "(n,) or (n, 1)"
        raise ValueError(f"X must have shape {shape} for {name}, found {tuple(rows.x.shape)}.")
    calibrator._bounds(rows.n_classes)
    if rows.is_multilabel != calibrator._is_multilabel:
        raise ValueError(
            "y must have several 0/1 labels a row for MultiLabelCalibrator, and for no other; "
            f"found shape {tuple(rows.y.shape)} for {name}."
        )
    if sets.only is None or not sets.is_nested:  # a nested fit's window has been checked
        calibrator._check_scores(rows.source, rows.x, rows.x_range)
    calibrator._check_targets(rows)
    if rows.is_approximate and calibrator._uses_every_score():
        warn(
            f"{calibrator!r} constrains each step between distinct scores, and a summary has only "
            "those between its cells, so pooling could have changed this fit."
        )
    return sets


def solve(solver: Any, sets: TrainingSets, progress: bool | None = None) -> Sequence[Learned]:
    """Fit each training set, and fit again as a falling map if the outcome turns out to fall.

    The test of the trend costs a pass over the rows, so it is made only after a flat fit. The
    learned attributes are checked for that first, and then the fit's values on a small sample.
    """
    if sets.folds is not None and solver._solves_sets_apart():
        fits: Any = []
        for at in tracked(range(len(sets)), progress, "folds"):
            rows = sets.subset(at)
            outer = OuterFold(sets, at, rows) if sets.is_nested and sets.only is None else None
            fits += solver._copy(_outer=outer)._solve(TrainingSets(rows))
    else:
        fits = solver._solve(sets)
    rows = sets.rows
    if not solver._may_be_flat(fits[0]) or solver.increasing == "auto":
        return fits
    if _is_flat(solver._fitted_copy(fits[0], rows), rows) and must_fall(solver.increasing, rows):
        return solve(solver._copy(increasing=False), sets, progress)
    return fits


def select_parameters(
    calibrator: "BaseCalibrator",
    predict: Callable[[CrossFit, dict[str, Any]], Array],
    candidates: list[dict[str, Any]],
    rows: Rows,
    **options: Any,
) -> dict[str, Any]:
    """Choose a candidate by cross-validation; with too few rows, the first and most regular one."""
    try:
        return search(predict, candidates, rows, for_auto=True, **options)
    except TooFewRowsError as error:
        warn(
            f"There are too few rows to select 'auto' parameters, so {type(calibrator).__name__} "
            f"takes its most regular candidate. {error}"
        )
        return candidates[0]


# The parameter ``increasing``: whether a fit rises or falls with the score

FELL = (
    "The outcome falls as the score rises, so a falling map was fitted. If a high score does mean "
    "a low chance, say so with increasing=False. Otherwise the labels may be inverted: label 1 "
    "must be the outcome whose chance the score gives."
)
FALLS = (
    "The outcome falls as the score rises, so a rising fit comes out flat. Pass increasing=False, "
    "or check which outcome has label 1."
)
RISES = (
    "The outcome rises with the score, so a falling fit comes out flat. Pass increasing=True, or "
    "check which outcome has label 1."
)
_FLAT_SHARE = 0.25
"""A fit is flat if it changes less between the quartiles, as a share of its distance to 0 or 1."""
_QUARTILE_ROWS = 128
_SIGNIFICANT_Z = 2.576


def check_direction(increasing: Any) -> None:
    if increasing is not None:
        check_flag_or_auto("increasing", increasing)


def with_direction(member: Any, increasing: Any) -> Any:
    """Pass a wrapper's direction on to a member. ``True`` does not override the member's own."""
    has_direction = getattr(member, "increasing", True) is not None
    if increasing is None or (increasing != "auto" and increasing and has_direction):
        return member
    if not hasattr(member, "increasing"):
        raise ValueError(
            f"increasing={increasing!r} needs calibrators that take it too, found {member!r}."
        )
    member = copy.copy(member)
    member.increasing = increasing
    return member


def is_increasing(increasing: Any, rows: Rows) -> bool:
    """Return the direction to fit. For ``"auto"`` it is the sign of Spearman's correlation."""
    if increasing != "auto":
        return increasing is None or bool(increasing)
    rows = pooled_if_large(rows)
    return not rank_correlation(rows.backend, rows.x, rows.y, rows.w) < 0


def must_fall(increasing: bool | str | None, rows: Rows) -> bool:
    """Warn if the outcome runs significantly against the direction; say whether to reverse it.

    Only the default direction, ``None``, is reversed.
    """
    rises = is_increasing(increasing, rows)
    if not (1 if rises else -1) * trend(rows) < -_SIGNIFICANT_Z:
        return False
    warn(FELL if increasing is None else FALLS if rises else RISES)
    return increasing is None


def _is_flat(fitted: Any, rows: Rows) -> bool:
    """Say whether a fit of one column barely moves between the quartiles of its scores."""
    sample = rows.host_sample(_QUARTILE_ROWS)
    if sample is None:
        return False
    scores = np.sort(sample[0])
    quartiles = scores[[scores.size // 4, 3 * scores.size // 4]]
    model = vars(fitted).get("calibration_curve_") or fitted._build_model()
    values = np.asarray(model.apply(HOST, quartiles))
    room = min(abs(values.max()), abs(1 - values.min()))
    sign = 1 if is_increasing(fitted.increasing, rows) else -1
    return bool(sign * (values[1] - values[0]) <= _FLAT_SHARE * room)
