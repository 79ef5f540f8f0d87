"""The monotone spline."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np

from .._curve import Curve
from .._inputs.checks import check_unit_targets
from .._inputs.options import check_integer, check_number, check_option, is_auto
from .._inputs.rows import Rows
from .._inputs.saved import Numbers
from .._solvers.leverage import with_far_scores_clipped
from .._solvers.logistic import rarer_count, shrunk_to_scores
from .._solvers.spline import Spline
from .._solvers.training_sets import TrainingSets, empty_training_set
from .._sources.summary.pooling import FITTED_ROWS, pooled_if_large
from .._types import CV, Auto, ScoreKind, Scoring, Seed
from ._curves import TunedCurveCalibrator
from ._fitting import Learned

_KNOT_COUNTS = (5, 10, 20)
_ALPHAS = (1.0, 0.1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6)
_TAIL_KNOTS = 40
_FEWEST_FOR_TAILS = 10_000
"""With fewer observations, the tails are too sparse to choose between placements of knots."""
_DEFAULTS = ("auto", "auto", "quantile", "logit")
_FEWEST_EVENTS = 20
"""With fewer events, folds cannot choose a shape, and the default fit is a line in log-odds."""
_RARE_EVENTS = 200
"""With fewer events among many observations, the default knots are even in log-odds."""
_STRAIGHTENING_ROWS = 10_000
"""A penalty worth this many observations leaves bends under 0.01, so no heavier one is tried."""


def _lightest_penalty(sets: TrainingSets) -> float:
    """Return the least ``alpha`` to try.

    A penalty lighter than one observation lets a few rows drive the fit to 0 or 1. But where nine
    scores in ten are each shared by m rows or more, no score rests on a few rows, and the penalty
    may be m times lighter.
    """
    be, count = sets.rows.backend, sets.rows.observations()
    weight = sets.present(0)[1]
    if sets.rows.is_approximate or count < 2 * weight.shape[0]:
        return 1 / count
    sparse = float(be.xp.sort(weight)[weight.shape[0] // 10]) * count / sets.rows.total_weight
    return 1 / (count * max(1.0, sparse))


class SplineCalibrator(TunedCurveCalibrator):
    """A smooth, monotone fit: a penalised B-spline with rising coefficients.

    Minimises the mean loss plus ``alpha`` times the sum of squared second differences of the
    coefficients. It is constant beyond the training scores. By default, with under 20 events it is
    a line in log-odds, drawn towards the scores as :class:`BetaCalibrator`'s can be.

    Parameters
    ----------
    n_knots : int or "auto"
        Including both ends. Knots that coincide, as on tied scores, count once.
        ``"auto"`` tries 5, 10 and 20. If ``n_knots_`` is 40, they were placed in log-odds.
    degree : int
        From 1 to 7.
    knots : {"quantile", "uniform", "log_odds"}
        Whether knots are evenly spaced in weight, in score, or in the log-odds of scores that are
        probabilities; other scores are taken for log-odds. Quantiles leave the tails with no knot,
        so beyond 10,000 observations ``n_knots="auto"`` also tries 40 knots in log-odds.
    alpha : float or "auto"
        The penalty on bends. ``"auto"`` tries powers of ten from 1 to 1e-6 that suit the number
        of observations.
    link : {"logit", "identity"}
        Bernoulli loss on the log-odds, or squared error for any real targets.
    cv : int or splitter
        The folds that select an ``"auto"`` parameter, as in :func:`~calibre.select_by_cv`. They
        share their knots, and shuffled ones of 0/1 labels are pooled into a few hundred cells.
    scoring : {"auto", "log_loss", "brier"}
        The loss that selects it.
    max_cv_samples : int or None
        About the most rows that the search uses. Beyond 16,384 rows with 0/1 labels and shuffled
        folds, all of them take part instead, through a :class:`Summary`.
    random_state : int, Generator, RandomState or None
        For the folds and the subsample.
    clip_output : bool
        Cut results off at 0 and 1.
    enable_diagnostics, input, increasing, y_min, y_max : optional
        As in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    n_knots_, alpha_ : int, float
        The values used.
    knots_, coef_ : ndarray
        ``scipy.interpolate.BSpline(knots_, coef_, degree)`` is the fit on the scale of the link.
        Both are empty if all training scores are equal.
    calibration_curve_ : Curve
        The spline before any bounds, tabulated to within 1e-7 of the targets' range.
    increasing_ : bool
        The direction used.

    References
    ----------
    Pya and Wood (2015). Shape constrained additive models.

    Examples
    --------
    >>> line = SplineCalibrator(n_knots=2, alpha=0.0, degree=1, link="identity")
    >>> line.fit_transform([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1]).round(3)
    array([0.2, 0.4, 0.6, 0.8])
    """

    n_knots_: Annotated[int, partial(check_integer, low=2)]
    alpha_: Annotated[float, partial(check_number, low=0)]
    knots_: Numbers
    coef_: Numbers
    _searches_pooled = True

    def __init__(
        self,
        *,
        n_knots: int | Auto = "auto",
        degree: int = 3,
        knots: Literal["quantile", "uniform", "log_odds"] = "quantile",
        alpha: float | Auto = "auto",
        link: Literal["logit", "identity"] = "logit",
        cv: CV = 5,
        scoring: Scoring = "auto",
        max_cv_samples: int | None = 20000,
        random_state: Seed = 0,
        clip_output: bool = True,
        enable_diagnostics: bool = False,
        input: ScoreKind | None = None,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self._set_shared(input, increasing, enable_diagnostics, y_min, y_max)
        self.n_knots = n_knots
        self.degree = degree
        self.knots = knots
        self.alpha = alpha
        self.link = link
        self.cv = cv
        self.scoring = scoring
        self.max_cv_samples = max_cv_samples
        self.random_state = random_state
        self.clip_output = clip_output

    def _candidates(self, has_tails: bool = False) -> list[dict[str, Any]]:
        counts: Sequence[int] = (*_KNOT_COUNTS, _TAIL_KNOTS) if has_tails else _KNOT_COUNTS
        alphas: Sequence[float] = _ALPHAS
        if not is_auto("n_knots", self.n_knots):
            counts = [check_integer("n_knots", self.n_knots, 2, 500)]
        if not is_auto("alpha", self.alpha):
            alphas = [check_number("alpha", self.alpha, 0, 1e12)]
        return [{"n_knots": count, "alpha": alpha} for count in counts for alpha in alphas]

    def _searches(self) -> bool:
        return len(self._candidates()) > 1

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_integer("degree", self.degree, 1, 7)
        check_option("knots", self.knots, ("quantile", "uniform", "log_odds"))
        check_option("link", self.link, ("logit", "identity"))

    def _check_targets(self, rows: Rows) -> None:
        if self.link == "logit":
            check_unit_targets(rows, "link='logit'")
        super()._check_targets(rows)

    def _spline(self, sets: TrainingSets, n_knots: int) -> Spline | list[Curve]:
        """Return the spline of all the sets, or their mean targets if there is only one score."""
        be, (weight, total, _) = sets.rows.backend, sets.totals(range(len(sets)))
        if not be.to_host(be.xp.sum(weight, axis=1)).all():
            raise empty_training_set()
        index = be.xp.nonzero(be.xp.sum(weight, axis=0))[0]
        x, weight, total = (be.xp.take(v, index, axis=-1) for v in (sets.points.x, weight, total))
        if x.shape[0] == 1:
            return [Curve(be.to_host(x), mean) for mean in be.to_host(total / weight)]
        is_for_tails = self.n_knots == "auto" and n_knots == _TAIL_KNOTS
        placement = "log_odds" if is_for_tails else self.knots
        points = x, weight, total
        return Spline(sets.rows, points, n_knots, int(self.degree), placement, self.link == "logit")

    def _fit_candidate(self, sets: TrainingSets, n_knots: int, alpha: float) -> Sequence[Learned]:
        """Fit a candidate roughly, starting from the previous fit on the same knots.

        The folds share those knots, which depend on no label, and so can be fitted together.
        """
        spline = sets.shared(n_knots, partial(self._spline, sets, n_knots))
        curves = spline if isinstance(spline, list) else spline.at_scores(spline.fit(alpha, True))
        return [{"calibration_curve_": self._clipped(curve)} for curve in curves]

    def _solved(self, sets: TrainingSets, n_knots: int, alpha: float) -> Learned:
        """Fit one set."""
        spline = self._spline(sets, n_knots)
        if isinstance(spline, list):
            curve, knots, coefficients = spline[0], np.empty(0), np.empty(0)
        else:
            theta = spline.fit(alpha, False)
            curve, knots = spline.curve(theta), spline.knots
            coefficients = spline.coefficients(theta[0])
        learned = {"n_knots_": n_knots, "alpha_": alpha, "knots_": knots, "coef_": coefficients}
        return {"calibration_curve_": self._clipped(curve), **learned}

    def _mirrored(self, learned: Learned) -> Learned:
        mirrored = {"knots_": 0.0 - learned["knots_"][::-1], "coef_": learned["coef_"][::-1].copy()}
        return super()._mirrored(learned) | mirrored

    def _solve_rising(self, sets: TrainingSets) -> Sequence[Learned]:
        if self._searches() and self._pools_well():
            sets = TrainingSets(pooled_if_large(sets.rows, FITTED_ROWS))
        has_tails = self.knots == "quantile" and sets.rows.observations() > _FEWEST_FOR_TAILS
        candidates = self._candidates(has_tails)
        has_defaults = (self.n_knots, self.alpha, self.knots, self.link) == _DEFAULTS
        low, high = sets.rows.x_range
        has_defaults &= not (low >= 0 and 1 < high <= 100)  # percentages are not log-odds
        events = rarer_count(sets.rows) if has_defaults and sets.rows.binary else math.inf
        if events < (_RARE_EVENTS if has_tails else _FEWEST_EVENTS):
            # Quantiles would leave no knot where the events are.
            sets = TrainingSets(with_far_scores_clipped(sets.rows))
            candidates = [{"n_knots": _TAIL_KNOTS, "alpha": alpha} for alpha in _ALPHAS]
        if events < _FEWEST_EVENTS:
            candidates = candidates[:1]
        elif self.alpha == "auto":
            lightest = _lightest_penalty(sets)
            heaviest = max(_STRAIGHTENING_ROWS / sets.rows.observations(), _ALPHAS[-2])
            candidates = [c for c in candidates if lightest <= c["alpha"] <= heaviest]
        best = candidates[0]
        if self._searches():
            best = self._select(self._fit_candidate, candidates, sets.rows)
        if events < _FEWEST_EVENTS:
            is_negated = low >= -1 and high <= 0  # probabilities, for a falling fit
            are_logits = not (is_negated or (low >= 0 and high <= 1))
            sets = TrainingSets(
                shrunk_to_scores(sets.rows, are_logits, -1.0 if is_negated else 1.0)
            )
        if sets.folds is None:
            return [self._solved(sets, **best) | {"pooled_": sets.rows.is_approximate}]
        return [self._solved(sets.window([number]), **best) for number in sets.numbers]
