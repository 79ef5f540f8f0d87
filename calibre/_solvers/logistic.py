"""Logistic regression on one or two functions of the score.

With columns u and v as :class:`Features` defines them, and ``z = c + a * u + b * v``, it minimises
the weighted mean of ``log(1 + exp(z)) - t * z``. The target t is the label, or for Platt (1999) the
label drawn towards one half. The loss is convex, and each Newton step is one pass over the (n,)
rows. Beta calibration (Kull, Silva Filho and Flach 2017) bounds a and b at zero.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._inputs.rows import Rows
from .._types import Array
from ..backends._api import (
    AS_GIVEN,
    EPS,
    HESSIAN,
    Backend,
    Features,
    Floats,
    add_all,
    bernoulli,
    feature_columns,
    sigmoid,
)
from .leverage import centre_and_reach, with_far_rows_damped
from .newton import Quadratic, minimise
from .smoothing import GRID, choose_smoothing
from .training_sets import TrainingSets, empty_training_set, is_small, pilot

MOST_BATCH_VALUES = 1 << 16
"""With more points over all its fits, a batch spends its time on arithmetic, and saves none."""
_FEWEST_BATCH_POINTS = 32


def log_floor(rows: Rows) -> float:
    """Return the value that replaces a probability of 0: 2**-52, or any smaller score."""
    if rows.x_range[0] >= EPS:
        return EPS

    def least(be: Backend, x: Array, w: Array | None) -> float:
        x = be.widen(x)
        counted = x > 0 if w is None else (x > 0) & (w > 0)
        return float(be.xp.min(be.xp.where(counted, x, be.xp.ones_like(x)))) if x.shape[0] else 1.0

    return min(EPS, rows.source.reduce(min, least, rows.x, rows.w))


def features_for(form: int, floor: float | None, smoothing: float = 0.0) -> Features:
    """Return the columns of probabilities that are clipped at ``floor``, or else of logits."""
    return Features(AS_GIVEN) if floor is None else Features(form, floor, 1 - EPS, smoothing)


def event_rate(rows: Rows) -> float:
    """Return the weighted mean target."""

    def events(be: Backend, y: Array, x: Array, w: Array | None) -> float:
        if w is None and y.dtype == be.xp.uint8:
            return be.count_nonzero(y)
        with np.errstate(over="ignore", invalid="ignore"):  # in the sum of the scores, unused
            return float(be.binned_sums(np.empty(0), x, y, w)[1, 0])

    total = rows.source.reduce(sum, events, rows.y, rows.x, rows.w, whole=True)
    return min(1.0, total / rows.total_weight)


def platt_targets(rate: Any, n_observations: Any) -> tuple[Any, Any]:
    """Return Platt's smoothed targets for the labels 0 and 1."""
    events = rate * n_observations
    return 1 / (n_observations - events + 2), (events + 1) / (events + 2)


def shrunk_to_scores(rows: Rows, are_logits: bool, sign: float = 1.0) -> Rows:
    """Shrink the targets towards the scores, as a prior for when one outcome is very rare.

    With m observations of the rarer outcome, a share ``3 / (m + 3)`` of each target becomes the
    score's probability, times ``(m + 1/2) / (expected + 1/2)``. So the scores' shape counts as
    three events, and seeing no event where five were expected divides each probability by 11.
    """
    count, rate = rows.total_weight / rows.observation_weight, event_rate(rows)
    observed = rarer_count(rows)

    def rarer_probability(be: Backend, x: Array) -> Array:
        p = sigmoid(be.xp, be.widen(x)) if are_logits else be.xp.abs(be.widen(x))
        return be.clamp(p if (rate <= 0.5) == (sign > 0) else 1 - p, 1e-3 / (count + 1), 1.0)

    def total(be: Backend, x: Array, w: Array | None) -> float:
        return be.weighted_sum(rarer_probability(be, x), w)

    expected = rows.source.reduce(sum, total, rows.x, rows.w) / rows.observation_weight
    ratio = (observed + 0.5) / (expected + 0.5)
    # Logits this far off are on another scale, such as points, and count for only half an event.
    n_prior = 0.5 if are_logits and not 0.03 < ratio < 30 else 3
    share = n_prior / (observed + n_prior)

    def targets(be: Backend, x: Array, y: Array) -> Array:
        prior = be.clamp(ratio * rarer_probability(be, x), 0.0, count / (count + 1))
        return (1 - share) * be.widen(y) + share * (prior if rate <= 0.5 else 1 - prior)

    y = rows.source.map(targets, rows.x, rows.y, sampled=True)
    return replace(rows, y=y, y_range=(0.0, 1.0))


def rarer_count(rows: Rows) -> float:
    """Return the number of observations with the rarer of two outcomes."""
    rate = event_rate(rows)
    return min(rate, 1 - rate) * rows.total_weight / rows.observation_weight


def _standardised(features: Features, rows: Rows, has_intercept: bool) -> Features:
    """Centre and scale the columns to [-1, 1].

    Huge logits then cannot overflow, and a narrow range is not collinear with the intercept. Scores
    beyond ``rows.x_range`` have no weight, and are clipped to it.
    """
    low, high = np.clip(rows.x_range, features.low, features.high).tolist()
    ends = np.zeros((2, 2))
    ends[: features.n_columns] = feature_columns(np, features, np.array([low, high]))
    centre = np.clip(0.0, ends[:, 0], ends[:, 1]) * has_intercept
    spread = np.abs(ends - centre[:, None]).max(axis=1)
    # Backends round logarithms differently, so a column that varies by rounding alone is zeroed.
    rounding = 0.0 if features.form == AS_GIVEN else 16 * EPS * np.abs(centre)
    scale = np.where(spread > rounding, np.maximum(spread, 1e-290), np.inf)
    return features._replace(
        low=low, high=high, centre=tuple(centre.tolist()), scale=tuple(scale.tolist())
    )


def _newton_fit(
    rows: Rows, features: Features, targets: tuple[float, float], start: Floats, lower: Floats
) -> tuple[Floats, float]:
    """Return the best (c, a, b) or (c, a), and the loss. A lone unknown is a, with no intercept."""
    free = slice(1, 2) if start.size == 1 else slice(start.size)
    losses = []

    def objective(theta: Floats) -> Quadratic:
        padded = np.zeros(3)
        padded[free] = theta
        c, a, b = padded.tolist()

        def part(be: Backend, x: Array, y: Array, w: Array | None) -> Floats:
            return be.logistic_sums(features, (c, a, b), targets, x, y, w)

        sums = rows.source.reduce(add_all, part, rows.x, rows.y, rows.w, whole=True)
        sums = sums / rows.total_weight
        losses.append(float(sums[0]))
        return Quadratic(sums[0], sums[1:][free], sums[HESSIAN[free, free]])

    return minimise(objective, start, lower), min(losses)


def fit_logistic(
    rows: Rows,
    features: Features,
    lower: Floats,
    platt: float,
    sign: float = 1.0,
    robust: bool = True,
) -> tuple[Floats, float]:
    """Return the intercept and coefficients of the least mean log loss, and that loss.

    Bounds are 0 or infinite, and are on ``sign`` times each coefficient. A lone bound is for a fit
    with no intercept. The labels get a share ``platt`` of the shrinkage of Platt's targets. A
    ``robust`` fit gives less weight to outlying logits.
    """
    if not rows.total_weight > 0:
        raise empty_training_set()
    rate, count = event_rate(rows), rows.total_weight / rows.observation_weight
    low, high = targets = platt_targets(rate, count / (platt or 1.0))
    rows = with_far_rows_damped(rows) if robust and features.form == AS_GIVEN else rows
    features = _standardised(features, rows, lower.size > 1)
    features = features._replace(scale=(sign * features.scale[0], sign * features.scale[1]))
    mean = low + (high - low) * rate
    start = np.append(math.log(mean / (1 - mean)), np.zeros(features.n_columns))[-lower.size :]
    if (sample := pilot(rows)) is not None:
        # Smoothed targets keep the start finite, even if the sample happens to be separable.
        start, _ = _newton_fit(sample, features, platt_targets(rate, len(sample)), start, lower)
    theta, loss = _newton_fit(rows, features, targets if platt else (0.0, 1.0), start, lower)
    theta = np.append(0.0, theta)[-1 - features.n_columns :]
    slopes = theta[1:] / features.scale[: features.n_columns] + 0.0
    return np.append(theta[0] - slopes @ features.centre[: features.n_columns], slopes), loss


class Form(NamedTuple):
    """A logistic regression, as in :func:`fit_logistic`, but for its rows and its smoothing."""

    columns: int
    floor: float | None
    lower: Floats
    platt: float
    sign: float = 1.0

    def fit(self, rows: Rows, smoothing: float) -> tuple[Floats, float]:
        features = features_for(self.columns, self.floor, smoothing)
        return fit_logistic(rows, features, self.lower, self.platt, self.sign)


def fit_batch(
    sets: TrainingSets, form: Form, smoothings: Sequence[float]
) -> tuple[Floats, Floats] | None:
    """Return the coefficients and losses of several sets, or of one set at several smoothings.

    The fits share their Newton steps, on the host. The result is ``None`` if the rows are many, or
    if their scores need the care of :func:`fit_logistic`: they are few, narrow or far apart.
    """
    rows, be, count = sets.rows, sets.rows.backend, max(len(sets), len(smoothings))
    if not is_small(rows, MOST_BATCH_VALUES // (count if rows.counts is None else 1)):
        return None
    weight, total = map(be.to_host, sets.totals(range(len(sets)))[:2])
    if np.count_nonzero(weight, axis=1).min() < _FEWEST_BATCH_POINTS:
        return None
    x = be.to_host(sets.points.x)
    features = (features_for(form.columns, form.floor, smoothing) for smoothing in smoothings)
    columns = form.sign * np.array([feature_columns(np, each, x) for each in features])
    size = np.abs(columns).max(axis=2)
    is_usual = (size > 1e-3) & (size < 1e3) & (np.ptp(columns, axis=2) > 1e-2 * size)
    if not is_usual.all() or (form.floor is None and centre_and_reach(rows)):
        return None
    mass = weight.sum(axis=1, keepdims=True)
    weight, total = weight / mass, total / mass
    rate = total.sum(axis=1, keepdims=True)
    units = [rows.observation_weight] * len(sets)
    if rows.count_unit is None:
        units = sets.each_subset(lambda subset: subset.observation_weight)
    low, high = platt_targets(rate, mass / np.array(units)[:, None] / (form.platt or 1.0))
    targets = np.divide(total, weight, out=np.zeros(weight.shape), where=weight > 0)
    targets = low + (high - low) * targets if form.platt else targets
    mean, theta, losses = low + (high - low) * rate, np.zeros((count, 3)), np.empty(count)
    free = slice(1, 2) if form.lower.size == 1 else slice(form.lower.size)
    theta[:, :1] = np.log(mean / (1 - mean)) * (form.lower.size > 1)
    columns = np.concatenate([np.ones_like(columns[:, :1]), columns], axis=1)[:, free]

    def objective(theta: Floats) -> Quadratic:
        loss, slope, curve = bernoulli(np, (theta[:, None] @ columns)[:, 0], targets)
        losses[:] = (loss * weight).sum(axis=1)
        gradient = columns @ (slope * weight)[..., None]
        hessian = columns * (curve * weight)[:, None] @ columns.swapaxes(1, 2)
        return Quadratic(losses.sum(), gradient[..., 0], hessian)

    theta[:, free] = minimise(objective, theta[:, free], form.lower)
    return (theta * [1, form.sign, form.sign] + 0.0)[:, : free.stop], losses


def best_smoothing(rows: Rows, form: Form, least: float = 0.0) -> float:
    """Return the most likely smoothing, or ``least`` if none gains enough."""
    smoothings = (least, *GRID)
    batch = fit_batch(TrainingSets(rows), form, smoothings)

    def mean_loss(part: Rows, smoothing: float) -> float:
        if batch is None:
            return form.fit(part, smoothing or least)[1]
        return float(batch[1][smoothings.index(smoothing or least)])

    return choose_smoothing(rows, mean_loss) or least
