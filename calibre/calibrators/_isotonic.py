"""Isotonic regression; its centered, relaxed and penalised variants; and Venn-Abers predictors."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple, overload

import numpy as np

from .. import _operations as op
from .._crossfit.contract import CalibratorTags, Model
from .._curve import Curve
from .._inputs.checks import check_unit_targets, warn_of_label_coding
from .._inputs.options import check_number, check_option, is_auto
from .._inputs.rows import Rows
from .._inputs.saved import Number
from .._solvers.isotonic import centered_curves, isotonic_steps, nearly_isotonic_path, relaxed_curve
from .._solvers.steps import Steps, rounding_of, step_curve
from .._solvers.training_sets import TrainingSets
from .._solvers.venn_abers import venn_abers
from .._types import CV, Array, ArrayLike, Auto, ScoreKind, Scoring, Seed
from ..backends._api import Backend, map_pieces
from ._applying import Clamped, apply_model
from ._curves import CurveCalibrator, LearnedCurve, TunedCurveCalibrator
from ._fitting import Learned, is_increasing

_MOST_FLAT_KNOTS = 16
"""A fit against the trend has one large block, and at most a few small ones at its ends."""
_SHARES = (0.0, 0.03125, 0.0625, 0.125, 0.25, 0.5, 0.75, 1.0)
"""What ``lam="auto"`` tries, as shares of the smallest penalty that gives the isotonic fit."""
_WIDEST_WEIGHTS = 1e12
"""``lam`` is added to each point's total, so a much lighter point would be lost to rounding."""


class BoundedCurve(NamedTuple):
    """A curve that gives NaN, or raises, outside its training scores by more than rounding."""

    curve: Curve
    raises: bool

    @property
    def limits(self) -> tuple[float, float]:
        ends = self.curve.x[[0, -1]]
        with np.errstate(over="ignore"):
            low, high = np.nan_to_num(ends + rounding_of(ends) * np.array([-1, 1])).tolist()
        return low, high

    def apply(self, backend: Backend, x: Array) -> Array:
        low, high = self.limits
        if self.raises and x.shape[0]:
            least, greatest = backend.extent(x)
            if least < low or greatest > high:
                raise ValueError(
                    f"X must lie within the training scores, {low:.6g} to {high:.6g}, when "
                    f"out_of_bounds='raise'; found values from {least!r} to {greatest!r}."
                )

        def piece(be: Backend, x: Array) -> Array:
            x = be.widen(x)
            return be.xp.where(
                (x < low) | (x > high), be.xp.full_like(x, math.nan), self.curve.apply(be, x)
            )

        return map_pieces(backend, piece, x)

    def _describe(self, x: op.Node) -> op.Node:
        if self.raises:
            raise ValueError(
                "out_of_bounds='raise' cannot be exported, as an export cannot raise. Set it to "
                "'clip' or 'nan'."
            )
        low, high = self.limits
        inside = op.if_less(high, x, math.nan, self.curve._describe(x))
        return op.if_less(x, low, math.nan, inside)


class IsotonicCalibrator(CurveCalibrator):
    """Isotonic regression: the monotone fit with the least weighted squared error.

    Minimises ``sum w * (y - b)**2`` with ``b`` monotone in the score, and is linear between
    training scores. The fit is exact; scores are tied only if they are equal.

    Parameters
    ----------
    y_min, y_max : float, optional
        A floor and a cap on the results, which hold in any dtype and in every export.
    increasing : bool or "auto", optional
        By default the fit rises, unless the outcome falls with the score beyond noise: then it
        falls, with a warning. ``False`` says so beforehand, as for a credit score, and ``True``
        forces a rise. ``"auto"`` follows the sign of Spearman's correlation, however weak.
    out_of_bounds : {"clip", "nan", "raise"}, default="clip"
        What ``transform`` does outside the range of the training scores. A score within a
        millionth of either end, as its float32 copy is, counts as inside.
    enable_diagnostics : bool, default=False
        Describe the fit's plateaus in ``diagnostics_``.
    input : {"probability", "logit", "log_probability", "clipped"}, optional
        What the scores are, as in :class:`PlattCalibrator`. By default, any real scores.

    Attributes
    ----------
    calibration_curve_ : Curve
        The fit, with knots ``.x`` and ``.y``.
    increasing_ : bool
        The direction used.

    References
    ----------
    Zadrozny and Elkan (2002). Transforming classifier scores into accurate multiclass probability
    estimates. KDD.

    Examples
    --------
    The second and third labels are out of order, so they are pooled:

    >>> IsotonicCalibrator().fit_transform([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1])
    array([0. , 0.5, 0.5, 1. ])
    """

    _tags = CalibratorTags(passes_only=True)
    _is_unit = False

    def __init__(
        self,
        *,
        y_min: float | None = None,
        y_max: float | None = None,
        increasing: bool | Auto | None = None,
        out_of_bounds: Literal["clip", "nan", "raise"] = "clip",
        enable_diagnostics: bool = False,
        input: ScoreKind | None = None,
    ) -> None:
        self._set_shared(input, increasing, enable_diagnostics, y_min, y_max)
        self.out_of_bounds = out_of_bounds

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_option("out_of_bounds", self.out_of_bounds, ("clip", "nan", "raise"))

    def _check_targets(self, rows: Rows) -> None:
        if self.y_min is None and self.y_max is None:
            warn_of_label_coding(rows)

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        """Fit a falling curve directly too, which spares a negated copy of the scores."""
        rows = sets.rows
        increasing = is_increasing(self.increasing, rows)
        # A mean can round to just outside the targets that it came from.
        low, high = np.clip(rows.y_range, *self._bounds())
        curves = (step_curve(steps, low, high) for steps in isotonic_steps(sets, increasing))
        return [{"calibration_curve_": curve, "increasing_": increasing} for curve in curves]

    def _build_model(self) -> Model:
        if self.out_of_bounds == "clip":
            return self.calibration_curve_
        return BoundedCurve(self.calibration_curve_, self.out_of_bounds == "raise")

    def _bounded(self, model: Model) -> Model:
        model, y = super()._bounded(model), self.calibration_curve_.y
        if isinstance(model, Clamped):
            return model._replace(is_implied=bool((y.clip(*model.bounds) == y).all()))
        return model

    def _may_be_flat(self, learned: Learned) -> bool:
        return bool(learned["calibration_curve_"].x.size <= _MOST_FLAT_KNOTS)


class CenteredIsotonicCalibrator(CurveCalibrator):
    """Centered isotonic regression, which keeps the ranking that plateaus lose.

    Each maximal run of equal isotonic values becomes one knot, at its weighted mean score; the
    first run's knot is at its largest score and the last run's at its smallest (Oron and
    Flournoy 2017).

    Parameters
    ----------
    clip_output : bool, default=True
        Cut results off at 0 and 1.
    enable_diagnostics, input, increasing, y_min, y_max : optional
        As in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    calibration_curve_, increasing_ : Curve, bool
        As in :class:`IsotonicCalibrator`.

    References
    ----------
    Oron and Flournoy (2017). Centered isotonic regression: point and interval estimation for
    dose-response studies. Statistics in Biopharmaceutical Research 9(3).

    Examples
    --------
    >>> CenteredIsotonicCalibrator().fit_transform([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1]).round(3)
    array([0.   , 0.333, 0.667, 1.   ])
    """

    _tags = CalibratorTags(passes_only=True)

    def __init__(
        self,
        *,
        clip_output: bool = True,
        enable_diagnostics: bool = False,
        input: ScoreKind | None = None,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self._set_shared(input, increasing, enable_diagnostics, y_min, y_max)
        self.clip_output = clip_output

    def _solve_rising(self, sets: TrainingSets) -> Sequence[Learned]:
        return [{"calibration_curve_": self._clipped(curve)} for curve in centered_curves(sets)]

    def _may_be_flat(self, learned: Learned) -> bool:
        return bool(learned["calibration_curve_"].x.size <= _MOST_FLAT_KNOTS)


class RelaxedPAVACalibrator(CurveCalibrator):
    """Least squares with ``b[i + 1] - b[i] >= min_increment`` between neighbouring distinct scores.

    Parameters
    ----------
    min_increment : float
        A positive one forbids plateaus, a negative one allows small falls, and 0 is isotonic
        regression. It applies at every distinct score, so ``1 / n`` already spans [0, 1].
    clip_output : bool, default=True
        Cut results off at 0 and 1.
    enable_diagnostics, input, increasing, y_min, y_max : optional
        As in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    calibration_curve_ : Curve
        The fit, with knots ``.x`` and ``.y``: in general, one for each distinct score.
    min_increment_ : float
        The increment used.
    increasing_ : bool
        The direction used.

    Examples
    --------
    >>> RelaxedPAVACalibrator(0.1).fit_transform([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1]).round(3)
    array([0.  , 0.45, 0.55, 1.  ])
    """

    min_increment_: Number

    def __init__(
        self,
        min_increment: float,
        *,
        clip_output: bool = True,
        enable_diagnostics: bool = False,
        input: ScoreKind | None = None,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self._set_shared(input, increasing, enable_diagnostics, y_min, y_max)
        self.min_increment = min_increment
        self.clip_output = clip_output

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_number("min_increment", self.min_increment, high=1e50)

    def _uses_every_score(self) -> bool:
        return self.min_increment != 0

    def _solve_rising(self, sets: TrainingSets) -> Sequence[Learned]:
        step = float(self.min_increment)
        curves = (relaxed_curve(sets.rows, *sets.present(i), step) for i in range(len(sets)))
        return [{"calibration_curve_": self._clipped(c), "min_increment_": step} for c in curves]


def _weight_unit(rows: Rows) -> float:
    """Return the size of one unit of the rows' normalised weights, in the units of ``lam``."""
    if rows.weight_kind == "sampling":
        return rows.observations() / rows.total_weight
    return rows.weight_unit


def _read_penalty(name: str, value: Any) -> float:
    return math.inf if value is None else check_number(name, value, 0)  # JSON has no infinity


class NearlyIsotonicCalibrator(TunedCurveCalibrator):
    """Nearly-isotonic regression, which may fall where the data insist.

    The exact minimum of ``1/2 sum w * (y - b)**2 + lam * sum max(0, b[i] - b[i + 1])``
    (Tibshirani, Höfling and Tibshirani 2011).

    Parameters
    ----------
    lam : float or "auto", default="auto"
        The penalty: 0 returns the targets, and a large one the isotonic fit. ``"auto"`` searches
        shares of each fit's own smallest penalty that gives the isotonic fit, so that the choice
        carries over from folds and subsamples to all the rows. It is in the units of the weights;
        :func:`~calibre.sampling_weights` have none, so their mean counts as 1.
    cv : int, splitter, index pairs or fold numbers, default=5
        The folds of that search, as in :func:`~calibre.make_folds`.
    scoring : {"auto", "log_loss", "brier"}, default="auto"
        Its held-out loss. ``"auto"`` is log loss for targets in [0, 1], and else squared error.
    random_state : int, Generator, RandomState or None, default=0
        Seeds its folds and its subsample.
    clip_output : bool, default=True
        Cut results off at 0 and 1.
    max_cv_samples : int or None, default=1_000_000
        Search on a subsample of this many rows; ``None`` uses all. The final fit uses all.
    enable_diagnostics, input, increasing, y_min, y_max : optional
        As in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    calibration_curve_, increasing_ : Curve, bool
        As in :class:`IsotonicCalibrator`.
    lam_ : float
        The penalty used.

    References
    ----------
    Tibshirani, Höfling and Tibshirani (2011). Nearly-isotonic regression. Technometrics 53(1).

    Examples
    --------
    >>> NearlyIsotonicCalibrator(lam=0.5).fit_transform([0, 1, 2], [1, 0, 0])
    array([0.5 , 0.25, 0.25])
    """

    lam_: Annotated[float, _read_penalty]

    def __init__(
        self,
        *,
        lam: float | Auto = "auto",
        cv: CV = 5,
        scoring: Scoring = "auto",
        random_state: Seed = 0,
        clip_output: bool = True,
        max_cv_samples: int | None = 1_000_000,
        enable_diagnostics: bool = False,
        input: ScoreKind | None = None,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self._set_shared(input, increasing, enable_diagnostics, y_min, y_max)
        self.lam = lam
        self.cv = cv
        self.scoring = scoring
        self.random_state = random_state
        self.clip_output = clip_output
        self.max_cv_samples = max_cv_samples

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not self._searches():
            check_number("lam", self.lam, 0)

    def _searches(self) -> bool:
        return is_auto("lam", self.lam)

    def _uses_every_score(self) -> bool:
        return not self._searches()

    def _check_targets(self, rows: Rows) -> None:
        super()._check_targets(rows)
        lightest, heaviest = rows.weight_range
        if heaviest > _WIDEST_WEIGHTS * lightest:
            raise ValueError(
                f"sample_weight must span a ratio of at most {_WIDEST_WEIGHTS:g} for a "
                f"nearly-isotonic fit, found {heaviest / lightest:g}. Set the negligible weights "
                "to zero."
            )

    def _learned_from(self, sets: TrainingSets, steps: Steps, lam: float) -> Learned:
        curve = self._clipped(step_curve(steps, *sets.rows.y_range))
        return {"calibration_curve_": curve, "lam_": lam}

    def _solve_share(self, sets: TrainingSets, share: float) -> Sequence[Learned]:
        """Fit one share. In a search, all the shares are solved once, along one path."""
        shares = (share,) if sets.folds is None else _SHARES
        paths = sets.shared(
            shares, lambda: nearly_isotonic_path(sets, lambda most: [s * most for s in shares])
        )
        fits = [path[shares.index(share)] for path in paths]
        return [self._learned_from(sets, fit, lam * _weight_unit(sets.rows)) for fit, lam in fits]

    def _solve_rising(self, sets: TrainingSets) -> Sequence[Learned]:
        if self._searches():
            candidates = [{"share": share} for share in reversed(_SHARES)]
            return self._solve_share(sets, **self._select(self._solve_share, candidates, sets.rows))
        lam = float(self.lam)
        penalty = lam / _weight_unit(sets.rows)
        paths = nearly_isotonic_path(sets, lambda most: [np.full_like(most, penalty)])
        return [self._learned_from(sets, fit, lam) for [(fit, _)] in paths]


class VennAbersCalibrator(CurveCalibrator):
    """The inductive Venn-Abers predictor (Vovk, Petej and Fedorova 2015), in O(n log n).

    For a new score, p0 and p1 are the isotonic fits there after adding it with label 0 and with
    label 1. ``transform`` gives ``p1 / (1 - p0 + p1)``, which is never 0 or 1. The new row weighs
    1 beside whole-number weights, and otherwise as much as the mean row. A score that is within
    a millionth of a training score, as a float32 copy is, counts as that score. Around a
    repeated training score that margin is 2**-8, which covers copies in half precision.

    Parameters
    ----------
    enable_diagnostics, input, increasing, y_min, y_max : optional
        As in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    calibration_curve_, lower_curve_, upper_curve_ : Curve
        The merged value, p0 and p1, as step functions with knots ``.x`` and ``.y``.
    increasing_ : bool
        The direction used.

    References
    ----------
    Vovk, Petej and Fedorova (2015). Large-scale probabilistic predictors with and without
    guarantees of validity. NeurIPS.

    Examples
    --------
    >>> model = VennAbersCalibrator().fit([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1])
    >>> model.predict_interval(0.35), model.transform(0.35)
    ((0.33333333333333337, 1.0), 0.6000000000000001)
    """

    lower_curve_: LearnedCurve
    upper_curve_: LearnedCurve

    def __init__(
        self,
        *,
        enable_diagnostics: bool = False,
        input: ScoreKind | None = None,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self._set_shared(input, increasing, enable_diagnostics, y_min, y_max)

    @overload
    def predict_interval(self, X: float) -> tuple[float, float]: ...
    @overload
    def predict_interval(self, X: ArrayLike) -> tuple[Array, Array]: ...
    def predict_interval(self, X: ArrayLike | float) -> tuple[Array | float, Array | float]:
        """Return ``(p0, p1)``, which lie far apart where the training rows say little.

        Parameters
        ----------
        X : array-like or float
            Scores, on any device.

        Returns
        -------
        p0 : array of float64, or float
            The isotonic fit at each score, had it been added with label 0.
        p1 : array of float64, or float
            The same with label 1. The pair is not a confidence interval.

        Raises
        ------
        NotFittedError
            Before ``fit``.
        ValueError
            If the scores are not finite.
        """
        self._fitted_model()
        lower = apply_model(self, self._bounded(self._after_conversion(self.lower_curve_)), X)
        upper = apply_model(self, self._bounded(self._after_conversion(self.upper_curve_)), X)
        return lower, upper

    def _check_targets(self, rows: Rows) -> None:
        check_unit_targets(rows, "VennAbersCalibrator")

    def _solve_rising(self, sets: TrainingSets) -> Sequence[Learned]:
        fits = []
        for number in range(len(sets)):
            rows = sets.rows if sets.rows.w is None else sets.subset(number)
            unit = rows.observation_weight
            p0, p1, merged = venn_abers(rows.backend, *sets.present(number), unit)
            fits.append({"calibration_curve_": merged, "lower_curve_": p0, "upper_curve_": p1})
        return fits
