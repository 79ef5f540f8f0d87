"""The ratio of observed to expected events in each segment: its test and its interval.

The residuals ``w (y - p)`` total A - B, where A sums ``w (1 - p)`` over the events and B sums
``w p`` over the non-events. Each is modelled as a gamma variable with the mean and variance its
terms show, so a ratio of two is an F variable. As Fay and Feuer (1997) do for a weighted count,
one more observation is added on the side that opposes the conclusion.

Where a segment's forecasts and weights are all equal, this is the exact binomial test and the
Clopper-Pearson interval. The variances are those seen, not those that the forecasts claim, so it
holds for overconfident forecasts and for weights that depend on the outcome.

Groups divide every gamma's shape by the design effect, as Korn and Graubard (1998) do.
"""

from typing import Any, NamedTuple

import numpy as np

from .._inputs.forecasts import Forecasts
from .._inputs.labels import number_integers
from .._statistics.scores import LOG_LOSS
from .._statistics.variance import Units, scaled_weights
from .._types import Array
from ..backends._api import EPS, Floats, add_all, sigmoid

OTHERS, EVENTS = range(2)
"""The first axis of the sums by label."""
_LEAST_PIECE = 1 << 18
_FEWEST_GROUPS = 10
_DOWN_SAMPLED = 2.0
"""A label whose rows are this much heavier than the other's is taken to be down-sampled."""
_LARGE_SHAPE = 100.0
"""From this shape on, Paulson's formula is within 1e-5 of an F quantile, and much faster."""


class LabelSums(NamedTuple):
    """Sums shaped (2, segments): over the non-events, and over the events.

    A row has the weight w and the absolute error ``q = |y - p|``. Its variance has the factor v,
    which is w where that counts observations, and otherwise w squared.
    """

    w: Floats
    wq: Floats
    wqq: Floats
    v: Floats
    vq: Floats
    vqq: Floats
    n_observations: Floats
    log_loss: Floats

    @property
    def expected(self) -> Floats:
        """The sum of w p in each segment."""
        return self.wq[OTHERS] + np.maximum(self.w[EVENTS] - self.wq[EVENTS], 0.0)


def _label_sums(rows: Forecasts, codes: Array, n_segments: int) -> LabelSums:
    be = rows.backend
    xp = be.xp
    weights = scaled_weights(rows)
    # A piece is long enough for the compiled loop, and much larger than its table of sums.
    step = max(be.tuning.piece_size, _LEAST_PIECE, 24 * n_segments)

    def piece_sums(start: int) -> Floats:
        part = slice(start, min(start + step, len(rows)))
        label = xp.astype(rows.y[part], xp.int8)
        w = None if weights is None else weights[part]
        y = rows.y[part] if be.writable else be.widen(rows.y[part])  # strict arrays do not promote
        x = be.widen(rows.x[part])
        if rows.logits:  # their loss needs no clip
            loss = LOG_LOSS.logit_losses(be, y, x)
            error = y - sigmoid(xp, x)
        else:
            loss = xp.log(be.clamp(xp.abs(1 - y - x), EPS, 1 - EPS))
            error = y - x
        square = error * error

        def totals(w: Array | None, values: Array, scale: float | None = None) -> Any:
            """Return the sums of w and of w times the values; with a ``scale``, of w q q too."""
            return be.histogram(codes[part], (2, n_segments), square, values, w, label, scale)

        by_w = by_v = totals(w, error, 1.0)
        count = by_w.weight
        if w is not None and rows.count_unit is None:
            by_v = totals(w * w if rows.sizes is None else w * w / rows.sizes[part], error, 1.0)
            count = totals(None if rows.counts is None else rows.counts[part], rows.y[part]).weight
        return be.to_host(xp.stack([*by_w, *by_v, count, totals(w, loss).total]))

    # The terms of each sum share a sign, which is cheaper to drop here than from every row.
    return LabelSums(*np.abs(add_all(be.each(piece_sums, list(range(0, len(rows), step))))))


def _quotient(top: Floats, bottom: Floats, otherwise: Floats | float = 0.0) -> Floats:
    return np.where(bottom > 0, top / bottom, otherwise)


def _extra_observation(sums: LabelSums) -> tuple[Floats, Floats]:
    """Return the weight and the error q of one more non-event, and of one more event.

    Both are size-biased means. A segment may have few rows of a label, so the weight is at least
    its other label's, times the ratio of the two labels' weights in all the data. A few rows
    miss the heavy tail of skewed weights, so up to 1 that ratio is raised by three standard errors.
    """
    mean_weight = _quotient(sums.v, sums.w)  # [::-1] of these sums gives the other label's
    overall = _quotient(sums.v.sum(axis=1), sums.w.sum(axis=1))
    ratio = np.ones(2)
    if overall.all():
        count = sums.n_observations.sum(axis=1)
        plain = sums.w.sum(axis=1) / count
        error = np.sqrt(np.maximum(overall / plain - 1, 0.0)[::-1] / count)  # of log(plain)
        greatest = np.minimum(plain / plain[::-1] * np.exp(3 * error), 1.0)
        ratio = np.maximum(overall / overall[::-1], greatest)
    weight = np.maximum(mean_weight, mean_weight[::-1] * ratio[:, None])
    # A row of the other label with the error q would have had the error 1 - q with this label. So
    # rows of both labels give the first and second moments of the error.
    first = sums.wq + (sums.w - sums.wq)[::-1]
    second = sums.wqq + (sums.w - 2 * sums.wq + sums.wqq)[::-1]
    return weight, np.clip(_quotient(second, first), first / sums.w.sum(axis=0), 1.0)


def _p_values(sums: LabelSums, weight: Floats, error: Floats, design_effect: Floats) -> Floats:
    """Return two-sided p-values for A = B, after adding one observation to the smaller sum."""
    from scipy.special import betainc

    segments = np.arange(weight.shape[1])
    lesser_label = np.where(sums.wq[EVENTS] < sums.wq[OTHERS], EVENTS, OTHERS)
    lesser = lesser_label, segments
    greater = 1 - lesser_label, segments
    # A down-sampled label seldom includes its few largest errors, so its variance is no less than
    # the other label implies: under calibration, that label's rows weighted by w q are like these.
    is_down_sampled = weight[lesser] > _DOWN_SAMPLED * weight[greater]
    implied_error = 1 - _quotient(sums.wqq[greater], sums.wq[greater], 1.0)
    least_term = np.where(is_down_sampled, weight[lesser] * implied_error, 0.0)
    # Among groups, the extra observation is a whole group's worth of rows.
    term = (weight * error)[lesser]
    extra = design_effect * term
    squares = np.maximum(sums.vqq[lesser], sums.wq[lesser] * least_term)
    total = np.stack([sums.wq[greater], sums.wq[lesser] + extra])
    scale = design_effect * np.stack([sums.vqq[greater], squares + extra * term]) / total
    # Forecasts that are all exactly 0, or all exactly 1, are refuted by any error.
    refuted = (total[0] > 0) & (total[1] == 0)
    tail = betainc(*(total / scale), scale[1] / (scale[0] + scale[1]))
    return np.where(refuted, 0.0, np.minimum(2 * np.nan_to_num(tail, nan=1.0), 1.0))


def _f_quantile(top: Floats, bottom: Floats, z: Floats) -> Floats:
    """Return the quantile, at normal deviate z, of a ratio of gammas of mean 1 and these shapes."""
    from scipy.special import betaincinv, ndtr

    # Paulson's formula, from the cube roots of the two gammas, which are close to normal.
    a = 1 / (9 * top)
    b = 1 / (9 * bottom)
    spread = np.sqrt(a * (1 - b) ** 2 + b * (1 - a) ** 2 - a * b * z**2)
    quantile = (((1 - a) * (1 - b) + z * spread) / ((1 - b) ** 2 - b * z**2)) ** 3
    small = np.minimum(top, bottom) < _LARGE_SHAPE * np.maximum(z**2 / 4, 1)
    # Small shapes get the exact quantile. An upper one is found as the reciprocal of the inverse
    # ratio's lower quantile, because a beta quantile near 1 has lost its digits.
    first, second = np.where(z < 0, [top, bottom], [bottom, top])[:, small]
    share = betaincinv(first, second, ndtr(-np.abs(z[small])))
    quantile[small] = (share / (1 - share) * second / first) ** -np.sign(z[small])
    return quantile


def _inverse_limit(
    sums: LabelSums, weight: Floats, error: Floats, design_effect: Floats, z: Floats
) -> Floats:
    """Return a limit of expected over observed, after adding an observation to each label's sums.

    That ratio is the events' mean forecast plus B / observed, whose margins add in quadrature.
    """
    w = sums.w + weight
    wq = sums.wq + weight * error
    v = sums.v + weight**2
    vq = sums.vq + weight**2 * error
    vqq = sums.vqq + (weight * error) ** 2
    observed = w[EVENTS]
    b_ratio = wq[OTHERS] / observed
    shapes = wq[OTHERS] ** 2 / vqq[OTHERS], observed**2 / v[EVENTS]
    quantile = _f_quantile(shapes[0] / design_effect, shapes[1] / design_effect, z)
    margin = np.where(vqq[OTHERS] > 0, b_ratio * (quantile - 1), 0.0)
    # Each event's influence is b_ratio + (q - mean q). The F quantile covers the variance of the
    # first term, which leaves that of the second and twice their covariance.
    mean = wq[EVENTS] / observed
    linear = vq[EVENTS] - mean * v[EVENTS]
    square = vqq[EVENTS] - mean * (vq[EVENTS] + linear)
    variance = design_effect * np.maximum(square + 2 * b_ratio * linear, 0.0) / observed**2
    return 1 - mean + b_ratio + np.sign(z) * np.sqrt(margin**2 + z**2 * variance)


def _design_effects(
    rows: Forecasts, codes: Array, sums: LabelSums
) -> tuple[Floats, Floats, Floats]:
    """Return each segment's design effects for the test and the interval, and its number of groups.

    A design effect is the residuals' sum of squares by group over that by row. The test takes
    ``y - p`` as the residual, and the interval ``y - ratio p``. The number is Kish's effective one.
    """
    assert rows.groups is not None
    be = rows.backend
    xp = be.xp
    n_segments = sums.w.shape[1]
    group = be.from_host(rows.groups.astype(np.int64))
    pairs, pair = number_integers(be, group * n_segments + xp.astype(codes, xp.int64))
    w = Units.of(rows, None).w
    columns = xp.stack([w, w * be.widen(rows.y), w * be.widen(rows.as_probabilities().x)])
    weight, events, expected = be.to_host(be.bin_sum(pair, columns, pairs.size))
    segment = pairs % n_segments

    def total(values: Array) -> Floats:
        return np.bincount(segment, values, n_segments).astype(np.float64)

    for_test = np.maximum(_quotient(total((events - expected) ** 2), sums.vqq.sum(axis=0)), 1.0)
    n_groups = _quotient(total(weight) ** 2, total(weight**2))
    ratio = _quotient(sums.w[EVENTS], sums.expected, 1.0)
    by_group = total((events - ratio[segment] * expected) ** 2)
    # For an event, y - ratio p = (1 - ratio) + ratio q.
    event_part = (1 - ratio) * ((1 - ratio) * sums.v[EVENTS] + 2 * ratio * sums.vq[EVENTS])
    by_row = event_part + ratio**2 * sums.vqq.sum(axis=0)
    for_interval = np.fmax(_quotient(by_group * n_groups, by_row * (n_groups - 1)), 1.0)
    # A label that occurs in few groups cannot show how strongly it clusters.
    are_few = np.minimum(total(events > 0), total(events < weight * (1 - 1e-12))) < _FEWEST_GROUPS
    return for_test, np.where(are_few, np.maximum(for_interval, for_test), for_interval), n_groups


@np.errstate(all="ignore")
def segment_figures(rows: Forecasts, codes: Array, n_segments: int, level: float) -> dict[str, Any]:
    """Return the columns of a calibration table, for rows of positive weight.

    The p-values are two-sided and not adjusted. Where the data give no confidence limit, it is the
    widest possible. The extra column ``in_one_group`` marks the segments that cannot be tested.
    """
    from scipy.special import betainc, ndtri, stdtrit

    sums = _label_sums(rows, codes, n_segments)
    weight = sums.w.sum(axis=0)
    ratio = sums.w[EVENTS] / sums.expected
    for_test = for_interval = np.ones(n_segments)
    z = np.full(n_segments, ndtri((1 + level) / 2))
    if rows.groups is not None:
        for_test, for_interval, n_groups = _design_effects(rows, codes, sums)
        z = np.where(n_groups - 1 > 1e-6, stdtrit(n_groups - 1, (1 + level) / 2), np.nan)
    extra, error = _extra_observation(sums)
    mean = sums.expected / weight
    jeffreys = betainc(sums.w[EVENTS] + 0.5, sums.w[OTHERS] + 0.5, np.minimum(mean, 1.0))
    # The lower limit adds a non-event, and the upper limit an event. As in the test, the error of
    # a down-sampled label's is no less than the other label implies.
    implied = (extra > _DOWN_SAMPLED * extra[::-1]) * (1 - _quotient(sums.wqq, sums.wq, 1.0))[::-1]
    added = np.maximum(error, implied)
    lower = 1 / _inverse_limit(sums, extra * [[1], [0]], added, for_interval, z)
    upper = 1 / np.maximum(_inverse_limit(sums, extra * [[0], [1]], added, for_interval, -z), 0.0)
    return {
        "count": sums.n_observations.sum(axis=0).round().astype(np.int64),
        "events": sums.n_observations[EVENTS].round().astype(np.int64),
        "base_rate": sums.w[EVENTS] / weight,
        "mean_prediction": mean,
        "bias": (sums.wq[OTHERS] - sums.wq[EVENTS]) / weight,
        "observed_expected": ratio,
        "lower": np.minimum(np.nan_to_num(lower, nan=0.0, posinf=np.inf), ratio),
        "upper": np.maximum(np.fmin(upper, weight / sums.expected), ratio),
        "log_loss": sums.log_loss.sum(axis=0) / weight,
        "p_value": np.where(np.isnan(z), 1.0, _p_values(sums, extra, error, for_test)),
        "jeffreys_p_value": np.where(rows.count_unit is None, np.nan, jeffreys),
        "in_one_group": np.isnan(z),
    }


def holm(p_values: Floats) -> Floats:
    """Adjust p-values by Holm's method, which controls the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.empty(order.size)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(order.size, 0, -1))
    return np.minimum(adjusted, 1.0)
