"""Calibrators that are a logistic function of the score."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from .. import _operations as op
from .._crossfit.contract import CalibratorTags, Model
from .._inputs import saved
from .._inputs.options import check_number, is_auto
from .._inputs.rows import Rows
from .._solvers.leverage import centre_and_reach
from .._solvers.logistic import (
    MOST_BATCH_VALUES,
    Form,
    best_smoothing,
    features_for,
    fit_batch,
    log_floor,
    rarer_count,
    shrunk_to_scores,
)
from .._solvers.training_sets import TrainingSets, is_small
from .._sources.summary.pooling import without_groups
from .._types import Array, Auto, ScoreKind
from ..backends._api import (
    EPS,
    LOG_ODDS,
    LOG_SIDES,
    Backend,
    Floats,
    Logistic,
    feature_columns,
    sigmoid,
)
from ._applying import AsProbabilities, Converted
from ._base import BaseCalibrator
from ._fitting import Learned, is_increasing

_DISTINCT_LOGITS = (-500, 25)
"""Between these, a sigmoid in float64 keeps logits apart, with room to spare."""


class PlattModel(NamedTuple):
    slope: float
    intercept: float
    floor: float | None
    """The least probability, or ``None`` if the scores are logits."""
    smoothing: float = 0.0

    @property
    def formula(self) -> Logistic:
        through_sigmoid = self.floor is None and self.smoothing > 0  # to smooth a probability
        features = features_for(LOG_ODDS, EPS if through_sigmoid else self.floor, self.smoothing)
        return Logistic(features, (self.intercept, self.slope, 0.0), through_sigmoid)

    def apply(self, backend: Backend, x: Array) -> Array:
        return backend.mapped(self.formula, x)

    def _describe(self, x: op.Node) -> op.Node:
        if self.floor is not None:
            x = op.log_odds(x, self.floor, self.smoothing)
        elif self.smoothing:
            x = op.log_odds(op.sigmoid(x), EPS, self.smoothing)
        return op.sigmoid(x * self.slope + self.intercept)


class BetaModel(NamedTuple):
    a: float
    b: float
    c: float
    floor: float
    smoothing: float = 0.0

    @property
    def formula(self) -> Logistic:
        features = features_for(LOG_SIDES, self.floor, self.smoothing)
        return Logistic(features, (self.c, self.a, self.b))

    def apply(self, backend: Backend, x: Array) -> Array:
        return backend.mapped(self.formula, x)

    def _describe(self, x: op.Node) -> op.Node:
        p = op.clip(x, self.floor, 1 - EPS)
        e = self.smoothing
        return op.sigmoid(op.log(p + e) * self.a - op.log(1 - p + e) * self.b + self.c)


def _reaches_the_clip(rows: Rows) -> bool:
    return rows.x_range[0] <= EPS or rows.x_range[1] >= 1 - EPS


def _is_flat_for_lack_of_events(slope: float, rows: Rows) -> bool:
    """Say whether a fit is flat, and the rarer outcome has under 5 rows and under a tenth."""
    count = rows.total_weight / rows.observation_weight
    return slope < 1e-9 and rarer_count(rows) < min(5, count / 10)


def _is_too_sure(beta: BetaModel, rows: Rows) -> bool:
    """Say whether the fitted odds at an end exceed ten times both the score's odds and n.

    Each observation of the rarer outcome allows 1/3 more in log-odds, up to double the limit.
    """
    u, v = feature_columns(np, beta.formula.features, np.array(rows.x_range))
    sure = np.maximum(np.abs(u + v), math.log1p(rows.total_weight / rows.observation_weight))
    excess = np.abs(beta.a * u + beta.b * v + beta.c) - sure - math.log(10)
    return bool(excess.max() > 0 and (excess > np.minimum(rarer_count(rows) / 3, sure)).any())


class _Logistic(BaseCalibrator):
    """What Platt scaling and beta calibration share: their parameters, and the smoothing."""

    _tags = CalibratorTags(passes_only=True)
    _needs_kind = True
    smoothing_: saved.Smoothing

    def __init__(
        self,
        *,
        input: ScoreKind = "probability",
        smoothing: float | Auto = "auto",
        enable_diagnostics: bool = False,
        increasing: bool | Auto | None = None,
        y_min: float | None = None,
        y_max: float | None = None,
    ) -> None:
        self._set_shared(input, increasing, enable_diagnostics, y_min, y_max)
        self.smoothing = smoothing

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if not is_auto("smoothing", self.smoothing):
            check_number("smoothing", self.smoothing, 0, 1)

    def _solve(self, sets: TrainingSets) -> Sequence[Learned]:
        if (batch := self._fit_batch(sets)) is None:
            return sets.each_subset(lambda rows: self._fit_one(without_groups(rows)))
        return [self._fit_one(sets.subset(at), solved) for at, solved in enumerate(batch[0])]

    def _fit_batch(self, sets: TrainingSets) -> tuple[Floats, Floats] | None:
        """Fit the sets together, if they all have the same columns."""
        rows, is_chosen = sets.rows, self.smoothing == "auto"
        smoothing = 0.0 if is_chosen else float(self.smoothing)
        if len(sets) == 1 or not is_small(rows, MOST_BATCH_VALUES):
            return None
        if self.input == "logit":
            form = self._form(None)
            as_given = form.columns == LOG_ODDS and not smoothing
            return fit_batch(sets, form, [0.0]) if as_given else None
        differ = (is_chosen and _reaches_the_clip(rows)) or log_floor(rows) < EPS
        return None if differ else fit_batch(sets, self._form(EPS), [smoothing])

    def _form(self, floor: float | None) -> Form:
        raise NotImplementedError

    def _fit_one(self, rows: Rows, solved: Floats | None = None) -> Learned:
        """Fit one set, whose plain regression may have been ``solved`` in a batch."""
        raise NotImplementedError

    def _smoothed_fit(
        self, rows: Rows, form: Form, solved: Floats | None, clips: bool = True
    ) -> tuple[list[float], float]:
        """Choose the smoothing. Return the coefficients, and the smoothing."""
        if self.smoothing != "auto":
            smoothing = float(self.smoothing)
        elif clips and _reaches_the_clip(rows) and _reaches_the_clip(rows.tightened()):
            smoothing = best_smoothing(rows, form)
        else:
            smoothing = 0.0
        return (form.fit(rows, smoothing)[0] if solved is None else solved).tolist(), smoothing


class PlattCalibrator(_Logistic):
    """Logistic regression on the score's log-odds, with Platt's targets.

    Labels become ``1 / (non-events + 2)`` and ``(events + 1) / (events + 2)``, which keeps the fit
    finite on separable data. Where events are too few to show any slope, a prior worth three events
    keeps the scores' shape. Logits far from all others, such as masks, are given little weight.

    Parameters
    ----------
    input : {"probability", "logit", "log_probability", "clipped"}
        ``"logit"`` takes any real score. ``"clipped"`` takes probabilities that may stray outside
        [0, 1], as a regression's do, and clips them. ``"log_probability"`` takes their natural
        logarithms, -inf included, and gives the fit and the results of ``exp(X)``.
    smoothing : float or "auto"
        The log-odds are ``log(p + smoothing) - log(1 - p + smoothing)``, so that scores of 0 and 1
        are not outliers. ``"auto"`` fits it by likelihood if some probabilities are within 2**-52
        of 0 or 1, and is otherwise 0.
    enable_diagnostics : bool
        Describe the fit's plateaus in ``diagnostics_``.
    increasing : bool or "auto", optional
        The direction of the fit, as in :class:`IsotonicCalibrator`; ``"auto"`` frees the slope.
    y_min, y_max : float, optional
        A floor and a cap on the results, as in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    slope_, intercept_ : float
        The result is ``sigmoid(slope_ * log_odds + intercept_)``.
    smoothing_ : float
        The value used.
    floor_ : float or None
        Probabilities are first clipped to ``[floor_, 1 - 2**-52]``. It is 2**-52, or the least
        positive training score if that is less.
    increasing_ : bool
        Whether the slope is at least 0.

    References
    ----------
    Platt (1999). Probabilistic outputs for support vector machines and comparisons to regularized
    likelihood methods.

    Examples
    --------
    >>> PlattCalibrator().fit_transform([0.1, 0.1, 0.9, 0.9], [0, 0, 1, 1]).round(3)
    array([0.25, 0.25, 0.75, 0.75])
    """

    slope_: saved.Number
    intercept_: saved.Number
    floor_: Annotated[float | None, saved.optional(saved.read_floor)]

    def _form(self, floor: float | None) -> Form:
        lower = np.array([-np.inf, -np.inf if self.increasing == "auto" else 0.0])
        sign = 1.0 if self.increasing is None or self.increasing else -1.0
        return Form(LOG_ODDS, floor, lower, 1.0, sign)

    def _fit_one(self, rows: Rows, solved: Floats | None = None) -> Learned:
        floor = used_floor = None if self.input == "logit" else log_floor(rows)
        if floor is None and self.smoothing not in (0, "auto"):
            p = rows.source.map(lambda be, x: sigmoid(be.xp, be.widen(x)), rows.x)
            rows = replace(rows, x=p, x_range=(0.0, 1.0))
            used_floor = EPS
        elif floor is None:  # an outlier that is held out or weightless must not set the scale
            rows = rows.tightened()
        form = self._form(used_floor)
        (intercept, slope), smoothing = self._smoothed_fit(rows, form, solved, floor is not None)
        if _is_flat_for_lack_of_events(abs(slope), rows):
            drawn = shrunk_to_scores(rows, used_floor is None, form.sign)
            intercept, slope = form._replace(platt=0.0).fit(drawn, smoothing)[0].tolist()
        return {"slope_": slope, "intercept_": intercept, "floor_": floor, "smoothing_": smoothing}

    @property
    def increasing_(self) -> bool:
        """Whether the slope is at least 0."""
        return self.slope_ >= 0

    def _solves_sets_apart(self) -> bool:
        return False  # increasing="auto" only frees the slope

    def _may_be_flat(self, learned: Learned) -> bool:
        return bool(learned["slope_"] == 0)

    def _build_model(self) -> Model:
        floor = None if self.input == "logit" else self.floor_ or EPS
        return PlattModel(self.slope_, self.intercept_, floor, self.smoothing_)


class BetaCalibrator(_Logistic):
    """Beta calibration of probabilities.

    Minimises the log loss of ``sigmoid(a * log(p) - b * log(1 - p) + c)`` with ``a, b >= 0``, so
    the map never falls; for a falling fit, ``a, b <= 0``. Unlike Platt's, it can treat the two
    ends differently. If that fit is far surer than both the scores and the rows allow, as with
    few events or separable ones, it is drawn towards the scores by a prior worth three events.

    Parameters
    ----------
    input : {"probability", "logit", "log_probability", "clipped"}
        As in :class:`PlattCalibrator`. For logits, ``p`` is ``sigmoid(X / temperature_)``.
    smoothing : float or "auto"
        Added to ``p`` and to ``1 - p``, as in :class:`PlattCalibrator`.
    enable_diagnostics, increasing, y_min, y_max : optional
        As in :class:`IsotonicCalibrator`.

    Attributes
    ----------
    a_, b_, c_ : float
        The coefficients.
    temperature_ : float
        1, unless logits are so large that their sigmoids would tie.
    smoothing_, floor_ : float
        As in :class:`PlattCalibrator`.
    increasing_ : bool
        The direction used.

    References
    ----------
    Kull, Silva Filho and Flach (2017). Beta calibration: a well-founded and easily implemented
    improvement on logistic calibration for binary classifiers.

    Examples
    --------
    >>> BetaCalibrator().fit_transform([0.1] * 4 + [0.9] * 2, [0, 0, 0, 1, 0, 1]).round(3)
    array([0.25, 0.25, 0.25, 0.25, 0.5 , 0.5 ])
    """

    a_: saved.Coefficient
    b_: saved.Number
    c_: saved.Number
    floor_: saved.Floor
    temperature_: saved.Temperature
    increasing_: saved.Flag

    def _form(self, floor: float | None) -> Form:
        sign = 1.0 if self.increasing is None or self.increasing else -1.0
        return Form(LOG_SIDES, floor, np.array([-np.inf, 0.0, 0.0]), 0.0, sign)

    def _fit_one(self, rows: Rows, solved: Floats | None = None) -> Learned:
        temperature = 1.0
        if self.input == "logit":
            rows = rows.tightened()
            centre, reach = centre_and_reach(rows) or (0.0, math.inf)
            usual = np.clip(rows.x_range, centre - reach, centre + reach)
            temperature = float(np.clip((usual / _DISTINCT_LOGITS).max(), 1.0, 1e140))
            rows = rows.with_scores(AsProbabilities("logit", temperature=temperature).apply)
        floor = log_floor(rows)
        increasing = is_increasing(self.increasing, rows)
        form = self._form(floor)._replace(sign=1.0 if increasing else -1.0)
        (c, a, b), smoothing = self._smoothed_fit(rows, form, solved)
        beta = BetaModel(a, b, c, floor, smoothing)
        is_too_sure = _is_too_sure(beta, rows) and _is_too_sure(beta, rows.tightened())
        if is_too_sure or _is_flat_for_lack_of_events(abs(a + b), rows):
            c, a, b = form.fit(shrunk_to_scores(rows, False, form.sign), smoothing)[0].tolist()
        learned = {"a_": a, "b_": b, "c_": c, "floor_": floor, "smoothing_": smoothing}
        return learned | {"increasing_": increasing, "temperature_": temperature}

    def _may_be_flat(self, learned: Learned) -> bool:
        return bool(learned["a_"] == 0 or learned["b_"] == 0)

    def _check_learned(self) -> None:
        limits = (0.0, math.inf) if self.increasing_ else (-math.inf, 0.0)
        check_number("a_", self.a_, *limits)
        check_number("b_", self.b_, *limits)

    def _build_model(self) -> Model:
        beta = BetaModel(self.a_, self.b_, self.c_, self.floor_, self.smoothing_)
        conversion = AsProbabilities("logit", temperature=self.temperature_)
        return Converted(conversion, beta) if self.input == "logit" else beta
